"""The logger of calibayes, and progress reports as plain lines that also suit a log file."""

import logging
import time

from calibayes.errors import printable
from calibayes.redaction import redact


def _escape(record: logging.LogRecord) -> bool:
    record.msg, record.args = printable(redact(record.getMessage())), ()
    return True


log = logging.getLogger("calibayes")
log.addFilter(_escape)


class Progress:
    """Logs the progress of a loop and its remaining time, at most once every `seconds`."""

    def __init__(self, what: str, total: int, seconds: float = 5) -> None:
        self._seconds = seconds
        self._what = what
        self._total = total
        self._started = self._last_line = time.monotonic()

    def update(self, done: int, share: float | None = None) -> None:
        """Record that `done` steps have finished, and log a line if one is due.

        If the steps differ in duration, `share` gives the finished fraction of the total time.
        """
        now = time.monotonic()
        if now - self._last_line < self._seconds or not 0 < done < self._total:
            return
        self._last_line = now
        left = (now - self._started) * (1 / (share or done / self._total) - 1)
        log.info(f"{self._what} {done:,}/{self._total:,}, about {rough_time(left)} left")


def rough_time(seconds: float) -> str:
    """Return a duration as rounded text, such as "40 s" or "3 h"."""
    for unit, size in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{max(seconds, 1):.0f} s"
