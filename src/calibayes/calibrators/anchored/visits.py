"""Importance sampling of the rows.

Most rows are classified correctly with high confidence, and have almost no gradient. So an epoch
visits the other rows more often. Dividing a row's weight by its visits keeps the gradient unbiased.
"""

import numpy as np

from calibayes.data.arrays import Floats, Indices

_EVEN_SHARE = 0.3  # Every row gets this share of the mean priority, in case it only seems easy.


def visits_of(log_probs: Floats, weights: Floats, batch_size: int) -> Floats:
    """Return each row's expected visits per epoch, from the log-probability of its label."""
    if len(weights) <= 2 * batch_size:  # With so few rows, visiting each once has less noise.
        return np.ones(len(weights))
    misses = 1e-3 - np.expm1(log_probs.astype(np.float64))
    needs: Floats = weights * (misses + _EVEN_SHARE * np.average(misses, weights=weights))
    return needs / float(needs.mean())


def draw_epoch(visits: Floats, random: np.random.Generator) -> Indices:
    """Return n shuffled row numbers, in which each row occurs its `visits`, rounded up or down."""
    order = random.permutation(len(visits))
    points = np.arange(len(visits)) + random.random()
    return random.permutation(order[np.searchsorted(np.cumsum(visits[order][:-1]), points)])
