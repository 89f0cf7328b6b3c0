"""Each label's curve, as it predicts. It keeps to the array API."""

import math
from typing import NamedTuple

import numpy as np

from calibayes.data.arrays import PROBABILITY_FLOOR, Floats, ScoreKind, namespace
from calibayes.errors import InputError

_STRAIGHT = 12.0  # log-odds. Further ones grow only as their logarithm.
_FURTHEST = 1e30


def as_log_odds(scores: Floats, kind: ScoreKind) -> Floats:
    """Return finite log-odds."""
    xp = namespace(scores)
    if kind == "probabilities":
        yes, no = (xp.maximum(each, PROBABILITY_FLOOR) for each in (scores, 1 - scores))
        scores = xp.log(yes) - xp.log(no)
    clipped: Floats = xp.clip(scores, -_FURTHEST, _FURTHEST)
    return clipped


def rescaled(scores: Floats, kind: ScoreKind, scaling: Floats) -> Floats:
    """Return (n, L) log-odds, less each label's offset and divided by its unit."""
    found: Floats = (as_log_odds(scores, kind) - scaling[0]) / scaling[1]
    return found


def positions(scores: Floats, kind: ScoreKind) -> Floats:
    """Log-odds, drawn in where they are absurd: a probability of 0 lies at -16, not at -69."""
    xp, scores = namespace(scores), as_log_odds(scores, kind)
    beyond = xp.maximum(xp.abs(scores) - _STRAIGHT, 0.0)
    found: Floats = xp.clip(scores, -_STRAIGHT, _STRAIGHT) + xp.sign(scores) * xp.log(1 + beyond)
    return found


class Curves(NamedTuple):
    """Straight between K shared knots, and beyond them."""

    knots: Floats  # (K,), rising positions
    levels: Floats  # (L,), the calibrated log-odds at the first knot
    slopes: Floats  # (K + 1, L)
    scaling: Floats | None = None  # (2, L) offsets and units, for scores that are not log-odds

    def check(self, labels: int) -> None:
        count = self.knots.size
        if [each.shape for each in self[:3]] != [(count,), (labels,), (count + 1, labels)]:
            raise InputError(f"The curves do not fit {labels} labels.")
        is_finite = all(np.isfinite(each).all() for each in self.arrays().values())
        if not (is_finite and 0 < count <= 100 and self.slopes.min() > 0):
            raise InputError("The curves do not rise.")
        scaling = self.scaling
        if scaling is not None and (scaling.shape != (2, labels) or scaling[1].min() <= 0):
            raise InputError(f"The scores' units do not fit {labels} labels.")

    def arrays(self) -> dict[str, Floats]:
        """Return the arrays to store, by their names."""
        return {name: each for name, each in self._asdict().items() if each is not None}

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
        if self.scaling is not None:
            scores, kind = rescaled(scores, kind, self.scaling), "logits"
        probs: Floats = 1 / (
            1 + xp.exp(-xp.clip(self.log_odds(positions(scores, kind)), -69.0, 36.0))
        )
        return probs
