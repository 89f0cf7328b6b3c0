"""How old a row must be before its label is trusted.

The user may state it. Otherwise it is learnt from corrections that mostly go to one class, as when
"no event" is a provisional label that a chargeback later replaces.
"""

from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np
from scipy.special import bdtrc

from calibayes.data.arrays import Indices
from calibayes.monitor.ledger import Ledger

MIN_CORRECTIONS, MIN_CHECKS = 500, 3  # how far back the corrections are read, if there are so many
MAX_SAMPLE = 20_000  # labels, among which the corrections' share is measured
MAX_P_VALUE = 1e-3
MIN_SHARE = 0.05  # of a class's labels, that corrections must add or remove to be worth the wait

_DELAY_QUANTILE = 0.99
_GRACE_CHECKS = 10


class Maturity(NamedTuple):
    last_mature: int  # the latest check whose rows are old enough
    cause: str  # the end of a sentence that says why labels wait


class _Corrections(NamedTuple):
    old: Indices
    new: Indices
    arrived: Indices
    received: Indices

    def take(self, rows: np.ndarray) -> "_Corrections":
        return _Corrections(*(each[rows] for each in self))

    @property
    def delay(self) -> int:
        """The number of checks within which nearly all of them came."""
        return int(np.quantile(self.received - self.arrived, _DELAY_QUANTILE, method="higher"))


def find_maturity(ledger: Ledger, seconds: float | None, check: int, now: datetime) -> Maturity:
    """Return which rows' labels may go to the step in the check that runs `now`."""
    if seconds:
        last = ledger.last_check_before(now - timedelta(seconds=seconds))
        return Maturity(last, f"until their rows are {_as_duration(seconds)} old")
    if not (delay := _systematic_delay(ledger, check)):
        return Maturity(check, "")
    # If checks have become rarer, the same number of them would be far too long a wait.
    [(end,)] = ledger.database.execute("SELECT max(received) FROM corrections")
    took = ledger.time_of_check(end) - ledger.time_of_check(max(1, end - delay))
    overdue = ledger.last_check_before(now - max(2 * took, timedelta(days=1))) if end < check else 0
    cause = f"until their rows are {delay:,} check(s) old, as labels are often corrected until then"
    # The delay is known only once the first corrected rows are well past it.
    query = "SELECT min(arrived) FROM (SELECT arrived FROM corrections ORDER BY number LIMIT ?)"
    first = ledger.database.execute(query, [MIN_CORRECTIONS]).fetchone()[0] or 0
    if check < first + 1.5 * delay:
        return Maturity(first - 1, "until it is known how late labels are corrected")
    return Maturity(max(check - delay, overdue), cause)


def _systematic_delay(ledger: Ledger, check: int) -> int:
    """Return the corrections' delay in checks, or 0 if they would not bias the recent labels."""
    found = _latest_corrections(ledger)
    if not len(found.old):
        return 0
    found = found.take(found.received > check - 3 * found.delay - _GRACE_CHECKS)
    if not _favour_one_class(found) or not _change_many_labels(ledger, found):
        return 0
    # A single relabelling of the history says nothing of how late labels usually change.
    checks, counts = np.unique(found.received, return_counts=True)
    largest = checks[counts.argmax()]
    is_recurring = _favour_one_class(found.take(found.received != largest))
    return found.delay if is_recurring or check < largest + _GRACE_CHECKS else 0


def _latest_corrections(ledger: Ledger) -> _Corrections:
    execute, since = ledger.database.execute, np.iinfo(np.int64).max
    for _ in range(MIN_CHECKS):
        query = "SELECT ifnull(max(received), 0) FROM corrections WHERE received < ?"
        [(since,)] = execute(query, [since])
    query = "SELECT received FROM corrections ORDER BY received DESC LIMIT 1 OFFSET ?"
    [since_count] = execute(query, [MIN_CORRECTIONS]).fetchone() or [0]
    query = "SELECT old, new, arrived, received FROM corrections WHERE received >= ? AND arrived"
    rows = execute(query, [min(since, since_count)]).fetchall()
    return _Corrections(*np.array(rows, np.int64).reshape(-1, 4).T)


def _favour_one_class(found: _Corrections) -> bool:
    """Return whether some class gains or loses more often than chance explains, by a sign test."""
    if not len(found.old):
        return False
    size = max(found.old.max(), found.new.max()) + 1
    gains, losses = (np.bincount(each, minlength=size) for each in (found.new, found.old))
    is_changed = gains + losses > 0
    p_values = bdtrc(np.maximum(gains, losses) - 1, gains + losses, 0.5)[is_changed]
    return bool(p_values.min() * is_changed.sum() < MAX_P_VALUE)


def _change_many_labels(ledger: Ledger, found: _Corrections) -> bool:
    """Return whether corrections changed a class's count much, in the batches that they reached."""
    query = (
        "SELECT label, ifnull("
        "(SELECT old FROM corrections WHERE id = rows.id ORDER BY number LIMIT 1), label) "
        "FROM (SELECT id, label FROM rows WHERE arrived BETWEEN ? AND ? "
        "ORDER BY arrived DESC LIMIT ?) AS rows WHERE label IS NOT NULL"
    )
    span = int(found.arrived.min()), int(np.median(found.arrived))
    labels = np.array(ledger.database.execute(query, [*span, MAX_SAMPLE]).fetchall(), np.int64)
    size = labels.max(initial=0) + 1
    now, first = (np.bincount(each, minlength=size) for each in labels.reshape(-1, 2).T)
    return bool((np.abs(now - first) > MIN_SHARE * np.maximum(now, first)).any())


def _as_duration(seconds: float) -> str:
    units = {"day(s)": 86_400, "hour(s)": 3600, "minute(s)": 60}
    name, size = next((x for x in units.items() if seconds >= x[1]), ("second(s)", 1))
    return f"{seconds / size:.4g} {name}"
