"""What surrounds every stage: the lock, validated params, the MLflow run and plain errors."""

from collections.abc import Callable

from calibayes._errors import InputError, suggest
from calibayes.project.console import plain_errors, set_up_terminal
from calibayes.project.processes import end_with_launchers
from calibayes.project.workspace import only_run_here


def run_stage(name: str, main: Callable[..., None], dataset: str | None = None) -> None:
    """Call `main(params, dataset)`, or `main(params)` for a stage of the whole project."""
    end_with_launchers()
    set_up_terminal()
    with plain_errors(), only_run_here():
        # Imported under the lock, so that a second run is refused at once.
        from calibayes.project.params import load_params

        params = load_params()
        if dataset is None:
            main(params)
            return
        if dataset not in params.datasets:
            raise InputError(f"Unknown data set '{dataset}'. {suggest(dataset, params.datasets)}")

        from calibayes.project.tracking.runs import working_on

        with working_on(f"{name}@{dataset}"):
            main(params, dataset)
