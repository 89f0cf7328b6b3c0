"""All that a report says about several labels a row: the findings on each, and their mean loss."""

from typing import Self

import numpy as np
from pydantic import BaseModel
from scipy.special import expit

from calibayes.data.arrays import PROBABILITY_FLOOR, Floats
from calibayes.data.rows import Rows
from calibayes.metrics.bootstrap import Interval, normal_interval
from calibayes.metrics.diagnosis import ERROR_RATE, NEGLIGIBLE, Status
from calibayes.metrics.effect import Segment
from calibayes.metrics.events import Counts, Events
from calibayes.metrics.risk import RiskCurve

_MOST_CURVES = 12
_FOR_THE_TOTAL = 0.2  # of the error rate
_LEAST_GAP = 10  # events, since one surprising row may bring several


class Total(BaseModel):
    """All labels' events together. Labels that are each too rare to judge can still show a bias."""

    observed: float
    expected: float
    is_off: bool  # beyond noise, and by enough to matter

    @classmethod
    def of(cls, data: Rows, error_rate: float) -> Self:
        """A row's labels may go together, so the variance is at least that between the rows."""
        known = ~np.isnan(data.labels)
        probs = known * (expit(data.scores) if data.kind == "logits" else data.scores.clip(max=1))
        observed, expected = (data.labels == 1).sum(axis=1), probs.sum(axis=1)
        variance = max(np.vdot(probs, 1 - probs), len(data) * np.var(observed - expected))
        counts = Counts(*np.array([[known.sum()], [observed.sum()], [expected.sum()], [variance]]))
        matters = counts.gaps > np.maximum(NEGLIGIBLE * counts.rarer, _LEAST_GAP)
        is_off = matters & (counts.p_values() < error_rate)
        return cls(observed=observed.sum(), expected=expected.sum(), is_off=is_off.item())


class LabelsEffect(BaseModel):
    rows: int
    labels: list[Segment]  # the worst first
    total: Total  # with a calibrator, after it
    unlabelled: list[str]  # those that are not known in any row
    nll: dict[str, Interval]  # "before" and, with a calibrator, "after" and "change"
    curves: list[list[RiskCurve]]  # of the first labels: before and, with a calibrator, after
    fitted_on: bool = False

    @classmethod
    def of(cls, before: Rows, after: Rows | None, bins: int) -> Self:
        """The labels' verdicts and the total's share one error rate."""
        sides = [before] if after is None else [before, after]
        names = list(map(str, before.classes))
        is_known = ~np.isnan(before.labels).all(axis=0)
        found, error_rate = {}, (1 - _FOR_THE_TOTAL) * ERROR_RATE / is_known.sum()
        for at in np.flatnonzero(is_known).tolist():
            own = [each.of_label(at) for each in sides]
            found[at] = Segment.of(own, "label", names[at], bins, 1, error_rate)
        order = sorted(found, key=lambda at: found[at].rank())
        return cls(
            rows=len(before),
            labels=[found[at] for at in order],
            total=Total.of(sides[-1], _FOR_THE_TOTAL * ERROR_RATE),
            unlabelled=[name for at, name in enumerate(names) if at not in found],
            nll=mean_losses(before, after),
            curves=[
                [RiskCurve.of(Events.of_class(each.of_label(at), 1)) for each in sides]
                for at in order[:_MOST_CURVES]
            ],
        )

    @property
    def status(self) -> Status:
        """The worst label's, unless the total is off."""
        return "miscalibrated" if self.total.is_off else self.labels[0].status


def label_losses(data: Rows) -> tuple[Floats, Floats]:
    """Each row's summed NLL, and its number of known labels."""
    if data.kind == "logits":
        own = expit(np.where(data.labels == 1, data.scores, -data.scores))
    else:
        own = np.where(data.labels == 1, data.scores, 1 - data.scores)
    known = ~np.isnan(data.labels)
    return -np.vecdot(np.log(own.clip(PROBABILITY_FLOOR)), known), 1.0 * known.sum(axis=1)


def mean_losses(before: Rows, after: Rows | None) -> dict[str, Interval]:
    """The NLL of a known label. A row's labels go together, so the intervals count rows."""
    losses, counts = label_losses(before)
    sums = {"before": losses}
    if after is not None:
        sums["after"] = label_losses(after)[0]
        sums["change"] = sums["after"] - losses
    return {name: normal_interval(values, counts) for name, values in sums.items()}
