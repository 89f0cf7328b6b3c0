"""What a monitor remembers between checks, and what a check says. None of it grows with time.

The fields' names are those of the stored format: renaming one needs a migration.
"""

from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Annotated, Literal, Self, TypeAlias

import numpy as np
from pydantic import Field

from calibayes._settings import Count, Positive, Settings
from calibayes.calibrators.base import Calibrator
from calibayes.calibrators.methods import MethodName
from calibayes.predictions import Floats, Indices
from calibayes.shift import storage
from calibayes.shift.evidence import no_bets, no_changes

Status: TypeAlias = Literal[
    "too little data", "stable", "shifted, harm unknown", "shifted but benign", "harmful"
]
Action: TypeAlias = Literal["nothing", "correct priors", "refit", "retrain"]
Verdict: TypeAlias = Literal["waiting", "promoted", "rejected"]

FEWEST_ROWS = 100  # to test
_MOST_ROWS, _MOST_NUMBERS = 5000, 2_000_000


class Policy(Settings):
    false_alarms: Annotated[Positive, Field(le=0.5)] = 0.05
    horizon: Count = 52
    tolerance: Annotated[Positive, Field(le=5)] = 0.05
    method: MethodName = "anchored"

    @property
    def share(self) -> float:
        """Of the budget, for each of: the outputs, the baseline, the loss and the shadow."""
        return self.false_alarms / 4

    @property
    def threshold(self) -> float:
        return self.horizon / self.share


@dataclass(frozen=True)
class Check:
    """What one step found and did.

    `evidence` has numbers by name, and `reasons` the same in sentences. `challenger` is what became
    of the one that was on trial, if there was one.
    """

    number: int
    status: Status
    action: Action
    challenger: Verdict | None
    evidence: dict[str, float]
    reasons: list[str]


@dataclass(frozen=True)
class Rows:
    """Labelled rows."""

    logits: Floats
    labels: Indices
    arrived: Indices  # the check at which each was new
    served: Floats  # the champion's probabilities

    @classmethod
    def none(cls, classes: int) -> Self:
        scores, numbers = np.empty((0, classes)), np.empty(0, np.int64)
        return cls(scores, numbers, numbers, scores)

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Indices | slice | np.ndarray[tuple[int], np.dtype[np.bool_]]) -> Self:
        return type(self)(*(column[rows] for column in vars(self).values()))

    def latest_with(self, others: Self) -> Self:
        columns = zip(vars(self).values(), vars(others).values(), strict=True)
        both = type(self)(*map(np.concatenate, columns))
        return both.take(np.argsort(both.arrived, kind="stable")[-most_rows(both.logits) :])


@dataclass(frozen=True)
class Normal:
    """What a network's outputs and its loss were like when all was well."""

    logits: Floats
    loss: float
    error: float  # the loss's standard error


@dataclass(frozen=True)
class Trial:
    """A frozen challenger, and how it has done on rows that arrived `after` those it saw."""

    calibrator: Calibrator
    after: int
    seen_rows: int
    attempt: int
    normal: Normal | None = None  # if it is for another network's scores
    later_rows: int = 0  # with any that it cannot score
    evidence: Floats = field(default_factory=no_bets)
    sums: Floats = field(default_factory=lambda: np.zeros(3))  # of 1, the gain and its square


@dataclass(frozen=True)
class Memory:
    policy: Policy
    calibrator: Calibrator  # the champion, before any correction of its priors
    normal: Normal
    waiting: Floats  # new logits, too few to test yet
    recent: Floats  # the latest logits since they last changed
    labelled: Rows
    checks: int = 0
    attempts: int = 0
    changed_at: int = 0  # the check at which `recent` starts
    is_shifted: bool = False
    #: The latest corrections: the check that made each, and its weights. None undoes them.
    corrections: list[tuple[int, Floats | None]] = field(default_factory=list)
    corrected_rows: int = 0  # of `recent`, when the correction was last considered
    loss_evidence: Floats = field(default_factory=no_changes)
    shadow_evidence: Floats = field(default_factory=no_changes)
    harmed_at: int | None = None  # the estimated start of the present harm
    harmful_checks: int = 0  # with labels, during the present harm
    judged_after: int | None = None  # the `after` of the last refit that was judged during it
    refit_rows: int = 0  # of the last refit since the outputs changed
    trial: Trial | None = None

    @classmethod
    def new(cls, policy: Policy, calibrator: Calibrator, normal: Normal) -> Self:
        none = Rows.none(len(calibrator.classes_))
        return cls(policy, calibrator, normal, none.logits, none.logits, none)

    def under(self, calibrator: Calibrator, normal: Normal) -> Self:
        """With another champion. Only the counts of checks and attempts carry over."""
        new = self.new(self.policy, calibrator, normal)
        return replace(new, checks=self.checks, attempts=self.attempts, changed_at=self.checks)

    def weights_before(self, check: int) -> Floats | None:
        return next((each for made, each in reversed(self.corrections) if made < check), None)


@dataclass(frozen=True)
class State:
    """A monitor between two checks. `start` makes the first, and `step` each next one."""

    _memory: Memory

    @property
    def champion(self) -> Calibrator:
        """The calibrator to serve, with any correction of its priors."""
        memory = self._memory
        return memory.calibrator._weighted(memory.weights_before(memory.checks + 1))

    @property
    def challenger(self) -> Calibrator | None:
        return trial.calibrator if (trial := self._memory.trial) else None

    def save(self, path: str | PathLike[str]) -> None:
        """Write one safetensors file. It holds up to 15,000 rows of scores, and some labels."""
        storage.write(Path(path).expanduser(), self._memory)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        return cls(storage.read(Path(path).expanduser(), [Memory, Normal, Policy, Rows, Trial]))


def most_rows(logits: Floats) -> int:
    return min(_MOST_ROWS, max(10 * FEWEST_ROWS, _MOST_NUMBERS // logits.shape[1]))


def thinned(logits: Floats) -> Floats:
    """No more rows than a state keeps. A stride would be fooled by rows in a repeating order."""
    rows = np.random.default_rng(0).permutation(len(logits))[: most_rows(logits)]
    return logits[np.sort(rows)]
