"""Counting the outcomes that lie below each of the quantiles that forecasts state."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit

from calibayes.data.arrays import Floats
from calibayes.data.forecasts import Forecasting
from calibayes.data.quantiles import LEVELS, ROUNDING, USUAL
from calibayes.data.rows import Rows
from calibayes.data.sampling import Sampling, Selection
from calibayes.metrics.bins import Forecasts
from calibayes.metrics.events import Events


class Hits(NamedTuple):
    """How much each of n outcomes counts as lying below each of L quantiles of its forecast.

    An outcome that equals some quantiles lies on a point mass, and counts as the share of that mass
    that is below the level (Czado, Gneiting and Held, "Predictive Model Assessment for Count
    Data"). The stated levels only bracket the mass, so the share is known only as a range.
    """

    levels: Floats
    least: NDArray[np.float32]  # (n, L), the lower end of the range
    slack: NDArray[np.float32]  # (n, L), the length of the range, which is 0 without a tie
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
        outcomes, rounding = rows.labels[:, None], ROUNDING * abs(rows.labels[:, None])
        below = outcomes + rounding < quantiles
        is_tied = ~below & (outcomes - rounding <= quantiles)
        least, slack = below.astype(np.float32), np.zeros(below.shape, np.float32)
        row, column = np.nonzero(is_tied)
        # These are the places in `edges` of the first and the last quantile that equal the outcome.
        edges, first = np.array([0, *levels, 1]), 1 + is_tied.argmax(axis=1)[row]
        last = first + is_tied.sum(axis=1)[row] - 1
        lowest, highest = (
            (levels[column] - edges[first - step]) / (edges[last + 1 - step] - edges[first - step])
            for step in (0, 1)
        )
        least[row, column], slack[row, column] = lowest, highest - lowest
        return cls(levels, least, slack, rows.sampling)

    def take(self, rows: Selection) -> Self:
        """Return the rows that an index array or a mask selects."""
        return type(self)(self.levels, self.least[rows], self.slack[rows], self.sampling.take(rows))

    def rates(self, values: NDArray[Any]) -> Floats:
        """Return the weighted mean of each column of (n, L) values."""
        return np.asarray(self.sampling.weights @ values / self.sampling.total)

    def values(self) -> Floats:
        """Return the (n, L) values within the ranges whose means are nearest to the levels."""
        gaps, room = self.levels - self.rates(self.least), self.rates(self.slack)
        return np.asarray(self.least + self.slack * (gaps / np.maximum(room, 1e-300)).clip(0, 1))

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
