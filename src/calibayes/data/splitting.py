"""Splitting rows into those that fit a model and those that are held out to judge it.

A split keeps each unit of the rows' `Sampling` whole, and holds out later rows if the rows have an
order in time. A row that counts many independent rows is divided between the parts.
"""

import math
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import Floats, Indices
from calibayes.data.dependence import time_order
from calibayes.data.rows import Rows
from calibayes.data.sampling import Sampling

Mask: TypeAlias = NDArray[np.bool_]

_LATEST_SHARES = 0.1, 0.15, 0.2, 0.25, 1 / 3, 0.5, 1


class Fold(NamedTuple):
    """Masks of the rows that a model is fitted on, and of those that are held out from it."""

    fitted: Mask
    held: Mask


def hold_out(rows: Rows, count: float, seed: int) -> tuple[Rows, Mask]:
    """Return the rows in a new order, and a mask that holds out about `count` of them.

    The held-out rows come first, and at least one unit is not held out.
    """
    if _is_divisible(rows):
        share = count / len(rows)
        rows, parts = _divided(rows, np.array([share, 1 - share]), seed)
        return rows, parts == 0
    sampling, count = rows.sampling, int(count + 1e-6)
    sizes = np.bincount(sampling.units)
    order = np.random.RandomState(seed).permutation(len(sizes))
    order = order if sampling.times is None else time_order(sampling)[::-1]
    held_units = min(int(np.searchsorted(sizes[order].cumsum(), count)) + 1, len(sizes) - 1)
    places = np.argsort(order)[sampling.units]
    return rows.take(np.argsort(places, kind="stable")), np.sort(places) < held_units * (count > 0)


def folds_of(rows: Rows, count: int, seed: int) -> tuple[Rows, list[Fold]]:
    """Return the rows, and the folds of a cross-validation that cuts them into `count` parts.

    Independent rows of one class each are stratified by class. Rows in time order are fitted only
    on earlier parts, so the first part is never held out, and the last fold is the latest.
    """
    sampling, random = rows.sampling, np.random.RandomState(seed)
    if _is_divisible(rows):
        rows, parts = _divided(rows, np.full(count, 1 / count), seed)
    elif sampling.times is not None:
        order = time_order(sampling)
        parts = (np.argsort(order) * count // len(order))[sampling.units]
        return rows, [Fold(parts < each, parts == each) for each in range(1, count)]
    elif sampling.groups is None and rows.task.is_exclusive:
        parts = np.argsort(np.lexsort((random.random_sample(len(rows)), rows.labels))) % count
    else:
        parts = (random.permutation(sampling.units.max() + 1) % count)[sampling.units]
    return rows, [Fold(parts != each, parts == each) for each in range(count)]


def latest_rows(sampling: Sampling) -> list[Indices]:
    """Return the latest tenth of the rows and ever longer periods, or nothing without times."""
    if sampling.times is None:
        return []
    order = np.argsort(sampling.chronology, kind="stable")
    return [order[-math.ceil(share * len(order)) :] for share in _LATEST_SHARES]


def _is_divisible(rows: Rows) -> bool:
    sampling = rows.sampling
    return sampling.is_table and sampling.groups is None and sampling.times is None


def _divided(rows: Rows, shares: Floats, seed: int) -> tuple[Rows, Indices]:
    """Divide each row's count among parts at random, and return the new rows and their parts."""
    counts = np.random.default_rng(seed).multinomial(rows.weights.astype(np.int64), shares).T
    parts, origins = np.nonzero(counts)
    return rows.take(origins).with_weights(counts[parts, origins].astype(float)), parts
