"""When monitor checks are due, and over how many checks the false-alarm probability applies.

`calibayes watch --interval` and a project's Prefect deployment follow the same schedule.
"""

import math
import time
from dataclasses import replace
from datetime import UTC, datetime
from itertools import pairwise
from statistics import median

from calibayes.monitor.ledger import Ledger, open_ledger
from calibayes.monitor.session import Monitor
from calibayes.monitor.settings import MonitorPaths

#: Intervals are counted from this Monday, so that a restart does not move the times of the checks.
ANCHOR = datetime(2024, 1, 1, tzinfo=UTC)

_BUDGET_SECONDS = 52 * 7 * 86_400
_MEASURED_ENTRIES, _MIN_MEASURED_GAPS = 15, 3


def next_check_time(paths: MonitorPaths, interval: float) -> float:
    """Return the Unix time of the next monitor check, with `interval` seconds between checks.

    The time is in the past if a check was missed, or if the champion has not been checked yet.
    """
    with open_ledger(paths.ledger) as ledger:
        last = ledger.current_check()
    checked = min(last.time.timestamp() if last else 0, time.time())  # Clocks can be set back.
    return checked - (checked - ANCHOR.timestamp()) % interval + interval if last else 0


def with_yearly_horizon(monitor: Monitor, interval: float | None) -> Monitor:
    """Apply the false-alarm probability to a year of checks, unless the user set `horizon`.

    `interval` is the time between checks in seconds, if this process knows its schedule. Otherwise
    that time is measured from the latest checks, or is taken from the last known schedule.
    """
    ledger, settings = monitor.ledger, monitor.settings
    interval = interval or _measured_interval(ledger) or ledger.fact("check interval")
    if not interval or "horizon" in settings.model_fields_set:
        return monitor
    ledger.set_fact("check interval", interval)
    horizon = math.ceil(_BUDGET_SECONDS / interval)
    return replace(monitor, settings=settings.model_copy(update={"horizon": horizon}))


def _measured_interval(ledger: Ledger) -> float | None:
    """Return the median seconds between the latest monitor checks, rounded to whole minutes.

    Checks that are only seconds apart are a replay of old batches, and do not show a schedule.
    """
    times = [entry.time for entry in ledger.latest(_MEASURED_ENTRIES) if entry.check]
    gaps = [(later - earlier).total_seconds() for earlier, later in pairwise(times)]
    is_schedule = len(gaps) >= _MIN_MEASURED_GAPS and median(gaps) >= 55
    return 60 * round(median(gaps) / 60) if is_schedule else None
