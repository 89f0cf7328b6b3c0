"""The observed and expected events of each segment, after a recalibration of all rows together."""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit, logit

from calibayes.data.arrays import Floats, Indices
from calibayes.data.sampling import Sampling
from calibayes.monitor.step.labelled import Labels, Mask, event_flags

NO_SEGMENT = -1  # The cell of a row that came without the segment's column.
TOP_CLASS = -1  # The outcome that a row's most probable class is its label.

_NEWTON_STEPS, _LAST_STEP = 12, 0.02
_FLOOR = 1e-6
_PENALTY = 0.1  # This ridge penalty keeps the fit finite if an outcome never occurs.
_MIN_UNITS = 30  # Fewer groups cannot show how alike the rows of a group are.


class Counts(NamedTuple):
    """The sums of K outcomes in each of S segments. Every array has the shape (S, K)."""

    observed: Floats
    expected: Floats
    variance: Floats  # The sum of p (1 - p).
    rest: Floats  # The share of the recalibration's information that came from other segments.

    def divided_by(self, effects: Floats) -> Self:
        """Return the sums in units of independent rows, given the design effects."""
        observed, expected, variance = (each / effects for each in self[:3])
        return type(self)(observed, expected, variance, self.rest)

    def log_likelihoods(self, offsets: Floats) -> Floats:
        """Return the (S, K, ...) log likelihood ratios of offsets of the log-odds against 0.

        The count is taken as binomial, with its own mean and variance. The recalibration has
        absorbed all but the share `rest` of an offset, and of the count's variance.
        """
        observed, expected, variance, rest = (
            each.reshape(*each.shape, *[1] * offsets.ndim) for each in self
        )
        rate = (1 - variance / expected.clip(1e-300)).clip(_FLOOR, 1 - _FLOOR)
        cumulant = expected / rate * np.log1p(rate * np.expm1(rest * offsets))
        return np.asarray(observed * offsets - cumulant / rest)


class Residuals(NamedTuple):
    """The (n, K) outcomes of n rows, their probabilities, and weights that are 0 if unknown."""

    happened: Floats
    probs: Floats
    weights: Floats

    @classmethod
    def as_served(cls, probs: Floats, labels: Labels, weights: Floats, outcomes: Indices) -> Self:
        """Select the outcomes from a model's probabilities and the labels."""
        pairs = [
            (probs.argmax(axis=1) == labels, probs.max(axis=1))
            if each == TOP_CLASS
            else (event_flags(labels, each), probs[:, each])
            for each in outcomes.tolist()
        ]
        happened, chances = np.array(pairs, float).transpose(1, 2, 0)
        return cls(np.nan_to_num(happened), chances, weights[:, None] * ~np.isnan(happened))

    @classmethod
    def of(cls, probs: Floats, labels: Labels, weights: Floats, outcomes: Indices) -> Self:
        """Select the outcomes, and fit an intercept and a slope to the log-odds of each."""
        return cls.as_served(probs, labels, weights, outcomes).refitted(weights)

    def refitted(self, weights: Floats, slope_penalty: float = _PENALTY) -> Self:
        """Fit an intercept and a slope to the log-odds of each outcome, with these row weights."""
        happened, chances, known = self.happened, self.probs, weights[:, None] * (self.weights > 0)
        penalty = np.array([_PENALTY, slope_penalty])
        log_odds = logit(chances.clip(_FLOOR, 1 - _FLOOR))
        design = np.stack([np.ones_like(log_odds), log_odds], axis=-1)
        scaled, point = known / weights[weights > 0].mean(), np.zeros((known.shape[1], 2))
        for _ in range(_NEWTON_STEPS):
            fitted = expit(log_odds + np.vecdot(design, point))
            slope = np.einsum("nk,nki->ki", scaled * (happened - fitted), design) - penalty * point
            spread = np.einsum("nk,nki,nkj->kij", scaled * fitted * (1 - fitted), design, design)
            step = np.linalg.solve(spread + np.diag(penalty), slope[..., None])[..., 0]
            # A step changes the log-odds by about 1 at most, so that it cannot overshoot far.
            sizes = np.sqrt(np.mean(np.vecdot(design, step) ** 2, axis=0))
            point += step / sizes.clip(1)[:, None]
            if sizes.max() < _LAST_STEP:
                break
        return type(self)(happened, expit(log_odds + np.vecdot(design, point)), known)

    def counts(self, cells: Indices, size: int, among: Mask | bool = True) -> Counts:
        """Sum the rows marked by `among` in each of a column's `size` cells."""
        members = 1.0 * (cells == np.arange(size)[:, None])
        variances = self.probs * (1 - self.probs)
        terms = self.happened, self.probs, variances
        information = self.weights * variances
        shares = members @ information / information.sum(axis=0).clip(1e-300)
        observed, expected, variance = ((members * among) @ (self.weights * x) for x in terms)
        return Counts(observed, expected, variance, (1 - shares).clip(_FLOOR))

    def design_effects(self, cells: Indices, size: int, sampling: Sampling) -> Floats:
        """Return the (size, K) weights that equal one independent row of each segment."""
        effects, residuals = np.ones((size, self.probs.shape[1])), self.happened - self.probs
        if sampling.groups is None and (sampling.are_counts or (sampling.weights == 1).all()):
            return effects
        for cell in np.unique(cells[cells != NO_SEGMENT]):
            own = sampling.take(rows := cells == cell)
            centred = residuals[rows] - own.weights @ residuals[rows] / own.total
            effects[cell] = list(map(own.design_effect, centred.T))
            if own.units.max() < _MIN_UNITS:
                effects[cell] = effects[cell].clip(own.unit_weight)
        return effects
