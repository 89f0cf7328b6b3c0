"""Deciding how old a row must be before its label is treated as final.

The user may state this label maturity. Otherwise it is estimated from corrections that mostly go
to one class, as when "no fraud" is a provisional label that a chargeback later replaces.
"""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np
from scipy.special import bdtrc

from calibayes.monitor.labels import Label, outcomes
from calibayes.monitor.ledger import Ledger

_MIN_CORRECTIONS, _MIN_CHECKS = 500, 3  # The estimate reads at least so many recent corrections.
_MAX_SAMPLE = 20_000  # The share of corrected labels is measured among at most so many rows.
_MAX_P_VALUE = 1e-3
_MIN_SHARE = 0.05  # Labels wait only if corrections change the count of a class by this share.
_DELAY_QUANTILE = 0.99
_GRACE_CHECKS = 10  # Labels go on waiting for so many checks after the corrections have stopped.


class Maturity(NamedTuple):
    """Which rows are old enough for their labels to be used, and why the other labels wait."""

    last_mature: int  # The latest check whose rows are old enough.
    cause: str  # This phrase completes a sentence that starts with "The labels wait".


class _Correction(NamedTuple):
    old: Label
    new: Label
    arrived: int
    received: int


def find_maturity(ledger: Ledger, seconds: float | None, check: int, now: datetime) -> Maturity:
    """Return which labels are old enough to be final. `seconds` is the age that the user set."""
    if seconds:
        last = ledger.last_check_before(now - timedelta(seconds=seconds))
        return Maturity(last, f"until their rows are {_as_duration(seconds)} old")
    if not (delay := _systematic_delay(ledger, check)):
        return Maturity(check, "")
    # The delay can be estimated only when the first corrected rows are clearly older than it.
    query = "SELECT min(arrived) FROM (SELECT arrived FROM corrections ORDER BY number LIMIT ?)"
    if check < (first := ledger.value(query, _MIN_CORRECTIONS) or 0) + 1.5 * delay:
        return Maturity(first - 1, "until it is known how late labels are corrected")
    # If checks have become less frequent, waiting for the same number of checks takes too long.
    end = ledger.value("SELECT max(received) FROM corrections")
    took = ledger.time_of_check(end) - ledger.time_of_check(max(1, end - delay))
    overdue = ledger.last_check_before(now - max(2 * took, timedelta(days=1))) if end < check else 0
    cause = f"until their rows are {delay:,} check(s) old, as labels are often corrected until then"
    return Maturity(max(check - delay, overdue), cause)


def _systematic_delay(ledger: Ledger, check: int) -> int:
    """Return how many monitor checks label corrections take, or 0 if they cause no bias."""
    if not (found := _latest_corrections(ledger)):
        return 0
    since = check - 3 * _delay(found) - _GRACE_CHECKS
    found = [each for each in found if each.received > since]
    if not _favour_one_class(found) or not _change_many_labels(ledger, found):
        return 0
    # A single relabelling of the history does not show how late labels usually change.
    largest = int(np.bincount([each.received for each in found]).argmax())
    is_recurring = _favour_one_class([each for each in found if each.received != largest])
    return _delay(found) if is_recurring or check < largest + _GRACE_CHECKS else 0


def _delay(found: Sequence[_Correction]) -> int:
    """Return the delay, in monitor checks, within which 99% of the label corrections arrived."""
    delays = [each.received - each.arrived for each in found]
    return int(np.quantile(delays, _DELAY_QUANTILE, method="higher"))


def _latest_corrections(ledger: Ledger) -> list[_Correction]:
    since = np.iinfo(np.int64).max
    for _ in range(_MIN_CHECKS):
        since = ledger.value("SELECT max(received) FROM corrections WHERE received < ?", since) or 0
    query = "SELECT received FROM corrections ORDER BY received DESC LIMIT 1 OFFSET ?"
    since = min(since, ledger.value(query, _MIN_CORRECTIONS) or 0)
    query = "SELECT old, new, arrived, received FROM corrections WHERE received >= ? AND arrived"
    return [_Correction(*row) for row in ledger.execute(query, [since])]


def _favour_one_class(found: Sequence[_Correction]) -> bool:
    """Return whether a sign test shows that label corrections favour or disfavour some class.

    For the outcomes of forecasts, test whether corrections mostly go up or mostly go down.
    """
    if found and isinstance(found[0].new, float):
        rises = sum(float(each.new) > float(each.old) for each in found)
        return bool(2 * bdtrc(max(rises, len(found) - rises) - 1, len(found), 0.5) < _MAX_P_VALUE)
    gains = Counter(x for each in found for x in outcomes(each.new) - outcomes(each.old))
    losses = Counter(x for each in found for x in outcomes(each.old) - outcomes(each.new))
    p_values = [bdtrc(max(gains[x], losses[x]) - 1, n, 0.5) for x, n in (gains + losses).items()]
    return any(p_value * len(p_values) < _MAX_P_VALUE for p_value in p_values)


def _change_many_labels(ledger: Ledger, found: Sequence[_Correction]) -> bool:
    """Return whether label corrections clearly changed a class's count in their batches."""
    query = (
        "SELECT label, ifnull("
        "(SELECT old FROM corrections WHERE id = rows.id ORDER BY number LIMIT 1), label) "
        "FROM (SELECT id, label FROM rows WHERE arrived BETWEEN ? AND ? "
        "ORDER BY arrived DESC LIMIT ?) AS rows WHERE label IS NOT NULL"
    )
    arrived = [each.arrived for each in found]
    rows = ledger.execute(query, [min(arrived), int(np.median(arrived)), _MAX_SAMPLE]).fetchall()
    if isinstance(found[0].new, float):
        return sum(now != first for now, first in rows) > _MIN_SHARE * len(rows)
    now, first = (Counter(x for row in rows for x in outcomes(row[side])) for side in (0, 1))
    return any(abs(now[x] - first[x]) > _MIN_SHARE * most for x, most in (now | first).items())


def _as_duration(seconds: float) -> str:
    units = {"day(s)": 86_400, "hour(s)": 3600, "minute(s)": 60}
    name, size = next((x for x in units.items() if seconds >= x[1]), ("second(s)", 1))
    return f"{seconds / size:.4g} {name}"
