"""Opening a text file without its malformed lines, so that the monitor can use the other rows."""

import csv
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from calibayes.errors import InputError
from calibayes.io.tables import (
    DELIMITED,
    TEXT,
    Limit,
    Table,
    open_json_text,
    open_table,
    text_suffix,
)
from calibayes.io.tables.delimited import UNCLOSED_QUOTE, WRONG_WIDTH, open_delimited
from calibayes.io.tables.jsonlines import has_a_row_on_each_line, parse_line
from calibayes.io.tables.layout import layout_of, squeeze_spaces
from calibayes.io.tables.text import Text
from calibayes.io.tables.tokens import with_token_rows

_CHARACTERS_AT_ONCE = 2**20


#: Pairs of a line number and the reason why that line is malformed, or None if it starts a row.
_Verdicts = Iterator[tuple[int, str | None]]


def open_without_odd_lines(
    path: Path, limit: Limit, encoding: str | None
) -> tuple[Table, list[tuple[str, str]]]:
    """Return a table of a file's well-formed lines, and each other line with its error."""
    suffix = text_suffix(path)
    text = Text.of_file(path, encoding) if suffix in TEXT and path.stat().st_size else None
    if not text or (suffix == ".json" and not has_a_row_on_each_line(text)):
        return open_table(path, limit, encoding), []
    lines, is_json = list(text.lines()), suffix not in DELIMITED
    verdicts = list(_json_lines(lines) if is_json else _delimited_lines(lines, text))
    odd = [(lines[at - 1].rstrip("\r\n"), reason) for at, reason in verdicts if reason]
    if not (starts := [at for at, reason in verdicts if not reason]):
        raise InputError(odd[0][1] if odd else "The file has no rows.")
    skipped = {at for at, reason in verdicts if reason}
    content = "".join(x for at, x in enumerate(lines, 1) if at not in skipped)
    text = Text.of_string(content, text.notes)
    table = open_json_text(text, path, limit) if is_json else open_delimited(text)
    return with_token_rows(replace(table, place=lambda row: f"line {starts[row]}")), odd


def lacks_final_newline(path: Path, encoding: str | None) -> bool:
    """Return whether a CSV file ends without a newline, as a truncated file usually does."""
    if text_suffix(path) not in DELIMITED:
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
    layout = layout_of(text.first_lines())
    delimiter, width, at = layout.delimiter, len(layout.columns), layout.first.line - 1
    while at < len(lines):
        rest = (squeeze_spaces(lines[each], delimiter) for each in range(at, len(lines)))
        reader = csv.reader(rest, delimiter=delimiter)
        try:
            cells = [cell.strip() for cell in next(reader)]
        except csv.Error:  # An unclosed quote makes a cell exceed the length limit.
            cells = None
        fits = cells is not None and len(cells) >= width and not any(cells[width:])
        is_long = cells is None or reader.line_num > 1
        # A row may span several lines only if strict CSV parsing finds its quotes closed.
        if is_long and not (fits and _is_closed(lines[at : at + reader.line_num], delimiter)):
            yield at + 1, UNCLOSED_QUOTE.format(at + 1)
            at += 1
            continue
        if cells and any(cells):
            yield at + 1, None if fits else WRONG_WIDTH.format(at + 1, len(cells), width)
        at += reader.line_num


def _is_closed(lines: list[str], delimiter: str) -> bool:
    try:
        next(csv.reader(lines, delimiter=delimiter, strict=True))
    except csv.Error:
        return False
    return True
