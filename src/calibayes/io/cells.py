"""Parsing the cells of a column as numbers or as labels."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from calibayes.data.arrays import Floats
from calibayes.errors import BadRow, InputError
from calibayes.io import names, vectors
from calibayes.io.faults import MULTI_LABEL_OPTION

Content = Literal["numbers", "whole numbers", "lists", "text", "nothing"]

_NUMBER = re.compile(r"[-+\u2212]?((\d++[.,]?\d*+|[.,]\d++)(e[-+]?\d++)?|inf|infinity)", re.I)
_ONE_HOT = r"^\[\s*[01](\.0*)?([,\s]+[01](\.0*)?)+\s*\]$"
_GAPS = ("", "nan", "NaN", "NA", "N/A", "#N/A", "<NA>", "NULL", "null")
_SAMPLE = 200


def is_number(text: str) -> bool:
    """Return whether the text spells a number, with a decimal point or a decimal comma."""
    return bool(_NUMBER.fullmatch(text))


def is_score(text: str) -> bool:
    """Return whether the text spells a number, a percentage or a list of numbers."""
    return is_number(text) or _is_percentage(text) or vectors.is_written(text)


def content_of(column: pa.Array) -> Content:
    """Return the type, such as numbers or text, of most of a column's first cells."""
    if pa.types.is_nested(column.type):
        return "lists" if is_list(column) else "text"
    if (found := _sample_of_numbers(column)) is None:
        filled = _sample_of_text(column)
        found = np.array([float(_plain(cell)) for cell in filled if is_number(cell)])
        if 2 * len(found) < len(filled):
            return "text"
    if not len(found):
        return "nothing"
    return "whole numbers" if (np.isfinite(found) & (found == found.round())).all() else "numbers"


def hidden_content(column: pa.Array) -> Content:
    """Return "numbers" for a text column of percentages, "lists" for vectors, or else "text"."""
    if pa.types.is_nested(column.type):
        return "lists" if vectors.is_spark(column) else "text"
    filled = _sample_of_text(column)
    if 2 * sum(map(vectors.is_written, filled)) > len(filled):
        return "lists"
    return "numbers" if 2 * sum(map(_is_percentage, filled)) > len(filled) else "text"


def _sample_of_numbers(column: pa.Array) -> Floats | None:
    """Return the first cells as numbers if Arrow can cast them, which is fast, or else None."""
    if not (_is_numeric(column) or pa.types.is_string(column.type)):
        return None
    try:
        found = _floats(column[:_SAMPLE])[:, 0]
    except pa.ArrowInvalid:
        return None
    return found[~np.isnan(found)]


def _sample_of_text(column: pa.Array) -> list[str]:
    return [str(cell).strip() for cell in in_python(column[:_SAMPLE]) if not is_gap(cell)]


def is_gap(cell: object) -> bool:
    """Return whether a cell is empty, or holds a word for a missing value such as NA."""
    return cell is None or str(cell).strip() in _GAPS


def gaps(texts: pa.Array) -> NDArray[np.bool_]:
    """Return, for each cell of trimmed text, whether it is empty or a word such as NA."""
    return np.asarray(pc.is_in(texts.fill_null(""), pa.array([*_GAPS, "None", "NaT"])))


def in_python(column: pa.Array) -> list[Any]:
    """Return the cells as Python objects. A time with nanoseconds becomes text without pandas."""
    try:
        return list(column.to_pylist())
    except ValueError:
        if len(column) == 1:
            return [text(column)[0].as_py()]
        return [in_python(column[row : row + 1])[0] for row in range(len(column))]


def matrix(columns: Sequence[pa.Array], width: int | None = None) -> Floats:
    """Return a matrix from several numeric columns, or from one column of `width`-long lists."""
    if len(columns) == 1:
        return numbers(columns[0], width)
    places: dict[pa.DataType, list[int]] = {}
    for place, column in enumerate(columns):
        places.setdefault(column.type, []).append(place)
    found = np.empty((len(columns[0]), len(columns)))
    for alike in places.values():  # One call per type is much faster for thousands of columns.
        with _joined(columns, alike) as cells:
            joined = numbers(cells, 1)
        found[:, alike] = joined.reshape(len(alike), -1).T
    return found


