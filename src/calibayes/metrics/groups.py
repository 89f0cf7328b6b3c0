"""Accuracy beside confidence in groups of rows, as the diagrams show it."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import BaseModel

from calibayes.data.arrays import Indices
from calibayes.metrics.bins import Forecasts
from calibayes.metrics.bootstrap import share_bounds
from calibayes.metrics.rows import Scored
from calibayes.metrics.selective import curve_of

BINS = 15
WORST_CLASSES = 10
_ROWS_FOR_AN_ACCURACY = 30
_THRESHOLDS = np.append(np.linspace(0, 0.99, 100), 0.999)


class Groups(BaseModel):
    """Rows in groups, such as bins or predicted classes. Each list has an entry per group."""

    names: list[str] = []
    #: With two classes, `confidence` and `accuracy` may be the probability and rate of this class.
    event: str | None = None
    confidence: list[float]
    accuracy: list[float]
    share: list[float]  # of all rows
    low: list[float]  # with `high`, Clopper and Pearson's 95% interval of the accuracy
    high: list[float]

    @classmethod
    def of(cls, rows: Forecasts, index: Indices, names: Sequence[str] = ()) -> Self:
        count, confidence, right = rows.bin_sums(index, rows.confidence, rows.correct)
        low, high = share_bounds(right, count)
        return cls(
            names=list(names),
            event=rows.event,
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
        columns = groups.model_dump(exclude={"event"})
        return cls.model_validate({key: [each[i] for i in order] for key, each in columns.items()})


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
