"""Prediction with the calibration curve that `AnchoredBNN` fits for two classes.

Every operation is monotone in the score even after rounding, so the curve never reorders two rows.
For that reason the code has no matrix product, and no quotient of two terms that both vary.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr

from calibayes.calibrators.bayesian import AnchoredStep
from calibayes.data.arrays import PROBABILITY_FLOOR, Array, Floats, by_blocks, namespace

CERTAIN = 1e200  # The finite log-odds of a row that rules one class out, beyond any other row's.
SCALES = ("level", "slope", "shape")

_MAX_LOG_ODDS = 1e100
_MAX_KNOTS = 1000
_ROWS_AT_ONCE = 256
_MIN_LEAD, _LEAD_PER_RANK = 2e-6, 1e-3  # The margin of a preserved top class, in log-odds.


def log_odds_of(logits: Array) -> Array:
    """Return the second class's (n,) log-odds, given (n, 2) logits."""
    xp, floor = namespace(logits), math.log(PROBABILITY_FLOOR)
    log_odds = 2 * xp.clip(logits[:, 1] / 2 - logits[:, 0] / 2, -_MAX_LOG_ODDS, _MAX_LOG_ODDS)
    # A probability of 0 or a logit of -inf arrives as the floor, which finite logits can pass.
    was_zero = xp.abs(xp.min(logits, axis=1) - floor) < 1e-12
    was_infinite = xp.abs(xp.abs(log_odds) + floor) < 1e-9
    return xp.where(was_zero | was_infinite, xp.sign(log_odds) * CERTAIN, log_odds)


@dataclass(frozen=True, eq=False)
class Curve(AnchoredStep):
    """A two-class calibration curve that is linear between K knots, and levels off beyond them."""

    knots: Floats  # (K,), ascending raw log-odds.
    reach: float  # The distance beyond the last knot at which a tail has made half of its rise.
    heights: Floats  # (K + 2,), the calibrated log-odds at the knots and at both infinities.
    epistemic: Floats  # (K + 2,), the share of the entropy that more labels would remove.
    temperature: float  # The reciprocal of the curve's overall slope.
    scales: Floats  # The learned prior standard deviations, in the order of `SCALES`.

    def __call__(self, logits: Array) -> Array:
        """Return the (n, 2) calibrated probabilities of both classes."""
        xp, log_odds = namespace(logits), log_odds_of(logits)
        calibrated = self._interpolate(self.heights, log_odds)
        if self.preserve_predictions:
            rank = self._interpolate(np.linspace(0, 1, len(self.heights)), log_odds)
            is_second = log_odds > 0
            calibrated = _keep_side(calibrated, is_second, xp.where(is_second, rank, 1 - rank))
        return _both_classes(calibrated)

    def with_epistemic(self, logits: Floats) -> tuple[Floats, Floats]:
        """Return the probabilities, and the part of their entropy that more labels would remove."""
        log_odds = log_odds_of(logits)
        entropy = entr(_both_classes(self._interpolate(self.heights, log_odds))).sum(axis=1)
        return self(logits), entropy * self._interpolate(self.epistemic, log_odds)

    def reweight(self, probs: Floats, weights: Floats) -> Array:
        """Apply new class priors in log-odds, so that rounding cannot reorder two rows."""
        xp = namespace(probs)
        log_probs = xp.log(xp.maximum(probs, 1e-200))  # A masked class has the probability 0.
        log_odds = log_probs[:, 1] - log_probs[:, 0]
        moved = log_odds + math.log(weights[1] / weights[0])
        if self.preserve_predictions:
            moved = _keep_side(moved, log_odds > 0, xp.abs(log_odds))
        return _both_classes(moved)

    def learned_prior(self) -> tuple[float, dict[str, float]]:
        """Return the curve's temperature, and the prior widths of its level, slope and shape."""
        return self.temperature, dict(zip(SCALES, self.scales.tolist(), strict=True))

    def is_valid(self, classes: int) -> bool:
        """Check that the calibration curve is finite and increasing, with a value at each knot."""
        count, parts = self.knots.size, (self.knots, self.heights, self.epistemic)
        is_whole = [each.shape for each in parts] == [(count,), (count + 2,), (count + 2,)]
        if not (is_whole and classes == 2 and 2 <= count <= _MAX_KNOTS and len(self.scales) == 3):
            return False
        rises = np.concat([np.diff(self.knots), np.diff(self.heights), [self.reach]])
        return bool(np.isfinite(np.concat([*parts, rises])).all() and rises.min() > 0)

    def _interpolate(self, values: Floats, log_odds: Floats) -> Floats:
        """Interpolate (K + 2,) values at the calibration curve's knots, at each row's log-odds."""
        xp, rises = namespace(log_odds), np.diff(values)

        def total_rise(column: Floats) -> Array:
            return xp.sum(self._passed(column) * rises, axis=1)

        return float(values[0]) + by_blocks(total_rise, log_odds[:, None], _ROWS_AT_ONCE)

    def _passed(self, column: Array) -> Array:
        """Return the fraction of each segment of the curve that lies below each row's log-odds.

        `column` has the shape (n, 1), and the result (n, K + 1).
        """
        xp, reach, widths = namespace(column), self.reach, np.diff(self.knots)
        beyond = column - self.knots
        first = reach / (reach - xp.minimum(beyond[:, :1], 0.0))
        inner = xp.minimum(xp.maximum(beyond[:, :-1], 0.0), xp.asarray(widths)) / widths
        last = 1 - reach / (reach + xp.maximum(beyond[:, -1:], 0.0))
        return xp.concat([first, inner, last], axis=1)


def _keep_side(log_odds: Floats, is_second: NDArray[np.bool_], rank: Floats) -> Array:
    """Keep calibrated log-odds on the same side of 0 as the raw ones, and in the same order."""
    xp, lead = namespace(log_odds), _MIN_LEAD + _LEAD_PER_RANK * rank
    return xp.where(is_second, xp.maximum(log_odds, lead), xp.minimum(log_odds, -lead))


def _both_classes(log_odds: Array) -> Array:
    xp = namespace(log_odds)
    return 1 / (1 + xp.exp(xp.stack([log_odds, -log_odds], axis=1)))
