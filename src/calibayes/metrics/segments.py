"""Rows parted by the values of a column."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import Indices
from calibayes.data.containers import ArrayLike, to_numpy
from calibayes.errors import InputError

#: Each column's name, and its (n,) values as text.
SegmentColumns: TypeAlias = Mapping[str, NDArray[Any]]

MISSING = "(missing)"
_MOST_SEGMENTS, _LONGEST_VALUE = 1000, 200


def rows_by_segment(columns: SegmentColumns) -> Iterator[tuple[str, str, Indices]]:
    """Each segment's column, value and rows."""
    for column, cells in columns.items():
        numbers: dict[str, int] = {}
        index = np.fromiter((numbers.setdefault(x, len(numbers)) for x in cells.tolist()), np.int64)
        if len(numbers) > _MOST_SEGMENTS:
            raise InputError(
                f"The column {column!r} has {len(numbers):,} values, and the limit is "
                f"{_MOST_SEGMENTS:,} segments. Group them, as into bands of age."
            )
        if max(map(len, numbers)) > _LONGEST_VALUE:
            raise InputError(
                f"The column {column!r} has a value of more than {_LONGEST_VALUE} characters, "
                "which is too long for a segment's name."
            )
        parts = np.split(index.argsort(kind="stable"), np.bincount(index).cumsum()[:-1])
        for value, number in sorted(numbers.items()):
            yield column, value, parts[number]


def checked_segments(by: ArrayLike, rows: int) -> SegmentColumns:
    """From a dict or a data frame of columns, or one named series, spelled as a file's would be."""
    if by is None:
        return {}
    if len(getattr(by, "shape", ())) == 1 and getattr(by, "name", None) is not None:
        by = {by.name: by}
    if not isinstance(by, Mapping) and not hasattr(by, "columns"):
        raise InputError('by must name its columns, as in by={"region": regions}.')
    columns = {}
    for name in by if isinstance(by, Mapping) else getattr(by, "column_names", by.columns):
        if (cells := to_numpy(by[name])).shape != (rows,):
            raise InputError(f"by[{name!r}] must have the shape ({rows},), not {cells.shape}.")
        values = cells.astype(str) if cells.dtype.kind in "fmM" else cells
        columns[str(name)] = np.array(list(map(_as_text, values.tolist())), dtype=object)
    return columns


def _as_text(cell: object) -> str:
    text = str(cell).strip()
    if cell is None or text in ("", "nan", "<NA>", "NaT"):
        return MISSING
    return text.removesuffix(".0") if text.lstrip("-").removesuffix(".0").isdigit() else text
