"""What a monitor remembers between checks, and what a check says. None of it grows with time.

The fields' names are those of the stored format: renaming one needs a migration.
"""

from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeAlias, cast

import numpy as np
from pydantic import Field
from scipy.special import entr

from calibayes.adapt.repairs import no_repairs, repaired
from calibayes.adapt.response import Response
from calibayes.adapt.statistics import CleanRows
from calibayes.calibrators.base import Calibrator, calibrator_of
from calibayes.calibrators.methods import MethodName
from calibayes.data.arrays import Floats, Indices
from calibayes.decisions.estimators import as_estimator
from calibayes.model.model import Model
from calibayes.monitor.step import storage
from calibayes.monitor.step.evidence import initial_change_evidence, initial_wealth
from calibayes.settings import Count, Positive, Settings

Status: TypeAlias = Literal[
    "too little data",
    "stable",
    "shifted, harm unknown",
    "shifted but benign",
    "harmful",
    "unusable input",  # Only a monitor that reads files gives this status.
]
Action: TypeAlias = Literal[
    "nothing", "correct priors", "repair", "renew thresholds", "refit", "retrain"
]
Verdict: TypeAlias = Literal["waiting", "promoted", "rejected"]

FEWEST_ROWS = 100  # to test
CANDIDATES = 8  # repairs, which `repairing` names
_USUAL_TOLERANCE = 0.05
_MOST_ROWS, _MOST_NUMBERS = 5000, 2_000_000


class Policy(Settings):
    false_alarms: Annotated[Positive, Field(le=0.5)] = 0.05
    horizon: Count = 52
    tolerance: Annotated[Positive, Field(le=5)] = _USUAL_TOLERANCE
    method: MethodName = "anchored"
    priors: Literal["auto", "always", "never"] = "auto"
    alert_only: bool = False

    @property
    def share(self) -> float:
        """The false-alarm rate of each of five tests, and of three bounds on the reference."""
        return self.false_alarms / 8

    @property
    def skill_share(self) -> float:
        """How much of a model's skill may go. A tolerance above the usual one loosens it too."""
        return 0.25 * max(1, self.tolerance / _USUAL_TOLERANCE)

    @property
    def events_factor(self) -> float:
        """By how much a class's odds may be off, either way."""
        return float(1.5 ** max(1, self.tolerance / _USUAL_TOLERANCE))

    @property
    def threshold(self) -> float:
        return self.horizon / self.share


@dataclass(frozen=True)
class Check:
    """What one step found and did.

    `summary` says it in one plain sentence. `evidence` has numbers by name, and `reasons` the
    summary and then the evidence in sentences. `challenger` is what became of the one that was on
    trial, if there was one.
    """

    number: int
    status: Status
    action: Action
    challenger: Verdict | None
    evidence: dict[str, float]
    reasons: list[str]
    summary: str = ""


@dataclass(frozen=True)
class LabelledRows:
    """Rows that have their label, with what was served for them."""

    logits: Floats
    labels: Indices
    arrived: Indices  # the check at which each was new
    served: Floats  # the champion's probabilities
    plain: Floats = field(default_factory=lambda: np.empty(0))  # and without its repairs

    @classmethod
    def none(cls, classes: int) -> Self:
        scores, numbers = np.empty((0, classes)), np.empty(0, np.int64)
        return cls(scores, numbers, numbers, scores, scores)

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Indices | slice | np.ndarray[tuple[int], np.dtype[np.bool_]]) -> Self:
        return type(self)(*(column[rows] for column in vars(self).values()))

    def followed_by(self, others: Self) -> Self:
        pairs = zip(vars(self).values(), vars(others).values(), strict=True)
        return type(self)(*(np.concatenate(pair) for pair in pairs))

    def latest_with(self, others: Self) -> Self:
        both = self.followed_by(others)
        return both.take(np.argsort(both.arrived, kind="stable")[-most_rows(both.logits) :])


@dataclass(frozen=True)
class Batches:
    """The rows that were new at each of the latest checks, to compare their labelled rows with."""

    rows: Indices  # (k,), how many
    unused: Indices  # (k,), how many have no label in use
    waiting: Indices  # (k,), how many of the unused rows have a label that waits
    sums: Floats  # (k, 2, C + 1), of the unused rows' features and their squares; NaN if unknown
    used: Floats  # (8, C + 1), a `fairness.Sample` of the used labels of partial batches

    @classmethod
    def without_scores(cls, rows: Indices, unused: Indices, classes: int) -> Self:
        sums = np.full((len(rows), 2, classes + 1), np.nan)
        return cls(rows, unused, 0 * rows, sums, np.zeros((8, classes + 1)))


