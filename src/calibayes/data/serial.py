"""Serial dependence: detecting it in a series of residuals, and choosing a length for blocks.

Neighbouring values are added in pairs again and again, until the sums are no longer correlated, as
in Flyvbjerg and Petersen, "Error estimates on averages of correlated data".
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import Floats

#: The significance, in standard errors, that a correlation needs if the order is known to be time
#: order, and if it is only the order of a file.
Z_FOR_TIMES, Z_FOR_ORDER = 3.0, 3.7

_Z_TO_CONTINUE = 2.0  # Once a correlation is found, a weaker one shows that it reaches further.
_MIN_BLOCKS_TO_TEST, _MIN_BLOCKS = 16, 10
_MAX_LEAKAGE = 0.5
_FEW_PARTS, _MAX_PARTS, _LONG_RUN = 3, 30, 10
_MAX_SPREAD = 0.3  # The runs of a file that is sorted in parts vary less than this in length.
_SORTED_STEPS, _SORTED_CORRELATION = 0.9, 0.8


class Blocks(NamedTuple):
    """The length of nearly independent blocks of a series."""

    length: int
    inflation: float  # The factor for a variance that makes up for correlation between the blocks.


def find_blocks(series: Floats, min_z: float) -> Blocks | None:
    """Return blocks for k centred series of the shape (k, n), or None if none is correlated."""
    count, correlations, significances = series.shape[1], [], []
    while series.shape[1] >= _MIN_BLOCKS_TO_TEST:
        correlation, z = _neighbour_correlations(series)
        correlations.append(correlation.max())
        significances.append(z.max())
        series = series[:, :-1:2] + series[:, 1::2]
    if not (levels := [at for at, z in enumerate(significances) if z > min_z]):
        return None
    level = levels[-1] + 1
    while level < len(significances) and significances[level] > _Z_TO_CONTINUE:
        level += 1
    # Doubling a block's length halves the correlation of neighbours, and each block has two.
    leakage = np.clip(correlations[min(level, len(correlations) - 1)], 0, _MAX_LEAKAGE)
    return Blocks(min(2 ** (level + 1), count // _MIN_BLOCKS), 1 + float(leakage))


def is_monotone(values: Floats) -> bool:
    """Return whether the values nearly always move in one direction, or change only a few times."""
    steps = np.sign(np.diff(values))
    if np.count_nonzero(steps) < _MAX_PARTS:
        return bool(steps.any())
    return bool(abs(steps.sum()) >= (2 * _SORTED_STEPS - 1) * np.count_nonzero(steps))


def is_sorted_by(values: Floats) -> bool:
    """Return whether the rows are sorted by the values or by similar ones, at least in parts."""
    if is_monotone(values) or not np.diff(values).any():
        return is_monotone(values)
    ranks = np.unique(values, return_inverse=True)[1]
    return bool(abs(np.corrcoef(ranks, np.arange(len(ranks)))[0, 1]) > _SORTED_CORRELATION)


def is_sorted_by_class(classes: NDArray[Any], scores: Floats) -> bool:
    """Return whether the rows are sorted by their class, as a whole or within a few equal parts.

    In a real series a class may last long too, but for varying times or with similar scores.
    """
    _, numbers, sizes = np.unique(classes, return_inverse=True, return_counts=True)
    starts = np.flatnonzero(np.diff(numbers, prepend=-1))
    if (parts := len(starts) / len(sizes)) <= _FEW_PARTS:
        return True
    mean_run = (len(numbers) - sizes.max()) / np.sum(numbers[starts] != sizes.argmax())
    within = scores - (np.bincount(numbers, scores) / sizes)[numbers]
    are_alike = _neighbour_correlations(within[None])[1][0] > Z_FOR_ORDER
    runs = np.diff(starts, append=len(numbers))[numbers[starts] == sizes.argmax()]
    is_regular = runs.std() < _MAX_SPREAD * runs.mean()
    return bool(parts <= _MAX_PARTS and mean_run >= _LONG_RUN and is_regular and not are_alike)


def _neighbour_correlations(series: Floats) -> tuple[Floats, Floats]:
    """Return each centred series' correlation at the lag 1, and its number of standard errors.

    The standard error comes from the products themselves, so a few large values cannot fake it.
    """
    products = series[:, :-1] * series[:, 1:]
    total, tiny = products.sum(axis=1), 1e-300
    spread = np.sqrt(np.vecdot(products, products))
    return total / (np.vecdot(series, series) + tiny), total / (spread + tiny)
