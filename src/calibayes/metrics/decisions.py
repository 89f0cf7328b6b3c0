"""What decisions came to on some rows. The fields are public, as the key `decisions`."""

from typing import Literal, Self, TypeAlias

import numpy as np
from pydantic import BaseModel
from scipy.special import expit, logit

from calibayes.metrics.bootstrap import Interval
from calibayes.metrics.events import Events

#: "kept" and "broken" are beyond noise. A promise is withdrawn if the calibrator was changed.
PromiseStatus: TypeAlias = Literal["kept", "within noise", "broken", "withdrawn"]

WITHDRAWN = (
    "The thresholds were made for the calibrator as it was before a change, so they are withdrawn: "
    "no row is accepted, and each set holds every class. To get new thresholds, fit again on "
    "labelled rows like the present ones."
)

_THRESHOLDS, _RARE = 100, 0.1
_ALMOST_NEVER = 0.25  # a class's coverage


class SetFigures(BaseModel):
    promised: float
    per_class: bool
    status: PromiseStatus
    coverage: Interval
    size: Interval
    worst_class: str  # the one whose misses are least likely to be chance
    worst_coverage: Interval
    #: The classes whose coverage is significantly far below that of all rows, the lowest first.
    undercovered: list[str] = []

    def describe_undercovered(self) -> list[str]:
        """Return sentences on the classes that a promise over all rows leaves uncovered, if any."""
        if not self.undercovered:
            return []
        how = "almost never cover" if self.worst_coverage.value < _ALMOST_NEVER else "often miss"
        more = len(self.undercovered) - 1
        return [
            f"The prediction sets {how} the class {self.worst_class!r}: they hold it in "
            f"{self.worst_coverage.value:.1%} of its rows, against a coverage of "
            f"{self.coverage.value:.1%} over all rows.",
            *([f"They also often miss {more:,} other class(es)."] if more else []),
            f"To cover each class in {100 * self.promised:g}% of its rows, fit with --per-class "
            "(per_class in Python and params.yaml).",
        ]


class AcceptFigures(BaseModel):
    max_error: float
    confidence: float
    status: PromiseStatus
    accepted: Interval  # a share of the rows
    error: Interval | None  # among those, if there are any
    #: If the fit could not prove `max_error`: why, a higher rate that it could prove, and the
    #: share of its rows that this rate accepts.
    reason: str | None = None
    provable_error: float | None = None
    provable_share: float | None = None


class CostFigures(BaseModel):
    """The mean cost of a row, deciding on the raw scores and on the calibrated ones."""

    before: Interval
    after: Interval
    change: Interval
    actions: dict[str, float]  # each one's share of the rows


class DecisionFigures(BaseModel):
    sets: SetFigures | None = None
    auto_accept: AcceptFigures | None = None
    costs: CostFigures | None = None

    @property
    def is_broken(self) -> bool:
        return any(each and each.status == "broken" for each in (self.sets, self.auto_accept))

    @property
    def is_withdrawn(self) -> bool:
        return any(each and each.status == "withdrawn" for each in (self.sets, self.auto_accept))

    def as_measures(self) -> dict[str, float]:
        """For a table of results. With no row accepted, none is wrong."""
        found: dict[str, float] = {}
        if sets := self.sets:
            found |= {"coverage": sets.coverage.value, "set_size": sets.size.value}
        if gate := self.auto_accept:
            error = gate.error.value if gate.error else 0
            found |= {"accepted": gate.accepted.value, "accepted_error": error}
        if self.costs:
            found |= {"cost": self.costs.after.value, "raw_cost": self.costs.before.value}
        return found


class NetBenefit(BaseModel):
    """Of acting on the rows whose probability reaches a threshold t, per row:

        true positives  -  false positives * t / (1 - t)

    Vickers and Elkin, "Decision Curve Analysis". Whoever acts at t holds a miss to cost (1 - t) / t
    false alarms, so this is the cost that is saved against never acting, in misses.
    """

    rate: float
    is_rare: bool
    threshold: list[float]
    benefit: list[float]

    @classmethod
    def of(cls, events: Events) -> Self:
        count, rate = len(events.happened), float(events.happened.mean())
        thresholds = np.linspace(0.01, 0.99, _THRESHOLDS)
        if is_rare := 0 < rate < _RARE:
            thresholds = expit(np.linspace(logit(rate / 10), logit(0.9), _THRESHOLDS))
        passed = np.searchsorted(thresholds, events.probs, side="right")
        hits, misses = (
            np.bincount(passed, each, _THRESHOLDS + 1)[::-1].cumsum()[::-1][1:] / count
            for each in (events.happened, 1 - events.happened)
        )
        benefit = hits - misses * thresholds / (1 - thresholds)
        return cls(
            rate=rate, is_rare=is_rare, threshold=thresholds.tolist(), benefit=benefit.tolist()
        )
