"""Lists, tensors, data frames and sparse matrices as arrays, and frames' columns. Private."""

import math
import re
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from calibayes.errors import BadRow, InputError, quote

ArrayLike: TypeAlias = Any  # a NumPy array, tensor, data frame, sparse matrix or (nested) list

_MOST_FROM_SPARSE = 200_000_000


def to_numpy(values: ArrayLike) -> NDArray[Any]:
    if hasattr(values, "detach"):  # a tensor
        _refuse_tracing()
        values = values.detach().cpu()
        values = _check_dense_size(values).to_dense() if values.is_sparse else values
        if values.is_floating_point() and values.itemsize < 4:  # NumPy has no bfloat16
            values = values.float()
    elif hasattr(values, "toarray"):
        values = _check_dense_size(values).toarray()
    return np.asarray(values)


def _refuse_tracing() -> None:
    """A trace cannot follow a tensor into NumPy, and would keep this batch's answer for all."""
    torch = sys.modules.get("torch")
    if torch and (torch.jit.is_tracing() or torch.compiler.is_exporting()):
        raise InputError("This cannot be traced or exported. Use the calibrator's `to_torch()`.")


def _check_dense_size(sparse: ArrayLike) -> ArrayLike:
    if math.prod(sparse.shape) > _MOST_FROM_SPARSE:
        raise InputError(
            f"A sparse matrix is made dense, and one of the shape {tuple(sparse.shape)} would have "
            f"over {_MOST_FROM_SPARSE:,} numbers. Are these the model's features, not its scores?"
        )
    return sparse


def per_row(values: ArrayLike, what: str) -> NDArray[Any]:
    """A flat array with no gaps."""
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
    refuse_rows(missing, array, f"The {what} cannot have gaps")
    return np.array(array.tolist())


def _is_missing(value: object) -> bool:
    return not isinstance(value, str) and str(value) in ("None", "nan", "<NA>")


def refuse_rows(bad: NDArray[np.bool_], values: NDArray[Any], rule: str, hint: str = "") -> None:
    if bad.any():
        place = np.unravel_index(bad.argmax(), bad.shape)
        found = np.asarray(values[place]).item()
        column = int(place[1]) if len(place) > 1 else None
        raise BadRow(rule, int(place[0]), found, column, hint)


def refuse_repeats(names: Iterable[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"It names {quote(repeated[0])} twice.")


def short_list(names: Sequence[Any], most: int = 10) -> str:
    return ", ".join(map(repr, names[:most])) + (", ..." if len(names) > most else "")


def column_names(scores: ArrayLike) -> list[str] | None:
    """A data frame's column names. The default 0, 1, 2, ... name nothing."""
    columns = list(getattr(scores, "columns", ()))
    return None if columns == list(range(len(columns))) else [str(name) for name in columns]


def column_numbers(columns: Sequence[str]) -> list[int] | None:
    """Each column's number, if the names differ in that alone, as logit_0 and logit_10 do."""
    parts = [re.split(r"([0-9]{1,18})", name) for name in columns]
    if len(set(map(len, parts))) != 1:
        return None
    varying = [
        (at, texts) for at, texts in enumerate(zip(*parts, strict=True)) if len({*texts}) > 1
    ]
    if len(varying) != 1 or varying[0][0] % 2 == 0:  # the numbers are at the odd places
        return None
    numbers = list(map(int, varying[0][1]))
    return numbers if len(set(numbers)) == len(numbers) else None


def own_order(columns: Sequence[str]) -> list[int]:
    """The order of columns that name no class: by their numbers, if they have any."""
    numbers = column_numbers(columns)
    return list(range(len(columns))) if numbers is None else np.argsort(numbers).tolist()


def column_order(given: Sequence[str], wanted: Sequence[Any] | NDArray[Any]) -> list[int]:
    """Where each wanted column is. Columns that share no name with them take their own order."""
    wanted = [str(name) for name in wanted]
    position = {name: index for index, name in enumerate(given)}
    missing = [name for name in wanted if name not in position]
    if len(missing) == len(wanted):
        return own_order(given)
    if missing:
        raise InputError(f"There is no column for {missing[0]!r} among {short_list(given)}.")
    return [position[name] for name in wanted]
