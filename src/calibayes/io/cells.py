"""From a column's cells to numbers or labels."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from calibayes.data.arrays import Floats
from calibayes.errors import BadRow, InputError
from calibayes.io import names, vectors
from calibayes.io.thousands import refuse_thousands

Content = Literal["numbers", "whole numbers", "lists", "text", "nothing"]

_NUMBER = re.compile(r"[-+\u2212]?((\d++[.,]?\d*+|[.,]\d++)(e[-+]?\d++)?|inf|infinity)", re.I)
_ONE_HOT = r"^\[\s*[01](\.0*)?([,\s]+[01](\.0*)?)+\s*\]$"
_GAPS = ("", "nan", "NaN", "NA", "N/A", "#N/A", "<NA>", "NULL", "null")
_SAMPLE = 200


def is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text))


def is_score(text: str) -> bool:
    """Whether `numbers` can read it: a number, a percentage or a list."""
    return is_number(text) or _is_percentage(text) or vectors.is_written(text)


def content_of(column: pa.Array) -> Content:
    """What most of the first cells hold, so that a bad cell does not change the column's role."""
    if pa.types.is_nested(column.type):
        return "lists" if _is_list(column) else "text"
    if (found := _sample_of_numbers(column)) is None:
        filled = _sample_of_text(column)
        found = np.array([float(_plain(cell)) for cell in filled if is_number(cell)])
        if 2 * len(found) < len(filled):
            return "text"
    if not len(found):
        return "nothing"
    return "whole numbers" if (np.isfinite(found) & (found == found.round())).all() else "numbers"


def hidden_content(column: pa.Array) -> Content:
    """What a column whose content is text would be as scores: percentages and vectors can be."""
    if pa.types.is_nested(column.type):
        return "lists" if vectors.is_spark(column) else "text"
    filled = _sample_of_text(column)
    if 2 * sum(map(vectors.is_written, filled)) > len(filled):
        return "lists"
    return "numbers" if 2 * sum(map(_is_percentage, filled)) > len(filled) else "text"


def _sample_of_numbers(column: pa.Array) -> Floats | None:
    """The quick way, for the thousands of clean columns that a file may have."""
    if not (_is_numeric(column) or pa.types.is_string(column.type)):
        return None
    try:
        found = _floats(column[:_SAMPLE])[:, 0]
    except pa.ArrowInvalid:
        return None
    return found[~np.isnan(found)]


def _sample_of_text(column: pa.Array) -> list[str]:
    cells = (str(each).strip() for each in in_python(column[:_SAMPLE]) if each is not None)
    return [cell for cell in cells if cell not in _GAPS]


def in_python(column: pa.Array) -> list[Any]:
    """As Python's objects. Without pandas, a time with nanoseconds has none, and becomes text."""
    try:
        return list(column.to_pylist())
    except ValueError:
        if len(column) == 1:
            return [text(column)[0].as_py()]
        return [in_python(column[row : row + 1])[0] for row in range(len(column))]


def matrix(columns: Sequence[pa.Array], width: int | None = None) -> Floats:
    """The numbers of several columns side by side, or the lists of one, if it has the `width`."""
    if len(columns) == 1:
        return numbers(columns[0], width)
    places: dict[pa.DataType, list[int]] = {}
    for place, column in enumerate(columns):
        places.setdefault(column.type, []).append(place)
    found = np.empty((len(columns[0]), len(columns)))
    for alike in places.values():  # in one call, as there may be thousands
        try:
            joined = numbers(pa.concat_arrays([columns[place] for place in alike]), 1)
        except BadRow as bad:
            place, row = divmod(bad.row, len(found))
            raise BadRow(bad.rule, row, bad.found, alike[place]) from None
        found[:, alike] = joined.reshape(len(alike), -1).T
    return found


def scores(columns: Sequence[pa.Array], width: int | None, trusts_points: bool) -> Floats:
    """Return `matrix`, but refuse a number whose point or comma may group thousands."""
    found = matrix(columns, width)
    if np.abs(found).max(initial=0) >= 10:  # logits are rarely so large, and points usually are
        places = [at for at, each in enumerate(columns) if pa.types.is_string(each.type)]
        joined = text(pa.concat_arrays([columns[at] for at in places] or [pa.array([], "str")]))
        try:
            refuse_thousands(joined, trusts_points=trusts_points, min_whole_digits=2)
        except BadRow as bad:
            place, row = divmod(bad.row, len(found))
            raise BadRow(bad.rule, row, bad.found, places[place], *bad.advice) from None
    return found


