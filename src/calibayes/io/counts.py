"""Aggregated tables, in which a line stands for a number of rows with equal scores and labels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import Floats, Indices
from calibayes.data.repeats import numbered, row_keys

_MIN_MIXED_TIES = 8  # Independent rows hardly ever have so many ties and yet no equal rows.
_MAX_EXPANDED = 20_000


def is_aggregated(scores: Floats, *labels: NDArray[Any]) -> bool:
    """Return whether scores recur equally often with each of several labels, as in a table.

    A table has one line for each score and label, or one such line for each of its segments.
    """
    ties = numbered(row_keys(scores))
    sizes = np.bincount(ties)[ties]
    if len(np.unique(ties[sizes > 1])) < _MIN_MIXED_TIES and np.mean(sizes > 1) < 0.5:
        return False
    cells = numbered(ties, *(row_keys(x) if x.ndim > 1 else x.astype(str) for x in labels))
    lines = np.bincount(cells)[cells]
    is_even = numbered(ties, lines).max() == ties.max()
    return bool(is_even and ((lines < sizes) | (sizes == 1)).all())


def expanded(counts: Floats, width: int) -> Indices:
    """Return row numbers that recur as often as the counts say, or in proportion to large counts.

    `width` is the number of scores in a row, which limits the number of rows.
    """
    size = int(max(min(counts.sum(), _MAX_EXPANDED, 2**20 // width), len(counts)))
    return np.asarray(counts.cumsum().searchsorted((np.arange(size) + 0.5) * counts.sum() / size))
