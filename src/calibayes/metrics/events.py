"""Forecasts of one event against what happened: observed over expected, and the slope.

The figures are those of Van Calster and others, "Calibration: the Achilles heel of predictive
analytics". Each test's null is that every row's event was drawn with its stated probability.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.special import chdtrc, expit, gammainc, gammaincinv, logit

from calibayes.data.arrays import Floats
from calibayes.data.rows import Rows
from calibayes.metrics.bins import Forecasts
from calibayes.metrics.bootstrap import Interval, Z

_MOST_LOG_ODDS = 36  # beyond it, a probability rounds to 1
_VARIANCE_FOR_A_TEST = 5  # of the number of events; with less, chi-square is a poor guide
_WIDEST_SLOPE = 5  # in standard errors; a slope that is less sure says nothing


class Counts(NamedTuple):
    """Events in some groups of rows. Each array has an entry per group."""

    rows: Floats
    observed: Floats
    expected: Floats
    variance: Floats  # of the observed, sum p (1 - p)

    @property
    def gaps(self) -> Floats:
        return np.abs(self.observed - self.expected)

    @property
    def rarer(self) -> Floats:
        """The expected events or non-events, whichever are fewer. A gap is measured in these."""
        return np.minimum(self.expected, self.rows - self.expected)

    def p_values(self) -> Floats:
        """Two-sided: twice the chance that a Poisson count of this variance exceeds its mean so.

        No sum of 0s and 1s is more skewed, so it holds also where a fraction of one event is
        expected and a normal approximation would not.
        """
        variance = np.maximum(self.variance, 1e-300)
        return np.asarray(np.minimum(1, 2 * gammainc(variance + self.gaps, variance)))


class Slope(NamedTuple):
    interval: Interval | None  # None if the rows cannot show one
    p_value: float  # of a slope of 1


@dataclass(frozen=True)
class Events:
    log_odds: Floats  # (n,), infinite for a probability of 0 or 1
    happened: Floats  # (n,), 0 or 1

    @classmethod
    def of_class(cls, data: Rows, event: int) -> Self:
        """That a row of two classes has the label `event`."""
        with np.errstate(divide="ignore", over="ignore"):
            logits = np.log(data.scores) if data.kind == "probabilities" else data.scores
            return cls(logits[:, event] - logits[:, 1 - event], 1.0 * (data.labels == event))

    @classmethod
    def of_top_class(cls, rows: Forecasts) -> Self:
        """That a row's top class is right."""
        return cls(logit(np.minimum(rows.confidence, 1)), rows.correct)

    @cached_property
    def probs(self) -> Floats:
        return np.asarray(expit(self.log_odds))

    def opposite(self) -> Self:
        return type(self)(-self.log_odds, 1 - self.happened)

    def counts(self, edges: Floats) -> Counts:
        """In each band of probability that the `edges` part, closed on the right."""
        band, probs = np.searchsorted(edges, self.probs), self.probs
        columns = np.ones_like(probs), self.happened, probs, probs * (1 - probs)
        return Counts(*(np.bincount(band, each, len(edges) + 1).astype(float) for each in columns))

    def ratio(self) -> Interval | None:
        """Observed over expected events, or None if none were expected.

        The interval is Garwood's for a Poisson count, at the count that would be as precise. So it
        is narrower where the scores explain much of what happened.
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
    def slope(self) -> Slope:
        """b in the logistic regression P(event) = sigmoid(a + b log-odds), with Wald's interval.

        Below 1 the probabilities are too extreme, and above it too cautious. The test compares
        likelihoods. Probabilities of exactly 0 and 1 have no log-odds, and are left out.
        """
        finite = np.isfinite(self.log_odds)
        log_odds = self.log_odds[finite].clip(-_MOST_LOG_ODDS, _MOST_LOG_ODDS)
        happened = self.happened[finite]
        if not 0 < happened.sum() < len(happened) or np.ptp(log_odds) < 1e-9:
            return Slope(None, 1)
        inputs = np.stack([np.ones_like(log_odds), log_odds - log_odds.mean()])
        weights, loss, curvature = _logistic_fit(inputs, happened, np.zeros_like(log_odds))
        slope, error = float(weights[1]), float(np.sqrt(np.linalg.inv(curvature)[1, 1]))
        if not error < _WIDEST_SLOPE:
            return Slope(None, 1)
        interval = Interval(slope, slope - Z * error, slope + Z * error)
        if self.probs @ (1 - self.probs) < _VARIANCE_FOR_A_TEST:
            return Slope(interval, 1)
        loss_at_one = _logistic_fit(inputs[:1], happened, inputs[1])[1]
        return Slope(interval, float(chdtrc(1, max(0, 2 * (loss_at_one - loss)))))


def _logistic_fit(inputs: Floats, happened: Floats, offset: Floats) -> tuple[Floats, float, Floats]:
    """The weights of (k, n) inputs, whose first is 1, with the summed loss and its curvature."""

    def loss_of(weights: Floats) -> float:
        outputs = weights @ inputs + offset
        return float(np.logaddexp(0, outputs).sum() - happened @ outputs)

    weights = np.eye(len(inputs))[0] * logit(happened.mean())
    loss = loss_of(weights)
    for _ in range(50):  # Newton's steps, each halved until it gains
        probs = expit(weights @ inputs + offset)
        curvature = (inputs * probs * (1 - probs)) @ inputs.T + 1e-9 * np.eye(len(inputs))
        step = np.linalg.solve(curvature, gradient := inputs @ (happened - probs))
        if step @ gradient < 1e-7:
            break
        while (lower := loss_of(weights + step)) > loss:
            step /= 2
        weights, loss = weights + step, lower
    return weights, loss, curvature
