"""Tell each URL about changes of status, rejected input, and labels that are held back.

The URLs hold secrets. The ledger knows each URL by a salted hash, and a warning by its scheme.
"""

import os
import re

from pydantic import BaseModel

from calibayes.errors import InputError
from calibayes.execution.progress import log
from calibayes.monitor.records import Entry
from calibayes.monitor.services import Message, Service
from calibayes.monitor.session import Session
from calibayes.monitor.settings import NOTIFY_FILE, Monitoring
from calibayes.storage.hashing import content_hash

VARIABLE = "CALIBAYES_NOTIFY"

_MAX_ENTRIES = 200  # that are searched for news, so that a dead URL does not slow the checks
_BAD_INPUT = "unusable input"
#: The statuses that need attention, with apprise's type for their messages.
_PROBLEMS = {"harmful": "failure", _BAD_INPUT: "warning", "shifted, harm unknown": "warning"}


class _Known(BaseModel):
    """What one URL has been told."""

    status: str = "stable"
    has_rejections: bool = False
    knows_of_waiting_labels: bool = False

    @property
    def problems(self) -> set[str]:
        return {self.status, _BAD_INPUT if self.has_rejections else ""} & _PROBLEMS.keys()

    def after(self, entry: Entry) -> "_Known":
        """Return what there is to know after an entry. Too little data changes no status."""
        if not entry.check:
            return self
        is_empty = entry.check.status == "too little data"
        has_input = any(entry.check.evidence.get(key) for key in ("new_rows", "labelled_rows"))
        return _Known(
            status=self.status if is_empty else entry.check.status,
            has_rejections=bool(entry.rejections) or (self.has_rejections and not has_input),
            knows_of_waiting_labels=self.knows_of_waiting_labels
            or bool(entry.check.evidence.get("waiting_labels")),
        )


def urls_of(settings: Monitoring) -> list[str]:
    given = [*(each.get_secret_value() for each in settings.notify), os.environ.get(VARIABLE, "")]
    urls = (url for text in given for url in re.split(r"[\s,]+(?=\w+://)", text.strip()))
    return list(dict.fromkeys(filter(None, urls)))


def require_usable_urls(settings: Monitoring, setting: str) -> None:
    """A mistyped URL is refused at once. Otherwise it would show only when it is needed."""
    for place, url in enumerate(urls_of(settings), start=1):
        if not Service(url).is_usable:
            raise InputError(
                f"{setting} or {VARIABLE}: apprise cannot use {_name(place, url)}. It takes URLs "
                "with schemes such as slack, mailto, or jsons for a webhook."
            )


def notify(monitor: Session) -> int:
    """Send each URL the news that it lacks, and return how many URLs still lack a message."""
    ledger, urls = monitor.ledger, urls_of(monitor.settings)
    if not (last := ledger.last_of("check")):
        return 0
    if not urls:
        _warn_if_nobody_is_told(monitor)
    failed = [(n, url) for n, url in enumerate(urls, start=1) if not _catch_up(monitor, last, url)]
    for place, url in failed:
        log.warning(
            f"Warning: the notification to {_name(place, url)} was not delivered. The next "
            "check tries again. `apprise -vv -b test URL` shows the cause."
        )
    return len(failed)


def _catch_up(monitor: Session, last: Entry, url: str) -> bool:
    """Send one URL its messages in order, and return whether it is up to date.

    After a failure only the newest message is tried. If that one arrives, it replaces those before
    it, so a message that the service always refuses blocks nothing.
    """
    ledger, key, head = monitor.ledger, content_hash([last.monitor, url]), monitor.head.number
    execute = ledger.database.execute
    # A new URL hears nothing of the past, and of the present only if it is not stable.
    execute("INSERT OR IGNORE INTO notified VALUES (?, ?, 'stable')", [key, last.number - 1])
    [(done, status)] = execute("SELECT done, status FROM notified WHERE url_hash = ?", [key])
    known = _Known.model_validate_json(ledger.fact(f"notified {key}") or "{}")
    known.status = status
    entries = ledger.latest(min(head - done, _MAX_ENTRIES))
    while entries:
        entry = entries.pop(0)
        if _news(known, entry) and not _send(monitor, url, known, entry):
            if not (later := [each for each in entries if _news(known, each)]):
                return False
            if not _send(monitor, url, known, entry := later[-1]):
                return False
            entries = [each for each in entries if each.number > entry.number]
        known = known.after(entry)
        with ledger.atomically():
            update = "UPDATE notified SET done = ?, status = ? WHERE url_hash = ?"
            execute(update, [entry.number, known.status, key])
            ledger.set_fact(f"notified {key}", known.model_dump_json(exclude={"status"}))
    return True


def _news(before: _Known, entry: Entry) -> list[str]:
    """Return the topics that an entry has to tell. Each rejected file is news, since it is lost."""
    now = before.after(entry)
    is_fixed = before.has_rejections > now.has_rejections and now.status == before.status
    is_rejecting = bool(entry.set_aside) or now.has_rejections > before.has_rejections
    topics = {
        now.status: now.status != before.status or (is_rejecting and now.status == _BAD_INPUT),
        "input was rejected": is_rejecting and now.status != _BAD_INPUT,
        "input is usable again": is_fixed and now.status != _BAD_INPUT,
        "labels are held back": now.knows_of_waiting_labels > before.knows_of_waiting_labels,
    }
    return [topic for topic, is_news in topics.items() if is_news]


def _send(monitor: Session, url: str, before: _Known, entry: Entry) -> bool:
    """Send an entry's news. A pager gets one incident for each problem, until that problem ends."""
    entry, now, topics = entry.without_quoted_rows(), before.after(entry), _news(before, entry)
    was = f" It was {before.status}." if now.status != before.status else ""
    lines = [entry.headline, f"{entry.when}  {entry.outcome}{was}", *entry.details]
    lines.append(f"The timeline is {monitor.paths.timeline.absolute()}")
    problems = [each for each in _PROBLEMS if each in now.problems]  # the worst first
    kind = "success" if topics == ["stable"] else "info"
    message = Message(
        f"calibayes {monitor.paths.dataset}: {'; '.join(topics)}",
        "\n".join(lines),
        _PROBLEMS[problems[0]] if problems else kind,
    )
    service = Service(url, monitor.paths.private / "incidents")
    if not service.is_pager:
        return service.send(message)
    kinds = {each: _PROBLEMS[each] for each in problems if each not in before.problems}
    if not (problems and service.has_one_incident):
        kinds |= dict.fromkeys(sorted(before.problems - now.problems), "success")
    return all(
        service.send(message._replace(kind=kind), _incident(entry, problem))
        for problem, kind in kinds.items()
    )


def _incident(entry: Entry, problem: str) -> str:
    return f"calibayes-{entry.monitor}-{re.sub('[^a-z]+', '-', problem)}"


def _warn_if_nobody_is_told(monitor: Session) -> None:
    query = "SELECT status FROM notified ORDER BY done DESC LIMIT 1"
    told, status = monitor.ledger.database.execute(query).fetchone(), monitor.ledger.status()
    if told and status not in (told[0], "too little data") and monitor.head.check:
        setting = str(NOTIFY_FILE) if monitor.paths.in_project else "--notify"
        log.warning(
            "Warning: the status has changed, and nobody was told. Earlier checks had URLs to "
            f"notify, but those are not stored: give {setting} or {VARIABLE} each time."
        )


def _name(place: int, url: str) -> str:
    scheme = re.match(r"\w{1,20}://", url)
    return f"URL {place} ({scheme[0]}...)" if scheme else f"URL {place}"
