"""All that a report says about one set of predictions, in a form that JSON can hold."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import BaseModel
from scipy.special import betaincinv

from calibayes.metrics.bins import Forecasts
from calibayes.metrics.bootstrap import Interval, Measured, Options, resample
from calibayes.metrics.calibration import floor_of
from calibayes.metrics.rows import Scored
from calibayes.metrics.selective import curve_of
from calibayes.predictions import PROBABILITY_FLOOR, Floats, Indices

BINS = 15
WORST_CLASSES = 10
_ROWS_FOR_AN_ACCURACY = 30
_THRESHOLDS = np.append(np.linspace(0, 0.99, 100), 0.999)


class Groups(BaseModel):
    """Rows in groups, such as bins or predicted classes. Each list has an entry per group."""

    names: list[str] = []
    confidence: list[float]
    accuracy: list[float]
    share: list[float]  # of all rows
    low: list[float]  # with `high`, Clopper and Pearson's 95% interval of the accuracy
    high: list[float]

    @classmethod
    def of(cls, rows: Forecasts, index: Indices, names: Sequence[str] = ()) -> Self:
        count, confidence, right = rows.bin_sums(index, rows.confidence, rows.correct)
        low, high = _bounds(right, count)
        return cls(
            names=list(names),
            confidence=(confidence / count).tolist(),
            accuracy=(right / count).tolist(),
            share=(count / count.sum()).tolist(),
            low=low.tolist(),
            high=high.tolist(),
        )

    @classmethod
    def by_confidence(cls, rows: Forecasts, bins: int = BINS) -> Self:
        return cls.of(rows, rows.bin_numbers(bins))

    @classmethod
    def worst_classes(cls, rows: Scored, count: int = WORST_CLASSES) -> Self:
        """The predicted classes whose confidence lies furthest outside their accuracy's interval.

        The plain gap would pick the rarest classes, whose accuracy is mostly noise.
        """
        names = list(map(str, rows.classes[np.unique(rows.predicted)].tolist()))
        groups = cls.of(rows.forecasts, rows.predicted, names)
        confidence = np.array(groups.confidence)
        outside = np.maximum(confidence - groups.high, groups.low - confidence)
        order = np.argsort(-outside, kind="stable")[:count].tolist()
        return cls(**{key: [values[i] for i in order] for key, values in groups})


class Thresholds(BaseModel):
    """Confidence thresholds, and the share and accuracy of the rows that reach each."""

    threshold: list[float]
    coverage: list[float]
    accuracy: list[float]

    @classmethod
    def of(cls, rows: Forecasts) -> Self:
        curve = curve_of(rows, _THRESHOLDS)
        enough = curve.coverage >= min(_ROWS_FOR_AN_ACCURACY / len(rows.correct), 0.5)
        return cls(**{name: values[enough].tolist() for name, values in curve._asdict().items()})


class Assessment(BaseModel):
    metrics: dict[str, Interval]  # accuracy, ece and, where they can be known, nll and brier
    confidence: float  # the mean
    ece_floor: float
    ruled_out: int  # rows whose true class has no probability
    bins: Groups
    thresholds: Thresholds
    worst_classes: Groups

    @classmethod
    def of(cls, rows: Scored, measured: Measured, bins: int) -> Self:
        capped = rows.losses.get("nll", np.zeros(0)) >= -np.log(PROBABILITY_FLOOR)
        return cls(
            metrics=measured.intervals(),
            confidence=float(rows.forecasts.confidence.mean()),
            ece_floor=floor_of(rows.forecasts, bins),
            ruled_out=int(capped.sum()),
            bins=Groups.by_confidence(rows.forecasts, bins),
            thresholds=Thresholds.of(rows.forecasts),
            worst_classes=Groups.worst_classes(rows),
        )


class Effect(BaseModel):
    """A model's scores as they are and, if there is a calibrator, what that makes of them."""

    rows: int
    classes: int
    bins: int
    before: Assessment
    after: Assessment | None = None
    change: dict[str, Interval] = {}  # after minus before, paired by row
    changed: float = 0  # the share of rows with another top class

    @classmethod
    def of(cls, before: Scored, after: Scored | None = None, bins: int = BINS) -> Self:
        measured = resample([before] if after is None else [before, after], Options.of(bins=bins))
        effect = cls(
            rows=len(before),
            classes=len(before.classes),
            bins=bins,
            before=Assessment.of(before, measured[0], bins),
        )
        if after is not None:
            effect.after = Assessment.of(after, measured[1], bins)
            effect.change = measured[1].minus(measured[0])
            effect.changed = float(np.mean(before.predicted != after.predicted))
        return effect

    @property
    def final(self) -> Assessment:
        return self.after or self.before


def _bounds(right: Floats, count: Floats) -> tuple[Floats, Floats]:
    wrong = count - right
    low = np.where(right > 0, betaincinv(right, wrong + 1, 0.025), 0)
    return low, np.where(wrong > 0, betaincinv(right + 1, wrong, 0.975), 1)
