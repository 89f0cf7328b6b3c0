"""The curve as it predicts. It keeps to the array API.

Each step only ever rises with the score, also after rounding: there is no matrix product, and no
quotient of two terms that both move.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import PROBABILITY_FLOOR, Floats, namespace, row_blocks
from calibayes.errors import InputError
from calibayes.storage.model_file import Arrays

CERTAIN = 1e200  # the log-odds of a row that rules a class out: beyond any other, but finite
_LARGEST = 1e100
_MOST_KNOTS = 1000
_ROWS_AT_ONCE = 256
_LEAST_LEAD, _LEAD_PER_RANK = 2e-6, 1e-3  # of a kept top class, in log-odds


def log_odds_of(logits: Floats) -> Floats:
    """From (n, 2) logits to the second class's (n,) log-odds."""
    xp, floor = namespace(logits), math.log(PROBABILITY_FLOOR)
    log_odds = 2 * xp.clip(logits[:, 1] / 2 - logits[:, 0] / 2, -_LARGEST, _LARGEST)
    # A probability of 0 or a logit of -inf arrives as the floor, which finite logits can pass.
    was_zero = xp.abs(xp.min(logits, axis=1) - floor) < 1e-12
    was_infinite = xp.abs(xp.abs(log_odds) + floor) < 1e-9
    found: Floats = xp.where(was_zero | was_infinite, xp.sign(log_odds) * CERTAIN, log_odds)
    return found


class Curve(NamedTuple):
    """Straight between K knots. Beyond them it levels off, towards its heights at ± infinity."""

    knots: Floats  # (K,), rising log-odds of the input
    reach: Floats  # (), how far beyond the last knot a tail has made half of its rise
    heights: Floats  # (K + 2,), the calibrated log-odds at -infinity, the knots and +infinity
    epistemic: Floats  # (K + 2,), the share of the entropy there that more labels would remove

    @classmethod
    def stored_in(cls, state: Arrays) -> Self | None:
        return cls(*(state[name] for name in cls._fields)) if "knots" in state else None

    def check(self, classes: int) -> None:
        if classes != 2:
            raise InputError(f"A curve does not fit {classes} classes.")
        count = self.knots.size
        if count > _MOST_KNOTS:
            raise InputError(f"The curve has {count:,} knots. The limit is {_MOST_KNOTS:,}.")
        if count < 2 or [each.shape for each in self] != [(count,), (), *[(count + 2,)] * 2]:
            raise InputError("The curve's arrays do not fit its knots.")
        rises = np.concat([np.diff(self.knots), np.diff(self.heights), self.reach[None]])
        if not (all(np.isfinite(each).all() for each in self) and (rises > 0).all()):
            raise InputError("The curve does not rise.")

    def probabilities(self, logits: Floats, keep_top: bool = False) -> Floats:
        """From (n, 2) logits to (n, 2) probabilities."""
        xp, log_odds = namespace(logits), log_odds_of(logits)
        calibrated = self._read(self.heights, log_odds)
        if keep_top:
            rank = self._read(np.linspace(0, 1, len(self.heights)), log_odds)
            is_second = log_odds > 0
            calibrated = _keep_side(calibrated, is_second, xp.where(is_second, rank, 1 - rank))
        return _both_classes(calibrated)

    def epistemic_share(self, logits: Floats) -> Floats:
        return self._read(self.epistemic, log_odds_of(logits))

    def _read(self, values: Floats, log_odds: Floats) -> Floats:
        """Interpolate (K + 2,) values at (n,) log-odds."""
        xp, rises, column = namespace(log_odds), np.diff(values), log_odds[:, None]
        # A graph has no number of rows to divide.
        blocks = (
            [column[rows] for rows in row_blocks(column, _ROWS_AT_ONCE)] if xp is np else [column]
        )
        risen = xp.concat([xp.sum(self._passed(each) * rises, axis=1) for each in blocks])
        read: Floats = float(values[0]) + risen
        return read

    def _passed(self, column: Floats) -> Floats:
        """(n, K + 1): how much of each piece, from 0 to 1, lies below each of (n, 1) log-odds."""
        xp, reach, widths = namespace(column), float(self.reach), np.diff(self.knots)
        beyond = column - self.knots
        first = reach / (reach - xp.minimum(beyond[:, :1], 0.0))
        inner = xp.minimum(xp.maximum(beyond[:, :-1], 0.0), xp.asarray(widths)) / widths
        last = 1 - reach / (reach + xp.maximum(beyond[:, -1:], 0.0))
        passed: Floats = xp.concat([first, inner, last], axis=1)
        return passed


def reweight_in_order(probs: Floats, weights: Floats, keep_top: bool) -> Floats:
    """`priors.reweight` for (n, 2) probabilities, such that rounding cannot swap two rows."""
    xp = namespace(probs)
    log_probs = xp.log(xp.maximum(probs, 1e-200))  # a masked class has 0
    log_odds = log_probs[:, 1] - log_probs[:, 0]
    moved = log_odds + math.log(weights[1] / weights[0])
    return _both_classes(_keep_side(moved, log_odds > 0, xp.abs(log_odds)) if keep_top else moved)


def _keep_side(log_odds: Floats, is_second: NDArray[np.bool_], rank: Floats) -> Floats:
    """Log-odds that crossed 0 stop just short of it. A `rank` away from 0 keeps them in order."""
    xp, lead = namespace(log_odds), _LEAST_LEAD + _LEAD_PER_RANK * rank
    kept: Floats = xp.where(is_second, xp.maximum(log_odds, lead), xp.minimum(log_odds, -lead))
    return kept


def _both_classes(log_odds: Floats) -> Floats:
    xp = namespace(log_odds)
    probs: Floats = 1 / (1 + xp.exp(xp.stack([log_odds, -log_odds], axis=1)))
    return probs
