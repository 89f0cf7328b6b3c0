"""Calibration statistics of a yes/no event: observed over expected, and the calibration slope.

The statistics follow Van Calster and others, "Calibration: the Achilles heel of predictive
analytics". The null hypothesis of each test is that every event occurs with its predicted
probability.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.special import chdtrc, expit, gammainc, gammaincinv, logit

from calibayes.data.arrays import Floats
from calibayes.metrics.bootstrap import Interval, Z

_MAX_LOG_ODDS = 36  # Larger log-odds round to a probability of 1.
_MIN_VARIANCE = 5  # If the event count varies less, the chi-square test of the slope is unreliable.
_MAX_SLOPE_ERROR = 5  # A slope with a larger standard error is not reported.


class Counts(NamedTuple):
    """Observed and expected numbers of events in groups of rows, with one entry per group."""

    rows: Floats
    observed: Floats
    expected: Floats
    variance: Floats  # the variance of the observed count, which is the sum of p (1 - p)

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
        variance = np.maximum(self.variance, 1e-300)
        return np.asarray(np.minimum(1, 2 * gammainc(variance + self.gaps, variance)))


@dataclass(frozen=True)
class Events:
    """Each row's predicted log-odds of a yes/no event, and whether the event happened."""

    log_odds: Floats  # (n,), infinite for a probability of 0 or 1
    happened: Floats  # (n,), 0 or 1

    @cached_property
    def probs(self) -> Floats:
        """The predicted probability of the event in each row."""
        return np.asarray(expit(self.log_odds))

    def opposite(self) -> Self:
        """Return the predictions and outcomes of the complementary event."""
        return type(self)(-self.log_odds, 1 - self.happened)

    def counts(self, edges: Floats) -> Counts:
        """Count observed and expected events in probability bands with the upper limits `edges`."""
        band, probs = np.searchsorted(edges, self.probs), self.probs
        columns = np.ones_like(probs), self.happened, probs, probs * (1 - probs)
        return Counts(*(np.bincount(band, each, len(edges) + 1).astype(float) for each in columns))

    def ratio(self) -> Interval | None:
        """Return the ratio of observed to expected events, or None if no event is expected.

        The 95% interval is Garwood's interval for a Poisson count with the same relative variance.
        It is therefore narrower when the scores predict the outcomes well.
        """
        observed, expected = float(self.happened.sum()), float(self.probs.sum())
        if expected < 1e-100:
            return None
        ratio = observed / expected
        if not observed:
            return Interval(0, 0, float(gammaincinv(1, 0.975)) / expected)
        count = observed**2 / max(float(np.square(self.happened - ratio * self.probs).sum()), 1)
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
        happened = self.happened[finite]
        if not 0 < happened.sum() < len(happened) or np.ptp(log_odds) < 1e-9:
            return None, 1
        inputs = np.stack([np.ones_like(log_odds), log_odds - log_odds.mean()])
        weights, loss, curvature = _logistic_fit(inputs, happened, np.zeros_like(log_odds))
        slope, error = float(weights[1]), float(np.sqrt(np.linalg.inv(curvature)[1, 1]))
        if not error < _MAX_SLOPE_ERROR:
            return None, 1
        interval = Interval(slope, slope - Z * error, slope + Z * error)
        if self.probs @ (1 - self.probs) < _MIN_VARIANCE:
            return interval, 1
        loss_at_one = _logistic_fit(inputs[:1], happened, inputs[1])[1]
        return interval, float(chdtrc(1, max(0, 2 * (loss_at_one - loss))))


def _logistic_fit(inputs: Floats, happened: Floats, offset: Floats) -> tuple[Floats, float, Floats]:
    """Fit a logistic regression, and return its weights, its summed loss and the loss's Hessian.

    `inputs` has the shape (k, n), and its first row is all ones, for the intercept.
    """

    def loss_of(weights: Floats) -> float:
        outputs = weights @ inputs + offset
        return float(np.logaddexp(0, outputs).sum() - happened @ outputs)

    weights = np.eye(len(inputs))[0] * logit(happened.mean())
    loss = loss_of(weights)
    for _ in range(50):  # Newton's method. Each step is halved until it lowers the loss.
        probs = expit(weights @ inputs + offset)
        curvature = (inputs * probs * (1 - probs)) @ inputs.T + 1e-9 * np.eye(len(inputs))
        step = np.linalg.solve(curvature, gradient := inputs @ (happened - probs))
        if step @ gradient < 1e-7:
            break
        while (lower := loss_of(weights + step)) > loss:
            step /= 2
        weights, loss = weights + step, lower
    return weights, loss, curvature
