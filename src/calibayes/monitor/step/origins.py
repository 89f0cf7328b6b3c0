"""`Origins`: the weights, groups and times of monitored rows, comparable between batches."""

from hashlib import blake2b
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import Floats, Indices
from calibayes.data.containers import ArrayLike, per_row
from calibayes.data.repeats import numbered
from calibayes.data.row_columns import checked_groups, checked_times, checked_weights

NO_GROUP = 0  # The key of a row whose group was not named.


class Origins(NamedTuple):
    """What a user stated about how n rows were sampled."""

    weights: Floats  # (n,), as given, so 1 for a row without a weight.
    groups: Indices  # (n,), the `group_keys` of the rows' groups, or `NO_GROUP`.
    times: Floats  # (n,), numbers that increase with time, or NaN.

    @classmethod
    def checked(
        cls, rows: int, weights: ArrayLike = None, groups: ArrayLike = None, times: ArrayLike = None
    ) -> Self:
        """Validate a user's weights, group names and times of some rows. Each may be None."""
        if not rows:
            weights = groups = times = None
        keys = np.full(rows, NO_GROUP, np.int64)
        if checked_groups(groups, rows) is not None:
            keys = group_keys(per_row(groups, "groups"))
        when = np.full(rows, np.nan) if times is None else checked_times(times, rows)
        assert when is not None
        return cls(checked_weights(weights, rows), keys, when.astype(np.float64))

    def take(self, rows: NDArray[Any] | slice) -> Self:
        """Describe the rows that an index array, a mask or a slice selects."""
        return type(self)(self.weights[rows], self.groups[rows], self.times[rows])


def group_keys(names: NDArray[Any]) -> Indices:
    """Return a 64-bit hash of each group's name, which is the same in every batch and process.

    The names 7, 7.0 and "7" have the same key, because files differ in how they store numbers.
    """
    distinct, index = np.unique(names.astype(str), return_inverse=True)
    texts = (each.removesuffix(".0").encode(errors="replace") for each in distinct.tolist())
    digests = b"".join(blake2b(each, digest_size=8).digest() for each in texts)
    return (np.frombuffer(digests, "<i8").astype(np.int64) | 1)[index]


def units_of(keys: Indices) -> Indices:
    """Return numbers from 0 for the groups' keys. A row without a group gets its own number."""
    return numbered(keys, np.where(keys == NO_GROUP, np.arange(len(keys)), -1))
