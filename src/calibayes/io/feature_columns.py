"""Finding the columns that hold features, by the names that the user or a fitted model gives."""

from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase

import pyarrow as pa

from calibayes.io import names
from calibayes.io.columns import Column, matching_column

ALL = "*"  # This pattern selects every column that has no other role.
_ARRAY_PREFIXES = "feature_", "by_"  # An array called by_region holds the feature region.


def match_features(
    asked: Sequence[str], needed: Collection[str], columns: Sequence[Column], of_arrays: bool
) -> dict[str, Column]:
    """Map each feature's name to its column, for the features that are among the columns.

    A model's `needed` features keep the model's names. The user's `asked` names and patterns give
    features with the columns' own names. `ALL` is left out, because it depends on the other roles.
    """
    found = {name: x for name in needed if (x := _named(name, columns))}
    taken = set(found.values())
    for pattern in asked:
        for column in [] if pattern == ALL else matching(pattern, columns):
            if column not in taken:
                found[feature_name(column, columns, of_arrays)] = column
    return found


def matching(pattern: str, columns: Sequence[Column]) -> list[Column]:
    """Return the column with this name, or else the columns of single values that match it."""
    if column := _named(pattern, columns):
        return [column]
    return [x for x in columns if fnmatchcase(x.name, pattern) and has_single_values(x)]


def selects(pattern: str, feature: str) -> bool:
    """Return whether a name or a pattern that the user gave refers to a feature that was read."""
    spellings = [prefix + feature for prefix in ("", *_ARRAY_PREFIXES)]
    return any(names.key(x) == names.key(pattern) or fnmatchcase(x, pattern) for x in spellings)


def feature_name(column: Column, columns: Sequence[Column], of_arrays: bool) -> str:
    """Return the name of the feature in a column, which is region for the array by_region."""
    bare = (column.name.removeprefix(each) for each in _ARRAY_PREFIXES if of_arrays)
    return next((x for x in bare if x and not matching_column(x, columns)), column.name)


def has_single_values(column: Column) -> bool:
    """Return whether a column holds one value in each row, and not a list."""
    return not pa.types.is_nested(column.head.type) and not column.is_vector


def is_model_output(column: Column) -> bool:
    """Return whether a column's name says that the classifier, or a calibrator, computed it."""
    usual = names.PREDICTED | names.CONFIDENCE | names.DERIVED
    is_score = column.key in names.SCORES or (column.prefix and column.declared)
    return bool(is_score or column.key in usual)


def _named(name: str, columns: Sequence[Column]) -> Column | None:
    """Return a feature's column. The output of `apply` keeps the prefix of an array's name."""
    spellings = [name, *(prefix + name for prefix in _ARRAY_PREFIXES)]
    return next(filter(None, (matching_column(each, columns) for each in spellings)), None)
