"""Sequential tests that a mean exceeds a limit, by betting on each row.

Suppose that the mean of x is at most m, and that x is never below m - r. A stake of s / r with
s < 1 then multiplies the wealth by 1 + s (x - m) / r, whose expectation is at most 1. The test
needs no other assumption, and remains valid however often its result is read. See Waudby-Smith and
Ramdas, "Estimating means of bounded random variables by betting", and Podkopaev and Ramdas,
"Tracking the risk of a deployed model and detecting harmful distribution shifts".

A test's *evidence* is the logarithm of its wealth at each of several stakes. The test rejects when
the mean of those wealths reaches a threshold. By Ville's inequality, a wealth that starts at 1 ever
reaches 1 / alpha with a probability of at most alpha.

Each row's factor is raised to the power of the row's effective count. For a group of m rows with
the count 1 / m, the product is at most the mean of the m factors, so the bet stays fair however the
rows depend on each other. With an estimated design effect, it is fair to the second order.
"""

import numpy as np
from scipy.special import logsumexp

from calibayes.data.arrays import Floats

STAKES = 0.95 / 2.0 ** np.arange(7)

_MAX_SURPLUS = 3.0  # The log statistic is capped this far above an alarm, so alarms can end soon.


def log_wealth(excess: Floats, bound: float, counts: Floats | float = 1) -> Floats:
    """Return a betting test's log gain at each bet size, for values of at least `-bound`."""
    return np.asarray((counts * np.log1p(STAKES[:, None] * excess / bound)).sum(axis=1))


def accumulate(evidence: Floats | None, won: Floats, threshold: float) -> Floats:
    """Update the Shiryaev-Roberts change statistic R <- (R + 1) * G, for a new bet's gain G.

    `evidence` is log R, or None before the first update, and `won` is the new rows' log wealth. A
    long stable period does not delay a later alarm. If nothing has changed, R reaches h / alpha
    within h checks with a probability of at most alpha.
    """
    grown = won if evidence is None else np.logaddexp(evidence, 0) + won
    return np.asarray(np.minimum(grown, np.log(threshold * grown.size) + _MAX_SURPLUS))


def alarm_level(evidence: Floats | None, threshold: float) -> float:
    """Return log(test statistic) / log(threshold), or 0 if negative. An alarm starts at 1."""
    if evidence is None:
        return 0.0
    return max(0.0, float(logsumexp(evidence, b=1 / evidence.size) / np.log(threshold)))
