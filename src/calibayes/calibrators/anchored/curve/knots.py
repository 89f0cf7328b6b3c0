"""Reduction of two-class rows to label counts at a few scores, so a fit's cost is bounded."""

from typing import NamedTuple, Self

import numpy as np

from calibayes.calibrators.anchored.curve.prediction import CERTAIN, log_odds_of
from calibayes.data.arrays import Floats
from calibayes.data.rows import Rows

_KNOTS = 64
_WIDE_GAP = 5.0  # A narrower gap between neighbouring log-odds is never shortened.


class Knots(NamedTuple):
    """Label counts at K scores (the knots of a curve), and at the log-odds of -inf and +inf."""

    scores: Floats  # (K,), ascending log-odds.
    reach: float  # Wider gaps between neighbours, and the gap to each end, count as this distance.
    positions: Floats  # (K + 2,), the log-odds with wide gaps shortened to `reach`.
    ranks: Floats  # (K + 2,), from 0 to 1: the mean of relative position and share of rows below.
    counts: Floats  # (2, K + 2), the total weight of each label at each point.

    @classmethod
    def of(cls, data: Rows) -> Self:
        """Choose a calibration curve's knots for two-class rows, and count the rows at each."""
        log_odds = log_odds_of(data.logits)
        values = _distinct(log_odds[np.abs(log_odds) < CERTAIN])
        lowest, lower, upper, highest = np.quantile(values, [0, 0.25, 0.75, 1])
        reach = float(max(upper - lower, min(_WIDE_GAP, highest - lowest)))
        values = np.concat([[-CERTAIN], values, [CERTAIN]])
        positions = np.append(0, np.minimum(np.diff(values), reach).cumsum())
        nearest_zero = np.abs(values).argmin()
        positions += values[nearest_zero] - positions[nearest_zero]

        shares = balanced_shares(_count_at(values, log_odds, data))[1:-1]
        below = shares.cumsum() - shares / 2
        ranks = (_from_0_to_1(below) + _from_0_to_1(positions[1:-1])) / 2
        ranks = np.concat([[0], ranks, [1]])
        # Both sides of a wide gap get a knot, so that no piece of the curve spans such a gap.
        above = np.searchsorted(ranks, np.linspace(0, 1, _KNOTS)[1:-1])
        before_gaps = above[np.diff(values)[above - 1] > reach] - 1
        last = len(values) - 1
        chosen = np.unique(np.concat([[0, 1, 2, last - 2, last - 1, last], above, before_gaps]))
        counts = _count_at(values[chosen], log_odds, data)
        return cls(values[chosen[1:-1]], reach, positions[chosen], ranks[chosen], counts)


def balanced_shares(counts: Floats) -> Floats:
    """Return the share of rows at each knot of a curve, with both classes weighted equally."""
    totals = counts.sum(axis=1, keepdims=True)
    return np.asarray(np.mean(counts / np.where(totals > 0, totals, 1), axis=0))


def _distinct(log_odds: Floats) -> Floats:
    """Return the sorted distinct log-odds, with added neighbours if there is only one value."""
    values = np.unique(log_odds)
    if len(values) > 1:
        return values
    middle = values.sum()
    step = 1 + 1e-6 * abs(middle)
    return np.array([middle - step, middle, middle + step])


def _from_0_to_1(rising: Floats) -> Floats:
    return np.asarray((rising - rising[0]) / (rising[-1] - rising[0] or 1))


def _count_at(points: Floats, log_odds: Floats, data: Rows) -> Floats:
    """Return (2, knots) class counts, splitting each row between its two nearest knots."""
    size = len(points)
    left = np.minimum(np.searchsorted(points, log_odds, side="right") - 1, size - 2)
    to_right = (log_odds - points[left]) / np.diff(points)[left]
    cells = data.labels * size + left
    counts = np.bincount(cells, data.weights * (1 - to_right), 2 * size)
    counts += np.bincount(cells + 1, data.weights * to_right, 2 * size)
    return counts.reshape(2, size).astype(np.float64)
