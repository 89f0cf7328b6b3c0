"""Deciding whether many classes are confused in a way that the network's hidden layer can learn.

The hidden layer is the only part of the network that needs every class of a row. Without it, the
network trains several times faster, on a sample of each row's classes.
"""

import numpy as np

from calibayes.calibrators.anchor import Anchor
from calibayes.data.arrays import Array, row_blocks, softmax
from calibayes.data.rows import Rows

#: With fewer rows per class no confusion can be found, and with more even a weak one is learned.
_MIN_ROWS_PER_CLASS, _AMPLE_ROWS_PER_CLASS = 2, 200
_MIN_GAIN, _MIN_NATS = 0.01, 8  # The gain in nats per row, and over all rows.
_MAX_NUMBERS, _NUMBERS_AT_ONCE = 20_000_000, 2**15
_ITERATIONS = 8


def needs_hidden_layer(data: Rows, anchor: Anchor) -> bool:
    """Return whether some classes' logits predict the anchor's errors on other classes.

    This is a score test of adding (logits . v) u to the logits. One half of the rows chooses the
    directions u and v, the other half estimates the gain, and then the halves change places.
    """
    classes = len(data.classes)
    if len(data) >= _AMPLE_ROWS_PER_CLASS * classes:
        return True
    count = min(len(data), _MAX_NUMBERS // classes)
    if count < _MIN_ROWS_PER_CLASS * classes:
        return False
    chosen = np.random.default_rng(0).permutation(len(data))[:count]
    first, second = (_errors(data, half, anchor) for half in np.array_split(chosen, 2))
    terms = np.append(_scores(first, second), _scores(second, first)).astype(float)
    nats = max(terms.sum(), 0) ** 2 / (2 * terms @ terms + 1e-300)
    return bool(nats > max(_MIN_GAIN * count, _MIN_NATS))


def _errors(data: Rows, chosen: Array, anchor: Anchor) -> Array:
    """Return the chosen rows' centred logits and weighted residuals, with the shape (2, n, C)."""
    both: Array = np.empty((2, len(chosen), len(data.classes)), np.float32)
    logits, residuals = both
    for rows in row_blocks(logits, _NUMBERS_AT_ONCE):
        logits[rows] = anchor(data.take(chosen[rows]).with_finite_scores().logits)
        residuals[rows] = -softmax(anchor.slope * logits[rows])
    residuals[np.arange(len(chosen)), data.labels[chosen]] += 1
    residuals *= (data.weights[chosen] / data.weights.max()).astype(np.float32)[:, None]
    logits -= logits.mean(axis=1, keepdims=True)
    logits -= logits.mean(axis=0)
    return both


def _scores(choosing: Array, testing: Array) -> Array:
    """Return each testing row's slope of the log-likelihood along the best directions u and v.

    Those are the top singular vectors of the products of residuals and logits, found by power
    iteration. A class's product with its own logit is left out, as the diagonal weights learn it.
    """
    logits, residuals = choosing
    own, v = np.einsum("nc,nc->c", logits, residuals), logits[0]
    for _ in range(_ITERATIONS):
        u = _unit(logits @ v @ residuals - own * v)
        v = _unit(residuals @ u @ logits - own * u)
    logits, residuals = testing
    return (residuals @ u) * (logits @ v) - np.vecdot(residuals * u, logits * v)


def _unit(vector: Array) -> Array:
    return vector / (np.linalg.norm(vector) or 1)
