"""Columns that part the rows into groups, such as regions, to be judged one by one."""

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

Segments: TypeAlias = dict[str, NDArray[Any]]  # for each column, (n,) objects of the type str

MISSING = "(missing)"


def segment_columns(by: Sequence[str], table: Table, columns: Sequence[Column]) -> dict[str, str]:
    """The table's column for each of those names that it has. Among arrays, sex may be by_sex."""
    found = {}
    for name in by:
        column = matching_column(name, columns)
        column = column or (matching_column(f"by_{name}", columns) if table.of_arrays else None)
        if column and pa.types.is_nested(column.head.type):
            raise ReadFault(BY, f": {column.name!r} must hold one value for each row, not several.")
        if column:
            found[name] = column.name
    return found


def read_segments(found: dict[str, str], table: Table, rows: pa.Table) -> Segments:
    """`found` is from `segment_columns`, and `rows` have those columns."""
    segments = {}
    for given, name in found.items():
        title = name.removeprefix("by_") if len(name) == len(f"by_{given}") else name
        with table.locating([name]):
            encoded = cells.text(rows[name].combine_chunks()).fill_null("").dictionary_encode()
        distinct = np.array(list(map(_spell, encoded.dictionary.to_pylist())), dtype=object)
        segments[title] = distinct[encoded.indices.to_numpy()]
    return segments


def _spell(cell: str) -> str:
    """One spelling, whichever format the file has."""
    if cell in ("", "nan", "NaN"):
        return MISSING
    return re.sub(r"^(-?\d+)\.0+$", r"\1", cell)
