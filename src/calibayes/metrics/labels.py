"""All that a report says about several labels a row: the findings on each, and their mean loss."""

from typing import Self

import numpy as np
from pydantic import BaseModel
from scipy.special import expit

from calibayes.metrics.bootstrap import Interval, normal_interval
from calibayes.metrics.diagnosis import ERROR_RATE, Status
from calibayes.metrics.effect import Segment
from calibayes.metrics.events import Events
from calibayes.metrics.risk import RiskCurve
from calibayes.predictions import PROBABILITY_FLOOR, Floats
from calibayes.several_labels import LabelScores

_MOST_CURVES = 12


class LabelsEffect(BaseModel):
    rows: int
    labels: list[Segment]  # the worst first
    unlabelled: list[str]  # those that are not known in any row
    nll: dict[str, Interval]  # "before" and, with a calibrator, "after" and "change"
    curves: list[list[RiskCurve]]  # of the first labels: before and, with a calibrator, after
    fitted_on: bool = False

    @classmethod
    def of(cls, before: LabelScores, after: LabelScores | None, bins: int) -> Self:
        """The labels' verdicts share one error rate."""
        sides = [before] if after is None else [before, after]
        names = list(map(str, before.classes))
        is_known = ~np.isnan(before.labels).all(axis=0)
        found, error_rate = {}, ERROR_RATE / is_known.sum()
        for at in np.flatnonzero(is_known).tolist():
            own = [each.of_label(at) for each in sides]
            found[at] = Segment.of(own, "label", names[at], bins, 1, error_rate)
        order = sorted(found, key=lambda at: found[at].rank())
        return cls(
            rows=len(before),
            labels=[found[at] for at in order],
            unlabelled=[name for at, name in enumerate(names) if at not in found],
            nll=mean_losses(before, after),
            curves=[
                [RiskCurve.of(Events.of_class(each.of_label(at), 1)) for each in sides]
                for at in order[:_MOST_CURVES]
            ],
        )

    @property
    def status(self) -> Status:
        """The worst label's."""
        return self.labels[0].status


def label_losses(data: LabelScores) -> tuple[Floats, Floats]:
    """Each row's summed NLL, and its number of known labels."""
    if data.kind == "logits":
        own = expit(np.where(data.labels == 1, data.scores, -data.scores))
    else:
        own = np.where(data.labels == 1, data.scores, 1 - data.scores)
    known = ~np.isnan(data.labels)
    return -np.vecdot(np.log(own.clip(PROBABILITY_FLOOR)), known), 1.0 * known.sum(axis=1)


def mean_losses(before: LabelScores, after: LabelScores | None) -> dict[str, Interval]:
    """The NLL of a known label. A row's labels go together, so the intervals count rows."""
    losses, counts = label_losses(before)
    sums = {"before": losses}
    if after is not None:
        sums["after"] = label_losses(after)[0]
        sums["change"] = sums["after"] - losses
    return {name: normal_interval(values, counts) for name, values in sums.items()}
