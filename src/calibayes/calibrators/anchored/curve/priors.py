"""Several priors over increasing calibration curves. Each maps N(0, 1) weights to a curve.

A curve consists of its level at a pivot, and a rise over each piece between knots. The logarithms
of the rises are linear in the weights, so every sampled curve is increasing.
"""

from typing import NamedTuple

import numpy as np

from calibayes.calibrators.anchored.curve.knots import Knots, balanced_shares
from calibayes.data.arrays import Floats

_WAVES = 8
_MAX_TILT = 2.5
_MAX_EXPONENT = 30.0


class Prior(NamedTuple):
    """One prior over calibration curves: a straight line, and standard deviations around it."""

    odds: float  # The weight of this prior among the priors, before any row is seen.
    #: The centre's rise over one standard deviation of the scores. None means the identity line.
    steepness: float | None
    level: float  # The standard deviation of the log-odds at the pivot.
    slope: float  # The standard deviation of the logarithm of the overall slope.
    shape: float  # The standard deviation of each piece's log slope around the overall one.


PRIORS = (
    Prior(1.5, None, 0.07, 0.05, 0.02),  # The scores are calibrated.
    Prior(2.0, None, 0.7, 0.4, 0.1),  # The scores are slightly miscalibrated.
    Prior(1.0, None, 1.0, 0.7, 0.5),  # The scores are miscalibrated, and the curve bends.
    Prior(2.0, 2.5, 2.5, 0.8, 0.03),  # The scale is arbitrary, but a straight line fits.
    Prior(2.0, 2.5, 2.5, 0.8, 0.7),  # Only the order of the scores is informative.
    Prior(0.3, 0.1, 2.5, 1.0, 0.3),  # The scores have almost no skill.
)


class Curves:
    """The map from D weights to a calibration curve's values at its knots, for each of M priors."""

    def __init__(self, knots: Knots) -> None:
        positions, pivot = knots.positions, _pivot(knots)
        rows = knots.counts.sum(axis=0)
        centred = positions - np.average(positions, weights=rows)
        spread = np.sqrt(np.average(centred**2, weights=rows))
        if spread < 1e-9 * knots.reach:  # Constant scores say nothing about their scale.
            spread = knots.reach

        slopes = [1 if each.steepness is None else each.steepness / spread for each in PRIORS]
        self._rises = np.outer(slopes, np.diff(positions))[:, None]
        self._levels = np.array([[0 if each.steepness else positions[pivot]] for each in PRIORS])
        self._level_scales = np.array([[each.level] for each in PRIORS])
        shapes = _shapes(knots, centred / spread)
        ones = np.ones(len(shapes))
        self._design = np.array(  # (M, K + 1, D); the first weight is the level's
            [np.column_stack([0 * ones, each.slope * ones, each.shape * shapes]) for each in PRIORS]
        )
        # Rises are summed outwards from the pivot, so a huge distant rise costs no precision.
        is_below = np.tri(len(positions), len(shapes), -1)
        self._from_pivot = is_below - is_below[pivot]
        self.size = self._design.shape[2]

    def heights(self, weights: Floats) -> Floats:
        """Return each curve's log-odds at its knots, of shape (M, S, K + 2), from its weights.

        The weights have the shape (M, S, D).
        """
        levels = self._levels + self._level_scales * weights[:, :, 0]
        return np.asarray(levels[:, :, None] + self._rises_at(weights) @ self._from_pivot.T)

    def jacobian(self, weights: Floats) -> Floats:
        """Return the derivatives of each curve's log-odds at its knots by the curve's weights.

        The weights have the shape (M, 1, D), and the result (M, K + 2, D).
        """
        jacobian: Floats = self._from_pivot @ (self._rises_at(weights).mT * self._design)
        jacobian[:, :, 0] = self._level_scales
        return jacobian

    def _rises_at(self, weights: Floats) -> Floats:
        exponents = np.minimum(weights @ self._design.mT, _MAX_EXPONENT)
        return np.asarray(self._rises * np.exp(exponents))


def _pivot(knots: Knots) -> int:
    """Return the knot where the two classes overlap, so a curve's level and slope decorrelate."""
    others, events = knots.counts
    overlap = np.minimum(events.cumsum(), others[::-1].cumsum()[::-1])
    mass = overlap * np.gradient(knots.positions)
    below = (mass if mass.any() else balanced_shares(knots.counts)).cumsum()
    return int(np.searchsorted(below, below[-1] / 2))


def _shapes(knots: Knots, standardised: Floats) -> Floats:
    """Return basis functions for a calibration curve's log slope: flatter tails, a tilt, cosines.

    The result has the shape (K + 1, D - 2).
    """
    positions, tilt, ranks = (
        (each[1:] + each[:-1]) / 2 for each in (knots.positions, standardised, knots.ranks)
    )
    flattening = -np.log(np.hypot(1, positions / 2))
    flattening -= np.median(flattening)  # Far from 0, this would otherwise duplicate the slope.
    orders = np.arange(1, _WAVES + 1)
    waves = np.cos(np.pi * np.outer(ranks, orders)) / orders
    return np.column_stack([flattening, tilt.clip(-_MAX_TILT, _MAX_TILT), waves])