@dataclass(frozen=True)
class Skill:
    """What the reference's labels showed of a model's skill, and of each class's count."""

    shares: Floats  # (C,), of the labels
    offsets: Floats  # (C,), how far each class's log-odds were too low
    offset_errors: Floats
    watched: Indices  # (k,), the rarest classes. The AUC of each against the rest follows.
    aucs: Floats
    auc_errors: Floats

    @property
    def base_loss(self) -> float:
        """Of knowing only the classes' shares."""
        return float(entr(self.shares).sum())

    @property
    def commonest(self) -> int:
        return int(self.shares.argmax())


@dataclass(frozen=True)
class Repairs:
    """What a check left for the next rows. Each table is as in `calibrators.repairs`."""

    check: int
    candidates: Floats
    served: Floats | None
    uses_priors: bool = False  # with no labels


@dataclass(frozen=True)
class Baseline:
    """What a network's outputs and its loss were like when all was well."""

    logits: Floats
    loss: float
    error: float  # the loss's standard error
    skill: Skill = None  # type: ignore[assignment]  # only while format version 1 is read
    response: Response | None = None  # of a shift-aware calibrator


@dataclass(frozen=True)
class Trial:
    """A frozen challenger, and how it has done on rows that arrived `after` those it saw."""

    calibrator: Model
    after: int
    seen_rows: int
    attempt: int
    normal: Baseline | None = None  # if it is for another network's scores
    started: int | None = None  # the check that fitted it, if it is a refit
    later_rows: int = 0  # with any that it cannot score
    evidence: Floats = field(default_factory=initial_wealth)
    sums: Floats = field(default_factory=lambda: np.zeros(3))  # of 1, the gain and its square


@dataclass(frozen=True)
class Promises:
    """The evidence against the champion's thresholds, and the rows that renew them."""

    coverage: Floats | None = None
    error: Floats | None = None
    since: int | None = None  # the check from which rows count. None while the first ones stand.
    rows: int = 0  # that set the present ones


@dataclass(frozen=True)
class Memory:
    policy: Policy
    calibrator: Model  # the champion, before any repairs
    normal: Baseline
    waiting: Floats  # new logits, too few to test yet
    recent: Floats  # the latest logits since they last changed
    labelled: LabelledRows
    repairs: list[Repairs]  # the latest, for labels that come late
    records: Floats  # (n, CANDIDATES), the probability that each gave a row's label
    recorded_at: Indices  # (n,), the check at which that row was new
    events_evidence: Floats
    early: LabelledRows  # whose labels wait, since they may be no fair sample
    batches: Batches
    checks: int = 0
    attempts: int = 0
    changed_at: int = 0  # the check at which `recent` starts
    is_shifted: bool = False
    is_miscounted: bool = False  # the alarm of the counts stands
    is_held: bool = False  # by a rollback, so that nothing is changed
    repaired_at: int = -1  # the last check that changed the repairs that are served
    priors_gain: float = 0  # what corrections without labels seem to have gained lately
    skill_evidence: Floats = field(default_factory=initial_change_evidence)
    loss_evidence: Floats = field(default_factory=initial_change_evidence)
    shadow_evidence: Floats = field(default_factory=initial_change_evidence)
    harmed_at: int | None = None  # the estimated start of the present harm
    harmful_checks: int = 0  # with labels, during the present harm
    judged_after: int | None = None  # the `after` of the last refit that was judged during it
    refit_rows: int = 0  # of the last refit since the outputs changed
    trial: Trial | None = None
    promises: Promises = Promises()

    @classmethod
    def new(cls, policy: Policy, calibrator: Model, normal: Baseline) -> Self:
        none = LabelledRows.none(classes := len(calibrator.classes))
        return cls(
            policy,
            calibrator,
            normal,
            waiting=none.logits,
            recent=none.logits,
            labelled=none,
            repairs=[Repairs(0, no_repairs(classes, CANDIDATES), None)],
            records=np.empty((0, CANDIDATES)),
            recorded_at=none.arrived,
            events_evidence=np.full((classes, 1), -np.inf),
            early=none,
            batches=Batches.without_scores(none.arrived, none.arrived, classes),
        )

    def with_champion(self, calibrator: Model, normal: Baseline) -> Self:
        """With another champion. Only the counts of checks, attempts and rows carry over."""
        new, classes = self.new(self.policy, calibrator, normal), len(calibrator.classes)
        return replace(
            new,
            checks=self.checks,
            attempts=self.attempts,
            changed_at=self.checks,
            batches=Batches.without_scores(self.batches.rows, self.batches.unused, classes),
        )

    @property
    def champion(self) -> Model:
        return repaired(self.calibrator, self.repairs[-1].served)

    @property
    def is_repaired(self) -> bool:
        return self.repairs[-1].served is not None

    @property
    def has_new_repairs(self) -> bool:
        """Whether the last check changed what is served, other than by a promotion."""
        return self.repaired_at == self.checks

    @property
    def tolerance(self) -> float:
        """In nats. Unless the user raised it, it is less for a model with little skill."""
        skill, most = self.normal.skill.base_loss - self.normal.loss, self.policy.tolerance
        if most > _USUAL_TOLERANCE:
            return most
        return float(np.clip(self.policy.skill_share * skill, most / 50, most))

    @property
    def base_loss_growth(self) -> float:
        """At least 1: how much harder the latest labels' mix is to predict than the reference's."""
        if len(labels := self.labelled.labels) < FEWEST_ROWS:
            return 1
        now = float(entr(np.bincount(labels) / len(labels)).sum())
        return max(1, now / max(self.normal.skill.base_loss, 1e-3))

    def repairs_before(self, check: int) -> Repairs:
        """Those that served the rows of that check, or else the oldest that are remembered."""
        return next((x for x in reversed(self.repairs) if x.check < check), self.repairs[0])

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update(vars(_memory_of(**fields)))


