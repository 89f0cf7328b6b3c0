"""Notifying each alert URL of changes of status, of rejected input and of held-back labels.

The URLs contain secrets. The ledger therefore stores only a salted hash of each URL, and warnings
show only its scheme.
"""

import os
import re

from pydantic import BaseModel

from calibayes.errors import InputError
from calibayes.execution.progress import log
from calibayes.monitor.records import Entry
from calibayes.monitor.services import Message, Service
from calibayes.monitor.session import Monitor
from calibayes.monitor.settings import NOTIFY_FILE, Monitoring
from calibayes.monitor.status import slug
from calibayes.storage.hashing import content_hash

_VARIABLE = "CALIBAYES_NOTIFY"
_MAX_ENTRIES = 200  # Older entries are not sent, so that a dead URL does not slow down the checks.
_BAD_INPUT = "unusable input"
#: The statuses that need attention, the worst first, with apprise's type for their messages.
_PROBLEMS = {"harmful": "failure", _BAD_INPUT: "warning", "shifted, harm unknown": "warning"}


class _Delivered(BaseModel, defer_build=True):
    """What the alerts sent so far have told the recipient at one URL about the monitor."""

    entry: int
    status: str = "stable"
    has_rejections: bool = False
    knows_of_waiting_labels: bool = False

    @property
    def problems(self) -> list[str]:
        """The problems that the alert's recipient still regards as open, the worst first."""
        current = self.status, _BAD_INPUT if self.has_rejections else ""
        return [each for each in _PROBLEMS if each in current]

    def after(self, entry: Entry) -> "_Delivered":
        """Return what an alert's recipient knows once told of one more monitor event.

        A check with "too little data" leaves the known status unchanged.
        """
        if not (check := entry.check):
            return self.model_copy(update={"entry": entry.number})
        has_input = any(check.evidence.get(key) for key in ("new_rows", "labelled_rows"))
        has_waiting_labels = bool(check.evidence.get("waiting_labels"))
        return _Delivered(
            entry=entry.number,
            status=self.status if check.status == "too little data" else check.status,
            has_rejections=bool(entry.rejections) or (self.has_rejections and not has_input),
            knows_of_waiting_labels=self.knows_of_waiting_labels or has_waiting_labels,
        )

    def topics(self, entry: Entry) -> list[str]:
        """Return the topics of a monitor event that are news to an alert's recipient.

        A rejected file is always news.
        """
        now = self.after(entry)
        is_fixed = self.has_rejections > now.has_rejections and now.status == self.status
        is_rejecting = bool(entry.rejected_files) or now.has_rejections > self.has_rejections
        topics = {
            now.status: now.status != self.status or (is_rejecting and now.status == _BAD_INPUT),
            "input was rejected": is_rejecting and now.status != _BAD_INPUT,
            "input is usable again": is_fixed and now.status != _BAD_INPUT,
            "labels are held back": now.knows_of_waiting_labels > self.knows_of_waiting_labels,
        }
        return [topic for topic, is_new in topics.items() if is_new]


def require_usable_urls(settings: Monitoring, setting: str) -> None:
    """Raise InputError for a mistyped alert URL, which would otherwise fail only in an incident."""
    for url, name in _urls(settings).items():
        if not Service(url).is_usable:
            raise InputError(
                f"{setting} or {_VARIABLE}: apprise cannot use {name}. Give a URL with a scheme "
                "that apprise supports, such as slack, mailto, or jsons for a webhook."
            )


def notify(monitor: Monitor) -> int:
    """Send each URL the messages that it has not received, and return how many URLs failed."""
    if not (last := monitor.ledger.last_of("check")):
        return 0
    if not (urls := _urls(monitor.settings)):
        _warn_of_forgotten_urls(monitor)
    failed = [name for url, name in urls.items() if not _catch_up(monitor, last, url)]
    for name in failed:
        log.warning(
            f"Warning: the notification to {name} was not delivered. The next check tries again. "
            "`apprise -vv -b test URL` shows the cause."
        )
    return len(failed)


