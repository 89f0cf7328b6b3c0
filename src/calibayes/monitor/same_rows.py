"""Whether scores that come under a known id belong to the known row, or to another one."""

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import Floats, softmax

MAX_DIFFERENCE = 0.02  # in probability, which leaves room for another format's rounding
MAX_LOG_RATIO = 0.1


def are_other_rows(known: Floats, given: Floats) -> NDArray[np.bool_]:
    """Return for each pair of (n, C) logits whether the two belong to different rows.

    A confident model gives nearly the same probabilities to most rows. So where most pairs differ
    by more than rounding explains, small differences count too.
    """
    known, given = softmax(known), softmax(given)
    is_far = np.abs(known - given).max(axis=1) > MAX_DIFFERENCE
    rests = 1 - np.stack([known.max(axis=1), given.max(axis=1)])
    differs = rests.max(axis=0) > np.exp(MAX_LOG_RATIO) * rests.min(axis=0) + 1e-6
    is_rounded = np.zeros(len(known), bool)
    for unit in 10.0 ** -np.arange(2, 6):
        is_on_grid = (np.abs(rests / unit - np.round(rests / unit)) < 1e-3).any(axis=0)
        is_rounded |= is_on_grid & (np.abs(rests[0] - rests[1]) <= 0.51 * unit)
    is_different = is_far | (differs & ~is_rounded)
    return np.asarray(is_different if is_different.mean() > 0.5 else is_far)