def numbers(column: pa.Array, width: int | None = None) -> Floats:
    """(n, 1) numbers, or (n, k) from a column of lists, where k must be any `width` given."""
    if column.null_count:
        raise BadRow("A score cannot be missing", pc.index(column.is_null(), True).as_py(), None)
    if vectors.is_spark(column):
        return vectors.as_matrix(column, width)
    _refuse_nested(column, "Scores")
    if _is_list(column):
        width = vectors.common_length(pc.list_value_length(column).to_numpy(), width)
        try:
            return numbers(column.flatten()).reshape(len(column), width)
        except BadRow as bad:
            raise BadRow(bad.rule, bad.row // width, bad.found) from None
    if (width or 1) == 1:
        try:
            return _floats(column)
        except pa.ArrowNotImplementedError:
            raise InputError(f"Scores must be numbers, not {column.type}.") from None
        except pa.ArrowInvalid:
            pass
    cells = text(column)
    if (width or 1) > 1 or (not width and vectors.is_written(cells[0].as_py())):
        return vectors.as_matrix(vectors.from_text(cells), width)
    return _loose_numbers(cells)


def _loose_numbers(cells: pa.Array) -> Floats:
    """With decimal commas, typeset minus signs, percent signs, or brackets around one number."""
    plain = pc.replace_substring(pc.replace_substring(cells, ",", "."), "\u2212", "-")
    try:
        return _floats(plain)
    except pa.ArrowInvalid:
        plain = pc.replace_substring_regex(plain, r"[\s\pZ]*%$", "e-2")
        plain = pc.replace_substring_regex(plain, r"^\[\s*(\S*?)\s*\]$", r"\1")
    try:
        return _floats(plain)
    except pa.ArrowInvalid:
        row = next(row for row, cell in enumerate(plain.to_pylist()) if not _parses(cell))
        raise BadRow("A score must be a number", row, cells[row].as_py()[:60]) from None


def labels(column: pa.Array) -> NDArray[Any]:
    """(n,) labels as they are written, or the positions of the 1s in lists."""
    _refuse_nested(column, "Labels")
    if _is_list(column):
        return hot_columns(numbers(column))
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if _is_numeric(column):
        gaps = column.is_null(nan_is_null=True)
    else:
        column = text(column)
        gaps = pc.equal(column, "").fill_null(True)
    if pc.any(gaps).as_py():
        raise BadRow("A label cannot be missing", pc.index(gaps, True).as_py(), None)
    if not pa.types.is_string(column.type):
        return np.asarray(column.to_numpy())
    encoded = column.dictionary_encode()
    if pc.all(pc.match_substring_regex(encoded.dictionary, _ONE_HOT)).as_py():
        return hot_columns(numbers(column))
    distinct = np.array(encoded.dictionary.to_pylist(), dtype=object)
    return np.asarray(distinct[encoded.indices.to_numpy()])


def count_distinct(column: pa.Array) -> int:
    """Of plain cells. Lists are not counted."""
    is_plain = not (pa.types.is_nested(column.type) or pa.types.is_null(column.type))
    return len(column.unique()) if is_plain else 0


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
        hint = " For several labels a row, see --multi-label of evaluate and fit."
        raise BadRow(rule, int(bad.argmax()), rows[bad.argmax()].tolist()[:10], None, hint)
    return np.asarray(rows.argmax(axis=1))


def as_number(label: object) -> float | None:
    """The number that a label spells, with true as 1."""
    text = str(label).lower()
    return float(_plain(text)) if is_number(text) else {"true": 1.0, "false": 0.0}.get(text)


@lru_cache(maxsize=2**17, typed=True)
def label_key(label: object) -> str:
    """A label without its letter case, or its way to spell a number."""
    number = as_number(label)
    return names.key(str(label).casefold()) if number is None else repr(number).removesuffix(".0")


def _is_percentage(text: str) -> bool:
    return text.endswith("%") and is_number(text[:-1].rstrip())


def _is_numeric(column: pa.Array) -> bool:
    return bool(pa.types.is_integer(column.type) or pa.types.is_floating(column.type))


def _is_list(column: pa.Array) -> bool:
    return isinstance(column, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray)


def _refuse_nested(column: pa.Array, what: str) -> None:
    if pa.types.is_nested(column.type.value_type if _is_list(column) else column.type):
        raise InputError(f"{what} must be plain values, or one list of them, not {column.type}.")


def _floats(column: pa.Array) -> Floats:
    floats = column.cast(pa.float64(), safe=False)
    return np.asarray(floats.to_numpy(zero_copy_only=False))[:, None]


def _parses(cell: str) -> bool:
    return (is_number(cell) and cell.isascii()) or cell.lower() == "nan"


def _plain(number: str) -> str:
    return number.replace(",", ".").replace("\u2212", "-")
