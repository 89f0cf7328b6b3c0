"""Make the false-alarm budget cover a year, however often the checks run."""

import math
from dataclasses import replace
from itertools import pairwise
from statistics import median

from calibayes.monitor.ledger import Ledger
from calibayes.monitor.session import Session

#: A served flow passes the seconds between its checks to each of its runs in this variable.
INTERVAL_VARIABLE = "CALIBAYES_CHECK_INTERVAL"

_BUDGET_SECONDS = 52 * 7 * 86_400
_FACT = "check interval"
_MEASURED_ENTRIES, _MIN_MEASURED_GAPS = 15, 3


def follow_schedule(monitor: Session, interval: float | None) -> Session:
    """Return the session with a `horizon` of as many checks as run in 52 weeks.

    `interval` is the time between checks in seconds, if this process knows its schedule. Otherwise
    the time is measured, or else it is that of the last known schedule.
    """
    ledger = monitor.ledger
    interval = interval or _measured_interval(ledger) or float(ledger.fact(_FACT) or 0)
    if not interval:
        return monitor
    ledger.set_fact(_FACT, str(interval))
    horizon = math.ceil(_BUDGET_SECONDS / interval)
    return replace(monitor, settings=monitor.settings.model_copy(update={"horizon": horizon}))


def _measured_interval(ledger: Ledger) -> float | None:
    """Return the median time between the latest checks, rounded to cron's unit of a minute.

    Checks that are only seconds apart replay old batches, and say nothing about a schedule.
    """
    times = [entry.time for entry in ledger.latest(_MEASURED_ENTRIES) if entry.check]
    gaps = [(later - earlier).total_seconds() for earlier, later in pairwise(times)]
    if len(gaps) < _MIN_MEASURED_GAPS or median(gaps) < 55:
        return None
    return 60 * round(median(gaps) / 60)
