"""Serving an earlier model again, and keeping it in use until `calibayes release` is run."""

from calibayes.errors import InputError
from calibayes.monitor.ledger import Ledger
from calibayes.monitor.records import Entry, ModelRecord
from calibayes.monitor.session import Monitor
from calibayes.monitor.settings import MonitorPaths

_MAX_LISTED = 5  # So many repaired models are listed, and so many unrepaired models.


def roll_back(monitor: Monitor, version: int | None) -> Entry:
    """Serve the earlier model `version`, and freeze it. None undoes the last model promotion."""
    entry, paths = monitor.head.next("rollback"), monitor.paths
    if version is None:
        if entry.promoted == [entry.champion]:
            raise InputError("There is no earlier model to roll back to. Nothing was changed.")
        version = (entry.promoted[:-1] or entry.promoted)[-1]
    target = _target(monitor.ledger, version)
    unrepaired = target.base or version
    end = entry.promoted.index(unrepaired) if unrepaired in entry.promoted else None
    entry.promoted = [*entry.promoted[:end], unrepaired]
    if version != entry.champion:
        entry.add_note(f"The champion is {target} again, in place of {monitor.champion}.")
    if entry.challenger:
        entry.add_note(f"The trial of model {entry.challenger} ends without a verdict.")
    entry.add_note(held_note(paths, version))
    if monitor.ledger.status() == "harmful":
        entry.add_note("The status remains harmful until new labels show otherwise.")
    entry.champion, entry.challenger, entry.request, entry.is_held = version, None, None, True
    baseline = monitor.read_state(paths.first_state(unrepaired)).baseline
    monitor.record(entry, monitor.state().rolled_back(monitor.read_calibrator(version), baseline))
    return entry


def held_note(paths: MonitorPaths, model: int) -> str:
    """Return the message that a rolled-back model is frozen, and which command unfreezes it."""
    return f"Model {model} is held: no check replaces it until {paths.command('release')}."


def release(monitor: Monitor) -> Entry | None:
    """Let the monitor replace a rolled-back model again. Return None if no model was frozen."""
    if not (entry := monitor.head.next("release")).is_held:
        return None
    entry.is_held = False
    entry.add_note(f"Model {entry.champion} is released, so the next check may replace it.")
    monitor.record(entry, monitor.state().released())
    return entry


def rollback_targets(ledger: Ledger) -> list[ModelRecord]:
    """Return the models that were once served and have not been pruned, newest first."""
    stored = reversed(ledger.models().values())
    return [each.model for each in stored if each.was_served and not each.is_pruned]


def list_targets(ledger: Ledger) -> list[str]:
    """Return lines that list the latest repaired and unrepaired models that a rollback accepts."""
    models, versions = rollback_targets(ledger), ledger.mlflow_versions()
    repaired, unrepaired = [x for x in models if x.base], [x for x in models if not x.base]
    shown = repaired[:_MAX_LISTED] + unrepaired[:_MAX_LISTED]
    in_mlflow = {number: f"; MLflow's version {version}" for number, version in versions.items()}
    lines = [f"{x.number:>6}  {x.about}{in_mlflow.get(x.number, '')}" for x in models if x in shown]
    if more := len(models) - len(lines):
        lines.append(f"        and {more:,} older versions, which `status --json` lists")
    return lines


def mlflow_caution(ledger: Ledger, version: int) -> str:
    """Return a warning if a rollback's model number means another model in MLflow's registry."""
    model = {number: model for model, number in ledger.mlflow_versions().items()}.get(version)
    if model in (None, version):
        return ""
    return (
        f"MLflow numbers its versions differently, and its version {version} is model {model}. "
        f"If you meant that model, run `calibayes rollback {model}`."
    )


def _target(ledger: Ledger, version: int) -> ModelRecord:
    """Return the description of the model to roll back to, or raise if it cannot be served."""
    if (stored := ledger.models().get(version)) is None:
        cause = f"There is no model {version}."
    elif not stored.was_served:
        cause = f"Model {version} was only a candidate on trial, and has never been served."
    elif stored.is_pruned:
        cause = f"Model {version} was pruned, so it cannot be served again."
    else:
        return stored.model
    opening = f"{cause} Nothing was changed. {mlflow_caution(ledger, version)}".strip()
    raise InputError("\n".join([opening, "These models can be served:", *list_targets(ledger)]))