@contextmanager
def _joined(columns: Sequence[pa.Array], places: Sequence[int]) -> Iterator[pa.Array]:
    """Yield the selected columns concatenated, and attribute a bad cell to its original column."""
    try:
        yield pa.concat_arrays([columns[place] for place in places])
    except BadRow as bad:
        place, row = divmod(bad.row, len(columns[0]))
        raise BadRow(bad.rule, row, bad.found, places[place], *bad.advice) from None


def scores(columns: Sequence[pa.Array], width: int | None, trusts_points: bool) -> Floats:
    """Return the matrix of scores, but refuse a number that may contain a thousands separator."""
    found = matrix(columns, width)
    if np.abs(found).max(initial=0) >= 10:  # Logits are rarely so large, but point scores are.
        refuse_thousands(columns, trusts_points=trusts_points, min_whole_digits=2)
    return found


def quantities(column: pa.Array, what: str, trusts_points: bool = True) -> Floats:
    """Return (n,) numbers, which are written like scores. An error calls each number a `what`."""
    try:
        return scores([column], 1, trusts_points)[:, 0]
    except BadRow as bad:
        raise BadRow(bad.rule.replace("A score", f"A {what}"), *bad.args[1:]) from None
    except InputError:
        raise InputError(f"A {what} must be a number, not {column.type}.") from None


def refuse_thousands(
    columns: Sequence[pa.Array], *, trusts_points: bool, min_whole_digits: int
) -> None:
    """Raise BadRow for text such as 1.500 if its separator could mean thousands or decimals.

    A cell such as 0.125 or 2.5 shows that the point is a decimal point. Without such a cell, 1.500
    is ambiguous beside a decimal comma, or beside a whole number of at least `min_whole_digits`
    digits. If `min_whole_digits` is 0, it is always ambiguous. If the format `trusts_points`, as a
    comma-separated file does, only a number that ends in 0 is ambiguous, because a program would
    have written 1.500 as 1.5.
    """
    if not (places := [at for at, each in enumerate(columns) if pa.types.is_string(each.type)]):
        return
    with _joined(columns, places) as joined:
        cells = text(joined)
        for name, mark, other in (("point", ".", ","), ("comma", ",", ".")):
            grouped = _matching(cells, rf"^[-+−]?[1-9][0-9]{{0,2}}[{mark}][0-9]{{3}}$")  # noqa: RUF001
            if not grouped.any() or (_matching(cells, rf"^[^.,]*[{mark}][^.,]*$") & ~grouped).any():
                continue
            is_contrasted = _matching(cells, rf"[{other}]|^-?[0-9]{{{min_whole_digits},}}$").any()
            grouped &= _matching(cells, "0$" if mark == "." and trusts_points else "")
            if grouped.any() and (is_contrasted or not min_whole_digits):
                cell = cells[row := int(grouped.argmax())].as_py()
                decimal = cell.rstrip("0").rstrip(mark) if cell.endswith("0") else f"{cell}0"
                rule = f"A {name} before three digits could mean thousands or decimals"
                fix = f" Write {cell.replace(mark, '')} for thousands, or {decimal} for decimals."
                raise BadRow(rule, row, cell, None, fix)


def _matching(cells: pa.Array, pattern: str) -> NDArray[np.bool_]:
    return np.asarray(pc.match_substring_regex(cells, pattern).fill_null(False))


def numbers(column: pa.Array, width: int | None = None) -> Floats:
    """Return a column as (n, 1) numbers, or a column of lists as (n, `width`) numbers."""
    if column.null_count:
        raise BadRow("A score cannot be missing", pc.index(column.is_null(), True).as_py(), None)
    if vectors.is_spark(column):
        return vectors.as_matrix(column, width)
    _refuse_nested(column, "Scores")
    if is_list(column):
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
    """Parse numbers that have decimal commas, Unicode minus signs, percent signs or brackets."""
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
    """Return the (n,) labels as they are written. A one-hot list gives the position of its 1."""
    _refuse_nested(column, "Labels")
    if is_list(column):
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
    if pc.all(pc.match_substring_regex(column.unique(), _ONE_HOT)).as_py():
        return hot_columns(numbers(column))
    return as_objects(column)


