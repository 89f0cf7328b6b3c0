"""Opening a table without the lines of text that are no rows, for a reader that may skip them."""

import csv
import io
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from calibayes.errors import InputError
from calibayes.io.tables import _DELIMITED, _JSON_LINES, Limit, Table, open_table, text_suffix
from calibayes.io.tables.delimited import open_delimited
from calibayes.io.tables.jsonlines import has_a_row_on_each_line, open_json_lines, parse_line
from calibayes.io.tables.layout import DELIMITERS, layout_of, squeeze_spaces
from calibayes.io.tables.text import Text, lines_of

_CHARACTERS_AT_ONCE = 2**20


class OddLine(NamedTuple):
    text: str
    reason: str


#: A line's number, and why it is no row, or None if a row starts there.
_Verdicts = Iterator[tuple[int, str | None]]


def open_without_odd_lines(
    path: Path, limit: Limit, encoding: str | None
) -> tuple[Table, list[OddLine]]:
    """Return the table of the lines that can be parsed, and the other lines."""
    suffix = text_suffix(path)
    if suffix not in (*_DELIMITED, *_JSON_LINES, ".json") or not path.stat().st_size:
        return open_table(path, limit, encoding), []
    text = Text.of_file(path, encoding)
    if suffix == ".json" and not has_a_row_on_each_line(text):
        return open_table(path, limit, encoding), []
    with text.open() as file:
        lines = list(lines_of(file))
    is_json = suffix not in _DELIMITED
    verdicts = list(_json_lines(lines) if is_json else _delimited_lines(lines, text))
    odd = [OddLine(lines[at - 1].rstrip("\r\n"), reason) for at, reason in verdicts if reason]
    if not (starts := [at for at, reason in verdicts if not reason]):
        raise InputError(odd[0].reason if odd else "There are no rows.")
    skipped = {at for at, reason in verdicts if reason}
    content = "".join(x for at, x in enumerate(lines, 1) if at not in skipped).encode()
    text = Text(partial(io.BytesIO, content), len(content), "utf-8", text.notes)
    table = open_json_lines(text) if is_json else open_delimited(text)
    return replace(table, place=lambda row: f"line {starts[row]}"), odd


def lacks_final_newline(path: Path, encoding: str | None) -> bool:
    """Return whether a delimited file ends within a line, as one that was cut short does."""
    if text_suffix(path) not in _DELIMITED:
        return False
    last = ""
    with Text.of_file(path, encoding).open() as file:
        while block := file.read(_CHARACTERS_AT_ONCE):
            last = block
    return not last.rstrip(" \t").endswith(("\n", "\r"))


def _json_lines(lines: list[str]) -> _Verdicts:
    for number, line in enumerate(lines, 1):
        try:
            if not line.isspace():
                parse_line(line, number)
                yield number, None
        except InputError as error:
            yield number, str(error)


def _delimited_lines(lines: list[str], text: Text) -> _Verdicts:
    layout = layout_of(text.first_lines(), DELIMITERS)
    delimiter, width, at = layout.delimiter, len(layout.columns), layout.first.line - 1
    while at < len(lines):
        rest = (squeeze_spaces(lines[each], delimiter) for each in range(at, len(lines)))
        reader = csv.reader(rest, delimiter=delimiter)
        try:
            cells = [cell.strip() for cell in next(reader)]
        except csv.Error:  # A cell is too long, which an open quote causes.
            cells = None
        fits = cells is not None and len(cells) >= width and not any(cells[width:])
        is_long = cells is None or reader.line_num > 1
        # A quote that is really closed ends a cell, so the strict dialect accepts the row.
        if is_long and not (fits and _is_closed(lines[at : at + reader.line_num], delimiter)):
            yield at + 1, f'Line {at + 1} opens a quote (") that takes in the next rows.'
            at += 1
            continue
        if cells and any(cells):
            ragged = f"Line {at + 1} has {len(cells)} cell(s), and the others {width}."
            yield at + 1, None if fits else ragged
        at += reader.line_num


def _is_closed(lines: list[str], delimiter: str) -> bool:
    try:
        next(csv.reader(lines, delimiter=delimiter, strict=True))
    except csv.Error:
        return False
    return True
