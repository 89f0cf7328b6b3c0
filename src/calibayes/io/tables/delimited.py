"""CSV and TSV, as programs and spreadsheets write them.

The layout is worked out from the first lines, and Arrow then streams every cell as text. Lines are
counted only when an error has to name one.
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
from calibayes.io.tables.layout import (
    DELIMITERS,
    Row,
    TextLayout,
    layout_of,
    rows_of,
    squeeze_spaces,
)
from calibayes.io.tables.table import Table, values_at_once
from calibayes.io.tables.text import Text, lines_of
from calibayes.storage.spreadsheets import ESCAPED

_ESCAPED_CELL = re.compile(r"'\s*[=+\-@]")


def open_delimited(text: Text, delimiters: str = DELIMITERS, has_header: bool = False) -> Table:
    lines = text.first_lines()
    layout = layout_of(lines, delimiters, has_header)
    layout.notes.extend(text.notes)
    rows, count = _Rows(text, layout), text.estimate_lines(lines)
    return Table(
        rows.batches,
        count,
        rows.place,
        named=layout.named,
        trusts_points=layout.delimiter == ",",
        notes=layout.notes,
    )


@dataclass(frozen=True)
class _Rows:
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
                raise InputError(self._odd_row() or f"It cannot be parsed ({error}).") from None
        if empty:
            self.layout.notes.append((f"Skipped {empty:,} row(s) of empty cells.",))

    def place(self, row: int) -> str:
        return f"line {next(islice(self._data_rows(), row, None)).line}"

    def _parse(self, block: str) -> pa.Table:
        try:
            return self._parse_even(block)
        except pa.ArrowInvalid:
            return self._parse_even(self._without_spare_cells(block))

    def _without_spare_cells(self, block: str) -> str:
        """Some programs end a row with delimiters that the header does not have."""
        delimiter, width = self.layout.delimiter, len(self.layout.columns)
        lines = io.StringIO(squeeze_spaces(block, delimiter), newline="")
        rows = csv.reader(lines, delimiter=delimiter)
        try:
            csv.writer(text := io.StringIO(), delimiter=delimiter).writerows(
                cells if "".join(cells[width:]).strip() else cells[:width] for cells in rows
            )
        except csv.Error as error:
            raise pa.ArrowInvalid(str(error)) from None
        return text.getvalue()

    def _parse_even(self, block: str) -> pa.Table:
        delimiter, columns = self.layout[:2]

        def on_odd_row(row: pyarrow.csv.InvalidRow) -> str:
            return "error" if row.text.replace(delimiter, "").strip() else "skip"

        table = pyarrow.csv.read_csv(
            pa.BufferReader(squeeze_spaces(block, delimiter).encode()),
            pyarrow.csv.ReadOptions(column_names=columns, block_size=2**30),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter, newlines_in_values=True, invalid_row_handler=on_odd_row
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
        """Whether a cell of several lines is no text, but rows after a quote that was left open."""
        delimiter, first = self.layout.delimiter, self.layout.first.cells
        parts = [part for line in cell.splitlines() for part in line.split(delimiter)]
        numbers = sum(is_number(part.strip()) for part in parts)
        is_wide = cell.count(delimiter) >= len(first) - 1
        return len(cell.splitlines()) > 1 and is_wide and numbers >= sum(map(is_number, first))

    def _data_rows(self) -> Iterator[Row]:
        with self.text.open() as file:
            rows = rows_of(lines_of(file), self.layout.delimiter)
            yield from (row for row in rows if row.line >= self.layout.first.line)

    def _odd_row(self) -> str | None:
        width = len(self.layout.columns)
        for line, cells in self._data_rows():
            if any(map(self._holds_rows, cells)):
                return f'Line {line} opens a quote (") that takes in the next rows. Remove it.'
            if len(cells) < width or any(cells[width:]):
                return f"Line {line} has {len(cells)} cell(s), and the others {width}."
        return None


def _count_lines(text: str) -> int:
    return max(text.count("\r"), text.count("\n")) + (not text.endswith(("\r", "\n")))


def _blocks(file: IO[str], characters: int) -> Iterator[str]:
    """Runs of whole rows. Arrow's own streaming reader runs ahead without a bound on memory."""
    while block := file.read(characters):
        lines = lines_of(file)
        parts = [block, next(lines, "")]
        quotes = block.count('"') + parts[1].count('"')
        while quotes % 2 and len(parts) < 1000:  # within a quoted cell, or after a stray quote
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
