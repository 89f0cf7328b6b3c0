"""Going back to a model that was served before, and holding it until it is released."""

from calibayes.errors import InputError
from calibayes.monitor.ledger import Ledger
from calibayes.monitor.records import Entry, Model
from calibayes.monitor.session import Session
from calibayes.monitor.step import monitor as pure

_LISTED = 5  # of the repaired models, and of the others


def roll_back(monitor: Session, version: int | None) -> Entry:
    """Without a `version`, undo the last promotion, with any repairs since."""
    entry, paths = monitor.head.next("rollback"), monitor.paths
    if version is None:
        if entry.promoted == [entry.champion]:
            raise InputError("The champion is the first that there was. Nothing was changed.")
        version = (entry.promoted[:-1] or entry.promoted)[-1]
    was, now = monitor.ledger.model(entry.champion), _target(monitor.ledger, version)
    plain = now.base or now.number
    earlier = entry.promoted[: entry.promoted.index(plain)] if plain in entry.promoted else None
    entry.promoted = [*(entry.promoted if earlier is None else earlier), plain]
    if now != was:
        entry.notes.append(f"The champion is {now} again, in place of {was}.")
    if entry.challenger:
        entry.notes.append(f"The trial of model {entry.challenger} ends with no verdict.")
    entry.notes.append(f"Model {now.number} is held until {paths.command('release')}.")
    if monitor.ledger.status() == "harmful":
        entry.notes.append("The status stays harmful until new labels show otherwise.")
    entry.champion, entry.challenger, entry.request, entry.is_held = now.number, None, None, True
    normal = monitor.read_state(paths.first_state(plain)).normal
    monitor.record(entry, pure.hold(monitor.memory(), monitor.read_calibrator(now.number), normal))
    return entry


def release(monitor: Session) -> Entry | None:
    """None if nothing was held."""
    entry = monitor.head.next("release")
    if not entry.is_held:
        return None
    entry.is_held = False
    entry.notes.append(f"Model {entry.champion} is released. The next check may change it.")
    monitor.record(entry, pure.release(monitor.memory()))
    return entry


def rollback_targets(ledger: Ledger) -> list[Model]:
    """The models that were served and are not pruned, newest first."""
    stored = reversed(ledger.models().values())
    return [each.model for each in stored if each.was_served and not each.is_pruned]


def list_targets(ledger: Ledger) -> list[str]:
    """Lines for people. A run of repairs must not hide the models that they repair."""
    models, versions = rollback_targets(ledger), ledger.mlflow_versions()
    repaired = [each for each in models if each.base][:_LISTED]
    plain = [each for each in models if not each.base][:_LISTED]
    lines = []
    for model in sorted(repaired + plain, key=lambda each: -each.number):
        in_mlflow = (
            f"; MLflow's version {versions[model.number]}" if model.number in versions else ""
        )
        lines.append(f"{model.number:>6}  {model.about}{in_mlflow}")
    if more := len(models) - len(lines):
        lines.append(f"        and {more:,} older, which `status --json` lists")
    return lines


def mlflow_caution(ledger: Ledger, version: int) -> str | None:
    """For someone who may have taken the number from MLflow's registry."""
    others = [m for m, v in ledger.mlflow_versions().items() if v == version and m != version]
    if not others:
        return None
    return (
        f"MLflow has numbers of its own, and its version {version} is model {others[0]}. "
        f"If you meant that, run `calibayes rollback {others[0]}`."
    )


def _target(ledger: Ledger, version: int) -> Model:
    if (stored := ledger.models().get(version)) is None:
        cause = f"There is no model {version}."
    elif not stored.was_served:
        cause = f"Model {version} was only a challenger, and has not won a trial."
    elif stored.is_pruned:
        cause = f"Model {version} was pruned, so it cannot be served again."
    else:
        return stored.model
    opening = filter(None, [cause, "Nothing was changed.", mlflow_caution(ledger, version)])
    raise InputError("\n".join([" ".join(opening), "These can be served:", *list_targets(ledger)]))
