"""Offsets and scales that bring multi-label scores to the range of ordinary log-odds.

The curves' priors assume that a score is roughly a log-odds. A support vector machine's margins or
a scorecard's points can be a thousand times larger or smaller, and far from 0.
"""

import numpy as np
from scipy.special import logit

from calibayes.data.arrays import PROBABILITY_FLOOR
from calibayes.data.rows import Rows
from calibayes.model.steps import Rescale

_MAX_ROWS = 5000
_USUAL_SPREAD = 5.0  # The typical distance from the first to the last decile of log-odds.


def candidate_scalings(data: Rows) -> list[Rescale]:
    """Return three ways to rescale multi-label scores: jointly, with own offsets, or per label.

    Each rescaling moves the median score to the log-odds of the overall rate of events.
    """
    known = data.weights @ ~np.isnan(data.labels)
    level = logit(((data.weights @ (data.labels == 1)).sum() + 1) / (known.sum() + 2))
    used = np.flatnonzero(data.weights)
    rows = data.take(used[:: len(used) // _MAX_ROWS + 1])
    log_odds = rows.logits
    limit = 1e30 if data.kind == "logits" else -np.log(PROBABILITY_FLOOR) - 1
    is_finite = np.abs(log_odds) < limit  # A probability of 0 or 1 says nothing about the scale.
    weights = np.where(is_finite | ~is_finite.any(axis=0), rows.weights[:, None], 0)
    finite, shares = np.where(is_finite, log_odds, 0), [0, 0.1, 0.5, 0.9, 1]
    quantiles = np.quantile(finite, shares, axis=0, weights=weights, method="inverted_cdf")
    lowest, low, middle, high, highest = quantiles
    units = np.where(high > low, high - low, highest - lowest) / _USUAL_SPREAD
    varies = units > 1e-30
    if not varies.any():
        return []
    shared = np.full_like(units, np.median(units[varies]))
    own = np.where(varies, units, shared)
    choices = (np.median(middle), shared), (middle, shared), (middle, own)
    return [Rescale(centre - level * unit, unit) for centre, unit in choices]
