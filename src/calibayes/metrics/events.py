"""Calibration statistics of a yes/no event: observed over expected, and the calibration slope.

The statistics follow Van Calster and others, "Calibration: the Achilles heel of predictive
analytics". The null hypothesis of each test is that every event occurs with its predicted
probability. For weighted or dependent rows, a test divides its counts by their design effect, as in
Rao and Scott, "The Analysis of Categorical Data from Complex Sample Surveys".
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.special import chdtrc, expit, gammainc, gammaincinv, logit

from calibayes.data.arrays import Floats, Indices
from calibayes.data.sampling import Sampling, Z
from calibayes.metrics.bootstrap import Interval
from calibayes.metrics.few_units import design_effects
from calibayes.metrics.rows import Scored

_MAX_LOG_ODDS = 36  # Larger log-odds round to a probability of 1.
_MIN_VARIANCE = 5  # If the event count varies less, the chi-square test of the slope is unreliable.
_MAX_SLOPE_ERROR = 5  # A slope with a larger standard error is not reported.


class Counts(NamedTuple):
    """Observed and expected numbers of events in groups of rows, with one entry per group."""

    rows: Floats
    observed: Floats
    expected: Floats
    variance: Floats  # the variance of the observed count, which is the sum of p (1 - p)
    effect: Floats | float = (
        1.0  # the design effect, or the weight that one independent row is worth
    )

    @property
    def gaps(self) -> Floats:
        """The absolute difference between the observed and the expected number of events."""
        return np.abs(self.observed - self.expected)

    @property
    def rarer(self) -> Floats:
        """The expected number of events or of non-events, whichever is smaller."""
        return np.minimum(self.expected, self.rows - self.expected)

    def p_values(self) -> Floats:
        """Return each group's two-sided p-value for the gap between observed and expected events.

        The p-value is twice the probability that a Poisson count with the same variance exceeds its
        mean by the gap. No sum of Bernoulli variables is more skewed than that, so the test is
        valid even when less than one event is expected, where a normal approximation fails.
        """
        variance, gaps = np.maximum(self.variance / self.effect, 1e-300), self.gaps / self.effect
        return np.asarray(np.minimum(1, 2 * gammainc(variance + gaps, variance)))


@dataclass(frozen=True)
class Events:
    """Each row's predicted log-odds of a yes/no event, and whether the event happened."""

    log_odds: Floats  # (n,), infinite for a probability of 0 or 1
    happened: Floats  # (n,), 0 or 1
    sampling: Sampling

    @classmethod
    def of(cls, rows: Scored) -> Self:
        """Return the event that a verdict tests: the positive class, or a correct prediction."""
        return cls(rows.log_odds, rows.happened, rows.forecasts.sampling)

    @cached_property
    def probs(self) -> Floats:
        """The predicted probability of the event in each row."""
        return np.asarray(expit(self.log_odds))

    @cached_property
    def ties(self) -> Indices:
        """The rank of each row's log-odds among the distinct ones, counted from 0."""
        return np.unique(self.log_odds, return_inverse=True)[1]

    def opposite(self) -> Self:
        """Return the predictions and outcomes of the complementary event."""
        return type(self)(-self.log_odds, 1 - self.happened, self.sampling)

    @cached_property
    def observed(self) -> float:
        """The weighted number of events."""
        return float(self.sampling.weights @ self.happened)

    def counts(self, edges: Floats) -> Counts:
        """Count observed and expected events in probability bands with the upper limits `edges`."""
        band, probs, weights = np.searchsorted(edges, self.probs), self.probs, self.sampling.weights
        columns = 1, self.happened, probs, probs * (1 - probs)
        return Counts(
            *(np.bincount(band, weights * x, len(edges) + 1).astype(float) for x in columns)
        )

    def effects(self, edges: Floats, runs: Floats) -> Floats:
        """Return the design effect of the count in each run of bands, from (k, bands) flags."""
        if self.sampling.is_independent:
            return np.ones(len(runs))
        band = np.searchsorted(edges, self.probs)
        return design_effects(self.sampling, self.happened - self.probs, self.probs, band, runs)

    def ratio(self) -> Interval | None:
        """Return the ratio of observed to expected events, or None if no event is expected.

        The 95% interval is Garwood's interval for a Poisson count with the same relative variance.
        It is therefore narrower when the scores predict the outcomes well.
        """
        sampling, observed = self.sampling, self.observed
        if (expected := float(sampling.weights @ self.probs)) < 1e-100:
            return None
        ratio = observed / expected
        if not observed:
            effect = sampling.weight_of_units(self.probs > 0)
            return Interval(0, 0, effect * float(gammaincinv(1, 0.975)) / expected)
        variance = sampling.variance(self.happened - ratio * self.probs) * sampling.widening
        one_event = 1 if sampling.are_counts else sampling.weights[self.happened > 0].mean()
        count = max(observed**2 / max(variance, one_event**2), 1e-3)
        low, high = gammaincinv([count, count + 1], [0.025, 0.975]) * ratio / count
        return Interval(ratio, float(low), float(high))

    @cached_property
    def slope(self) -> tuple[Interval | None, float]:
        """The calibration slope with its Wald interval, and the p-value of a slope of 1.

        The slope is b in the logistic regression `P(event) = sigmoid(a + b * log_odds)`, or None if
        the rows do not determine it. A slope below 1 means that the probabilities are too extreme,
        and one above 1 that they are too close to the base rate. The p-value is that of a
        likelihood ratio test. Rows with a probability of exactly 0 or 1 are left out.
        """
        finite = np.isfinite(self.log_odds)
        log_odds = self.log_odds[finite].clip(-_MAX_LOG_ODDS, _MAX_LOG_ODDS)
        happened, sampling = self.happened[finite], self.sampling.take(finite)
        if not 0 < happened.sum() < len(happened) or np.ptp(log_odds) < 1e-9:
            return None, 1
        inputs = np.stack([np.ones_like(log_odds), log_odds - sampling.mean(log_odds)])
        as_given = np.array([sampling.mean(log_odds), 1])
        free = logistic_fit(inputs, happened, sampling, np.zeros_like(log_odds), as_given)
        covariance, slope = np.linalg.inv(free.curvature), float(free.coefficients[1])
        effect = sampling.design_effect(covariance[1] @ inputs * (happened - free.probs))
        if not (error := np.sqrt(covariance[1, 1] * effect * sampling.widening)) < _MAX_SLOPE_ERROR:
            return None, 1
        interval = Interval(slope, float(slope - Z * error), float(slope + Z * error))
        if self.sampling.weights @ (self.probs * (1 - self.probs)) < _MIN_VARIANCE * effect:
            return interval, 1
        fixed = logistic_fit(inputs[:1], happened, sampling, inputs[1], free.coefficients[:1])
        if not sampling.is_independent:
            pivot = np.average(
                inputs[1], weights=sampling.weights * fixed.probs * (1 - fixed.probs) + 1e-300
            )
            at_one = sampling.design_effect((inputs[1] - pivot) * (happened - fixed.probs))
            effect = max(effect * sampling.widening, at_one)
        return interval, float(chdtrc(1, max(0, 2 * (fixed.loss - free.loss) / effect)))


