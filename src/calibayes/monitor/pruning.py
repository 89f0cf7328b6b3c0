"""Removing old batches, row contents, models and networks that the monitor no longer needs.

Rejected input is never removed, because it was never used. Rows whose labels may still arrive are
kept too. The ledger is changed first, and then the files that it no longer refers to are removed,
so an interrupted run only needs to be repeated.
"""

import os
import shutil
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from calibayes.monitor.ledger import StoredModel
from calibayes.monitor.session import Monitor

_DELAY_MARGIN = 1.25  # A future label may arrive somewhat later than the latest label so far.


class Keep(NamedTuple):
    """What `calibayes prune` must keep."""

    days: float  # Everything that is younger than this is kept.
    models: int  # So many earlier champions are kept, however old they are.
    is_dry_run: bool = False

    @property
    def since(self) -> datetime:
        """The time after which `calibayes prune` keeps everything."""
        return datetime.now(UTC) - timedelta(days=self.days)


class Removed(NamedTuple):
    """The number and the total size in bytes of the removed items of one kind."""

    what: str
    number: int
    size: int


def prune(monitor: Monitor, keep: Keep) -> list[Removed]:
    """Remove what a locked monitor no longer needs, and return a summary of each kind of item."""
    ledger, paths = monitor.ledger, monitor.paths
    stored, last_old = ledger.models(), ledger.entries_before(keep.since)
    kept = _models_to_keep(monitor, stored, last_old, keep.models)
    unneeded, is_retraining = stored.keys() - kept, paths.in_project and _is_retraining(monitor)
    lost = [number for number in unneeded if not stored[number].is_pruned]
    old = _old_rows(monitor, ledger.last_check_before(keep.since), is_retraining)
    size = "total(length(content)) + total(length(features))"
    query = f"SELECT count(*), {size} FROM rows WHERE {old} AND (label ISNULL) = ?"
    labelled, waiting = (ledger.execute(query, [x]).fetchone() for x in (False, True))
    if not keep.is_dry_run:
        with ledger.atomically():
            ledger.execute(f"UPDATE rows SET content = x'', features = NULL WHERE {old}")
            ledger.database.executemany("UPDATE models SET pruned = 1 WHERE number = ?", zip(lost))

    files = [file(number) for number in unneeded for file in (paths.calibrator, paths.first_state)]
    networks = {stored[x].model.network for x in unneeded} - {stored[x].model.network for x in kept}
    done = (each for each in paths.root.glob("done/*") if each.name.isdecimal())
    retrainings = [] if is_retraining else (paths.private / "retraining").glob("*")
    removed = [
        remove("folder(s) of batches in done/", (x for x in done if int(x.name) <= last_old), keep),
        Removed("labelled row(s) in the ledger", labelled[0], int(labelled[1])),
        Removed("unlabelled row(s), whose labels then cannot be used", waiting[0], int(waiting[1])),
        remove("model(s)", files, keep)._replace(number=len(lost)),
        remove("network(s)", map(paths.network, networks), keep),
        remove("failed retraining(s)", retrainings, keep),
    ]
    if not keep.is_dry_run and labelled[0] + waiting[0]:
        ledger.execute("VACUUM")  # Without this, the ledger's file would keep its size.
        ledger.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return removed


def remove(what: str, paths: Iterable[Path], keep: Keep) -> Removed:
    """Remove files and folders, unless this is a dry run. The target of a link is not removed."""
    found = [each for each in paths if os.path.lexists(each)]
    size = sum(file.lstat().st_size for each in found for file in files_under(each))
    for each in () if keep.is_dry_run else found:
        (shutil.rmtree if each.is_dir() and not each.is_symlink() else os.unlink)(each)
    return Removed(what, len(found), size)


def files_under(path: Path) -> Iterator[Path]:
    """Yield all files in a folder and its subfolders, or the path itself for a file or a link."""
    if path.is_symlink() or not path.is_dir():
        yield path
    else:
        yield from (Path(parent, name) for parent, _, names in os.walk(path) for name in names)


def _models_to_keep(
    monitor: Monitor, stored: dict[int, StoredModel], last_old: int, count: int
) -> set[int]:
    """Return the models that pruning keeps: recent ones, `count` past champions, their bases."""
    head, ledger = monitor.head, monitor.ledger
    kept = {number for number, each in stored.items() if each.entry > last_old}
    kept |= set(head.promoted[-count - 1 :])
    # Keep each model that was in use after the last old entry, or that MLflow has yet to register.
    _, registered = ledger.fact("delivered to mlflow", [0, 0])
    first = min(registered + 1, last_old) if monitor.paths.in_project else last_old
    for entry in map(ledger.entry, range(max(1, first), head.number + 1)):
        kept |= {entry.champion, entry.challenger or entry.champion}
    kept |= {stored[number].model.base or number for number in kept}  # Rollbacks need base models.
    return {number for number in kept if not stored[number].is_pruned}


def _is_retraining(monitor: Monitor) -> bool:
    """Return whether a retraining of the classifier has been requested or is running."""
    try:
        with FileLock(monitor.paths.private / "retraining.lock", timeout=0):
            return monitor.head.request is not None
    except Timeout:
        return True


def _old_rows(monitor: Monitor, last: int, is_retraining: bool) -> str:
    """Return an SQL condition for the prunable rows that arrived by the monitor check `last`."""
    state = monitor.state()
    if state.trial:  # The later rows will judge the challenger when their labels arrive.
        last = min(last, state.trial.after)
    if state.harm.since is not None and (monitor.settings.retrain or monitor.champion.shape):
        last = min(last, state.harm.since - 1)  # A retraining is likely to need the later rows.
    if request := monitor.head.request:
        last = min(last, request.since - 1)
    # A label that is maturing has not been used yet, and a missing label may still arrive.
    overdue = f"label ISNULL AND arrived <= {_last_overdue(monitor, state.checks)}"
    where = f"arrived <= {last} AND length(content) AND (labelled NOTNULL OR {overdue})"
    return f"{where} AND (network NOTNULL OR label ISNULL)" if is_retraining else where


def _last_overdue(monitor: Monitor, checks: int) -> int:
    """Return the last monitor check whose rows have waited longer than any label has taken.

    The delay is measured both in checks and in time, because the schedule may have changed.
    """
    ledger, now = monitor.ledger, datetime.now(UTC)
    query = "SELECT arrived, max(received) FROM label_delays GROUP BY arrived"
    delays, time_of = ledger.execute(query).fetchall(), cache(ledger.time_of_check)
    stated = timedelta(seconds=monitor.settings.label_maturity or 0)
    longest = max([stated, *(time_of(end) - time_of(start) for start, end in delays)])
    in_checks = max((end - start + 1 for start, end in delays), default=0)
    return min(checks - in_checks, ledger.last_check_before(now - _DELAY_MARGIN * longest))
