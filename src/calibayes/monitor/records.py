"""What the ledger says of each event and each model. The fields are those of a stored format."""

from datetime import UTC, datetime
from typing import Literal, Self

from pydantic import BaseModel, Field

from calibayes.monitor.step.state import Check, Verdict


class Model(BaseModel):
    """A calibrator, with the network whose scores it takes."""

    number: int  # that of the entry which made it, or the next free one
    about: str
    network: str  # a hash. For score files, of the pipeline's data or of `watch`'s files.
    shape: tuple[int, ...] = ()  # of the images, if the monitor has the network
    base: int | None = None  # the model that this one repairs

    def __str__(self) -> str:
        return f"model {self.number} ({self.about})"


class Request(BaseModel):
    """For a network trained also on the rows that had labels by the check `until`."""

    since: int  # the check from which rows are like today's
    until: int


class Entry(BaseModel):
    """One event, and where it leaves the monitor."""

    monitor: str  # a random id
    number: int = 0
    time: datetime = Field(default_factory=lambda: datetime.now(UTC))
    kind: Literal["adoption", "check", "retraining", "rollback", "release", "recovery"]
    check: Check | None = None
    notes: list[str] = []
    #: The notes that may quote an id, a cell or a file name, each with the text (possibly empty)
    #: that replaces it outside the monitor's folder.
    local_notes: dict[str, str] = {}
    set_aside: int = 0  # files that were rejected whole
    rejected_rows: int = 0  # in files that were otherwise used
    corrections: int = 0  # labels that changed
    maturing: int = 0  # labels that are too recent to be used yet
    judged: Verdict | None = None  # a user's own model is judged by its retraining, not by a check
    champion: int = 0
    challenger: int | None = None
    promoted: list[int] = []  # the latest champions, without their repairs
    is_held: bool = False  # since a rollback
    request: Request | None = None
    requested_images: int = 0  # or rows of scores, at the last request during the present harm

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Parse a stored entry. Ledgers before version 3 marked no notes, so all stay local."""
        entry = cls.model_validate_json(text)
        if "local_notes" not in entry.model_fields_set:
            entry.local_notes = dict.fromkeys(entry.notes, "")
        return entry

    def next(self, kind: str) -> Self:
        new = {"kind": kind, "number": self.number + 1}
        own = {"time", "check", "notes", "local_notes", "judged"}
        own |= {"set_aside", "rejected_rows", "corrections", "maturing"}
        return self.model_validate(self.model_dump(exclude=own) | new)

    def add_local_note(self, text: str, public: str = "") -> None:
        """Add a note that may quote the user's data. Other services get `public` instead."""
        self.notes.append(text)
        self.local_notes[text] = public

    def without_quoted_rows(self) -> Self:
        """Return a copy for other services, which holds no id, cell or name of a batch."""
        notes = [text for each in self.notes if (text := self.local_notes.get(each, each))]
        return self.model_copy(update={"notes": notes, "local_notes": {}})

    @property
    def when(self) -> str:
        return f"{self.time:%Y-%m-%d %H:%M} UTC"

    @property
    def verdict(self) -> Verdict | None:
        return self.check.challenger if self.check else self.judged

    @property
    def summary(self) -> str:
        """A check's sentence for an operator. Other events have none, nor the oldest checks."""
        return self.check.summary if self.check else ""

    @property
    def outcome(self) -> str:
        verdict = f" Challenger: {self.verdict}." if self.verdict else ""
        if (check := self.check) is None:
            return self.kind.capitalize() + (verdict and f".{verdict}")
        return f"Check {check.number}: {check.status}. Action: {check.action}.{verdict}"

    @property
    def details(self) -> list[str]:
        reasons = self.check.reasons if self.check else []
        return [*(each for each in reasons if each != self.summary), *self.notes]

    @property
    def headline(self) -> str:
        if not self.check or not self.summary:
            return self.outcome
        if self.rejections and self.check.status != "unusable input":
            return f"{self.summary} {self.rejections} could not be used."
        return self.summary

    @property
    def rejections(self) -> str:
        """The counts of rejected files and rows as a phrase, which is empty if there are none."""
        counts = {"file(s)": self.set_aside, "row(s)": self.rejected_rows}
        return " and ".join(f"{count:,} {what}" for what, count in counts.items() if count)

    @property
    def sentences(self) -> list[str]:
        """All that follows the headline."""
        return [self.outcome, *self.details] if self.summary else self.details
