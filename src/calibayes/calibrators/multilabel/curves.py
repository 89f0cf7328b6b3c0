"""The step that applies each label's piecewise linear calibration curve."""

import math
from dataclasses import dataclass

import numpy as np

from calibayes.data.arrays import Array, Floats, namespace
from calibayes.data.tasks import MULTI_LABEL
from calibayes.model.steps import Step

_STRAIGHT = 12.0  # Beyond these log-odds, a position grows only logarithmically.
_MAX_KNOTS = 100


def positions(log_odds: Array) -> Array:
    """Compress extreme log-odds, so that a probability of 0 lies at -16 instead of at -69."""
    xp = namespace(log_odds)
    beyond = xp.log(1 + xp.maximum(xp.abs(log_odds) - _STRAIGHT, 0.0))
    return xp.clip(log_odds, -_STRAIGHT, _STRAIGHT) + xp.sign(log_odds) * beyond


@dataclass(frozen=True, eq=False)
class LabelCurves(Step):
    """A piecewise linear calibration curve in log-odds for each label, with K shared knots."""

    knots: Floats  # (K,), ascending positions.
    levels: Floats  # (L,), the calibrated log-odds at the first knot.
    slopes: Floats  # (K + 1, L)
    scales: Floats  # The learned standard deviations of the labels' own biases and own slopes.

    def __call__(self, log_odds: Floats) -> Floats:
        """Return each label's calibrated probability, given multi-label log-odds."""
        return MULTI_LABEL.probabilities(self.heights(positions(log_odds)))

    def heights(self, places: Floats) -> Floats:
        """Evaluate each label's calibration curve at (n, L) compressed log-odds."""
        xp, knots = namespace(places), self.knots.tolist()
        total: Floats = xp.minimum(places - knots[0], 0.0) * self.slopes[0] + self.levels
        for start, stop, slopes in zip(knots, [*knots[1:], math.inf], self.slopes[1:], strict=True):
            total = total + xp.clip(places - start, 0.0, stop - start) * slopes
        return total

    def is_valid(self, classes: int) -> bool:
        """Check that each label has a finite, increasing calibration curve."""
        count, parts = self.knots.size, (self.knots, self.levels, self.slopes)
        is_whole = [each.shape for each in parts] == [(count,), (classes,), (count + 1, classes)]
        is_finite = all(np.isfinite(each).all() for each in parts)
        return bool(is_whole and is_finite and 0 < count <= _MAX_KNOTS and self.slopes.min() > 0)
