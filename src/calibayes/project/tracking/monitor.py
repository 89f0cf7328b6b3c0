"""Logging a monitor to MLflow: one run per event in its history, and its registered models."""

from contextlib import suppress
from pathlib import Path

from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from calibayes.errors import shorten
from calibayes.execution.progress import log
from calibayes.io.requests import Reading
from calibayes.monitor.ledger import Ledger
from calibayes.monitor.records import Entry, ModelRecord
from calibayes.monitor.session import Monitor
from calibayes.project.tracking import runs
from calibayes.project.tracking.registry import Servable, new_version
from calibayes.project.tracking.store import connect
from calibayes.project.workspace import model_name

_ENTRY, _MODEL = "calibayes.entry", "calibayes.model"
_EXPERIMENT = "-monitor"  # This suffix gives the checks an experiment apart from the pipeline's.
_REPAIRS = "calibayes.repairs"
_MAX_REPAIRED = 10  # The registry keeps so many repaired versions. Each has a copy of the network.


def log_entries(monitor: Monitor) -> None:
    """Log the monitor events that MLflow lacks. A failure is a warning, and is retried later."""
    try:
        with runs.optional():
            _log_undelivered(monitor)
    except Exception as error:  # The client of each artifact store raises errors of its own.
        cause = shorten(f"{type(error).__name__}: {error}").rstrip(".")
        log.warning(f"Warning: MLflow cannot be used: {cause}. The next check tries again.")


def _log_undelivered(monitor: Monitor) -> None:
    paths, ledger, head = monitor.paths, monitor.ledger, monitor.head
    for entry, was_attempted in ledger.undelivered("mlflow"):
        tags = {_ENTRY: f"{entry.monitor} {entry.number}"}
        found = runs.find(tags=tags, suffix=_EXPERIMENT) if was_attempted else []
        title = f"check {entry.check.number}" if entry.check else entry.kind
        name = f"{paths.dataset} {title}"
        run = found[0].info.run_id if found else runs.start(name, tags, _EXPERIMENT)
        with runs.ending(run):
            _log(run, entry.for_other_services(), paths.dataset)
            # After an outage of MLflow, old repairs would be registered only to be deleted again.
            is_old = entry.number <= head.number - _MAX_REPAIRED
            if _may_register(monitor, entry) and not (is_old and ledger.model(entry.champion).base):
                _set_aliases(run, entry, monitor)
    is_known = ledger.mlflow_versions().keys() >= {head.champion, head.challenger or head.champion}
    if _may_register(monitor, head) and not is_known:
        _review_versions(head.monitor, model_name(paths.dataset), ledger)


def _may_register(monitor: Monitor, entry: Entry) -> bool:
    """Return whether a monitor event may change MLflow's registry, which `alert_only` limits."""
    is_command = entry.kind in ("rollback", "adoption", "recovery") and entry.number > 1
    return is_command or not monitor.settings.alert_only


def _log(run: str, entry: Entry, dataset: str) -> None:
    tags = {"kind": entry.kind, "dataset": dataset, "champion": str(entry.champion)}
    tags["mlflow.note.content"] = shorten("\n\n".join([entry.headline, *entry.sentences]), 4000)
    if check := entry.check:
        tags |= {"status": check.status, "action": check.action}
    tags |= {"challenger": entry.verdict} if entry.verdict else {}
    runs.write(run, metrics=check.evidence if check else None, tags=tags)


def _set_aliases(run: str, entry: Entry, monitor: Monitor) -> None:
    paths, ledger = monitor.paths, monitor.ledger
    client, name = connect().client, model_name(paths.dataset)

    def version_of(model: ModelRecord) -> str:
        key = f"{entry.monitor} {model.number}"
        if found := client.search_model_versions(f"name = '{name}' AND tags.`{_MODEL}` = '{key}'"):
            return str(found[0].version)
        tags = {_MODEL: key, "calibrator": str(model), "network": model.network}
        tags |= {_REPAIRS: str(model.base)} if model.base else {}
        servable = _servable(model, monitor)
        made = new_version(paths.dataset, run, f"model-{model.number}", servable, tags)
        about = f"The monitor's {model}. To go back to it: calibayes rollback {model.number}"
        client.update_model_version(name, made, about)
        return made

    for alias, number in (("champion", entry.champion), ("challenger", entry.challenger)):
        if number:
            client.set_registered_model_alias(name, alias, version_of(ledger.model(number)))
        elif alias in client.get_registered_model(name).aliases:
            client.delete_registered_model_alias(name, alias)


def _servable(model: ModelRecord, monitor: Monitor) -> Servable:
    """Package a monitor's model for MLflow's registry, with the options for reading its input."""
    columns = monitor.reference_columns(model.network)
    reading = Reading(options=monitor.settings.read, columns=columns)
    folder = monitor.paths.network(model.network)
    # A user's stages may also write features or labels, so only declared files are uploaded.
    declared = [Path()] if model.shape else monitor.settings.model_files
    return Servable(
        monitor.read_calibrator(model.number),
        reading.model_dump(mode="json", exclude_defaults=True),
        {path: folder / path for path in declared if (folder / path).exists()},
        model.shape,
    )


def _review_versions(monitor: str, name: str, ledger: Ledger) -> None:
    """Record each model's MLflow version, and delete older versions of adjusted calibrators.

    During drift, nearly every check adds a repaired version. A rollback to a deleted version
    registers that version again.
    """
    client = connect().client
    found = client.search_model_versions(f"name = '{name}' AND tags.`{_MODEL}` LIKE '{monitor} %'")
    versions = {int(each.version): each for each in found}
    repaired = [number for number in sorted(versions) if _REPAIRS in versions[number].tags]
    named = set(map(int, client.get_registered_model(name).aliases.values()))
    for number in set(repaired[:-_MAX_REPAIRED]) - named:
        old = versions.pop(number)
        client.delete_model_version(name, str(number))
        with suppress(Exception):  # Each store has its own errors, and may forbid deletion.
            place = client.get_run(str(old.run_id)).info.artifact_uri
            folder = str(old.source).rpartition("/")[2]
            get_artifact_repository(place).delete_artifacts(folder)  # type: ignore[no-untyped-call]
    models = [(int(each.tags[_MODEL].split()[1]), number) for number, each in versions.items()]
    ledger.set_fact("mlflow versions", models)
