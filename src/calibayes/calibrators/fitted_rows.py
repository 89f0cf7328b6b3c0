"""Telling whether rows are those that a calibrator was fitted on, from a few hashes of them.

The hashes ignore the rows' order, so a shuffled, converted or partly overlapping file is known too.
"""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import row_blocks
from calibayes.data.rows import Rows
from calibayes.storage.model_file import Arrays

if TYPE_CHECKING:
    from calibayes.calibrators.base import Calibrator

_KEPT = 256  # the smallest hashes, which are a random sample of the distinct rows
_LEAST_MATCHES = 10
_LEAST_SHARE = 0.15


def summarise_rows(data: Rows) -> Arrays:
    hashes = _hashes(data)
    distinct, counts = np.unique(hashes, return_counts=True)
    return {
        "rows_sum": np.array(hashes.sum()),
        "rows_sample": distinct[:_KEPT],
        # By Good and Turing, this is also the chance that a new row equals a fitted one.
        "rows_repeated": np.array(1 - np.sum(counts == 1) / len(hashes)),
    }


def is_too_coarse_to_tell(calibrator: "Calibrator") -> bool:
    """As with a forest's votes, most new rows would equal a fitted one."""
    return float(calibrator._state.get("rows_repeated", 0)) > 0.5


def share_fitted_on(calibrator: "Calibrator", data: Rows) -> float:
    """About how many of these rows it was fitted on. 0 also if they are few, or it cannot tell."""
    state = calibrator._state
    if "rows_sum" not in state:
        return 0
    hashes, sample, by_chance = _hashes(data), state["rows_sample"], float(state["rows_repeated"])
    if hashes.sum() == state["rows_sum"]:
        return 1
    if is_too_coarse_to_tell(calibrator):
        return 0
    distinct, counts = np.unique(hashes[hashes <= sample.max()], return_counts=True)
    matches = np.isin(distinct[counts == 1], sample)
    if matches.sum() < _LEAST_MATCHES:
        return 0
    share = float((matches.mean() - by_chance) / (1 - by_chance))
    noise = 4 * np.sqrt(by_chance / (1 - by_chance) / len(matches))
    return share if share > max(_LEAST_SHARE, noise) else 0


def _hashes(data: Rows) -> NDArray[np.int64]:
    """Of each row's label and three of its scores, in float32, which any format keeps."""
    hashes = data.labels.astype(np.uint64)
    for rows in row_blocks(data.scores, 2**20):
        scores, labels = data.scores[rows], data.labels[rows]
        for numbers in (scores[:, -1], scores.max(axis=1), scores[np.arange(len(labels)), labels]):
            with np.errstate(over="ignore"):
                bits = numbers.astype(np.float32).view(np.uint32)
            mixed = (hashes[rows] + bits) * np.uint64(0x9E3779B97F4A7C15)  # Fibonacci hashing
            hashes[rows] = mixed ^ (mixed >> np.uint64(32))
    return hashes.view(np.int64)
