"""Reading CSV and TSV files as programs and spreadsheets write them.

The layout is inferred from the first lines, and Arrow then parses every cell as text. Lines are
counted only when an error message needs a line number.
"""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from calibayes.errors import InputError
from calibayes.io.cells import is_number
from calibayes.io.tables.layout import Row, TextLayout, layout_of, rows_of, squeeze_spaces
from calibayes.io.tables.table import Table, values_at_once
from calibayes.io.tables.text import Text, lines_of
from calibayes.storage.spreadsheets import ESCAPED

UNCLOSED_QUOTE = 'Line {} opens a quote (") that is not closed within its row.'
WRONG_WIDTH = "Line {} has {} cell(s), but the other rows have {}."

_ESCAPED_CELL = re.compile(r"'\s*[=+\-@]")


def open_delimited(text: Text, delimiter: str = "", has_header: bool = False) -> Table:
    """Open delimited text as a table of strings, and infer the delimiter unless it is given."""
    lines = text.first_lines()
    layout = layout_of(lines, delimiter, has_header)
    layout.notes.extend(text.notes)
    rows, count = _Rows(text, layout), text.estimate_lines(lines)
    is_comma = layout.delimiter == ","
    return Table(
        rows.batches, count, rows.place, layout.named, trusts_points=is_comma, notes=layout.notes
    )


@dataclass(frozen=True)
class _Rows:
    """The data rows of delimited text whose layout is known."""

    text: Text
    layout: TextLayout

    def batches(self) -> Iterator[pa.RecordBatch]:
        empty = 0
        with self.text.open() as file:
            for _ in range(self.layout.first.line - 1):
                file.readline()
            try:
                for block in _blocks(file, 8 * values_at_once(len(self.layout.columns))):
                    for batch in self._parse(block).to_batches():
                        filled = _without_blank_rows(batch)
                        empty += len(batch) - len(filled)
                        yield from filter(len, [filled])
            except pa.ArrowInvalid as error:
                cause = self._first_malformed_row() or f"The text cannot be parsed ({error})."
                raise InputError(cause) from None
        if empty:
            self.layout.notes.append(f"Skipped {empty:,} row(s) of empty cells.")

    def place(self, row: int) -> str:
        return f"line {next(islice(self._data_rows(), row, None)).line}"

    def _parse(self, block: str) -> pa.Table:
        block = squeeze_spaces(block, self.layout.delimiter)
        try:
            return self._parse_strictly(block)
        except pa.ArrowInvalid:
            return self._parse_strictly(self._without_trailing_cells(block))

    def _without_trailing_cells(self, block: str) -> str:
        """Return CSV text without the empty cells that some programs add beyond the header."""
        delimiter, width = self.layout.delimiter, len(self.layout.columns)
        rows = csv.reader(io.StringIO(block, newline=""), delimiter=delimiter)
        try:
            csv.writer(text := io.StringIO(), delimiter=delimiter).writerows(
                cells if "".join(cells[width:]).strip() else cells[:width] for cells in rows
            )
        except csv.Error as error:
            raise pa.ArrowInvalid(str(error)) from None
        return text.getvalue()

    def _parse_strictly(self, block: str) -> pa.Table:
        delimiter, columns = self.layout[:2]

        def on_malformed_row(row: pyarrow.csv.InvalidRow) -> str:
            return "error" if row.text.replace(delimiter, "").strip() else "skip"

        table = pyarrow.csv.read_csv(
            pa.BufferReader(block.encode()),
            pyarrow.csv.ReadOptions(column_names=columns, block_size=2**30),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter, newlines_in_values=True, invalid_row_handler=on_malformed_row
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(columns, pa.string())),
        )
        if '"' in block and _count_lines(block) > len(table):
            long = (each.filter(pc.match_substring_regex(each, "[\r\n]")) for each in table.columns)
            if any(self._holds_rows(cell) for each in long for cell in each.to_pylist()):
                raise pa.ArrowInvalid("a quote is left open")
        if _ESCAPED_CELL.search(block):
            plain = [pc.replace_substring_regex(each, ESCAPED, r"\1") for each in table.columns]
            return pa.table(plain, names=columns)
        return table

    def _holds_rows(self, cell: str) -> bool:
        """Return whether a multi-line cell contains whole rows because a quote was not closed."""
        delimiter, first = self.layout.delimiter, self.layout.first.cells
        parts = [part for line in cell.splitlines() for part in line.split(delimiter)]
        numbers = sum(is_number(part.strip()) for part in parts)
        is_wide = cell.count(delimiter) >= len(first) - 1
        return len(cell.splitlines()) > 1 and is_wide and numbers >= sum(map(is_number, first))

    def _data_rows(self) -> Iterator[Row]:
        rows = rows_of(self.text.lines(), self.layout.delimiter)
        return (row for row in rows if row.line >= self.layout.first.line)

    def _first_malformed_row(self) -> str | None:
        width = len(self.layout.columns)
        for line, cells in self._data_rows():
            if any(map(self._holds_rows, cells)):
                return f"{UNCLOSED_QUOTE.format(line)} Close or remove the quote."
            if len(cells) < width or any(cells[width:]):
                return WRONG_WIDTH.format(line, len(cells), width)
        return None


def _count_lines(text: str) -> int:
    return max(text.count("\r"), text.count("\n")) + (not text.endswith(("\r", "\n")))


def _blocks(file: IO[str], characters: int) -> Iterator[str]:
    """Yield the text in blocks of whole rows. Arrow's own streaming reader has no memory bound."""
    while block := file.read(characters):
        lines = lines_of(file)
        parts = [block, next(lines, "")]
        quotes = block.count('"') + parts[1].count('"')
        while quotes % 2 and len(parts) < 1000:  # The block may end inside a quoted cell.
            parts.append(next(lines, ""))
            quotes += parts[-1].count('"')
        yield "".join(parts)


def _without_blank_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    is_blank = None
    for place in reversed(range(batch.num_columns)):
        here = pc.equal(pc.utf8_trim_whitespace(batch.column(place)), "")
        is_blank = here if is_blank is None else pc.and_(is_blank, here)
        if not pc.any(is_blank).as_py():
            return batch
    return batch.filter(pc.invert(is_blank))
