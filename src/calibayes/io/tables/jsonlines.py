"""Reading JSON Lines and JSON arrays, in which each row is an object or a list of scores.

Every cell becomes text, as in a CSV file, so a column's JSON type may vary between rows. Arrow's
own JSON reader rejects such files.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

import pyarrow as pa

from calibayes.errors import InputError, explaining
from calibayes.io import names
from calibayes.io.limits import Maximum
from calibayes.io.tables.table import Limit, Table, values_at_once
from calibayes.io.tables.text import MAX_LINE_LENGTH, Text

_CHARACTERS_AT_ONCE = 2**25
_CHARACTERS_IN_A_VALUE = 10
_SAMPLE_ROWS = 100
_SPARK_KEYS = {"type", "size", "indices", "values"}

_Cells = dict[str, str | None]
_as_json = json.JSONEncoder(ensure_ascii=False).encode


def open_json_lines(text: Text) -> Table:
    """Open JSON Lines as a table of strings, with one row for each non-blank line."""

    def place(row: int) -> str:
        return f"line {next(islice(_filled_lines(text), row, None))[0]}"

    def read_rows() -> Iterator[_Cells]:
        return (parse_line(line, number) for number, line in _filled_lines(text))

    return _table(read_rows, text.estimate_lines(text.first_lines()), place, text)


def parse_line(line: str, number: int) -> _Cells:
    """Return the cells of one line of JSON Lines, or raise InputError."""
    try:
        return _cells(json.loads(line))
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", error)
        raise InputError(f"Line {number} must be one whole JSON object ({cause}).") from None


def open_json(text: Text, limit: Limit) -> Table:
    """Open a .json file. JSON Lines are streamed, and an array of rows is loaded whole."""
    if has_a_row_on_each_line(text):
        return open_json_lines(text)
    limit.check(text.size / _CHARACTERS_IN_A_VALUE)
    with text.open() as file:
        content = file.read()
    requirement = "The file must be a JSON array of rows, or JSON Lines"
    with explaining(requirement, ValueError, RecursionError):
        rows = list(map(_cells, _rows_in(json.loads(content))))
    return _table(lambda: rows, len(rows), "row {} (counting from 0)".format, text)


def has_a_row_on_each_line(text: Text) -> bool:
    """Return whether text is JSON Lines: its first line is a JSON value, and more lines follow."""
    with text.open() as file:
        lines = (x for x in iter(lambda: file.readline(MAX_LINE_LENGTH), "") if not x.isspace())
        first, second = next(lines, ""), next(lines, "")
    try:
        json.loads(first)
    except (ValueError, RecursionError):
        return False
    return bool(second)


def _rows_in(document: Any) -> list[Any]:
    """Return the rows of a JSON array, of an object of columns, or of a service's response."""
    if isinstance(document, list) and list(map(type, document)) == [list, list, dict]:
        document = {"predictions": document[0], "label_ids": document[1]}  # from Trainer.predict
    if isinstance(document, dict):
        if columns := _columns_in(document):
            return [dict(zip(columns, x, strict=True)) for x in zip(*columns.values(), strict=True)]
        if not any(isinstance(each, list | dict) for each in document.values()):
            return [document]
        others = [x for x in document if x != "predictions" and isinstance(document[x], list)]
        document = None if others else document.get("predictions")
    if not isinstance(document, list):
        raise ValueError("it holds a single object. In pandas, write it with orient='records'.")
    return document


def _columns_in(document: dict[str, Any]) -> dict[str, list[Any]]:
    """Return an object's lists if they are columns: a list of scores per row, and the labels."""
    lists = {key: value for key, value in document.items() if isinstance(value, list) and value}
    outputs = [x for x in lists if names.key(x) in names.SCORES or names.key(x) in names.PREDICTED]
    scores = [key for key in outputs if isinstance(lists[key][0], list)]
    if not scores or not any(names.key(key) in names.LABELS for key in lists):
        return {}
    if any(
        isinstance(x, str) for key in lists if names.key(key) in names.LABELS for x in lists[key]
    ):
        return {}  # Names beside the scores of a service's response are its classes.
    count = len(lists[scores[0]])
    if odd := [key for key in lists if len(lists[key]) != count]:
        raise ValueError(
            f"{scores[0]!r} has {count} rows, but {odd[0]!r} has {len(lists[odd[0]])}."
        )
    return lists


def _table(
    read_rows: Callable[[], Iterable[_Cells]], count: int, place: Callable[[int], str], text: Text
) -> Table:
    table = Table(lambda: _batches(read_rows(), place), count, place, notes=text.notes)
    orders = set(map(tuple, islice(read_rows(), min(_SAMPLE_ROWS, len(table.head)))))
    table.is_ordered = len(orders) == len(set(map(frozenset, orders)))
    return table


def _filled_lines(text: Text) -> Iterator[tuple[int, str]]:
    return (each for each in enumerate(text.lines(), 1) if not each[1].isspace())


def _batches(source: Iterable[_Cells], place: Callable[[int], str]) -> Iterator[pa.RecordBatch]:
    """Yield JSON rows as batches. The first batch defines the columns, and a row may omit any."""
    columns: _Cells = {}
    rows, length, is_first = [], 0, True
    for row, cells in enumerate(source):
        rows.append(cells)
        if not cells.keys() <= columns.keys():
            if not is_first:
                new = next(key for key in cells if key not in columns)
                raise InputError(
                    f"{place(row).capitalize()} has the key {new!r}, which the first rows lack. "
                    "Add that key to the first row, where its value may be null."
                )
            Maximum.COLUMNS.check(len(columns := columns | cells))
        length += sum(map(len, filter(None, cells.values())))
        if len(rows) * len(columns) > values_at_once(len(columns)) or length > _CHARACTERS_AT_ONCE:
            yield _batch(rows, columns)
            rows, length, is_first = [], 0, False
    if rows and columns:
        yield _batch(rows, columns)


def _batch(rows: list[_Cells], columns: _Cells) -> pa.RecordBatch:
    try:
        records = pa.array(rows, pa.struct(dict.fromkeys(columns, pa.string())))
    except UnicodeError:
        raise InputError("The JSON has an invalid Unicode escape, such as \\ud800.") from None
    return pa.RecordBatch.from_struct_array(records)


def _cells(row: Any) -> _Cells:
    """Return a JSON row as text cells. A nested "probs": {"cat": 0.9} gives a column probs_cat."""
    if isinstance(row, list) and row:
        row = {"scores": row}
    if not isinstance(row, dict):
        raise ValueError("a row is neither an object nor a list of scores")
    cells: _Cells = {}
    for key, value in row.items():
        if not isinstance(value, dict):
            cells[key] = _as_text(value)
        elif "values" in value and value.keys() <= _SPARK_KEYS:
            cells[key] = _spark_vector(value)
        else:
            cells |= {f"{key}_{inner}": _as_text(each) for inner, each in value.items()}
    return cells


def _as_text(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    return repr(value) if type(value) in (int, float) else _as_json(value)


def _spark_vector(vector: dict[str, Any]) -> str:
    """Return a dense or sparse Spark vector in the text form that Spark prints."""
    if vector.get("size") is None:
        return _as_json(vector["values"])
    return f"({vector['size']},{vector.get('indices')},{vector['values']})"
