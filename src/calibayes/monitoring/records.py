"""What the ledger says of each event and each model. The fields are those of a stored format."""

from datetime import UTC, datetime
from typing import Literal, Self

from pydantic import BaseModel, Field

from calibayes.shift import Check


class Model(BaseModel):
    """A calibrator, with the network whose scores it takes."""

    number: int  # that of the entry which made it
    about: str
    network: str  # a hash. For score files, of the pipeline's data.
    shape: tuple[int, ...] = ()  # of the images, if the monitor has the network

    def __str__(self) -> str:
        return f"model {self.number} ({self.about})"


class Request(BaseModel):
    """For a network trained also on the images that had labels by the check `until`."""

    since: int  # the check from which images are like today's
    until: int


class Entry(BaseModel):
    """One event, and where it leaves the monitor."""

    monitor: str  # a random id
    number: int = 0
    time: datetime = Field(default_factory=lambda: datetime.now(UTC))
    kind: Literal["adoption", "check", "retraining", "rollback"]
    check: Check | None = None
    notes: list[str] = []
    champion: int = 0
    challenger: int | None = None
    promoted: list[int] = []  # the latest champions, without corrections of their priors
    request: Request | None = None
    requested_images: int = 0  # at the last request during the present harm

    def next(self, kind: str) -> Self:
        new = {"kind": kind, "number": self.number + 1}
        return self.model_validate(self.model_dump(exclude={"time", "check", "notes"}) | new)

    @property
    def headline(self) -> str:
        if (check := self.check) is None:
            return self.kind.capitalize()
        verdict = f" Challenger: {check.challenger}." if check.challenger else ""
        return f"Check {check.number}: {check.status}. Action: {check.action}.{verdict}"

    @property
    def sentences(self) -> list[str]:
        return [*(self.check.reasons if self.check else ()), *self.notes]
