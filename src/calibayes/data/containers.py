"""Converting lists, tensors, data frames and sparse matrices to arrays with column names."""

import math
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from calibayes.data.named_rows import (
    has_fixed_order,
    name_and_score_keys,
    named_scores,
    stack_named_rows,
)
from calibayes.errors import BadRow, InputError, quote

ArrayLike: TypeAlias = Any  # a NumPy array, tensor, data frame, sparse matrix or (nested) list

_MAX_DENSE_VALUES = 200_000_000


@dataclass(frozen=True)
class Table:
    """A matrix with column names, independent of the library or layout that supplied it."""

    names: list[str]
    values: NDArray[Any]  # (n, columns)
    is_ordered: bool = True  # False if each row had its own order, so that positions mean nothing
    may_be_truncated: bool = False  # If True, NaN marks a class that a row did not list.


def as_table(values: ArrayLike) -> ArrayLike:
    """Return a Table if the values name their columns, and otherwise what `to_numpy` can read.

    Names come from pandas, polars and Arrow tables, dicts of columns, structured arrays and the
    rows that `named_rows` describes. The default names 0, 1, 2, ... are ignored.
    """
    if isinstance(values, np.ndarray) and values.dtype.kind not in "OV":
        return values
    if hasattr(values, "to_tuple") and hasattr(values, "logits"):  # a transformers model's output
        return values.logits
    if isinstance(values, Mapping) and not hasattr(values, "toarray"):  # a DOK matrix is a dict
        return _from_dict(values)
    if fields := getattr(getattr(values, "dtype", None), "names", None):
        return _from_dict({name: values[name] for name in fields})
    if names := list(getattr(values, "column_names", getattr(values, "columns", ()))):
        return _from_frame(values, names)
    if isinstance(values, list | tuple):
        if not values or not named_scores(_as_record(values[0])):
            return values
        rows = list(map(_as_record, values))
        return _from_rows([rows] if _is_one_answer(rows) else rows)
    return as_table(_cells(values)) if _is_nested(values) else values


def _as_record(row: Any) -> Any:
    """Convert a series or named tuple to a dict, or extract the scores of a service's response."""
    if isinstance(row, Mapping) and not named_scores(row):
        inner = [each for each in row.values() if isinstance(each, list) and named_scores(each)]
        return inner[0] if len(inner) == 1 else row
    # In a named tuple, pandas replaces a column name that is not an identifier by one such as _1.
    if hasattr(row, "_asdict") and not any(name.startswith("_") for name in row._fields):
        return row._asdict()
    if hasattr(row, "iloc") and list(row.index) != list(range(len(row))):
        return row.to_dict()
    return row


def _is_one_answer(records: list[Any]) -> bool:
    """Return whether label-score dicts list one row's classes, not several rows' top classes."""
    keys = name_and_score_keys(tuple(records[0])) if isinstance(records[0], Mapping) else None
    if not keys or not isinstance(records[0][keys[0]], str) or not (row := named_scores(records)):
        return False
    names, scores = row
    are_distinct = len(set(map(str, names))) == len(names)
    return are_distinct and any(isinstance(each, Real) and float(each) < 0.5 for each in scores)


def _from_frame(frame: Any, names: list[Any]) -> ArrayLike:
    if (keys := name_and_score_keys(tuple(names))) and _are_names(_cells(frame[keys[0]])):
        return _from_dict({key: frame[key] for key in keys})
    if len(names) == 1 and _is_nested(frame[names[0]]):
        return as_table(frame[names[0]])
    values = np.asarray(frame)
    return values if names == list(range(len(names))) else Table(list(map(str, names)), values)


def _from_dict(columns: Mapping[Any, Any]) -> ArrayLike:
    """Convert a dict of columns, or a dict that describes a single row, to a Table."""
    if keys := name_and_score_keys(tuple(columns)):
        names, scores = (_cells(columns[key]) for key in keys)
        # A zero-shot classifier answers a single text with one dict, which also holds the text.
        is_one_row = any(isinstance(each, str) for each in columns.values())
        if not is_one_row and len(names) == len(scores) and _are_names(names):
            return _from_rows(
                [dict(zip(keys, row, strict=True)) for row in zip(names, scores, strict=True)]
            )
    if named_scores(columns):
        return _from_rows([columns])
    arrays = [to_numpy(column) for column in columns.values()]
    if len(arrays) == 1 and arrays[0].ndim == 2:
        return as_table(*columns.values())
    if len({array.shape for array in arrays}) != 1 or arrays[0].ndim != 1:
        raise InputError(
            f"A dict must hold flat columns of equal length, but {short_list(list(columns))} have "
            f"the shapes {short_list([array.shape for array in arrays])}."
        )
    return Table(list(map(str, columns)), np.column_stack(arrays))


def _are_names(cells: list[Any]) -> bool:
    """Return whether a column holds class names or lists of them, and not one class's scores."""
    return bool(cells) and isinstance(cells[0], str | list | tuple | np.ndarray)


def _from_rows(rows: Sequence[Any]) -> Table:
    names, values = stack_named_rows(rows)
    is_record = all(isinstance(row, Mapping) and names == list(map(str, row)) for row in rows)
    if is_record or has_fixed_order(rows, values):
        return Table(names, values, may_be_truncated=not is_record)
    order = np.argsort(names)
    return Table(sorted(names), values[:, order], is_ordered=False, may_be_truncated=True)