class Logistic(NamedTuple):
    """A fitted logistic regression."""

    coefficients: Floats
    loss: float  # the weighted sum of the rows' losses
    curvature: Floats  # the Hessian of the loss
    probs: Floats


def logistic_fit(
    inputs: Floats,
    happened: Floats,
    sampling: Sampling,
    offset: Floats,
    guess: Floats | None = None,
) -> Logistic:
    """Fit a weighted logistic regression to (k, n) inputs, whose first row is all ones.

    The fit starts from a `guess` of the coefficients if that beats the event's overall rate.
    """
    weights, ridge = sampling.weights, 1e-9 * np.eye(len(inputs))

    def evaluated(point: Floats) -> tuple[float, Floats]:
        """Return the loss and the probabilities, which share one exponential."""
        outputs = point @ inputs + offset
        odds = np.exp(-np.abs(outputs))
        losses = np.maximum(outputs, 0) - happened * outputs + np.log1p(odds)
        return float(weights @ losses), np.maximum(odds, outputs > 0) / (1 + odds)

    point = np.eye(len(inputs))[0] * logit(np.clip(sampling.mean(happened), 1e-12, 1 - 1e-12))
    (loss, probs), tolerance = evaluated(point), 1e-7 * weights.mean()
    if guess is not None and (guessed := evaluated(guess))[0] < loss:
        point, (loss, probs) = guess, guessed
    for _ in range(50):  # Newton's method. Each step is halved until it lowers the loss.
        curvature = (inputs * (weights * probs * (1 - probs))) @ inputs.T + ridge
        step = np.linalg.solve(curvature, gradient := inputs @ (weights * (happened - probs)))
        if step @ gradient < tolerance:
            break
        while (lower := evaluated(point + step))[0] > loss:
            step /= 2
        point, (loss, probs) = point + step, lower
    return Logistic(point, loss, curvature, probs)
