"""The outcomes of a model's decisions on labelled rows, as in the public JSON key `decisions`."""

from typing import Literal, Self, TypeAlias

import numpy as np
from pydantic import BaseModel
from scipy.special import expit, logit

from calibayes.metrics.bins import EDGE_TOLERANCE
from calibayes.metrics.bootstrap import Interval, rate_interval
from calibayes.metrics.events import Events
from calibayes.metrics.risk import RARE

#: The status of a promised coverage or error rate. "kept" and "broken" are statistically
#: significant. A promise is "withdrawn" if the calibrator changed after its threshold was set.
PromiseStatus: TypeAlias = Literal["kept", "within noise", "broken", "withdrawn"]

UNSEEN = "(unseen)"  # The name of the segment of all values that the fitted rows did not have.

_THRESHOLDS = 100  # the number of points on a net benefit curve
_LOW = [float(f"{digit}e-{power}") for power in (5, 4, 3, 2) for digit in (1, 2, 5)]
_ROUND_THRESHOLDS = np.array([*_LOW, *np.arange(1, 10) / 10, *(1 - np.array(_LOW[::-1])).round(5)])
_REACH = np.log(12)  # Thresholds below 10% or above 90% must lie this near the rate's log-odds.
_ALMOST_NEVER = 0.25  # A class with a lower coverage than this is "almost never" covered.


class SetFigures(BaseModel, defer_build=True):
    """The measured coverage and size of prediction sets, and whether their guarantee holds."""

    promised: float
    per_class: bool
    status: PromiseStatus
    coverage: Interval
    size: Interval  # the number of classes in a set, or the width of a finite interval
    worst_class: str  # the class whose lack of coverage is the most significant
    worst_coverage: Interval
    #: The classes whose coverage is significantly far below that of all rows, the lowest first.
    undercovered: list[str] = []
    within: str | None = None  # the column in each of whose segments the coverage is promised
    segments: dict[str, "SetFigures"] = {}  # the figures for each value of that column
    are_intervals: bool = False  # whether the rows are forecasts, which have no classes

    def describe_undercovered(self) -> list[str]:
        """Return sentences on any classes that the prediction sets miss far more than average."""
        if not self.undercovered:
            return []
        how = "almost never cover" if self.worst_coverage.value < _ALMOST_NEVER else "often miss"
        more = len(self.undercovered) - 1
        return [
            f"The prediction sets {how} the class {self.worst_class!r}: they contain it in "
            f"{self.worst_coverage.value:.1%} of its rows, compared with a coverage of "
            f"{self.coverage.value:.1%} over all rows.",
            *([f"They also often miss {more:,} other class(es)."] if more else []),
            f"To cover each class in {100 * self.promised:g}% of its rows, fit with --per-class "
            "(per_class in Python and params.yaml).",
        ]


class AcceptFigures(BaseModel, defer_build=True):
    """The share and the error rate of automatically accepted rows, against the promised rate."""

    max_error: float
    confidence: float
    status: PromiseStatus
    accepted: Interval  # the share of rows that are accepted
    error: Interval | None  # the error rate of the accepted rows, or None if there are none
    #: If the fit could not guarantee `max_error`, these fields give the reason, a higher error rate
    #: that it could guarantee, and the share of the fitted rows that this rate accepts.
    reason: str | None = None
    provable_error: float | None = None
    provable_share: float | None = None
    within: str | None = None  # the column in each of whose segments the error rate is promised
    segments: dict[str, "AcceptFigures"] = {}  # the figures for each value of that column


class CostFigures(BaseModel, defer_build=True):
    """The mean cost per row of decisions based on the raw and on the calibrated scores."""

    before: Interval
    after: Interval
    change: Interval
    actions: dict[str, float]  # each action's share of the decisions whose true label is known


