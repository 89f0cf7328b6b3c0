"""Parsing cells that hold all of a row's scores: Spark vectors, and lists written as text."""

import re
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calibayes.data.arrays import Floats
from calibayes.data.containers import refuse_rows
from calibayes.errors import BadRow
from calibayes.io.limits import Maximum

_SPARSE, _DENSE = 0, 1
_INDICES, _VALUES = pa.list_(pa.int64()), pa.list_(pa.float64())
_SPARK = pa.struct({"type": pa.int64(), "size": pa.int64(), "indices": _INDICES, "values": _VALUES})
_LIST = r"\[([-+\d\s.,einfaINFA]*+)\]"
# This matches [0.1, 0.9] from JSON, [0.1 0.9] from NumPy, and Spark's (size, [indices], [values]).
_WRITTEN = re.compile(rf"{_LIST}|\((\d{{1,18}}), *{_LIST}, *{_LIST}\)")


def is_spark(column: pa.Array) -> bool:
    """Return whether a column holds Spark's dense or sparse vectors."""
    names = {field.name for field in column.type} if pa.types.is_struct(column.type) else set()
    return names == {field.name for field in _SPARK}


def is_written(cell: str) -> bool:
    """Return whether a text cell spells a list of numbers or a sparse vector."""
    return bool(_WRITTEN.fullmatch(cell))


def from_text(column: pa.Array) -> pa.Array:
    """Parse a column of lists that are written as text into a column of Spark vectors."""
    return pa.array([_parse(cell, row) for row, cell in enumerate(column.to_pylist())], _SPARK)


def _parse(cell: str, row: int) -> tuple[Any, ...]:
    """Return the type, size, indices and values of the Spark vector that a text cell spells."""
    with suppress(ValueError, OverflowError):
        if match := _WRITTEN.fullmatch(cell.strip()):
            dense, size, indices, values = (x.replace(",", " ").split() for x in match.groups(""))
            if not size:
                return _DENSE, None, None, list(map(float, dense))
            places = np.array(list(map(int, indices)), np.int64)
            return _SPARSE, int(size[0]), places, list(map(float, values))
    raise BadRow("A list of scores must hold numbers", row, cell[:60])


def as_matrix(column: pa.Array, width: int | None) -> Floats:
    """Return Spark vectors as an (n, width) matrix. If `width` is None, the first row sets it."""
    kinds, sizes, indices, values = (
        pc.struct_field(column, field.name).cast(field.type) for field in _SPARK
    )
    counts, index_counts = (
        pc.list_value_length(each).fill_null(0).to_numpy() for each in (values, indices)
    )
    is_sparse = kinds.fill_null(_DENSE).to_numpy() == _SPARSE
    width = common_length(np.where(is_sparse, sizes.fill_null(0).to_numpy(), counts), width)
    if (odd := is_sparse & (counts != index_counts)).any():
        row = int(odd.argmax())
        raise BadRow("A sparse vector needs an index for each value", row, column[row].as_py())

    rows = np.repeat(np.arange(len(column)), counts)
    places = np.arange(len(rows)) - (counts.cumsum() - counts)[rows]
    places[is_sparse[rows]] = indices.filter(is_sparse).flatten().fill_null(-1).to_numpy()
    if (odd := (places < 0) | (places >= width)).any():
        rule = f"A sparse vector's indices must lie from 0 to {width - 1}"
        raise BadRow(rule, int(rows[odd.argmax()]), int(places[odd.argmax()]))
    matrix = np.zeros((len(column), width))
    matrix[rows, places] = values.flatten().to_numpy(zero_copy_only=False)
    return matrix


def common_length(lengths: np.ndarray, width: int | None) -> int:
    """Return the length that every row's list has, or raise before any memory is allocated."""
    width = width or int(lengths[0])
    Maximum.CLASSES.check(width)
    if width < 1:
        raise BadRow("A list of scores cannot be empty", 0, None)
    refuse_rows(lengths != width, lengths, f"Every list must have {width} values")
    return width
