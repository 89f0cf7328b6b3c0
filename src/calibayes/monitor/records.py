"""The data classes that the monitor's SQLite ledger stores. Their field names must not change."""

from dataclasses import replace
from datetime import UTC, datetime
from typing import Literal, Self

from pydantic import BaseModel, Field

from calibayes.monitor.step.findings import Check, Verdict

#: The fields of an entry that describe the monitor's state, and so carry over to the next entry.
_STATE = {"monitor", "champion", "challenger", "promoted", "is_held", "request", "requested_rows"}


class ModelRecord(BaseModel, defer_build=True):
    """The description of a stored calibrator, and of the classifier whose scores it calibrates."""

    number: int  # The number of the entry that created the model, or else the next free number.
    about: str
    network: str  # A hash that identifies the classifier, by its weights or by its score files.
    shape: tuple[int, ...] = ()  # The shape of an input image, if the monitor has the network.
    base: int | None = None  # For a repaired calibrator, the number of the unrepaired model.

    def __str__(self) -> str:
        return f"model {self.number} ({self.about})"


class Request(BaseModel, defer_build=True):
    """A request to retrain the classifier on the rows that came between two monitor checks."""

    since: int  # The first check after the data changed.
    until: int  # The check that made the request. Labels that arrive later are not used.


class Entry(BaseModel, defer_build=True):
    """One event in the monitor's history, such as a check, and the models in use after it."""

    monitor: str  # A random id, which is the same in all entries of a ledger.
    number: int = 0
    time: datetime = Field(default_factory=lambda: datetime.now(UTC))
    kind: Literal["adoption", "check", "retraining", "rollback", "release", "recovery"]
    check: Check | None = None
    notes: list[str] = []  # These notes may quote an id, a cell or a file name of the user's data.
    public_notes: list[str] = []  # Only these notes are sent to other services.
    rejected_files: int = 0
    rejected_rows: int = 0  # This counts only the bad rows of files that were otherwise used.
    corrections: int = 0  # The number of rows whose label changed.
    maturing: int = 0  # The number of labels that are too recent to be used yet.
    judged: Verdict | None = None  # The verdict on a user's own model, right after its retraining.
    champion: int = 0
    challenger: int | None = None
    promoted: list[int] = []  # The numbers of the latest champions, without their repairs.
    is_held: bool = False  # After a rollback, checks may not change the champion.
    request: Request | None = None
    requested_rows: int = 0  # The labelled rows at the last request, while the status is harmful.

    def next(self, kind: str) -> Self:
        """Return the monitor's next history entry, with the same models and no notes."""
        new = {"kind": kind, "number": self.number + 1}
        return self.model_validate(self.model_dump(include=_STATE) | new)

    def add_note(self, text: str) -> None:
        """Add a note that quotes none of the user's data, so that other services may receive it."""
        self.notes.append(text)
        self.public_notes.append(text)

    def for_other_services(self) -> Self:
        """Return a copy of this history entry without anything that quotes the user's data."""
        if (check := self.check) and check.private_reasons:
            reasons = [each for each in check.reasons if each not in check.private_reasons]
            reasons.append("`calibayes status` and the timeline name the segments.")
            check = replace(check, reasons=reasons, segments=[], private_reasons=[])
        return self.model_copy(update={"notes": self.public_notes, "check": check})

    @property
    def when(self) -> str:
        """The time of this event in the monitor's history, as text in UTC."""
        return f"{self.time:%Y-%m-%d %H:%M} UTC"

    @property
    def verdict(self) -> Verdict | None:
        """Whether this event promoted, rejected or kept testing a replacement model, if any."""
        return self.check.challenger if self.check else self.judged

    @property
    def outcome(self) -> str:
        """One line with a monitor event's kind, status, action and verdict on any challenger."""
        verdict = f" Challenger: {self.verdict}." if self.verdict else ""
        if (check := self.check) is None:
            return self.kind.capitalize() + (verdict and f".{verdict}")
        return f"Check {check.number}: {check.status}. Action: {check.action}.{verdict}"

    @property
    def rejections(self) -> str:
        """The counts of rejected files and rows as a phrase, which is empty if there are none."""
        counts = {"file(s)": self.rejected_files, "row(s)": self.rejected_rows}
        return " and ".join(f"{count:,} {what}" for what, count in counts.items() if count)

    @property
    def headline(self) -> str:
        """The first line of a report on a monitor event. For a check, this is its summary."""
        if self.check and self.rejections and self.check.status != "unusable input":
            return f"{self.check.summary} {self.rejections} could not be used."
        return self.check.summary if self.check else self.outcome

    @property
    def details(self) -> list[str]:
        """The sentences that give a monitor check's findings, followed by any further notes."""
        reasons = [x for x in self.check.reasons if x != self.check.summary] if self.check else []
        return reasons + self.notes

    @property
    def sentences(self) -> list[str]:
        """All sentences that follow the headline in the report on a monitor event."""
        return [self.outcome, *self.details] if self.check else self.details