class DecisionFigures(BaseModel, defer_build=True):
    """The measured results of a model's prediction sets, auto-accept and cost-based actions."""

    sets: SetFigures | None = None
    auto_accept: AcceptFigures | None = None
    costs: CostFigures | None = None

    @property
    def is_broken(self) -> bool:
        """Whether the coverage or the error rate is significantly worse than promised."""
        return any(each and each.status == "broken" for each in (self.sets, self.auto_accept))

    @property
    def is_withdrawn(self) -> bool:
        """Whether a decision threshold is invalid, as the calibrator changed after it was set."""
        return any(each and each.status == "withdrawn" for each in (self.sets, self.auto_accept))

    def as_measures(self) -> dict[str, float]:
        """Return the coverage, acceptance, error rate and costs as a flat dict of metrics.

        The error rate is 0 if no row is accepted.
        """
        found: dict[str, float] = {}
        if sets := self.sets:
            size = "interval_width" if sets.are_intervals else "set_size"
            found |= {"coverage": sets.coverage.value, size: sets.size.value}
        if gate := self.auto_accept:
            error = gate.error.value if gate.error else 0
            found |= {"accepted": gate.accepted.value, "accepted_error": error}
        if self.costs:
            found |= {"cost": self.costs.after.value, "raw_cost": self.costs.before.value}
        return found


class NetBenefit(BaseModel, defer_build=True):
    """The net benefit per row of acting on the rows whose probability reaches a threshold t.

    The net benefit is `true positives - false positives * t / (1 - t)` (Vickers and Elkin,
    "Decision Curve Analysis"). Acting at t implies that a missed event costs (1 - t) / t false
    alarms. The net benefit is then the cost saved compared with never acting, in missed events.
    """

    rate: float
    is_rare: bool
    threshold: list[float]
    benefit: list[float]

    @classmethod
    def of(cls, events: Events) -> Self:
        """Compute the net benefit curve, with thresholds even in log-odds if the event is rare."""
        sampling, rate = events.sampling, events.sampling.mean(events.happened)
        thresholds = np.linspace(0.01, 0.99, _THRESHOLDS)
        if is_rare := 0 < rate < RARE:
            thresholds = expit(np.linspace(logit(rate / 10), logit(0.9), _THRESHOLDS))
        passed = np.searchsorted(thresholds, events.probs, side="right")
        shares = sampling.weights / sampling.total
        hits, misses = (
            np.bincount(passed, shares * each, _THRESHOLDS + 1)[::-1].cumsum()[::-1][1:]
            for each in (events.happened, 1 - events.happened)
        )
        benefit = hits - misses * thresholds / (1 - thresholds)
        return cls(
            rate=rate, is_rare=is_rare, threshold=thresholds.tolist(), benefit=benefit.tolist()
        )


class Flagged(BaseModel, defer_build=True):
    """The rows whose probability of the event reaches a threshold. The fields are JSON keys."""

    threshold: float
    rows: float  # their total weight
    share: float  # their share of all rows
    precision: Interval  # the share of the flagged rows that have the event
    recall: Interval | None  # the share of all events that are flagged, if there is any event

    @classmethod
    def all_of(cls, events: Events) -> list[Self]:
        """Apply round thresholds that suit the event's rate. Omit those that flag no other rows."""
        sampling, is_event = events.sampling, events.happened > 0
        log_odds = logit(_ROUND_THRESHOLDS)
        centre = logit(np.clip(sampling.mean(events.happened), 1e-5, 1 - 1e-5))
        is_shown = (log_odds >= min(centre - _REACH, -2.2)) & (
            log_odds <= max(centre + _REACH, 2.2)
        )
        of_events, found = sampling.take(is_event), dict[int, Self]()
        for threshold in _ROUND_THRESHOLDS[is_shown].tolist():
            flags = events.probs >= threshold * (1 - EDGE_TOLERANCE)
            if count := int(flags.sum()):
                own = sampling.take(flags)
                found[count] = cls(
                    threshold=threshold,
                    rows=own.total,
                    share=own.total / sampling.total,
                    precision=rate_interval(events.happened[flags], own),
                    recall=rate_interval(1.0 * flags[is_event], of_events)
                    if is_event.any()
                    else None,
                )
        return list(found.values())
