"""`calibayes status`, `rollback`, `release` and `prune`, in a project or a folder of `watch`."""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from calibayes.errors import InputError
from calibayes.execution.progress import log
from calibayes.execution.terminal import say
from calibayes.extras import require_pipeline
from calibayes.monitor import pruning, rollback
from calibayes.monitor.damage import has_started
from calibayes.monitor.folder import folder_paths, read_watched
from calibayes.monitor.ledger import open_ledger
from calibayes.monitor.session import Session, open_session
from calibayes.monitor.settings import Monitoring, MonitorPaths
from calibayes.report.outlets import update_outlets
from calibayes.report.status import exit_if_failed, parse_statuses, print_status, status_as_json


def status(folder: Path | None, count: int, as_json: bool, fail_if: Sequence[str]) -> None:
    failing, (settings, paths) = parse_statuses(fail_if), _find(folder)
    with open_ledger(paths.ledger) as ledger:
        Session(settings, "cpu", paths, ledger).verify()
    with open_ledger(paths.ledger) as ledger, ledger.atomically():  # a check may end meanwhile
        if as_json:
            print(json.dumps(status_as_json(ledger, count), indent=2))
        else:
            print_status(paths, ledger, count)
        found = ledger.status()
    exit_if_failed(found, failing)


def roll_back(folder: Path | None, version: int | None) -> None:
    with _changing(folder) as monitor:
        entry = rollback.roll_back(monitor, version)
    say(" ".join(entry.notes))
    with open_ledger(monitor.paths.ledger) as ledger:  # which has now heard from MLflow
        if version and (caution := rollback.mlflow_caution(ledger, version)):
            log.warning(f"Warning: {caution}")


def release(folder: Path | None) -> None:
    with _changing(folder) as monitor:
        entry = rollback.release(monitor)
    say(" ".join(entry.notes) if entry else "The champion is not held. Nothing was changed.")


def prune(folder: Path | None, days: float, models: int, is_dry_run: bool) -> None:
    if math.isnan(days):
        raise InputError("--keep-days: must be a number.")
    keep = pruning.Keep(days, models, is_dry_run)
    removed, in_project = [], _folder(folder) is None
    if in_project:
        from calibayes.project.monitor.cache import prune_cache
        from calibayes.project.params import load_params
        from calibayes.project.workspace import home

        load_params()  # which refuses a folder that is no project
        has_monitor = any(map(_has_monitor, home().glob("monitor/*")))
    if not in_project or has_monitor:
        settings, paths = _find(folder)
        with open_session(settings, "cpu", paths) as monitor:
            removed += pruning.prune(monitor, keep)
    if in_project:
        removed.append(prune_cache(keep))
    if not (removed := [each for each in removed if each.number]):
        print(f"Nothing is older than {keep.days:g} day(s) and no longer needed.")
        return
    print("This would remove:" if keep.is_dry_run else "Removed:")
    for each in removed:
        print(f"{each.size / 1e6:10,.1f} MB  {each.number:,} {each.what}")


def _has_monitor(root: Path) -> bool:
    return (root / "state/ledger.db").exists() or has_started(root)


def _folder(given: Path | None) -> Path | None:
    """None for the project that this runs in."""
    if given:
        return given
    if Path("params.yaml").exists():
        require_pipeline("A project")
        return None
    if _has_monitor(Path()):
        return Path()
    raise InputError(
        f"There is no params.yaml in {Path.cwd()}. Run this in a project, or name the folder of "
        "`calibayes watch` with --folder."
    )


def _find(given: Path | None) -> tuple[Monitoring, MonitorPaths]:
    """A monitor that has started."""
    if folder := _folder(given):
        if not (watched := read_watched(folder)):
            raise InputError(f"No monitor is in {folder}. `calibayes watch` starts one.")
        return watched.settings, folder_paths(folder, watched.settings)
    from calibayes.project.params import load_params

    params = load_params()
    if _has_monitor(params.monitor_paths.root):
        with open_ledger(params.monitor_paths.ledger) as ledger:
            if ledger.latest(1):
                return params.monitor, params.monitor_paths
    raise InputError("No check has run yet. `python -m flows.retrain` does one.")


@contextmanager
def _changing(folder: Path | None) -> Iterator[Session]:
    """One transaction, and then all that follows the ledger."""
    settings, paths = _find(folder)
    if paths.in_project:
        from calibayes.project.monitor.champions import session
        from calibayes.project.params import load_params

        with session(load_params()) as monitor, monitor.ledger.atomically():
            yield monitor
        return
    with open_session(settings, "cpu", paths) as monitor:
        with monitor.ledger.atomically():
            yield monitor
        update_outlets(monitor)
