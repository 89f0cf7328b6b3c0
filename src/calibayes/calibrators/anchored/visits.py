"""Importance sampling of the rows.

A row that is surely right has next to no gradient, and most rows are such. So an epoch visits the
others more often, and divides each row's weight by its visits, which keeps the gradient unbiased.
"""

import numpy as np

from calibayes.data.arrays import Floats, Indices

_EVEN_SHARE = 0.3  # of the mean need, for every row: the anchor may be wrong about which are easy


def visits_of(log_probs: Floats, weights: Floats, batch_size: int) -> Floats:
    """Each row's expected visits in an epoch, from the anchor's log-probability of its label."""
    if len(weights) <= 2 * batch_size:  # taking each once has less noise
        return np.ones(len(weights))
    misses = 1e-3 - np.expm1(log_probs.astype(np.float64))
    needs: Floats = weights * (misses + _EVEN_SHARE * np.average(misses, weights=weights))
    return needs / float(needs.mean())


def draw_epoch(visits: Floats, random: np.random.Generator) -> Indices:
    """n row numbers in a random order. Each row comes its visits' times, rounded up or down."""
    order = random.permutation(len(visits))
    points = np.arange(len(visits)) + random.random()
    return random.permutation(order[np.searchsorted(np.cumsum(visits[order][:-1]), points)])
