"""Fitting the correction of forecasts, by the quantile loss with a prior at no change.

The quantile loss, summed over all levels, is the CRPS. Here the tails' levels get more weight,
so that the ends of intervals are fitted well. Each row's loss is divided by the row's spread, so
that the widest forecasts do not dominate the fit.
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from calibayes.calibrators.forecasts.support import fit_support, point_masses
from calibayes.data.arrays import Floats
from calibayes.data.quantiles import LEVELS, MEDIAN, NORMAL_GAPS, PROBITS, SPREAD_WEIGHTS
from calibayes.errors import DivergedError
from calibayes.model.forecasts import FEATURES, RANK_LEVELS, Reshape, Support

_LEARNING_RATE = 1.5  # The weight of a row's loss against the prior, as in a generalised posterior.
_SMOOTHING = 0.1  # The loss is quadratic within this share of a spread from the outcome.
#: The gaps grow by this much over the number of rows, including those that the prior is worth. As
#: in Student's t, this allows for the error of the fit.
_WIDENING, _PRIOR_ROWS = 3.5, 60
_MAX_ERROR = 10  # An outcome counts as at most this many spreads away from its forecast.
_MAX_LEVERAGE = 3  # A median acts on the slope as if it were at most this many deviations out.
_CLEAR_SLOPE = 0.15  # in typical spreads for each deviation of the medians
_TOLERANCES = 1e-6, 1e-8  # A second pass divides the losses by the spreads that the first found.
_WAVES = 7

_MIDDLES = (PROBITS[1:] + PROBITS[:-1]) / 2  # the probit in the middle of each gap
#: (K, K - 1) signs of the gaps that lie between the median and each quantile.
_PATHS = np.tri(len(LEVELS), len(LEVELS) - 1, -1) - (np.arange(len(LEVELS) - 1) < MEDIAN)
_LEVEL_WEIGHTS = np.gradient(LEVELS) * np.exp(0.375 * PROBITS**2) * (abs(PROBITS) < PROBITS[-1])
_LEVEL_WEIGHTS *= np.sqrt(2 * np.pi) / (_LEVEL_WEIGHTS @ np.exp(-(PROBITS**2) / 2))
_FEATURE_SCALES = np.array([1, 1, 0.35, 1, 0.35])  # A square has a smaller prior than its rank.

#: Each group of parameters has a Student prior, with a scale and a weight on its logarithm. The
#: heavy tail leaves a clear correction almost unshrunk, and removes one that may be noise.
_PRIORS = {
    "width": (0.15, 1.5),
    "tails": (0.15, 1.5),
    "shape": (0.1, 3),
    "width by spread": (0.05, 2),
    "width by median": (0.05, 2),
    "shape by spread": (0.03, 3),
    "shape by median": (0.03, 3),
    "shift": (0.05, 1.5),
    "shift by spread": (0.03, 1.5),
    "shift by median": (0.03, 1.5),
    "offset": (0.05, 1.5),
    "slope": (0.03, 1.5),
    "normal share": (0.1, 1.5),
    "floor share": (0.1, 1.5),
}


def _shapes() -> Floats:
    """Return functions of the level, one in each row: a constant, a tail weight and smooth waves.

    The waves are the principal components of a Gaussian process. Only the constant changes the
    spread of a normal forecast, to the first order.
    """
    middles, masses = _MIDDLES.clip(-2.7, 2.7), SPREAD_WEIGHTS * NORMAL_GAPS
    centring = np.eye(len(masses)) - masses
    tails = centring @ np.abs(middles) ** 1.5
    kernel = np.exp(-(np.subtract.outer(middles, middles) ** 2))
    variances, waves = np.linalg.eigh(centring @ kernel @ centring.T)
    waves = waves[:, -_WAVES:] * np.sqrt(variances[-_WAVES:])
    return np.vstack([np.ones(len(masses)), tails / np.sqrt(masses @ tails**2), waves.T])


def _groups() -> list[int]:
    """Return the number of each parameter's prior, in the order that `_Problem.step` reads."""
    suffixes = ["", *[" by spread"] * 2, *[" by median"] * 2]
    names = [kind + each for each in suffixes for kind in ("width", *["shape"] * (_WAVES + 1))]
    names[1] = "tails"
    names += [f"shift{each}" for each in suffixes]
    names += ["offset", "slope", "normal share", "floor share"]
    return list(map(list(_PRIORS).index, names))