#: The classes by their names in a stored file. Pickles of a state use those names too.
_STORED_TYPES: dict[str, Any] = {"Normal": Baseline, "Rows": LabelledRows, "Clean": CleanRows}
_STORED_TYPES |= {
    each.__name__: each
    for each in (Baseline, Batches, LabelledRows, Policy, Promises, Repairs, Skill, Trial)
}
Normal, Rows = Baseline, LabelledRows


@dataclass(frozen=True)
class State:
    """A monitor between two checks. `start` makes the first, and `step` each next one."""

    _memory: Memory

    @property
    def champion(self) -> Any:
        """The calibrator to serve, with its repairs. Any check may change it.

        If the monitor was started with decisions, it has them as `calibayes.load` would give them.
        """
        return as_estimator(self._memory.champion)

    @property
    def challenger(self) -> Calibrator | None:
        return calibrator_of(trial.calibrator) if (trial := self._memory.trial) else None

    def save(self, path: str | PathLike[str]) -> None:
        """Write one safetensors file. It holds up to 65,000 rows of scores, and some labels."""
        save_memory(Path(path).expanduser(), self._memory)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        return cls(load_memory(Path(path).expanduser()))


def save_memory(path: Path, memory: Memory) -> None:
    storage.write(path, memory)


def load_memory(path: Path) -> Memory:
    return cast(Memory, storage.read(path, _STORED_TYPES | {"Memory": _memory_of}))


def _memory_of(**fields: Any) -> Memory:
    if isinstance(fields["calibrator"], Calibrator):  # A pickle of a release holds estimators.
        fields["calibrator"] = fields["calibrator"].model_
        if trial := fields["trial"]:
            fields["trial"] = replace(trial, calibrator=trial.calibrator.model_)
    if "batches" in fields:
        return Memory(**fields)
    from calibayes.monitor.step import migration

    return (migration.from_version_1 if "corrections" in fields else migration.from_version_2)(
        fields
    )


def most_rows(logits: Floats) -> int:
    return min(_MOST_ROWS, max(10 * FEWEST_ROWS, _MOST_NUMBERS // logits.shape[1]))


def subsample(logits: Floats) -> Floats:
    """No more rows than a state keeps. A stride would be fooled by rows in a repeating order."""
    rows = np.random.default_rng(0).permutation(len(logits))[: most_rows(logits)]
    return logits[np.sort(rows)]
