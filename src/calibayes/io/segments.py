"""Reading segment columns, such as a region, whose groups of rows are evaluated separately."""

import re
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from calibayes.io import cells
from calibayes.io.columns import Column, matching_column
from calibayes.io.faults import BY, ReadFault
from calibayes.io.tables import Table

Segments: TypeAlias = dict[str, NDArray[Any]]  # maps a column's name to its (n,) str values

MISSING = "(missing)"


def segment_columns(by: Sequence[str], table: Table, columns: Sequence[Column]) -> dict[str, str]:
    """Map each name in `by` to its column, if the table has one. The array by_sex matches sex."""
    found = {}
    for name in by:
        column = matching_column(name, columns)
        column = column or (matching_column(f"by_{name}", columns) if table.of_arrays else None)
        if column and pa.types.is_nested(column.head.type):
            raise ReadFault(f"{BY}: the column {column.name!r} must hold a single value per row.")
        if column:
            found[name] = column.name
    return found


def read_segments(found: dict[str, str], table: Table, rows: pa.Table) -> Segments:
    """Return the values of the segment columns that `segment_columns` has `found`, as text."""
    segments = {}
    for given, name in found.items():
        title = name.removeprefix("by_") if len(name) == len(f"by_{given}") else name
        with table.locating([name]):
            encoded = cells.text(rows[name].combine_chunks()).fill_null("").dictionary_encode()
        distinct = np.array(list(map(_spell, encoded.dictionary.to_pylist())), dtype=object)
        segments[title] = distinct[encoded.indices.to_numpy()]
    return segments


def _spell(cell: str) -> str:
    """Return a segment's name in a spelling that does not depend on the file's format."""
    if cell in ("", "nan", "NaN"):
        return MISSING
    return re.sub(r"^(-?\d+)\.0+$", r"\1", cell)
