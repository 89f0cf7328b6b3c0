"""Predictive distributions as quantiles, which are joined by straight lines on the probit scale.

The probit of a level is the standard normal quantile at that level. A normal distribution is one
straight line on that scale, so it is represented exactly. Equal quantiles are a point mass.
"""

from collections.abc import Iterable
from statistics import NormalDist

import numpy as np

from calibayes.data.arrays import Array, Floats, namespace


def probits(levels: Iterable[float]) -> Floats:
    """Return the standard normal quantile at each level."""
    return np.array(list(map(NormalDist().inv_cdf, levels)))


_TAIL = np.array([0.0001, 0.001, 0.005, 0.01, 0.025])
#: The levels of the quantiles that a model of forecasts predicts. `apply` writes `USUAL` of them.
LEVELS = np.concatenate([_TAIL, np.arange(1, 20) / 20, 1 - _TAIL[::-1]]).round(4)
PROBITS, MEDIAN, USUAL = probits(LEVELS), len(LEVELS) // 2, slice(3, -3)
#: The differences between neighbouring quantiles of the standard normal distribution.
NORMAL_GAPS = np.diff(PROBITS)
#: A forecast's gaps times these weights sum to its spread, the standard deviation if it is normal.
SPREAD_WEIGHTS = np.diff(LEVELS) / NORMAL_GAPS / (LEVELS[-1] - LEVELS[0])
ROUNDING = 1e-13  # An interpolated quantile may differ from an equal outcome by this share.


def interpolate(quantiles: Array, knots: Floats, wanted: Floats) -> Array:
    """Return the (n, k) quantiles at `wanted` probits, from (n, L) ones at the probits `knots`.

    The first and the last line continue beyond the knots. Only the array API is used.
    """
    xp = namespace(quantiles)
    left = np.clip(np.searchsorted(knots, wanted, side="right") - 1, 0, len(knots) - 2)
    low, high = (xp.take(quantiles, xp.asarray(each), axis=1) for each in (left, left + 1))
    return low + (high - low) * ((wanted - knots[left]) / np.diff(knots)[left])


def at_levels(quantiles: Floats, levels: Iterable[float]) -> Floats:
    """Return the (n, k) quantiles at any levels, given the quantiles at `LEVELS`."""
    return np.asarray(interpolate(quantiles, PROBITS, probits(levels)))


def distances(outcomes: Floats, lower: Floats, upper: Floats) -> Floats:
    """Return how far each outcome lies outside its interval, which is 0 for a rounding error."""
    found = np.abs(outcomes - outcomes.clip(lower, upper))
    return np.where(found > ROUNDING * np.abs(outcomes), found, 0)


def at_probit(quantiles: Array, wanted: Array) -> Array:
    """Return each row's quantile at its own (n, 1) probit. Only the array API is used."""
    xp, edges = namespace(quantiles), np.concatenate([[-np.inf], PROBITS[1:-1], [np.inf]])
    low, high = quantiles[:, :-1], quantiles[:, 1:]
    lines = low + (high - low) * ((wanted - PROBITS[:-1]) / NORMAL_GAPS)
    return xp.sum(xp.where((wanted >= edges[:-1]) & (wanted < edges[1:]), lines, 0.0), axis=1)


def probits_of(quantiles: Floats, outcomes: Floats) -> tuple[Floats, Floats]:
    """Return the probits of P(Y < y) and P(Y <= y), which differ if y lies on a point mass."""
    found, rows = [], np.arange(len(outcomes))
    for is_passed in (np.less, np.less_equal):
        count = np.count_nonzero(is_passed(quantiles, outcomes[:, None]), axis=1)
        left = np.clip(count - 1, 0, len(LEVELS) - 2)
        low, high = quantiles[rows, left], quantiles[rows, left + 1]
        shares = np.where(count, np.inf, -np.inf)  # No probability lies beyond a flat end.
        with np.errstate(over="ignore"):
            np.divide(outcomes - low, high - low, out=shares, where=high > low)
        found.append(PROBITS[left] + shares * NORMAL_GAPS[left])
    return found[0], found[1]


def crps(quantiles: Floats, outcomes: Floats) -> Floats:
    """Return each row's continuous ranked probability score, in the unit of the outcomes.

    The CRPS is the integral of (F(x) - [x >= y])^2 over x. Between two quantiles, it is the slope
    of their line times an integral of Phi(z)^2. The probability beyond the outermost quantiles is
    moved onto them, which changes the score by less than 0.0001 of the spread.
    """
    inside = outcomes.clip(quantiles[:, 0], quantiles[:, -1])
    own = probits_of(quantiles, inside)[0].clip(PROBITS[0], PROBITS[-1])[:, None]
    below, above = (
        np.diff(np.minimum(_squared_area(sign * own), _squared_area(sign * PROBITS)))
        for sign in (1, -1)
    )
    areas = np.vecdot(np.diff(quantiles) / NORMAL_GAPS, below - above)
    return np.asarray(areas + np.abs(outcomes - inside))


def _squared_area(z: Floats) -> Floats:
    """Return the integral of Phi^2 up to z, where Phi is the standard normal distribution."""
    from scipy.special import ndtr  # SciPy takes a while to import.

    level, density = ndtr(z), np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
    return np.asarray(z * level**2 + 2 * level * density - ndtr(np.sqrt(2) * z) / np.sqrt(np.pi))
