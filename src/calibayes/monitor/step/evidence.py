"""Sequential tests that a mean exceeds a limit, by betting on each row.

While the mean of x is at most m, and x >= m - r always, a stake of s / r with s < 1 multiplies the
wealth by 1 + s (x - m) / r, whose expectation is at most 1. That needs no other assumption, and
holds however often one looks. Waudby-Smith and Ramdas, "Estimating means of bounded random
variables by betting"; Podkopaev and Ramdas, "Tracking the risk of a deployed model and detecting
harmful distribution shifts".

Evidence is the logarithm of the wealth at each of several stakes. Their mean wealth is tested.
"""

import numpy as np
from scipy.special import logsumexp

from calibayes.data.arrays import Floats, Indices

LARGEST_LOSS = 10.0  # nats. A bound lets a challenger's gain be bet on.

_STAKES = 0.95 / 2.0 ** np.arange(7)
_MOST_SURPLUS = 3.0  # nats of evidence beyond an alarm, so that the alarm ends soon after its cause


def losses(probs: Floats, labels: Indices) -> Floats:
    """Each row's NLL, up to `LARGEST_LOSS`."""
    own = probs[np.arange(len(labels)), labels]
    return np.asarray(-np.log(own.clip(np.exp(-LARGEST_LOSS), 1)))


def log_wealth(excess: Floats, reach: float) -> Floats:
    """The log wealth from rows' x - m, which is never below -`reach`."""
    return np.asarray(np.log1p(_STAKES[:, None] * excess / reach).sum(axis=1))


def initial_wealth() -> Floats:
    """A wealth of 1. It ever reaches 1 / alpha with a chance of at most alpha (Ville)."""
    return np.zeros(len(_STAKES))


def initial_change_evidence() -> Floats:
    """The start of `update_change_evidence`."""
    return np.full(len(_STAKES), -np.inf)


def update_change_evidence(evidence: Floats, won: Floats, threshold: float) -> Floats:
    """The Shiryaev-Roberts sum R <- (R + 1) * wealth, of bets that start at every check.

    `won` is the log wealth from the new rows. A quiet spell builds no debt. Within h checks, R
    reaches h / alpha with a chance of at most alpha.
    """
    grown = np.logaddexp(evidence, 0) + won
    return np.asarray(np.minimum(grown, np.log(threshold * grown.size) + _MOST_SURPLUS))


def alarm_level(evidence: Floats, threshold: float) -> float:
    """log wealth / log threshold, and no less than 0. From 1, the test has rejected."""
    return max(0.0, float(logsumexp(evidence, b=1 / evidence.size) / np.log(threshold)))