_SHAPES, _GROUPS = _shapes(), np.array(_groups())


def fit_steps(quantiles: Floats, outcomes: Floats, weights: Floats) -> tuple[Reshape, Support]:
    """Fit the correction of (n, K) quantiles. The weights count independent rows."""
    problem = _Problem(quantiles, outcomes, weights)
    values, has_spread = np.zeros(len(_GROUPS)), bool(problem.rows.spreads.any())
    values[0] = np.log(problem.error / problem.spread)
    values[-2:] = 0.2, 0.1 if has_spread else 1
    limits = [(None, None)] * (len(values) - 2) + [(0, 1), (0 if has_spread else 1, 1)]
    for tolerance in _TOLERANCES:
        given, options = problem.robust_rows(values), {"maxiter": 300, "ftol": tolerance}
        with np.errstate(over="ignore", invalid="ignore"):  # The line search rejects such a step.
            values = minimize(
                problem.loss, values, given, "L-BFGS-B", True, bounds=limits, options=options
            ).x
    if not np.isfinite(problem.loss(values, *given)[0]):
        raise DivergedError("The forecasts could not be fitted. Check them for extreme values.")

    step = problem.step(values)
    support = fit_support(step(quantiles)[:, MEDIAN], outcomes, problem.error)
    widening = np.outer(np.arange(FEATURES) == 0, _WIDENING * (1 + _MIDDLES.clip(-3, 3) ** 2))
    stretch = step.stretch + np.log1p(widening / (weights.sum() + _PRIOR_ROWS))
    # A clear slope continues far beyond the fitted medians, and one that may be noise does not.
    slope = step.offset[1] * problem.deviation / _typical(given[1], weights)
    reach = problem.deviation * (slope / _CLEAR_SLOPE) ** 2 * np.array([-1, 0, 1])
    return replace(step, stretch=stretch, span=step.span + reach), support


