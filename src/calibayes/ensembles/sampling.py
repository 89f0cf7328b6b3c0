"""The weights, groups and times of an ensemble's rows, and each member's held-out rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import Floats, Indices
from calibayes.data.containers import ArrayLike
from calibayes.data.dependence import time_order
from calibayes.data.feature_copies import find_copies
from calibayes.data.repeats import numbered, row_keys
from calibayes.data.row_columns import checked_groups, checked_times, checked_weights
from calibayes.data.sampling import Sampling
from calibayes.errors import InputError

_MIN_HELD_OUT, _MAX_HELD_OUT = 15, 2000


def sample_rows(
    X: Floats, y: NDArray[Any], weights: ArrayLike, groups: ArrayLike, times: ArrayLike
) -> tuple[Indices, Sampling]:
    """Return the numbers of the rows to train on, and their sampling with a mean weight of 1.

    Rows with the weight 0 are dropped. Without groups, the copies of a row become one weighted row.
    """
    given = Sampling(
        checked_weights(weights, len(y)),
        groups=checked_groups(groups, len(y)),
        times=checked_times(times, len(y)),
    )
    rows = np.flatnonzero(given.weights)
    weights, units = given.weights[rows] / given.weights.max(), given.take(rows).groups
    copies = find_copies(X[rows], y[rows]) if units is None else None
    if copies is not None or (units is None and np.ptp(weights)):
        # The rows get an order of their own, so that a weight of 2 equals a repeated row exactly.
        ties = np.arange(len(rows)) if copies is None else copies
        cells = numbered(row_keys(X[rows]), y[rows], ties)
        first = np.unique(cells, return_index=True)[1]
        rows, weights = rows[first], np.bincount(cells, weights).astype(np.float64)
        units = None if copies is None else numbered(row_keys(X[rows]))
    times = None if given.times is None else given.times[rows]
    return rows, Sampling(weights / weights.mean(), are_counts=False, groups=units, times=times)


def split_members(
    sampling: Sampling, members: int, share: float, random: np.random.Generator
) -> tuple[Indices, Indices]:
    """Return each member's training rows and held-out rows, as two arrays with a row per member.

    A group is held out whole. With times, every member holds out the latest rows. Otherwise the
    members hold out different rows, as far as the number of rows allows. A member that has fewer
    rows than another repeats some of its own.
    """
    rows, sizes = len(sampling), np.bincount(sampling.units)
    count = int(np.clip(share * rows, _MIN_HELD_OUT, _MAX_HELD_OUT))
    count = min(count, max(rows // 3, int(share * rows))) * (share > 0)
    if count and len(sizes) < 2:
        raise InputError(
            "All rows are in one group, so no group can be held out for early stopping. Leave out "
            "`groups`, or set validation_share=0."
        )
    order = random.permutation(len(sizes))
    order = order if sampling.times is None else time_order(sampling)[::-1]
    order = order[np.argsort(2 * sizes[order] > rows, kind="stable")]
    eligible, fitted, held = np.count_nonzero(2 * sizes <= rows), [], []
    for _ in range(members):
        units = max(min(count, 1), int(np.searchsorted(sizes[order].cumsum(), count, side="right")))
        in_order = np.argsort(order.argsort()[sampling.units], kind="stable")
        own, others = np.split(in_order, [sizes[order[:units]].sum()])
        fitted.append(others)
        held.append(own[:: len(own) // (2 * _MAX_HELD_OUT) + 1])
        if sampling.times is None:
            order[:eligible] = np.roll(order[:eligible], -units)
    return _padded(fitted), _padded(held)


def _padded(lists: list[Indices]) -> Indices:
    return np.stack([np.resize(each, max(map(len, lists))) for each in lists])
