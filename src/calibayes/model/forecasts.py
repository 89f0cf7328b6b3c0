"""The steps of a model of forecasts, which turn a forecast's columns into calibrated quantiles."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from calibayes.data.arrays import Array, Floats, namespace
from calibayes.data.forecasts import Forecasting
from calibayes.data.quantiles import MEDIAN, NORMAL_GAPS, SPREAD_WEIGHTS, probits
from calibayes.model.steps import Step

#: A row's spread and median are ranked among their quantiles at these levels in the fitted rows.
RANK_LEVELS = [0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99]
FEATURES = 5  # a constant, and the probit of each of the two ranks with its square

_RANK_PROBITS = probits(RANK_LEVELS)


@dataclass(frozen=True, eq=False)
class ToQuantiles(Step):
    """Convert a forecast's own columns to its quantiles at `LEVELS`."""

    columns: list[str]

    def __call__(self, values: Floats) -> Floats:
        """Return the quantiles of the uncalibrated forecast."""
        return Forecasting(tuple(self.columns)).probabilities(values)

    def is_valid(self, classes: int) -> bool:
        """Check that the step takes as many columns as the model."""
        return len(self.columns) == classes


class Described(NamedTuple):
    """The properties of n uncalibrated forecasts on which their correction depends."""

    medians: Array  # (n, 1)
    gaps: Array  # (n, K - 1), the differences between neighbouring quantiles
    spreads: Array  # (n, 1)
    features: Array  # (n, FEATURES)
    line: Array  # (n, 1), the median within the range where a slope is trusted, from its origin


@dataclass(frozen=True, eq=False)
class Reshape(Step):
    """Move each forecast's median, and stretch each gap between its neighbouring quantiles.

    No gap becomes negative, so the quantiles stay in order. The stretch stops changing at the ends
    of the fitted spreads and medians.
    """

    knots: Floats  # (2, 7), the fitted spreads and medians at `RANK_LEVELS`
    centres: Floats  # (FEATURES,), which centre the features in the fitted rows
    span: Floats  # the lower end, the origin and the upper end of `Described.line`
    #: The weights of a row's own gaps, of normal gaps with its spread, and of standard normal gaps.
    blend: Floats
    stretch: Floats  # (FEATURES, K - 1), the logarithm of each gap's factor
    shift: Floats  # (FEATURES,), the move of the median in units of the corrected spread
    offset: Floats  # a further move of the median, as the intercept and the slope on `line`

    def __call__(self, quantiles: Floats) -> Floats:
        """Return the corrected quantiles."""
        corrected: Floats = self.corrected(self.describe(quantiles))[0]
        return corrected

    def describe(self, quantiles: Array) -> Described:
        """Return the inputs of the correction, given uncalibrated quantiles."""
        xp, medians = namespace(quantiles), quantiles[:, MEDIAN : MEDIAN + 1]
        gaps = xp.maximum(quantiles[:, 1:] - quantiles[:, :-1], 0.0)
        spreads, columns = _spreads(gaps), [xp.ones_like(medians)]
        for values, knots in zip((spreads, medians), self.knots, strict=True):
            passed = xp.clip((values - knots[:-1]) / np.diff(knots), 0.0, 1.0)
            rank = xp.sum(passed * np.diff(_RANK_PROBITS), axis=1, keepdims=True)
            rank = rank + float(_RANK_PROBITS[0])
            columns += [rank, rank * rank]
        low, mean, high = self.span.tolist()
        features, line = (
            xp.concat(columns, axis=1) - self.centres,
            xp.clip(medians, low, high) - mean,
        )
        return Described(medians, gaps, spreads, features, line)

    def corrected(self, rows: Described) -> tuple[Array, Array, Array]:
        """Return the corrected quantiles, their gaps, and each gap's factor."""
        xp, (own, normal, floor) = namespace(rows.gaps), self.blend.tolist()
        factors = xp.exp(rows.features @ xp.asarray(self.stretch))
        gaps = factors * (own * rows.gaps + (normal * rows.spreads + floor) * NORMAL_GAPS)
        shift = xp.sum(rows.features * self.shift, axis=1, keepdims=True) * _spreads(gaps)
        medians = rows.medians + shift + float(self.offset[0]) + float(self.offset[1]) * rows.line
        sums = xp.concat([xp.zeros_like(medians), xp.cumulative_sum(gaps, axis=1)], axis=1)
        return sums - sums[:, MEDIAN : MEDIAN + 1] + medians, gaps, factors

    def is_valid(self, classes: int) -> bool:
        """Check the shapes of the arrays, and that no gap can become negative."""
        shapes = [(2, len(RANK_LEVELS)), (FEATURES,), (3,), (3,), (FEATURES, len(NORMAL_GAPS))]
        is_whole = [x.shape for x in vars(self).values()] == [*shapes, (FEATURES,), (2,)]
        return is_whole and bool(self.blend.min() >= 0)


@dataclass(frozen=True, eq=False)
class Support(Step):
    """Move each quantile to a possible outcome: within any bounds, and perhaps a whole number."""

    bounds: Floats  # the lowest and the highest outcome, which may be infinite
    edges: Floats  # A quantile moves onto a bound if it passes this value at or near the bound.
    limits: Floats  # A forecast whose median lies beyond these values refutes the bound.
    is_whole: bool

    def __call__(self, quantiles: Floats) -> Floats:
        """Return the nearest quantiles that the outcomes can have."""
        xp, medians = namespace(quantiles), quantiles[:, MEDIAN : MEDIAN + 1]
        found = xp.round(quantiles) + 0.0 if self.is_whole else quantiles  # No -0.0 is left.
        ends = zip(self.bounds.tolist(), self.edges.tolist(), self.limits.tolist(), strict=True)
        for sign, (bound, edge, limit) in zip((-1, 1), ends, strict=True):
            is_beyond = (sign * found > sign * edge) & (sign * medians <= sign * limit)
            found = xp.where(is_beyond, bound, found)
        return found

    def is_valid(self, classes: int) -> bool:
        """Check that each array has a lower and an upper value."""
        return self.bounds.shape == self.edges.shape == self.limits.shape == (2,)

    def describe(self) -> list[str]:
        """Return a sentence on what was learned about the possible outcomes, if anything was."""
        facts = [
            f"at {side} {bound:g}"
            for side, bound in zip(("least", "most"), self.bounds, strict=True)
            if np.isfinite(bound)
        ]
        facts += ["whole numbers"] if self.is_whole else []
        sentence = f"The outcomes are {' and '.join(facts)}, and so are the quantiles."
        return [sentence] if facts else []


def _spreads(gaps: Array) -> Array:
    return namespace(gaps).sum(gaps * SPREAD_WEIGHTS, axis=1, keepdims=True)
