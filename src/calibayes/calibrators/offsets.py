"""Constants to take off columns of logits that lie far from the others, such as 101 and 97 from 0.

A temperature can only flatten such scores, and a penalised bias cannot reach so far.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from calibayes.calibrators.affine import fit_affine, sample_rows
from calibayes.data.arrays import Floats
from calibayes.data.rows import Rows
from calibayes.errors import InputError
from calibayes.storage.model_file import Arrays

OFFSETS = "offsets"  # in the state of a fit that needed them

_FAR = 3.0  # from the middle column, in deviations of a logit around its own column's median
_LEAST_SLOPE = 0.25  # per deviation. Scores with no skill would otherwise be moved without end.
_LEAST_NATS = 2.0  # and one more for each offset, as in Akaike's criterion
_LEAST_GAIN = 0.02  # of the loss. Less is left to the methods' own biases.
_VERY_FAR = 10.0  # which those cannot make up for, however small the gain


def best_offsets(data: Rows, loss: Callable[[Rows], float]) -> Floats | None:
    """(C,) offsets, if a column is far off and they lower the summed `loss` beyond chance.

    They are those of the best softmax(slope * (logits - offsets)), with one for each far column or
    for every column.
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

    plain, noise = loss(few), len(data) / len(few)  # a sampled row stands for so many
    is_very_far = np.abs(medians).max() > _VERY_FAR * spread
    lowest, best = plain - max(_LEAST_NATS * noise, 0 if is_very_far else _LEAST_GAIN * plain), None
    for is_free in [is_far] if len(medians) == 2 else [is_far, np.ones_like(is_far)]:
        centred = (logits - medians * is_free) / spread
        centred -= np.median(centred, axis=1, keepdims=True)
        slope, bias, _ = fit_affine(centred.clip(-30, 30), few, is_free)
        offsets: Floats = medians * is_free - spread * bias / max(slope, _LEAST_SLOPE)
        if (cost := loss(with_offsets(few, offsets)) + noise * is_free.sum()) < lowest:
            lowest, best = cost, offsets
    return best


def _spread(logits: Floats) -> float:
    """The standard deviation within a row, leaving out the rare absurd logit."""
    sizes = np.abs(logits - np.median(logits, axis=1, keepdims=True))
    if sizes.max() <= 1e-9 * np.abs(logits).max():
        return 0
    most = np.quantile(sizes[sizes > 0], 0.99)
    return float(np.sqrt(np.mean(np.minimum(sizes, most) ** 2)))


def with_offsets(data: Rows, offsets: Floats | None) -> Rows:
    return data if offsets is None else replace(data, scores=data.logits - offsets, kind="logits")


def check_offsets(state: Arrays, classes: int) -> None:
    offsets = state.get(OFFSETS, np.zeros(classes))
    if offsets.shape != (classes,) or not np.isfinite(offsets).all():
        raise InputError(f"The offsets do not fit {classes} classes.")