def as_objects(strings: pa.Array) -> NDArray[Any]:
    """Return text cells as an array of objects in which equal cells share one Python string."""
    encoded = strings.dictionary_encode()
    distinct = np.array(encoded.dictionary.to_pylist(), dtype=object)
    return np.asarray(distinct[encoded.indices.to_numpy()])


def count_distinct(column: pa.Array) -> int:
    """Return the number of distinct cells in a column, or 0 for a column of lists."""
    is_plain = not (pa.types.is_nested(column.type) or pa.types.is_null(column.type))
    return len(column.unique()) if is_plain else 0


def text(column: pa.Array) -> pa.Array:
    """Return the cells as text without surrounding spaces. Bytes must be valid UTF-8."""
    try:
        return pc.utf8_trim_whitespace(column.cast(pa.string()))
    except pa.ArrowNotImplementedError:
        raise InputError(f"A column must hold numbers or text, not {column.type}.") from None
    except pa.ArrowInvalid:
        for row, cell in enumerate(column.to_pylist()):
            if cell is not None and cell.decode(errors="ignore").encode() != cell:
                raise BadRow("Bytes must be text in UTF-8", row, cell[:40]) from None
        raise


def flag_cells(columns: Sequence[pa.Array]) -> NDArray[Any]:
    """Return (n, L) multi-label targets as written, from L columns or from one column of lists."""
    if len(columns) == 1 and is_list(lists := columns[0]):
        width = vectors.common_length(pc.list_value_length(lists).fill_null(0).to_numpy(), None)
        return np.asarray(lists.flatten().to_numpy(zero_copy_only=False)).reshape(-1, width)
    return np.column_stack([each.to_numpy(zero_copy_only=False) for each in columns])


def is_one_hot(rows: Floats) -> NDArray[np.bool_]:
    """Return, for each row, whether it consists of a single 1 and otherwise zeros."""
    return np.asarray(((rows == 1).sum(axis=1) == 1) & ((rows != 0).sum(axis=1) == 1))


def hot_columns(rows: Floats) -> NDArray[Any]:
    """Return the position of the 1 in each one-hot row. A single column is returned as it is."""
    if rows.shape[1] == 1:
        return rows[:, 0]
    if (bad := ~is_one_hot(rows)).any():
        rule = "One-hot labels must have one 1 in a row, and otherwise 0s"
        hint = f" If the file has several labels a row, see {MULTI_LABEL_OPTION}."
        raise BadRow(rule, int(bad.argmax()), rows[bad.argmax()].tolist()[:10], None, hint)
    return np.asarray(rows.argmax(axis=1))


def as_number(label: object) -> float | None:
    """Return the number that a label spells, or None. The labels true and false are 1 and 0."""
    text = str(label).lower()
    return float(_plain(text)) if is_number(text) else {"true": 1.0, "false": 0.0}.get(text)


@lru_cache(maxsize=2**17, typed=True)
def label_key(label: object) -> str:
    """Return a label in a normalised form, so that Cat equals cat and 1.0 equals 1."""
    number = as_number(label)
    return names.key(str(label).casefold()) if number is None else repr(number).removesuffix(".0")


def _is_percentage(text: str) -> bool:
    return text.endswith("%") and is_number(text[:-1].rstrip())


def _is_numeric(column: pa.Array) -> bool:
    return bool(pa.types.is_integer(column.type) or pa.types.is_floating(column.type))


def is_list(column: pa.Array) -> bool:
    """Return whether a column has one of Arrow's list types."""
    return isinstance(column, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray)


def _refuse_nested(column: pa.Array, what: str) -> None:
    if pa.types.is_nested(column.type.value_type if is_list(column) else column.type):
        raise InputError(f"{what} must be plain values, or one list of them, not {column.type}.")


def _floats(column: pa.Array) -> Floats:
    floats = column.cast(pa.float64(), safe=False)
    return np.asarray(floats.to_numpy(zero_copy_only=False))[:, None]


def _parses(cell: str) -> bool:
    return (is_number(cell) and cell.isascii()) or cell.lower() == "nan"


def _plain(number: str) -> str:
    return number.replace(",", ".").replace("\u2212", "-")
