"""From a column's cells to numbers or labels."""

import re
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from calibayes.errors import BadRow, InputError
from calibayes.predictions import Floats

Content = Literal["numbers", "whole numbers", "lists", "text", "nothing"]

_NUMBER = re.compile(r"[-+\u2212]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|inf|infinity)", re.IGNORECASE)
_GAPS = ("", "nan", "NaN", "NA", "N/A", "#N/A", "<NA>", "NULL", "null")
_SAMPLE = 200


def is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text))


def content_of(column: pa.Array) -> Content:
    """What most of the first cells hold, so that a bad cell does not change the column's role."""
    if _is_list(column):
        return "lists"
    cells = (str(each).strip() for each in column[:_SAMPLE].to_pylist() if each is not None)
    filled = [cell for cell in cells if cell not in _GAPS]
    found = [float(_plain(cell)) for cell in filled if is_number(cell)]
    if not filled or 2 * len(found) < len(filled):
        return "text" if filled else "nothing"
    return "whole numbers" if all(each.is_integer() for each in found) else "numbers"


def numbers(column: pa.Array) -> Floats:
    """(n, 1) numbers, or (n, k) from a column of lists."""
    if column.null_count:
        raise BadRow("A score cannot be missing", pc.index(column.is_null(), True).as_py(), None)
    _refuse_nested(column, "Scores")
    if _is_list(column):
        lengths = pc.list_value_length(column).to_numpy()
        if (odd := lengths != lengths[0]).any():
            rule = f"Every list must have {lengths[0]} values"
            raise BadRow(rule, int(odd.argmax()), int(lengths[odd.argmax()]))
        flat = column.flatten().fill_null(pa.scalar(0).cast(column.type.value_type))
        values = numbers(flat).copy()
        values[column.flatten().is_null().to_numpy(zero_copy_only=False)] = np.nan
        return values.reshape(len(column), -1)
    try:
        return _floats(column)
    except pa.ArrowNotImplementedError:
        raise InputError(f"Scores must be numbers, not {column.type}.") from None
    except pa.ArrowInvalid:
        pass
    text = pc.utf8_trim_whitespace(column.cast(pa.string()))
    text = pc.replace_substring(pc.replace_substring(text, ",", "."), "\u2212", "-")
    try:
        return _floats(text)
    except pa.ArrowInvalid:
        row, cell = next((i, c) for i, c in enumerate(text.to_pylist()) if not _parses(c))
        raise BadRow("A score must be a number", row, column[row].as_py() if cell else "") from None


def labels(column: pa.Array) -> NDArray[Any]:
    """(n,) labels as they are written, or the positions of the 1s in lists."""
    _refuse_nested(column, "Labels")
    if _is_list(column):
        return hot_columns(numbers(column))
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        gaps = column.is_null(nan_is_null=True)
    else:
        # `apply` writes a quote before what a spreadsheet would take for a formula.
        column = pc.replace_substring_regex(text(column), r"^'([=+\-@])", r"\1")
        gaps = pc.equal(column, "").fill_null(True)
    if pc.any(gaps).as_py():
        raise BadRow("A label cannot be missing", pc.index(gaps, True).as_py(), None)
    if not pa.types.is_string(column.type):
        return np.asarray(column.to_numpy())
    encoded = column.dictionary_encode()
    distinct = np.array(encoded.dictionary.to_pylist(), dtype=object)
    return np.asarray(distinct[encoded.indices.to_numpy()])


def text(column: pa.Array) -> pa.Array:
    """Cells as trimmed text. Bytes must be UTF-8."""
    try:
        return pc.utf8_trim_whitespace(column.cast(pa.string()))
    except pa.ArrowNotImplementedError:
        raise InputError(f"A column must hold numbers or text, not {column.type}.") from None
    except pa.ArrowInvalid:
        for row, cell in enumerate(column.to_pylist()):
            if cell is not None and cell.decode(errors="ignore").encode() != cell:
                raise BadRow("Bytes must be text in UTF-8", row, cell[:40]) from None
        raise


def flags(column: pa.Array) -> Floats:
    """(n, 1) numbers, from a column that may spell them as true and false."""
    return np.array([as_number(each) for each in labels(column).tolist()], dtype=float)[:, None]


def hot_columns(rows: Floats) -> NDArray[Any]:
    """Where the 1 is in each row."""
    if rows.shape[1] == 1:
        return rows[:, 0]
    bad = ((rows == 1).sum(axis=1) != 1) | ((rows != 0).sum(axis=1) != 1)
    if bad.any():
        rule = "One-hot labels must have one 1 in a row, and otherwise 0s"
        raise BadRow(rule, int(bad.argmax()), rows[bad.argmax()].tolist()[:10])
    return np.asarray(rows.argmax(axis=1))


def as_number(label: object) -> float | None:
    """The number that a label spells, with true as 1."""
    text = str(label).lower()
    return float(_plain(text)) if is_number(text) else {"true": 1.0, "false": 0.0}.get(text)


def _is_list(column: pa.Array) -> bool:
    return isinstance(column, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray)


def _refuse_nested(column: pa.Array, what: str) -> None:
    if pa.types.is_nested(column.type.value_type if _is_list(column) else column.type):
        raise InputError(f"{what} must be plain values, or one list of them, not {column.type}.")


def _floats(column: pa.Array) -> Floats:
    return np.asarray(column.cast(pa.float64(), safe=False).to_numpy())[:, None]


def _parses(cell: str) -> bool:
    return (is_number(cell) and cell.isascii()) or cell.lower() == "nan"


def _plain(number: str) -> str:
    return number.replace(",", ".").replace("\u2212", "-")
