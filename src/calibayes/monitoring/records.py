"""What the ledger says of each event and each model. The fields are those of a stored format."""

from datetime import UTC, datetime
from typing import Literal, Self

from pydantic import BaseModel, Field

from calibayes.shift import Check
from calibayes.shift.state import Verdict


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
    kind: Literal["adoption", "check", "retraining", "rollback", "release"]
    check: Check | None = None
    notes: list[str] = []
    set_aside: int = 0  # files
    judged: Verdict | None = None  # a user's own model is judged by its retraining, not by a check
    champion: int = 0
    challenger: int | None = None
    promoted: list[int] = []  # the latest champions, without their repairs
    is_held: bool = False  # since a rollback
    request: Request | None = None
    requested_images: int = 0  # or rows of scores, at the last request during the present harm

    def next(self, kind: str) -> Self:
        new = {"kind": kind, "number": self.number + 1}
        own = {"time", "check", "notes", "set_aside", "judged"}
        return self.model_validate(self.model_dump(exclude=own) | new)

    def without_quoted_rows(self) -> Self:
        """Return a copy for other services, without the error messages, which may quote a row."""
        notes = [each for each in self.notes if not each.startswith("Set aside ")]
        failed = "It failed. `calibayes status` shows the cause."
        notes = [failed if each.startswith("It failed.") else each for each in notes]
        return self.model_copy(update={"notes": notes})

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
        lost = f" {self.set_aside:,} file(s) could not be used." if self.set_aside else ""
        return self.summary + lost if self.summary else self.outcome

    @property
    def sentences(self) -> list[str]:
        """All that follows the headline."""
        return [self.outcome, *self.details] if self.summary else self.details