class _Problem:
    """The loss of a vector of parameters, which are all 0 for a correction that changes nothing."""

    def __init__(self, quantiles: Floats, outcomes: Floats, weights: Floats) -> None:
        self._outcomes, self._weights, self._masses = outcomes, weights, point_masses(outcomes)
        medians, spreads = quantiles[:, MEDIAN], np.diff(quantiles) @ SPREAD_WEIGHTS
        knots = np.quantile(
            [spreads, medians], RANK_LEVELS, 1, weights=weights, method="inverted_cdf"
        ).T
        centre = knots[1, RANK_LEVELS.index(0.5)]
        #: The typical error, spread and distance of a median from the centre, as standard
        #: deviations. A point prediction has no spread.
        self.error = 1.3 * _typical(abs(outcomes - medians), weights) or 1e-9 * (1 + medians.std())
        self.spread = _typical(spreads, weights) or self.error
        self.deviation = max(1.3 * _typical(abs(medians - centre), weights), self.error / 3)
        self._offset_units = self.error / np.array([1, self.deviation])
        # Knots must differ by more than a rounding error, even if all rows have the same spread.
        apart = np.maximum(1e-3 * np.array([self.spread, self.error]), 1e-12 * abs(knots).max())
        knots += np.outer(apart, np.arange(len(RANK_LEVELS)))
        span, blank = np.array([medians.min(), centre, medians.max()]), np.zeros(FEATURES)
        start = Reshape(knots, blank, span, blank, blank, blank, blank)
        centres = np.average(start.describe(quantiles).features, 0, weights)
        self._start = replace(start, centres=centres * (np.arange(FEATURES) > 0))
        self.rows = self._start.describe(quantiles)

    def robust_rows(self, values: Floats) -> tuple[Floats, Floats]:
        """Return the outcomes to fit and the divisors of their losses, given a first correction.

        One wrong number must not steer the fit. An absurd outcome is therefore moved nearer to its
        forecast, and a row with an absurd median gets a large divisor.
        """
        quantiles, gaps, _ = self.step(values).corrected(self.rows)
        spreads, medians = gaps @ SPREAD_WEIGHTS, quantiles[:, MEDIAN]
        typical = _typical(spreads, self._weights)
        leverage = self._offset_units[1] * abs(self.rows.line[:, 0]) / _MAX_LEVERAGE
        reach = _MAX_ERROR * np.maximum(spreads, np.maximum(typical, leverage))
        outcomes = self._outcomes.clip(medians - reach, medians + reach)
        return outcomes, np.maximum(spreads + 0.1 * typical, leverage)

    def step(self, values: Floats) -> Reshape:
        """Return the correction that the parameters describe."""
        stretch, shift, offset, (normal, floor) = np.split(values, [-4 - FEATURES, -4, -2])
        return replace(
            self._start,
            blend=np.array([(1 - floor) * (1 - normal), (1 - floor) * normal, floor * self.spread]),
            stretch=_FEATURE_SCALES[:, None] * stretch.reshape(FEATURES, -1) @ _SHAPES,
            shift=_FEATURE_SCALES * shift,
            offset=self._offset_units * offset,
        )

    def loss(self, values: Floats, outcomes: Floats, spreads: Floats) -> tuple[float, Floats]:
        """Return the negative log posterior and its gradient, with each row's loss scaled."""
        step, rows, (normal, floor) = self.step(values), self.rows, values[-2:]
        quantiles, gaps, factors = step.corrected(rows)
        bounded, reach = quantiles.clip(*self._masses), _SMOOTHING * spreads[:, None]
        # Smoothing would push the quantiles off a point mass, so its outcomes get none.
        reach[np.isin(outcomes, self._masses)] *= 1e-6
        errors = bounded - outcomes[:, None]
        signs = (errors / reach).clip(-1, 1)
        weights = _LEARNING_RATE * self._weights / spreads
        losses = (0.5 - LEVELS) * errors + 0.5 * signs * (errors - 0.5 * signs * reach)

        # Each array named by_x is the derivative of the loss with respect to x.
        by_quantile = (0.5 - LEVELS + 0.5 * signs) * (bounded == quantiles)
        by_quantile *= np.outer(weights, _LEVEL_WEIGHTS)
        by_median, features = by_quantile.sum(axis=1), rows.features * _FEATURE_SCALES
        by_gap = by_quantile @ _PATHS + np.outer(
            by_median * (rows.features @ step.shift), SPREAD_WEIGHTS
        )
        by_blended = by_gap * factors
        by_own, by_normal = np.vdot(by_blended, rows.gaps), by_blended @ NORMAL_GAPS
        by_floor, by_normal = self.spread * by_normal.sum(), by_normal @ rows.spreads[:, 0]
        gradient = np.r_[
            (features.T @ (by_gap * gaps) @ _SHAPES.T).ravel(),
            features.T @ (by_median * (gaps @ SPREAD_WEIGHTS)),
            self._offset_units * [by_median.sum(), by_median @ rows.line[:, 0]],
            (1 - floor) * (by_normal - by_own),
            by_floor - (1 - normal) * by_own - normal * by_normal,
        ]

        scales, powers = np.transpose(list(_PRIORS.values()))
        squares, widths = np.bincount(_GROUPS, values**2), 2 * powers * scales**2
        total = weights @ losses @ _LEVEL_WEIGHTS + powers @ np.log1p(squares / widths)
        return total, gradient + (2 * powers / (widths + squares))[_GROUPS] * values


def _typical(values: Floats, weights: Floats) -> float:
    """Return a mean of values that are not negative, which a few extreme ones cannot inflate."""
    cap = np.quantile(values, 0.9, weights=weights, method="inverted_cdf") or np.inf
    return float(np.average(np.minimum(values, 2 * cap), weights=weights))
