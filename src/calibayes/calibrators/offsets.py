"""Offsets for columns of logits that lie far from the other columns, such as at 100 instead of 0.

A temperature can only flatten such scores, and a penalised bias cannot reach that far.
"""

from collections.abc import Callable

import numpy as np

from calibayes.calibrators.affine import fit_affine, sample_rows
from calibayes.data.arrays import Floats
from calibayes.data.rows import Rows
from calibayes.model.steps import Rescale, transformed

#: A column is far, or very far, if its median lies this many standard deviations from the middle
#: column's. The methods' own biases cannot make up for a very far column.
_FAR, _VERY_FAR = 3.0, 10.0
_MIN_SLOPE = 0.25  # Without this bound, scores with no skill would be moved without limit.
_MIN_NATS = 2.0  # Offsets must gain this much, plus one nat each, as in Akaike's criterion.
_MIN_GAIN = 0.02  # A smaller share of the loss is left to the methods' own biases.


def best_offsets(data: Rows, loss: Callable[[Rows], float]) -> Floats | None:
    """Return (C,) offsets if a column is far off and they lower the summed `loss` significantly.

    The offsets come from the best softmax(slope * (logits - offsets)), with a free offset either
    for each far column or for every column.
    """
    few = sample_rows(data)
    logits = few.logits.clip(-1e30, 1e30)
    logits -= np.median(logits, axis=1, keepdims=True)
    medians = np.median(logits, axis=0)
    medians -= np.quantile(medians, 0.5, method="lower")
    spread = _spread(logits - medians)
    is_far = np.abs(medians) > _FAR * spread
    if spread == 0 or not is_far.any():
        return None

    plain, noise = loss(few), len(data) / len(few)  # A sampled row represents this many rows.
    is_very_far = np.abs(medians).max() > _VERY_FAR * spread
    lowest, best = plain - max(_MIN_NATS * noise, 0 if is_very_far else _MIN_GAIN * plain), None
    for is_free in [is_far] if len(medians) == 2 else [is_far, np.ones_like(is_far)]:
        centred = (logits - medians * is_free) / spread
        centred -= np.median(centred, axis=1, keepdims=True)
        slope, bias, _ = fit_affine(centred.clip(-30, 30), few, is_free)
        offsets: Floats = medians * is_free - spread * bias / max(slope, _MIN_SLOPE)
        if (cost := loss(transformed(few, [Rescale(offsets)])) + noise * is_free.sum()) < lowest:
            lowest, best = cost, offsets
    return best


def _spread(logits: Floats) -> float:
    """Return the standard deviation of the logits within a row, ignoring rare extreme values."""
    sizes = np.abs(logits - np.median(logits, axis=1, keepdims=True))
    if sizes.max() <= 1e-9 * np.abs(logits).max():
        return 0
    limit = np.quantile(sizes[sizes > 0], 0.99)
    return float(np.sqrt(np.mean(np.minimum(sizes, limit) ** 2)))
