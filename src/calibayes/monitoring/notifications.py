"""One message to each URL for each change of status, through apprise.

The URLs hold secrets. The ledger knows each by a salted hash, and a message by its scheme.
"""

import logging
import os
import re
from typing import TYPE_CHECKING

from calibayes.errors import InputError, printable
from calibayes.execution.progress import log
from calibayes.extras import require_apprise
from calibayes.monitoring.records import Entry
from calibayes.monitoring.session import Session
from calibayes.monitoring.settings import NOTIFY_FILE, Monitoring
from calibayes.storage.hashing import content_hash

if TYPE_CHECKING:
    from apprise import Apprise

VARIABLE = "CALIBAYES_NOTIFY"

_MOST_ENTRIES = 200  # that are searched for changes, so that a dead URL does not slow the checks
_SECONDS = 30  # for one message
_TYPES = {"harmful": "failure", "shifted, harm unknown": "warning", "stable": "success"}


def urls_of(settings: Monitoring) -> list[str]:
    given = [*(each.get_secret_value() for each in settings.notify), os.environ.get(VARIABLE, "")]
    urls = (url for text in given for url in re.split(r"[\s,]+(?=\w+://)", text.strip()))
    return list(dict.fromkeys(filter(None, urls)))


def require_usable_urls(settings: Monitoring, setting: str) -> None:
    """A mistyped URL is refused at once. Otherwise it would show only when it is needed."""
    for place, url in enumerate(urls_of(settings), start=1):
        if not _service(url):
            raise InputError(
                f"{setting} or {VARIABLE}: apprise cannot use {_name(place, url)}. It takes URLs "
                "with schemes such as slack, mailto, or jsons for a webhook."
            )


def notify(monitor: Session) -> int:
    """Send each URL the changes that it lacks, in order. Returns how many URLs still lack one."""
    ledger, urls = monitor.ledger, urls_of(monitor.settings)
    if not (last := ledger.last_of("check")):
        return 0
    if not urls:
        _warn_if_nobody_is_told(monitor)
    return sum(not _catch_up(monitor, last, place, url) for place, url in enumerate(urls, start=1))


def _catch_up(monitor: Session, last: Entry, place: int, url: str) -> bool:
    execute, key = monitor.ledger.database.execute, content_hash([last.monitor, url])
    # A new URL hears nothing of the past, and of the present only if it is not stable.
    execute("INSERT OR IGNORE INTO notified VALUES (?, ?, 'stable')", [key, last.number - 1])
    [(done, told)] = execute("SELECT done, status FROM notified WHERE url_hash = ?", [key])
    head = monitor.head.number
    update = "UPDATE notified SET done = ?, status = ? WHERE url_hash = ?"
    for entry in monitor.ledger.latest(min(head - done, _MOST_ENTRIES)):
        # A check with too little data leaves the question open, and changes nothing.
        if not entry.check or entry.check.status in (told, "too little data"):
            continue
        if not _send(monitor, entry, told, url):
            log.warning(
                f"Warning: the notification to {_name(place, url)} was not delivered. The next "
                "check tries again. `apprise -vv -b test URL` shows the cause."
            )
            return False
        told = entry.check.status
        execute(update, [entry.number, told, key])
    execute(update, [head, told, key])
    return True


def _send(monitor: Session, entry: Entry, before: str, url: str) -> bool:
    assert entry.check
    status, where = entry.check.status, f"The timeline is {monitor.paths.timeline.absolute()}"
    lines = [entry.headline, f"{entry.when}  {entry.outcome} It was {before}.", *entry.details]
    service = _service(url)
    return bool(service) and bool(
        service.notify(
            body=printable("\n".join([*lines, where])),
            title=printable(f"calibayes {monitor.paths.dataset}: {status}"),
            notify_type=_TYPES.get(status, "info"),
            body_format="text",
            timeout=_SECONDS,
        )
    )


def _warn_if_nobody_is_told(monitor: Session) -> None:
    query = "SELECT status FROM notified ORDER BY done DESC LIMIT 1"
    told, status = monitor.ledger.database.execute(query).fetchone(), monitor.ledger.status()
    if told and status not in (told[0], "too little data") and monitor.head.check:
        setting = str(NOTIFY_FILE) if monitor.paths.in_project else "--notify"
        log.warning(
            "Warning: the status has changed, and nobody was told. Earlier checks had URLs to "
            f"notify, but those are not stored: give {setting} or {VARIABLE} each time."
        )


def _service(url: str) -> "Apprise":
    """Empty if the URL is unusable."""
    require_apprise()
    from apprise import Apprise  # slow to import, and most monitors have no URL

    logging.getLogger("apprise").propagate = False  # its messages show parts of the URL
    return Apprise(Apprise.instantiate(url))


def _name(place: int, url: str) -> str:
    scheme = re.match(r"\w{1,20}://", url)
    return f"URL {place} ({scheme[0]}...)" if scheme else f"URL {place}"
