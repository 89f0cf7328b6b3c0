"""A monitor in MLflow: a run for each entry of its ledger, and the aliases of its models."""

from calibayes.calibrators.methods import load
from calibayes.monitoring.ledger import Ledger
from calibayes.monitoring.records import Entry, Model
from calibayes.monitoring.settings import MonitorPaths
from calibayes.project.tracking import runs
from calibayes.project.tracking.registry import model_name, new_version
from calibayes.project.tracking.store import connect

_ENTRY, _MODEL = "calibayes.entry", "calibayes.model"
_EXPERIMENT = "-monitor"  # after the project's name for it, so that checks do not bury its runs


def log_entries(paths: MonitorPaths, ledger: Ledger) -> None:
    """Bring MLflow up to the ledger. If it cannot be reached, the next call does."""
    with runs.optional():
        for entry, was_begun in ledger.unreported("mlflow"):
            tags = {_ENTRY: f"{entry.monitor} {entry.number}"}
            found = runs.find(tags=tags, suffix=_EXPERIMENT) if was_begun else []
            title = f"check {entry.check.number}" if entry.check else entry.kind
            name = f"{paths.dataset} {title}"
            run = found[0].info.run_id if found else runs.start(name, tags, _EXPERIMENT)
            with runs.ending(run):
                _log(run, entry, paths.dataset)
                _set_aliases(run, entry, paths, ledger)


def _log(run: str, entry: Entry, dataset: str) -> None:
    tags = {"kind": entry.kind, "dataset": dataset, "champion": str(entry.champion)}
    tags["mlflow.note.content"] = " ".join([entry.headline, *entry.sentences])[:4000]
    if check := entry.check:
        tags |= {"status": check.status, "action": check.action}
        tags |= {"challenger": check.challenger} if check.challenger else {}
    runs.write(run, metrics=check.evidence if check else None, tags=tags)


def _set_aliases(run: str, entry: Entry, paths: MonitorPaths, ledger: Ledger) -> None:
    client, name = connect().client, model_name(paths.dataset)

    def version_of(model: Model) -> str:
        key = f"{entry.monitor} {model.number}"
        if found := client.search_model_versions(f"name = '{name}' AND tags.`{_MODEL}` = '{key}'"):
            return str(found[0].version)
        tags = {_MODEL: key, "calibrator": str(model), "network": model.network}
        network = (paths.network(model.network), model.shape) if model.shape else None
        calibrator = load(paths.calibrator(model.number))
        return new_version(paths.dataset, run, f"model-{model.number}", calibrator, tags, network)

    client.set_registered_model_alias(name, "champion", version_of(ledger.model(entry.champion)))
    if entry.challenger:
        version = version_of(ledger.model(entry.challenger))
        client.set_registered_model_alias(name, "challenger", version)
    elif "challenger" in client.get_registered_model(name).aliases:
        client.delete_registered_model_alias(name, "challenger")
