"""A monitor in MLflow: a run for each entry of its ledger, and the aliases of its models."""

from contextlib import suppress
from pathlib import Path

from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from calibayes.calibrators.methods import load
from calibayes.errors import shorten
from calibayes.execution.progress import log
from calibayes.io.requests import Reading
from calibayes.monitor.ledger import Ledger
from calibayes.monitor.records import Entry, Model
from calibayes.monitor.session import Session
from calibayes.project.tracking import runs
from calibayes.project.tracking.registry import Servable, new_version
from calibayes.project.tracking.store import connect
from calibayes.project.workspace import model_name

_ENTRY, _MODEL = "calibayes.entry", "calibayes.model"
_EXPERIMENT = "-monitor"  # after the project's name for it, so that checks do not bury its runs
_REPAIRS = "calibayes.repairs"
_MOST_REPAIRED = 10  # versions. Each holds a copy of the library, and of any network.


def log_entries(monitor: Session) -> None:
    """Bring MLflow up to the ledger. A failure is a warning, and the next call retries."""
    try:
        with runs.optional():
            _log_unreported(monitor)
    except Exception as error:  # The client of each artifact store raises errors of its own.
        cause = shorten(f"{type(error).__name__}: {error}").rstrip(".")
        log.warning(f"Warning: MLflow cannot be used: {cause}. The next check tries again.")


def _log_unreported(monitor: Session) -> None:
    paths, ledger, head = monitor.paths, monitor.ledger, monitor.head
    for entry, was_begun in ledger.unreported("mlflow"):
        tags = {_ENTRY: f"{entry.monitor} {entry.number}"}
        found = runs.find(tags=tags, suffix=_EXPERIMENT) if was_begun else []
        title = f"check {entry.check.number}" if entry.check else entry.kind
        name = f"{paths.dataset} {title}"
        run = found[0].info.run_id if found else runs.start(name, tags, _EXPERIMENT)
        with runs.ending(run):
            _log(run, entry.without_quoted_rows(), paths.dataset)
            is_stale = entry.number <= head.number - _MOST_REPAIRED  # after an outage
            if _may_register(monitor, entry) and not (
                is_stale and ledger.model(entry.champion).base
            ):
                _set_aliases(run, entry, monitor)
    is_known = ledger.mlflow_versions().keys() >= {head.champion, head.challenger or head.champion}
    if _may_register(monitor, head) and not is_known:
        _review_versions(head.monitor, model_name(paths.dataset), ledger)


def _may_register(monitor: Session, entry: Entry) -> bool:
    """Return whether an entry may change the registry. With `alert_only`, only commands may."""
    is_command = entry.kind in ("rollback", "adoption", "recovery") and entry.number > 1
    return is_command or not monitor.settings.alert_only


def _log(run: str, entry: Entry, dataset: str) -> None:
    tags = {"kind": entry.kind, "dataset": dataset, "champion": str(entry.champion)}
    tags["mlflow.note.content"] = shorten("\n\n".join([entry.headline, *entry.sentences]), 4000)
    if check := entry.check:
        tags |= {"status": check.status, "action": check.action}
    tags |= {"challenger": entry.verdict} if entry.verdict else {}
    runs.write(run, metrics=check.evidence if check else None, tags=tags)


def _set_aliases(run: str, entry: Entry, monitor: Session) -> None:
    paths, ledger = monitor.paths, monitor.ledger
    client, name = connect().client, model_name(paths.dataset)

    def version_of(model: Model) -> str:
        key = f"{entry.monitor} {model.number}"
        if found := client.search_model_versions(f"name = '{name}' AND tags.`{_MODEL}` = '{key}'"):
            return str(found[0].version)
        tags = {_MODEL: key, "calibrator": str(model), "network": model.network}
        tags |= {_REPAIRS: str(model.base)} if model.base else {}
        made = new_version(
            paths.dataset, run, f"model-{model.number}", _servable(model, monitor), tags
        )
        about = f"The monitor's {model}. To go back to it: calibayes rollback {model.number}"
        client.update_model_version(name, made, about)
        return made

    client.set_registered_model_alias(name, "champion", version_of(ledger.model(entry.champion)))
    if entry.challenger:
        version = version_of(ledger.model(entry.challenger))
        client.set_registered_model_alias(name, "challenger", version)
    elif "challenger" in client.get_registered_model(name).aliases:
        client.delete_registered_model_alias(name, "challenger")


def _servable(model: Model, monitor: Session) -> Servable:
    """It reads a request as the monitor reads a batch."""
    reading = Reading(options=monitor.settings.read, columns=monitor.stored_columns(model.network))
    folder = monitor.paths.network(model.network)
    # A user's stages may also write features or labels, so only declared files are uploaded.
    declared = [Path()] if model.shape else monitor.settings.model_files
    return Servable(
        load(monitor.paths.calibrator(model.number)),
        reading.model_dump(mode="json", exclude_defaults=True),
        {path: folder / path for path in declared if (folder / path).exists()},
        model.shape,
    )


def _review_versions(monitor: str, name: str, ledger: Ledger) -> None:
    """Note each model's version, and delete all but the latest of the repaired ones.

    Under drift nearly every check makes one. A rollback registers a deleted one again.
    """
    client = connect().client
    found = client.search_model_versions(f"name = '{name}' AND tags.`{_MODEL}` LIKE '{monitor} %'")
    versions = {int(each.version): each for each in found}
    repaired = [number for number in sorted(versions) if _REPAIRS in versions[number].tags]
    named = set(map(int, client.get_registered_model(name).aliases.values()))
    for number in set(repaired[:-_MOST_REPAIRED]) - named:
        old = versions.pop(number)
        client.delete_model_version(name, str(number))
        with suppress(Exception):  # each store has its own errors, and may forbid this
            place = client.get_run(str(old.run_id)).info.artifact_uri
            folder = str(old.source).rpartition("/")[2]
            get_artifact_repository(place).delete_artifacts(folder)  # type: ignore[no-untyped-call]
    models = {int(each.tags[_MODEL].split()[1]): number for number, each in versions.items()}
    ledger.set_mlflow_versions(models)
