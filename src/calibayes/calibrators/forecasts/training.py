"""Fitting the correction of forecasts, by the quantile loss with a prior at no change.

The loss is summed over the levels, so it is a CRPS with more weight on the tails. Each row's loss
is divided by the row's spread, as in a likelihood, so that the widest forecasts do not dominate.
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from calibayes.data.arrays import Floats
from calibayes.data.quantiles import LEVELS, MEDIAN, NORMAL_GAPS, PROBITS, SPREAD_WEIGHTS
from calibayes.errors import DivergedError
from calibayes.model.forecasts import FEATURES, RANK_LEVELS, Reshape

_LEARNING_RATE = 1.5  # The weight of a row's loss against the prior, as in a generalised posterior.
_SMOOTHING = 0.1  # The loss is quadratic within this share of a spread from the outcome.
#: The gaps grow by this much over the number of rows, including those that the prior is worth. As
#: in Student's t, this allows for the error of the fit.
_WIDENING, _PRIOR_ROWS = 3.5, 60
_MIN_BEYOND = 4  # A bound needs this many mirrored outcomes beyond it.
_UNBOUNDED = -np.inf, np.inf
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
    names += [f"shift{each}" for each in suffixes] + list(_PRIORS)[-4:]
    return list(map(list(_PRIORS).index, names))


_SHAPES, _GROUPS = _shapes(), np.array(_groups())


def fit_reshape(quantiles: Floats, outcomes: Floats, weights: Floats) -> Reshape:
    """Fit the correction of (n, K) quantiles. The weights count independent rows."""
    problem = _Problem(quantiles, outcomes, weights)
    values, has_spread = np.zeros(len(_GROUPS)), bool(problem.rows.spreads.any())
    values[0] = np.log(problem.error / problem.spread)
    values[-2:] = 0.2, 0.1 if has_spread else 1
    limits = [(None, None)] * (len(values) - 2) + [(0, 1), (0 if has_spread else 1, 1)]
    for tolerance in _TOLERANCES:
        spreads = problem.step(values).corrected(problem.rows)[1] @ SPREAD_WEIGHTS
        spreads += 0.1 * _typical(spreads, weights)
        options = {"maxiter": 300, "ftol": tolerance}
        with np.errstate(over="ignore", invalid="ignore"):  # The line search rejects such a step.
            found = minimize(
                problem.loss, values, (spreads,), "L-BFGS-B", True, bounds=limits, options=options
            )
        values = found.x
    if not np.isfinite(problem.loss(values, spreads)[0]):
        raise DivergedError("The forecasts could not be fitted. Check them for extreme values.")

    step = problem.step(values)
    bounds = _bounds(step.corrected(problem.rows)[0][:, MEDIAN], outcomes)
    widening = np.outer(np.arange(FEATURES) == 0, _WIDENING * (1 + _MIDDLES.clip(-3, 3) ** 2))
    return replace(
        step,
        stretch=step.stretch + np.log1p(widening / (weights.sum() + _PRIOR_ROWS)),
        bounds=bounds,
    )


class _Problem:
    """The loss of a vector of parameters, which are all 0 for a correction that changes nothing."""

    def __init__(self, quantiles: Floats, outcomes: Floats, weights: Floats) -> None:
        self._outcomes, self._weights = outcomes[:, None], weights
        medians, spreads = quantiles[:, MEDIAN], np.diff(quantiles) @ SPREAD_WEIGHTS
        #: The typical error and spread, as standard deviations. A point prediction has no spread.
        self.error = 1.3 * _typical(abs(outcomes - medians), weights) or 1e-9 * (1 + medians.std())
        self.spread = _typical(spreads, weights) or self.error
        knots = np.quantile(
            [spreads, medians], RANK_LEVELS, 1, weights=weights, method="inverted_cdf"
        )
        # Knots must differ by more than a rounding error, even if all rows have the same spread.
        apart = np.maximum(1e-3 * np.array([self.spread, self.error]), 1e-12 * abs(medians).max())
        knots = knots.T + np.outer(apart, np.arange(len(RANK_LEVELS)))
        mean = np.average(medians, weights=weights)
        deviation = np.sqrt(np.average((medians - mean) ** 2, weights=weights))
        self._offset_units = self.error / np.array([1, max(deviation, self.error / 3)])
        span, blank = np.array([medians.min(), mean, medians.max()]), np.zeros(FEATURES)
        start = Reshape(knots, blank, span, blank, blank, blank, blank, _point_masses(outcomes))
        centres = np.average(start.describe(quantiles).features, 0, weights)
        self._start = replace(start, centres=centres * (np.arange(FEATURES) > 0))
        self.rows = self._start.describe(quantiles)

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

    def loss(self, values: Floats, spreads: Floats) -> tuple[float, Floats]:
        """Return the negative log posterior and its gradient, with each row's loss scaled."""
        step, rows, (normal, floor) = self.step(values), self.rows, values[-2:]
        quantiles, gaps, factors = step.corrected(rows)
        bounded, reach = quantiles.clip(*step.bounds), _SMOOTHING * spreads[:, None]
        errors = bounded - self._outcomes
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


def _point_masses(outcomes: Floats) -> Floats:
    """Return the lowest and the highest outcome if each is a point mass, or else an infinity.

    Every outcome recurs if it was forecast at several horizons, so a point mass must be far more
    frequent than the values next to it, or must hold a tenth of the rows.
    """
    values, counts = np.unique(outcomes, return_counts=True)
    usual = np.median([counts[:10], counts[-10:]], axis=1)
    is_mass = counts[[0, -1]] >= np.minimum(4 * usual, max(4, len(outcomes) / 10))
    return np.where(is_mass, values[[0, -1]], _UNBOUNDED)


def _bounds(medians: Floats, outcomes: Floats) -> Floats:
    """Return the bounds of the outcomes: point masses at their ends, or else 0, 1 or 100.

    A bound is kept only if it visibly cuts the errors short. Several outcomes would then cross it
    if their errors had the opposite sign. Temperatures in summer, for example, get no bound at 0.
    """
    ceiling = min(each for each in (0, 1, 100, np.inf) if outcomes.max() <= each)
    usual, masses = [0 if outcomes.min() >= 0 else -np.inf, ceiling], _point_masses(outcomes)
    (low, high), mirrored = np.where(np.isfinite(masses), masses, usual), 2 * medians - outcomes
    counts = np.count_nonzero([mirrored < low, mirrored > high], axis=1)
    return np.where(counts >= _MIN_BEYOND, [low, high], _UNBOUNDED)
