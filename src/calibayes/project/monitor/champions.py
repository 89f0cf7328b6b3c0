"""Holding a project's monitor for one change, and changing its champion by command."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from calibayes.errors import InputError
from calibayes.monitoring.ledger import open_ledger
from calibayes.monitoring.records import Entry
from calibayes.monitoring.session import Session
from calibayes.project.params import Params
from calibayes.project.workspace import home, only_run_here
from calibayes.report.timeline import write_timeline
from calibayes.storage.atomic import write_bytes, write_text

Announce = Callable[[Entry, str], None]  # takes the data set's name too


@contextmanager
def session(
    params: Params, announce: Announce | None = None, wait: bool = True
) -> Iterator[Session]:
    """Hold the monitor, and afterwards bring its files, MLflow and Prefect up to its ledger.

    If another process holds it, this waits or raises filelock's Timeout.
    """
    paths = params.monitor_paths
    write_text(paths.root.parent / ".gitignore", "*\n")  # DVC then leaves it alone too
    with FileLock(paths.private / "lock", -1 if wait else 0), open_ledger(paths.ledger) as ledger:
        yield (monitor := Session(params.monitor, params.device, paths, ledger))
        from calibayes.project.tracking.monitor import log_entries  # MLflow takes seconds

        head = monitor.head
        write_bytes(paths.champion, paths.calibrator(head.champion).read_bytes())
        for file in set(paths.state(0).parent.iterdir()) - {paths.state(head.number)}:
            file.unlink()
        write_timeline(paths, ledger)
        log_entries(paths, ledger)
        if announce:
            for entry, _ in ledger.unreported("prefect"):
                announce(entry, paths.dataset)


def require_outputs(dataset: str) -> Path:
    outputs = home() / "outputs" / dataset
    if not (outputs / "calibrators" / "results.json").exists():
        raise InputError(f"{outputs} has no calibrator to watch yet. Run `dvc repro` first.")
    return outputs


def adopt(params: Params) -> Entry:
    outputs = require_outputs(params.monitor_paths.dataset)
    with session(params) as monitor, only_run_here(), monitor.ledger.atomically():
        return monitor.adopt(outputs)


def roll_back(params: Params) -> Entry:
    if not params.monitor_paths.ledger.exists():
        raise InputError("No check has run yet, so there is nothing to roll back.")
    with session(params) as monitor, monitor.ledger.atomically():
        return monitor.roll_back()
