"""Recognising copies of rows without their labels, from how often their scores are equal."""

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import Floats, Indices
from calibayes.data.repeats import MIN_DISTINCT, in_pieces, numbered, row_keys

_TYPICAL = 0.9  # This quantile of the ties' sizes is the number of copies that a row may have.
_MAX_COPIES = 100  # Larger ties are coarse scores, or the constant output of a broken model.
_CHANCE_MARGIN = 4  # Copies must be this many times as common as ties by chance.
#: Scores are coarse if they take at most this many values, each with this many rows on average.
_MAX_COARSE_VALUES, _MIN_ROWS_PER_VALUE = 200, 3
_MIN_SIZES = 5  # A common divisor of fewer different sizes of ties may be a coincidence.
#: Among this many distinct scores, a score that recurs in a later batch was drawn again from a
#: large population, which leaves the batches independent.
_POPULATION = 2000


def are_coarse(keys: NDArray[np.uint64]) -> bool:
    """Return whether independent rows share a few scores, as confidences stated in words do."""
    return len(np.unique(keys)) <= min(_MAX_COARSE_VALUES, len(keys) / _MIN_ROWS_PER_VALUE)


def tie_rate(keys: NDArray[np.uint64], units: Indices) -> float:
    """Return the chance that two independent rows have equal scores, for a typical score.

    `keys` are the `row_keys` of the scores. A few saturated scores hardly affect the result. Coarse
    scores get 1, because their most popular values recur far more often than a typical one.
    """
    first = np.unique(numbered(keys, units), return_index=True)[1]
    if are_coarse(keys[first]):
        return 1.0
    sizes = np.unique(keys[first], return_counts=True)[1]
    return float(-2 * np.log1p(-min(float(np.mean(sizes > 1)), 0.99)) / len(sizes))


def find_copies(keys: NDArray[np.uint64], batches: Indices, chance: float) -> Indices | None:
    """Return a number that the copies of a row share, or None if chance explains the ties.

    `chance` is the `tie_rate` of the model's scores, and `batches` numbers the rows' batches.
    """
    distinct = np.count_nonzero(np.diff(np.sort(keys))) + 1
    if distinct >= len(keys):
        return None
    ties, rivals = numbered(keys), float(len(keys))
    in_batches = numbered(ties, batches)
    if distinct >= _POPULATION:
        ties, rivals = in_batches, float(np.bincount(units := numbered(batches))[units].mean())
    copies = int(np.quantile(np.bincount(ties), _TYPICAL, method="higher"))
    if not 1 + _CHANCE_MARGIN * chance * rivals < copies <= _MAX_COPIES:
        ties, sizes = in_batches, np.bincount(in_batches)
        copies = int(np.gcd.reduce(sizes)) if len(np.unique(sizes)) >= _MIN_SIZES else 1
    return None if copies == 1 else in_pieces(ties, copies)


def rows_per_copy(scores: Floats, is_coarse: bool = False) -> float:
    """Return the mean number of copies of a row in one batch of a model's (n, C) scores."""
    keys = row_keys(scores)
    chance = float(is_coarse or len(np.unique(keys)) < MIN_DISTINCT)
    copies = find_copies(keys, np.zeros(len(keys), np.int64), chance)
    return 1.0 if copies is None else float(np.bincount(copies)[copies].mean())
