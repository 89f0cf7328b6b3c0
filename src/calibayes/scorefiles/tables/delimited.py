"""CSV and TSV, as programs and spreadsheets write them.

The layout is worked out from the first lines, and Arrow then streams every cell as text. Lines are
counted only when an error has to name one.
"""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, reduce
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from calibayes.errors import InputError
from calibayes.scorefiles.cells import is_number
from calibayes.scorefiles.faults import ENCODING, ReadFault
from calibayes.scorefiles.tables.encoding import encoding_of
from calibayes.scorefiles.tables.layout import Row, TextLayout, layout_of, rows_of, squeeze_spaces
from calibayes.scorefiles.tables.table import Table

_SAMPLE_LINES = 100
_LONGEST_LINE = 2**21  # characters


def open_delimited(path: Path, given: str | None) -> Table:
    encoding = given or encoding_of(path)
    with _open_text(path, encoding) as file:
        lines = list(islice(iter(partial(file.readline, _LONGEST_LINE), ""), _SAMPLE_LINES))
    if any(len(line) == _LONGEST_LINE for line in lines):
        raise InputError(f"A line is longer than the limit of {_LONGEST_LINE:,} characters.")
    layout = layout_of(lines)
    if encoding == "cp1252" and not given:
        layout.notes.append(("It is not UTF-8, and was read as Windows-1252: see ", ENCODING, "."))
    text = _Text(path, encoding, layout)
    count = round(path.stat().st_size * len(lines) / len("".join(lines).encode(encoding)))
    return Table(text.batches, count, text.place, named=layout.named, notes=layout.notes)


@contextmanager
def _open_text(path: Path, encoding: str) -> Iterator[io.TextIOBase]:
    try:
        with path.open(encoding=encoding, newline="") as file:
            if file.read(1) != "\ufeff":  # a byte-order mark
                file.seek(0)
            yield file
    except UnicodeError:
        raise ReadFault(f"It cannot be decoded as {encoding}. See ", ENCODING, ".") from None


@dataclass(frozen=True)
class _Text:
    path: Path
    encoding: str
    layout: TextLayout

    def batches(self) -> Iterator[pa.RecordBatch]:
        empty = 0
        with _open_text(self.path, self.encoding) as file:
            for _ in range(self.layout.first.line - 1):
                file.readline()
            try:
                for block in _blocks(file):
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
        return table

    def _holds_rows(self, cell: str) -> bool:
        """Whether a cell of several lines is no text, but rows after a quote that was left open."""
        delimiter, first = self.layout.delimiter, self.layout.first.cells
        parts = [part for line in cell.splitlines() for part in line.split(delimiter)]
        numbers = sum(is_number(part.strip()) for part in parts)
        is_wide = cell.count(delimiter) >= len(first) - 1
        return len(cell.splitlines()) > 1 and is_wide and numbers >= sum(map(is_number, first))

    def _data_rows(self) -> Iterator[Row]:
        with _open_text(self.path, self.encoding) as file:
            rows = rows_of(file, self.layout.delimiter)
            yield from (row for row in rows if row.line >= self.layout.first.line)

    def _odd_row(self) -> str | None:
        width = len(self.layout.columns)
        for line, cells in self._data_rows():
            if any(map(self._holds_rows, cells)):
                return f'Line {line} opens a quote (") that takes in the next rows. Remove it.'
            if len(cells) != width:
                return f"Line {line} has {len(cells)} cell(s), and the others {width}."
        return None


def _count_lines(text: str) -> int:
    return max(text.count("\r"), text.count("\n")) + (not text.endswith(("\r", "\n")))


def _blocks(file: io.TextIOBase) -> Iterator[str]:
    """Runs of whole rows. Arrow's own streaming reader runs ahead without a bound on memory."""
    while block := file.read(2**22):
        parts = [block, file.readline(_LONGEST_LINE)]
        quotes = block.count('"') + parts[1].count('"')
        while quotes % 2 and len(parts) < 1000:  # within a quoted cell, or after a stray quote
            parts.append(file.readline(_LONGEST_LINE))
            quotes += parts[-1].count('"')
        yield "".join(parts)


def _without_blank_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    blanks = (pc.equal(pc.utf8_trim_whitespace(column), "") for column in reversed(batch.columns))
    last = next(blanks)
    if not pc.any(last).as_py():
        return batch
    return batch.filter(pc.invert(reduce(pc.and_, blanks, last)))
