"""Counting the outcomes that lie below each of the quantiles that forecasts state."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit

from calibayes.data.arrays import Floats
from calibayes.data.forecasts import Forecasting
from calibayes.data.quantiles import LEVELS, USUAL
from calibayes.data.rows import Rows
from calibayes.data.sampling import Sampling, Selection
from calibayes.metrics.bins import Forecasts
from calibayes.metrics.events import Events

_ROUNDING = 1e-13  # An interpolated quantile may miss an equal outcome by this share.


class Hits(NamedTuple):
    """Whether each of n outcomes lies below, or on, each of L quantiles of its forecast."""

    levels: Floats
    below: NDArray[np.bool_]  # (n, L)
    tied: NDArray[np.bool_]  # (n, L)
    sampling: Sampling

    @classmethod
    def of(cls, rows: Rows) -> Self:
        """Compare the outcomes with the stated quantiles that are nearest to the usual levels."""
        levels, task = LEVELS[USUAL], rows.task
        assert isinstance(task, Forecasting)
        if rows.kind == "logits" and task.form in ("quantiles", "members"):
            nearest = np.unique(abs(task.levels - levels[:, None]).argmin(axis=1))
            columns = nearest if len(task.levels) > len(levels) else slice(None)
            levels, quantiles = task.levels[columns], rows.scores[:, columns]
        else:
            quantiles = rows.probabilities[:, USUAL]
        outcomes, slack = rows.labels[:, None], _ROUNDING * abs(rows.labels[:, None])
        below = outcomes + slack < quantiles
        return cls(levels, below, ~below & (outcomes - slack <= quantiles), rows.sampling)

    def take(self, rows: Selection) -> Self:
        """Return the rows that an index array or a mask selects."""
        return type(self)(self.levels, self.below[rows], self.tied[rows], self.sampling.take(rows))

    def values(self) -> Floats:
        """Return (n, L) values whose means equal the levels if the forecasts are calibrated.

        A quantile q at the level p is right if P(Y < q) <= p <= P(Y <= q). An outcome that equals
        its quantile therefore counts as the fraction that brings the mean nearest to the level.
        """
        weights = self.sampling.weights / self.sampling.total
        fractions = (self.levels - weights @ self.below) / np.maximum(weights @ self.tied, 1e-300)
        return np.asarray(self.below + self.tied * fractions.clip(0, 1))

    def interval(self, coverage: float) -> tuple[int, int]:
        """Return the columns of the stated interval that is nearest to a central one."""
        low = int(abs(self.levels[:-1] - (1 - coverage) / 2).argmin())
        return low, low + 1 + int(abs(self.levels[low + 1 :] - (1 + coverage) / 2).argmin())


def covered(rows: Rows) -> Forecasts:
    """Return the chance and the fact that each outcome lies in its interval of about 90%."""
    values, (low, high) = (hits := Hits.of(rows)).values(), hits.interval(0.9)
    stated = np.full(len(rows), hits.levels[high] - hits.levels[low])
    return Forecasts(stated, (values[:, high] - values[:, low]).clip(0), rows.sampling)


def forecast_events(rows: Rows) -> tuple[Events, Events]:
    """Return the events that an outcome misses its interval, and that it lies below the median."""
    inside, middle = covered(rows), abs((hits := Hits.of(rows)).levels - 0.5).argmin()
    half = np.full(len(rows), logit(hits.levels[middle]))
    misses = Events(-logit(inside.confidence), 1 - inside.correct, rows.sampling)
    return misses, Events(half, hits.values()[:, middle], rows.sampling)
