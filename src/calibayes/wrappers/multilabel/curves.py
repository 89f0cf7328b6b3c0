"""Each label's curve, as it predicts. It keeps to the array API."""

import math
from typing import NamedTuple

import numpy as np

from calibayes.errors import InputError
from calibayes.predictions import PROBABILITY_FLOOR, Floats, ScoreKind, namespace

_STRAIGHT = 12.0  # log-odds. Further ones grow only as their logarithm.
_FURTHEST = 1e30


def positions(scores: Floats, kind: ScoreKind) -> Floats:
    """Log-odds, drawn in where they are absurd: a probability of 0 lies at -16, not at -69."""
    xp = namespace(scores)
    if kind == "probabilities":
        yes, no = (xp.maximum(each, PROBABILITY_FLOOR) for each in (scores, 1 - scores))
        scores = xp.log(yes) - xp.log(no)
    scores = xp.clip(scores, -_FURTHEST, _FURTHEST)
    beyond = xp.maximum(xp.abs(scores) - _STRAIGHT, 0.0)
    found: Floats = xp.clip(scores, -_STRAIGHT, _STRAIGHT) + xp.sign(scores) * xp.log(1 + beyond)
    return found


class Curves(NamedTuple):
    """Straight between K shared knots, and beyond them."""

    knots: Floats  # (K,), rising positions
    levels: Floats  # (L,), the calibrated log-odds at the first knot
    slopes: Floats  # (K + 1, L)

    def check(self, labels: int) -> None:
        count = self.knots.size
        if [each.shape for each in self] != [(count,), (labels,), (count + 1, labels)]:
            raise InputError(f"The curves do not fit {labels} labels.")
        is_finite = all(np.isfinite(each).all() for each in self)
        if not (is_finite and 0 < count <= 100 and self.slopes.min() > 0):
            raise InputError("The curves do not rise.")

    def log_odds(self, places: Floats) -> Floats:
        """From (n, L) positions."""
        xp, knots = namespace(places), self.knots.tolist()
        total = xp.minimum(places - knots[0], 0.0) * self.slopes[0] + self.levels
        for start, stop, slopes in zip(knots, [*knots[1:], math.inf], self.slopes[1:], strict=True):
            total = total + xp.clip(places - start, 0.0, stop - start) * slopes
        return total  # type: ignore[no-any-return]

    def probabilities(self, scores: Floats, kind: ScoreKind) -> Floats:
        """From (n, L) scores. None is exactly 0 or 1."""
        xp = namespace(scores)
        probs: Floats = 1 / (
            1 + xp.exp(-xp.clip(self.log_odds(positions(scores, kind)), -69.0, 36.0))
        )
        return probs
