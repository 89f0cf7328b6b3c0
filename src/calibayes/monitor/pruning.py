"""Removing what is old and no longer needed: batches, rows' contents, models and networks.

Rejected input was never read, so it stays. So do the rows whose labels may still come.

The ledger is changed first. Files go because it no longer names them, so a kill needs no repair.
"""

import os
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from calibayes.monitor.ledger import StoredModel
from calibayes.monitor.records import Entry, Model
from calibayes.monitor.session import Session

_DELAY_MARGIN = 1.25  # The next label may be somewhat later than the latest so far.


@dataclass(frozen=True)
class Keep:
    days: float  # everything that is younger
    models: int  # earlier champions, of any age
    is_dry_run: bool = False
    now: datetime = field(default_factory=lambda: datetime.now(UTC))

    @property
    def since(self) -> datetime:
        return self.now - timedelta(days=self.days)


class Removed(NamedTuple):
    what: str
    number: int
    size: int  # in bytes


def prune(monitor: Session, keep: Keep) -> list[Removed]:
    ledger, paths = monitor.ledger, monitor.paths
    old_entry, old_check = _last_old(monitor, keep.since)
    stored = ledger.models()
    kept = _kept_models(monitor, stored, old_entry, keep.models)
    lost = [number for number, each in stored.items() if number not in kept and not each.is_pruned]
    is_retraining = _is_retraining(monitor)
    where, values = _old_rows(monitor, old_check, is_retraining, keep.now)
    query = f"SELECT count(*), total(length(content)) FROM rows WHERE {where} AND (label IS NULL)"
    [labelled], [waiting] = (ledger.database.execute(f"{query} = {x}", values) for x in (0, 1))
    if not keep.is_dry_run:
        with ledger.atomically():
            ledger.database.execute(f"UPDATE rows SET content = x'' WHERE {where}", values)
            ledger.database.executemany("UPDATE models SET pruned = 1 WHERE number = ?", zip(lost))

    unneeded = stored.keys() - kept.keys()
    files = [file(number) for number in unneeded for file in (paths.calibrator, paths.first_state)]
    networks = {paths.network(each.model.network) for each in stored.values()}
    networks -= {paths.network(each.network) for each in kept.values()}
    batches = [
        folder
        for folder in paths.root.glob("done/*")
        if folder.name.isdecimal() and int(folder.name) <= old_entry
    ]
    retrainings = [] if is_retraining else (paths.private / "retraining").glob("*")
    removed = [
        remove("folder(s) of batches in done/", batches, keep),
        Removed("labelled row(s) in the ledger", labelled[0], int(labelled[1])),
        Removed("row(s) without a label, which then cannot use one", waiting[0], int(waiting[1])),
        remove("model(s)", files, keep)._replace(number=len(lost)),
        remove("network(s)", networks, keep),
        remove("failed retraining(s)", retrainings, keep),
    ]
    if not keep.is_dry_run and labelled[0] + waiting[0]:
        ledger.database.execute("VACUUM")  # or the file keeps its size
        ledger.database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return removed


def remove(what: str, paths: Iterable[Path], keep: Keep) -> Removed:
    """Files and folders. Of a link, only the link goes."""
    found = [each for each in paths if os.path.lexists(each)]
    size = sum(file.lstat().st_size for each in found for file in files_under(each))
    for each in () if keep.is_dry_run else found:
        if each.is_dir() and not each.is_symlink():
            shutil.rmtree(each)
        else:
            each.unlink()
    return Removed(what, len(found), size)


def files_under(path: Path) -> Iterator[Path]:
    if path.is_symlink() or not path.is_dir():
        yield path
    else:
        yield from (Path(parent, name) for parent, _, names in os.walk(path) for name in names)


def _entries(monitor: Session, after: int = 0) -> Iterator[Entry]:
    return map(monitor.ledger.entry, range(after + 1, monitor.head.number + 1))


def _last_old(monitor: Session, since: datetime) -> tuple[int, int]:
    """The numbers of the last entry and of the last check before that time."""
    number = check = 0
    for entry in _entries(monitor):
        if entry.time >= since:
            break
        number, check = entry.number, entry.check.number if entry.check else check
    return number, check


def _kept_models(
    monitor: Session, stored: dict[int, StoredModel], old_entry: int, count: int
) -> dict[int, Model]:
    head, ledger = monitor.head, monitor.ledger
    told = ledger.last_told("mlflow") if monitor.paths.in_project else head.number
    kept = {number for number, each in stored.items() if each.entry > old_entry}
    kept |= set(head.promoted[-count - 1 :])
    # What was served at any time since the last old entry, or is still to be registered.
    for entry in _entries(monitor, after=max(0, min(told, old_entry - 1))):
        kept |= {entry.champion, entry.challenger or entry.champion}
    kept |= {stored[number].model.base or number for number in kept}  # it has their baseline
    return {number: stored[number].model for number in kept if not stored[number].is_pruned}


def _is_retraining(monitor: Session) -> bool:
    if not monitor.paths.in_project:
        return False
    try:
        with FileLock(monitor.paths.private / "retraining.lock", timeout=0):
            return monitor.head.request is not None
    except Timeout:
        return True


def _old_rows(
    monitor: Session, old_check: int, is_retraining: bool, now: datetime
) -> tuple[str, list[int]]:
    """Return the SQL condition for the rows whose content can go, and its values."""
    memory, last = monitor.memory(), old_check
    if memory.trial:  # the later rows judge it, once they have labels
        last = min(last, memory.trial.after)
    can_retrain = monitor.settings.retrain or monitor.ledger.model(monitor.head.champion).shape
    if memory.harmed_at is not None and can_retrain:
        last = min(last, memory.harmed_at - 1)  # a retraining is likely to need these rows
    if request := monitor.head.request:
        last = min(last, request.since - 1)
    # A label that is maturing has not been used yet, and a missing one may still come.
    where = (
        "arrived <= ? AND length(content) AND (labelled NOTNULL OR label ISNULL AND arrived <= ?)"
    )
    if is_retraining:
        where += " AND (network IS NOT NULL OR label IS NULL)"
    return where, [last, _last_overdue(monitor, memory.checks, now)]


def _last_overdue(monitor: Session, checks: int, now: datetime) -> int:
    """Return the last check whose missing labels are later than any label has been so far.

    The delay counts both in checks and in time, since the schedule may have changed.
    """
    ledger = monitor.ledger
    query = "SELECT arrived, max(received) FROM label_delays GROUP BY arrived"
    delays, time_of = ledger.database.execute(query).fetchall(), cache(ledger.time_of_check)
    stated = timedelta(seconds=monitor.settings.label_maturity or 0)
    longest = max([stated, *(time_of(end) - time_of(start) for start, end in delays)])
    in_checks = max((end - start + 1 for start, end in delays), default=0)
    return min(checks - in_checks, ledger.last_check_before(now - _DELAY_MARGIN * longest))
