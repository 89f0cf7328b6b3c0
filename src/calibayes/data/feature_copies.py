"""Finding the rows of a feature table that are copies of each other, as after a join.

A model that is trained on one copy and validated on another looks better than it is. Rows of
features with few distinct values are equal by chance. New rows will repeat those values too, so
such rows are not copies, and a split must not keep them together.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import Indices
from calibayes.data.repeats import numbered, row_keys

_MIN_REPEATED_SHARE = 0.02  # Fewer repeated rows than this hardly affect a validation.
_MIN_DISTINCT, _MIN_DISTINCT_IF_DISCRETE = 5, 20
_MAX_MEAN_COPIES = 25  # More rows with mixed labels are a category, such as a store's sales.
_MAX_FILLED_SHARE = 0.25  # Rows that fill more of the possible combinations repeat by chance.
_MAX_MIXING = 0.1  # Copies have mixed labels at most this often, relative to unrelated rows.
_MAX_COLUMNS, _SPARSE_COLUMNS = 200, 20  # Only so many columns are examined one by one.


def find_copies(features: Any, targets: NDArray[Any]) -> Indices | None:
    """Return a number that the copies of a row share, or None if chance explains the equal rows.

    The features may be an array, a sparse matrix, a data frame or a list of texts. Equal rows are
    copies if their features are continuous, or if they nearly always have the same target.
    """
    ties, levels = np.zeros(len(targets), np.int64), []
    for column in _columns(features):
        levels.append(column.max() + 1)
        ties = numbered(ties, column)
        if ties.max() + 1 > (1 - _MIN_REPEATED_SHARE) * len(ties):
            return None
    distinct = int(ties.max()) + 1
    fine_columns = sum(count > distinct / 2 for count in levels)
    is_continuous = fine_columns > 1 and distinct >= _MIN_DISTINCT
    if is_continuous and len(ties) <= min(distinct, _MAX_MEAN_COPIES) * distinct:
        return ties
    is_filled = not fine_columns and np.log(distinct / _MAX_FILLED_SHARE) > np.log(levels).sum()
    if is_filled or distinct < _MIN_DISTINCT_IF_DISCRETE:
        return None
    return ties if _have_one_target(ties, numbered(targets)) else None


def _have_one_target(ties: Indices, targets: Indices) -> bool:
    """Return whether equal rows have different targets far less often than unrelated rows would."""
    first = np.unique(numbered(ties, targets), return_index=True)[1]
    mixed = np.count_nonzero(np.bincount(ties[first]) > 1)
    sizes, counts = np.unique(np.bincount(ties), return_counts=True)
    shares = np.bincount(targets) / len(targets)
    by_chance = counts @ (1 - (shares ** sizes[:, None]).sum(axis=1))
    return bool(mixed + 1 <= _MAX_MIXING * by_chance)


def _columns(features: Any) -> Iterator[Indices]:
    """Yield each feature column, with its distinct values numbered from 0."""
    if hasattr(features, "tocsr"):
        matrix = features.tocsr()
        yield numbered(matrix @ np.random.default_rng(0).random(matrix.shape[1]))
        fullest = np.argsort(-np.bincount(matrix.indices), kind="stable")[:_SPARSE_COLUMNS]
        yield from map(numbered, matrix[:, fullest].toarray().T)
    elif hasattr(features, "columns") and not hasattr(features, "column_names"):
        is_pandas = hasattr(features, "iloc")
        for place in range(features.shape[1]):
            yield _values_numbered(features.iloc[:, place] if is_pandas else features[:, place])
    elif hasattr(features, "column_names"):
        yield from map(_values_numbered, features.columns)
    else:
        table = np.asarray(features, dtype=object if isinstance(features, list | tuple) else None)
        table = table.reshape(len(table), -1)
        if table.shape[1] > _MAX_COLUMNS and table.dtype.kind in "biuf":
            yield numbered(row_keys(table))
            table = table[:, :: table.shape[1] // _MAX_COLUMNS + 1]
        yield from map(_values_numbered, table.T)


def _values_numbered(column: Any) -> Indices:
    if (values := np.asarray(column)).dtype != object:
        return numbered(values)
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(str(each), len(numbers)) for each in values])