def _is_nested(column: Any) -> bool:
    """Return whether this is a series or a flat array whose cells hold lists or records."""
    is_column = hasattr(column, "to_list") or hasattr(column, "to_pylist")
    if not is_column and not (isinstance(column, np.ndarray) and column.ndim == 1):
        return False
    first = _cells(getattr(column, "iloc", column)[:1])
    return bool(first) and isinstance(first[0], Mapping | list | tuple | np.ndarray)


def _cells(column: Any) -> list[Any]:
    for method in ("to_pylist", "to_list", "tolist"):
        if hasattr(column, method) and not np.isscalar(column):
            return list(getattr(column, method)())
    return list(column) if isinstance(column, list | tuple) else [column]


def to_numpy(values: ArrayLike) -> NDArray[Any]:
    """Return a list, tensor, data frame or sparse matrix as a NumPy array."""
    values = as_table(values)
    if isinstance(values, Table):
        return values.values
    if hasattr(values, "detach"):  # This is a torch tensor.
        _refuse_tracing()
        values = values.detach().cpu()
        values = _check_dense_size(values).to_dense() if values.is_sparse else values
        if values.is_floating_point() and values.itemsize < 4:  # NumPy has no bfloat16
            values = values.float()
    elif hasattr(values, "toarray"):
        values = _check_dense_size(values).toarray()
    elif isinstance(values, list | tuple) and values and hasattr(values[0], "detach"):
        values = list(map(to_numpy, values))
    return np.asarray(values)


def is_list(values: ArrayLike) -> bool:
    """Return whether the values are a list, a tuple, or a flat array whose cells hold lists."""
    is_objects = isinstance(values, np.ndarray) and values.dtype == object
    return isinstance(values, list | tuple) or (is_objects and _is_nested(values))


def count_axes(values: ArrayLike) -> int:
    """Return the number of axes without converting the values. Lists may differ in length."""
    if isinstance(values, Table):
        return 2
    if not is_list(values):
        return int(np.ndim(values))
    filled = (each for each in values if not is_list(each) or len(each))
    return 1 + count_axes(next(filled, values[0])) if len(values) else 1


def _refuse_tracing() -> None:
    """Raise during torch tracing, which would record this batch's result as a constant."""
    torch = sys.modules.get("torch")
    if torch and (torch.jit.is_tracing() or torch.compiler.is_exporting()):
        raise InputError("This call cannot be traced. Use the calibrator's `to_torch()`.")


def _check_dense_size(sparse: ArrayLike) -> ArrayLike:
    if math.prod(sparse.shape) > _MAX_DENSE_VALUES:
        raise InputError(
            f"A sparse matrix of the shape {tuple(sparse.shape)} would have over "
            f"{_MAX_DENSE_VALUES:,} values as a dense array. Are these features, not scores?"
        )
    return sparse


def per_row(values: ArrayLike, what: str) -> NDArray[Any]:
    """Return one value per row as a flat array, refusing missing values. Errors call it `what`."""
    array = to_numpy(values)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise InputError(f"Expected {what} of the shape (rows,), not {array.shape}.")
    if array.dtype.kind == "S":
        return np.char.decode(array, "utf-8", "replace")
    if array.dtype != object:
        return array
    missing = np.array([_is_missing(value) for value in array])
    refuse_rows(missing, array, f"The {what} cannot be missing")
    return np.array(array.tolist())


def _is_missing(value: object) -> bool:
    return not isinstance(value, str) and str(value) in ("None", "nan", "<NA>")


def refuse_rows(bad: NDArray[np.bool_], values: NDArray[Any], rule: str, hint: str = "") -> None:
    """Raise BadRow for the first of the `values` that `bad` marks as breaking the `rule`."""
    if bad.any():
        place = np.unravel_index(bad.argmax(), bad.shape)
        found = np.asarray(values[place]).item()
        column = int(place[1]) if len(place) > 1 else None
        raise BadRow(rule, int(place[0]), found, column, hint)


def refuse_repeats(names: Iterable[str]) -> None:
    """Raise InputError if a name occurs more than once."""
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"The name {quote(repeated[0])} appears twice.")


def short_list(names: Sequence[Any], most: int = 10) -> str:
    """Return the first names, quoted and separated by commas, for use in a message."""
    return ", ".join(map(repr, names[:most])) + (", ..." if len(names) > most else "")


def column_names(scores: ArrayLike) -> list[str] | None:
    """Return the column names of the scores, or None if they have no names."""
    table = as_table(scores)
    return table.names if isinstance(table, Table) else None


def feature_names(table: ArrayLike) -> list[str] | None:
    """Return a table's column names for `feature_names_in_`, or None if they are not fixed.

    The names are not fixed if each row listed its own classes.
    """
    return table.names if isinstance(table, Table) and not table.may_be_truncated else None


def is_one_column(scores: ArrayLike) -> bool:
    """Return whether the scores have a single number per row, judging by the first row."""
    table = as_table(scores)
    first = to_numpy(table[:1]) if isinstance(table, list | tuple) else table
    return np.shape(first.values if isinstance(first, Table) else first)[1:] in ((), (1,))