def _urls(settings: Monitoring) -> dict[str, str]:
    """Return each distinct alert URL, with a name for it that reveals no secret."""
    given = [*(each.get_secret_value() for each in settings.notify), os.environ.get(_VARIABLE, "")]
    urls = (url for text in given for url in re.split(r"[\s,]+(?=\w+://)", text.strip()))
    schemes = {url: re.match(r"\w{1,20}://", url) for url in urls if url}
    return {
        url: f"URL {place} ({scheme[0]}...)" if scheme else f"URL {place}"
        for place, (url, scheme) in enumerate(schemes.items(), start=1)
    }


def _catch_up(monitor: Monitor, last: Entry, url: str) -> bool:
    """Send one alert URL its pending messages in order, and return whether it is up to date.

    After a failure, only the newest message is tried. If that message arrives, it replaces the
    earlier ones, so a message that the service always refuses does not block later messages.
    """
    ledger, fact = monitor.ledger, f"notified {content_hash([last.monitor, url])}"
    # A new URL gets no past messages, and gets the current status only if that is not "stable".
    known = _Delivered(**ledger.fact(fact, {"entry": last.number - 1}))
    ledger.set_fact(fact, known.model_dump())
    entries = ledger.latest(min(monitor.head.number - known.entry, _MAX_ENTRIES))
    while entries:
        entry = entries[0]
        if known.topics(entry) and not _send(monitor, url, known, entry):
            later = [each for each in entries[1:] if known.topics(each)]
            if not later or not _send(monitor, url, known, entry := later[-1]):
                return False
        ledger.set_fact(fact, (known := known.after(entry)).model_dump())
        entries = [each for each in entries if each.number > entry.number]
    return True


def _send(monitor: Monitor, url: str, before: _Delivered, entry: Entry) -> bool:
    """Send the alert for a monitor event. An on-call service gets one incident per problem."""
    entry, now, topics = entry.for_other_services(), before.after(entry), before.topics(entry)
    was = f" The previous status was {before.status}." if now.status != before.status else ""
    lines = [entry.headline, f"{entry.when}  {entry.outcome}{was}", *entry.details]
    lines.append(f"The timeline is {monitor.paths.timeline.absolute()}")
    title, body = f"calibayes {monitor.paths.dataset}: {'; '.join(topics)}", "\n".join(lines)
    service = Service(url, monitor.paths.private / "incidents")
    if not service.is_pager:
        kind = "success" if topics == ["stable"] else "info"
        kind = _PROBLEMS[now.problems[0]] if now.problems else kind
        return service.send(Message(title, body, kind))
    kinds = {each: _PROBLEMS[each] for each in now.problems if each not in before.problems}
    if not (now.problems and service.has_one_incident):
        kinds |= {each: "success" for each in before.problems if each not in now.problems}
    incidents = {f"calibayes-{entry.monitor}-{slug(x)}": kind for x, kind in kinds.items()}
    return all(service.send(Message(title, body, kind), x) for x, kind in incidents.items())


def _warn_of_forgotten_urls(monitor: Monitor) -> None:
    """Warn if the monitor's status changed and no alert URL is given, although one used to be."""
    query = "SELECT json_extract(value, '$.status') FROM facts WHERE name LIKE 'notified %'"
    known = monitor.ledger.value(f"{query} ORDER BY json_extract(value, '$.entry') DESC")
    if known and monitor.ledger.status() not in (known, "too little data") and monitor.head.check:
        setting = str(NOTIFY_FILE) if monitor.paths.in_project else "--notify"
        log.warning(
            "Warning: the status has changed, and nobody was notified. Earlier checks had URLs to "
            f"notify, but URLs are not stored: give them in {setting} or {_VARIABLE} each time."
        )
