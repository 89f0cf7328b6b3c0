"""Accuracy and mean confidence in groups of rows, as the report's diagrams show them."""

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
_MIN_ROWS = 30  # The threshold curve ends where fewer rows remain, as their accuracy is too noisy.
_THRESHOLDS = np.append(np.linspace(0, 0.99, 100), 0.999)


class Groups(BaseModel, defer_build=True):
    """Accuracy and mean confidence in each probability bin, or in each predicted class."""

    names: list[str] = []
    #: If a class is named here, `confidence` is its mean probability and `accuracy` its rate.
    event: str | None = None
    confidence: list[float]
    accuracy: list[float]
    share: list[float]  # each group's share of all rows
    low: list[float]  # `low` and `high` bound the accuracy's 95% Clopper-Pearson interval
    high: list[float]

    @classmethod
    def of(cls, rows: Forecasts, index: Indices, names: Sequence[str] = ()) -> Self:
        """Compute each group's accuracy and mean confidence. `index` has each row's group."""
        count, confidence, right = rows.bin_sums(index, rows.confidence, rows.correct)
        effects = rows.bin_effects(index, rows.correct) * rows.sampling.widening
        low, high = share_bounds(right / effects, count / effects)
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
        """Summarise the forecasts in probability bins of equal width, for a reliability diagram."""
        return cls.of(rows, rows.bin_numbers(bins))

    @classmethod
    def worst_classes(cls, rows: Scored, count: int = 10) -> Self:
        """Return the `count` predicted classes that are the most clearly miscalibrated.

        Classes are ranked by how far their mean confidence lies outside the interval of their
        accuracy. Ranking by the plain gap would select rare classes, whose accuracy is mostly
        noise.
        """
        names = list(map(str, rows.classes[np.unique(rows.predicted)].tolist()))
        groups = cls.of(rows.forecasts, rows.predicted, names)
        confidence = np.array(groups.confidence)
        outside = np.maximum(confidence - groups.high, groups.low - confidence)
        order = np.argsort(-outside, kind="stable")[:count].tolist()
        columns = groups.model_dump(exclude={"event"})
        return cls.model_validate({key: [each[i] for i in order] for key, each in columns.items()})


class Thresholds(BaseModel, defer_build=True):
    """Confidence thresholds, with the share and the accuracy of the rows that reach each one."""

    threshold: list[float]
    coverage: list[float]
    accuracy: list[float]

    @classmethod
    def of(cls, rows: Forecasts) -> Self:
        """Compute accuracy and coverage at fixed confidence thresholds that keep enough rows."""
        curve = curve_of(rows, _THRESHOLDS)
        enough = curve.coverage >= min(_MIN_ROWS / max(len(rows.correct), rows.sampling.size), 0.5)
        return cls(**{name: values[enough].tolist() for name, values in curve._asdict().items()})
