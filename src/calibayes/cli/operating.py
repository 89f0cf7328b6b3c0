"""The commands `status`, `rollback`, `release` and `prune`, in a project or a folder of `watch`."""

import json
import math
from collections.abc import Sequence
from pathlib import Path

from calibayes.errors import InputError
from calibayes.execution.progress import log
from calibayes.execution.terminal import say
from calibayes.extras import require_pipeline
from calibayes.monitor import pruning, rollback
from calibayes.monitor.damage import has_monitor
from calibayes.monitor.driver import changing
from calibayes.monitor.folder import read_watched
from calibayes.monitor.host import Host
from calibayes.monitor.ledger import open_ledger
from calibayes.monitor.session import Monitor, open_monitor
from calibayes.monitor.settings import Monitoring, MonitorPaths
from calibayes.monitor.status import exit_if_failed, format_status, parse_statuses, status_as_json


def status(folder: Path | None, count: int, as_json: bool, fail_if: Sequence[str]) -> None:
    """Print the monitor's current state and its last `count` entries."""
    failing, host = parse_statuses(fail_if), started_host(folder)
    with open_ledger(host.paths.ledger) as ledger:
        (monitor := Monitor(host.settings, host.paths, ledger)).verify()
        with ledger.atomically():  # A check that ends meanwhile must not change half of the output.
            if as_json:
                print(json.dumps(status_as_json(monitor, count), indent=2))
            else:
                say(format_status(monitor, count))
            exit_if_failed(ledger.status(), failing)


def roll_back(folder: Path | None, version: int | None) -> None:
    """Serve an earlier model, and hold it until the user releases it."""
    with changing(started_host(folder)) as monitor:
        entry = rollback.roll_back(monitor, version)
    say(" ".join(entry.notes))
    with open_ledger(monitor.paths.ledger) as ledger:  # It now has MLflow's latest version numbers.
        if version and (caution := rollback.mlflow_caution(ledger, version)):
            log.warning(f"Warning: {caution}")


def release(folder: Path | None) -> None:
    """Let checks replace the served model again after a rollback."""
    with changing(started_host(folder)) as monitor:
        entry = rollback.release(monitor)
    say(" ".join(entry.notes) if entry else "The champion is not held. Nothing was changed.")


def prune(folder: Path | None, days: float, models: int, is_dry_run: bool) -> None:
    """Remove the monitor's old data, and in a project also the pipeline's old cache entries."""
    if math.isnan(days):
        raise InputError("--keep-days: must be a number.")
    keep, removed, in_project = pruning.Keep(days, models, is_dry_run), [], _in_project(folder)
    if not in_project or any(map(has_monitor, Path().glob("monitor/*"))):
        host = started_host(folder)
        with open_monitor(host.settings, host.paths) as monitor:
            removed += pruning.prune(monitor, keep)
    if in_project:
        from calibayes.project.monitor.cache import prune_cache

        removed.append(prune_cache(keep))
    lines = [f"{x.size / 1e6:10,.1f} MB  {x.number:,} {x.what}" for x in removed if x.number]
    heading = "This would remove:" if is_dry_run else "Removed:"
    nothing = f"Nothing is older than {days:g} day(s) and no longer needed."
    print("\n".join([heading, *lines]) if lines else nothing)


def find_host(folder: Path | None) -> Host:
    """Return the host of the monitor in a folder, or else in the current project or directory."""
    if not _in_project(folder):
        return Host(Monitoring(), MonitorPaths(folder or Path(), Monitoring()))
    from calibayes.project.monitor.checking import ProjectHost
    from calibayes.project.params import load_params

    return ProjectHost(load_params())


def started_host(folder: Path | None) -> Host:
    """Return the `Host` that runs a started monitor's checks, with the stored settings."""
    if not (paths := (host := find_host(folder)).paths).in_project:
        if not (watched := read_watched(paths.root)):
            raise InputError(f"There is no monitor in {paths.root}. `calibayes watch` starts one.")
        return Host(watched.settings, MonitorPaths(paths.root, watched.settings))
    if has_monitor(paths.root):
        with open_ledger(paths.ledger) as ledger:
            if ledger.latest(1):
                return host
    raise InputError("No check has run yet. Run one with `python -m flows.retrain`.")


def _in_project(folder: Path | None) -> bool:
    """Return whether a command is for the project in the working directory, not for a folder."""
    if not folder and Path("params.yaml").exists():
        require_pipeline("A project")
        return True
    if folder or has_monitor(Path()):
        return False
    raise InputError(
        f"There is no params.yaml in {Path.cwd()}. Run this command in a project, or name the "
        "folder of `calibayes watch` with --folder."
    )
