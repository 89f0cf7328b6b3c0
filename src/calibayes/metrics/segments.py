"""Segments: the groups of rows that share a value in a column, such as a region."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import Indices
from calibayes.data.containers import ArrayLike, to_numpy
from calibayes.data.features import MISSING, named_columns
from calibayes.errors import InputError

#: Maps the name of each segment column to its (n,) values, which are strings.
SegmentColumns: TypeAlias = Mapping[str, NDArray[Any]]

_MAX_SEGMENTS, _MAX_NAME_LENGTH = 1000, 200


def rows_by_segment(columns: SegmentColumns) -> Iterator[tuple[str, str, Indices]]:
    """Yield the column name, the value and the row numbers of each segment."""
    for column, cells in columns.items():
        numbers: dict[str, int] = {}
        index = np.fromiter((numbers.setdefault(x, len(numbers)) for x in cells.tolist()), np.int64)
        if len(numbers) > _MAX_SEGMENTS:
            raise InputError(
                f"The column {column!r} has {len(numbers):,} values, and the limit is "
                f"{_MAX_SEGMENTS:,} segments. Group the values first, for example into ranges."
            )
        if max(map(len, numbers)) > _MAX_NAME_LENGTH:
            raise InputError(
                f"The column {column!r} has a value of more than {_MAX_NAME_LENGTH} characters, "
                "which is too long for a segment's name."
            )
        parts = np.split(index.argsort(kind="stable"), np.bincount(index).cumsum()[:-1])
        for value, number in sorted(numbers.items()):
            yield column, value, parts[number]


def checked_segments(by: ArrayLike, rows: int) -> SegmentColumns:
    """Validate a dict of columns, a data frame or a named series, and convert its values to text.

    The text is the same as when the columns are read from a file, so 7.0 becomes "7".
    """
    return {name: _as_names(to_numpy(x)) for name, x in named_columns(by, rows, "by").items()}


def _as_names(cells: NDArray[Any]) -> NDArray[np.object_]:
    """Return values as segment names, which keep their spelling, unlike a feature's categories."""
    values = (cells.astype(str) if cells.dtype.kind in "fmM" else cells).tolist()
    known = {each: _as_name(each.strip()) for each in set(map(str, values))}
    return np.array([MISSING if x is None else known[str(x)] for x in values], dtype=object)


def _as_name(text: str) -> str:
    if text in ("", "nan", "<NA>", "NaT"):
        return MISSING
    return text.removesuffix(".0") if text.lstrip("-").removesuffix(".0").isdigit() else text
