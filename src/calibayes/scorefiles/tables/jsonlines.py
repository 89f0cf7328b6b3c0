"""JSON Lines: an object for each row.

Every cell becomes text, as in a CSV, so a column may change its JSON type from line to line.
"""

import json
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

import pyarrow as pa

from calibayes.errors import InputError
from calibayes.scorefiles.limits import Most
from calibayes.scorefiles.tables.table import Table, values_at_once
from calibayes.scorefiles.tables.text import Text, lines_of

_CHARACTERS_AT_ONCE = 2**25
_SPARK_KEYS = {"type", "size", "indices", "values"}

_Cells = dict[str, str | None]
_as_json = json.JSONEncoder(ensure_ascii=False).encode


def open_json_lines(text: Text) -> Table:
    def place(row: int) -> str:
        return f"line {next(islice(_filled_lines(text), row, None))[0]}"

    rows = text.estimate_lines(lines := text.first_lines())
    table = Table(partial(_batches, text), rows, place, notes=text.notes)
    orders = {tuple(_cells(line, at)) for at, line in enumerate(lines, 1) if not line.isspace()}
    table.is_ordered = len(orders) == len(set(map(frozenset, orders)))
    return table


def _filled_lines(text: Text) -> Iterator[tuple[int, str]]:
    with text.open() as file:
        yield from (each for each in enumerate(lines_of(file), 1) if not each[1].isspace())


def _batches(text: Text) -> Iterator[pa.RecordBatch]:
    """The keys of the first batch are the columns. A row need not have them all."""
    columns: _Cells = {}
    rows, length, is_first = [], 0, True
    for number, line in _filled_lines(text):
        rows.append(cells := _cells(line, number))
        if not cells.keys() <= columns.keys():
            if not is_first:
                new = next(key for key in cells if key not in columns)
                raise InputError(
                    f"Line {number} has the key {new!r}, which the first lines lack. "
                    "Add it to the first line, where it may be null."
                )
            Most.COLUMNS.check(len(columns := columns | cells))
        length += len(line)
        if len(rows) * len(columns) > values_at_once(len(columns)) or length > _CHARACTERS_AT_ONCE:
            yield _batch(rows, columns)
            rows, length, is_first = [], 0, False
    if rows and columns:
        yield _batch(rows, columns)


def _batch(rows: list[_Cells], columns: _Cells) -> pa.RecordBatch:
    try:
        records = pa.array(rows, pa.struct(dict.fromkeys(columns, pa.string())))
    except UnicodeError:
        raise InputError("It has an escape, such as \\ud800, that is no character.") from None
    return pa.RecordBatch.from_struct_array(records)


def _cells(line: str, number: int) -> _Cells:
    """An object within the row, as in "probs": {"cat": 0.9}, gives columns such as probs_cat."""
    cells: _Cells = {}
    try:
        row = json.loads(line)
        if isinstance(row, list) and row and isinstance(row[0], dict | list):
            row = {"scores": row}  # a classifier's list of labels and scores
        if not isinstance(row, dict):
            raise ValueError("it is no object")
        for key, value in row.items():
            if not isinstance(value, dict):
                cells[key] = _as_text(value)
            elif "values" in value and value.keys() <= _SPARK_KEYS:
                cells[key] = _spark_vector(value)
            else:
                cells |= {f"{key}_{inner}": _as_text(each) for inner, each in value.items()}
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", error)
        raise InputError(f"Line {number} must be one whole JSON object ({cause}).") from None
    return cells


def _as_text(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    return repr(value) if type(value) in (int, float) else _as_json(value)


def _spark_vector(vector: dict[str, Any]) -> str:
    """As Spark itself prints it."""
    if vector.get("size") is None:
        return _as_json(vector["values"])
    return f"({vector['size']},{vector.get('indices')},{vector['values']})"
