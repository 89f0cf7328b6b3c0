"""A network's MLflow run. Its training curves are logged live, unlike all other results."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from calibayes.project.tracking import runs
from calibayes.project.tracking.store import mlflow_errors
from calibayes.vision.summaries import Member


def network_run(parent: str, dataset: str, network: Member) -> str:
    """Return the id of a network's MLflow run under `parent`, creating the run if needed."""
    tags = {runs.PARENT: parent, "kind": "network", "dataset": dataset, "network": network.key}
    if existing := runs.find(tags=tags):
        return str(existing[0].info.run_id)
    run = runs.start(network.settings["architecture"], tags)
    runs.write(run, params={"dataset": dataset, **network.settings})
    return run


@contextmanager
def live_curves(dataset: str, network: Member) -> Iterator[Callable[[], None]]:
    """Yield a function that logs the new epochs of `network.history`."""

    def publish() -> None:
        with runs.optional():
            runs.write_curves(run, network.history, x="epoch")

    with runs.working_on(f"train@{dataset}") as parent:
        with mlflow_errors():
            run = network_run(parent, dataset, network)
        with runs.ending(run):
            yield publish
