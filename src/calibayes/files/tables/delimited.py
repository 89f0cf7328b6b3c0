"""CSV and TSV, as programs and spreadsheets write them.

The layout is worked out from the first lines, and Arrow then streams every cell as text. Lines are
counted only when an error has to name one.
"""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial, reduce
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from calibayes._errors import InputError
from calibayes.files import names
from calibayes.files.cells import is_number
from calibayes.files.tables.table import Limit, Table

_DELIMITERS = ",;\t| "
_SAMPLE_LINES = 100
_LONGEST_LINE = 2**21  # characters


class _Row(NamedTuple):
    line: int  # where it starts, counting from 1
    cells: list[str]


def open_delimited(path: Path, limit: Limit) -> Table:
    encoding = _encoding(path)
    lines = _first_lines(path, encoding)
    delimiter = max(_DELIMITERS, key=partial(_fit, lines))
    rows = list(_rows(lines, delimiter))
    if not rows:
        raise InputError("There are no rows.")
    width = _usual_width(rows)
    header, start = _header_and_start(rows, width)
    if start == len(rows):
        raise InputError("There are no rows under the header.")

    columns = _column_names(header.cells, width) if header else list(map(str, range(1, width + 1)))
    top = header or rows[start]
    notes = [] if header else ["There is no header."]
    if top is not rows[0]:
        notes.append(f"Took what is above line {top.line} for a title.")
    if encoding == "cp1252":
        notes.append("It is not UTF-8, so it was read as Windows-1252.")
    text = _Text(path, encoding, delimiter, rows[start].line, columns)
    per_line = len("".join(lines).encode(encoding)) / len(lines)
    count = round(path.stat().st_size / per_line)
    return Table(text.batches, count, text.place, named=bool(header), notes=tuple(notes))


@dataclass(frozen=True)
class _Text:
    path: Path
    encoding: str
    delimiter: str
    first_line: int
    columns: list[str]

    def batches(self) -> Iterator[pa.RecordBatch]:
        def on_odd_row(row: pyarrow.csv.InvalidRow) -> str:
            return "error" if row.text.replace(self.delimiter, "").strip() else "skip"

        with self.path.open(encoding=self.encoding, newline="") as file:
            for _ in range(self.first_line - 1):
                file.readline()
            options = (
                pyarrow.csv.ReadOptions(column_names=self.columns, block_size=2**30),
                pyarrow.csv.ParseOptions(
                    delimiter=self.delimiter,
                    newlines_in_values=True,
                    invalid_row_handler=on_odd_row,
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(self.columns, pa.string())),
            )
            try:
                for block in _blocks(file):
                    table = pyarrow.csv.read_csv(pa.BufferReader(block.encode()), *options)
                    yield from filter(len, map(_without_blank_rows, table.to_batches()))
            except (pa.ArrowInvalid, UnicodeError) as error:
                raise InputError(self._odd_row() or f"It cannot be parsed ({error}).") from None

    def place(self, row: int) -> str:
        return f"line {next(islice(self._data_rows(), row, None)).line}"

    def _data_rows(self) -> Iterator[_Row]:
        with self.path.open(encoding=self.encoding, errors="replace", newline="") as file:
            yield from (row for row in _rows(file, self.delimiter) if row.line >= self.first_line)

    def _odd_row(self) -> str | None:
        for line, cells in self._data_rows():
            if len(cells) != len(self.columns):
                return f"Line {line} has {len(cells)} cell(s), and the others {len(self.columns)}."
        return None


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


def _encoding(path: Path) -> str:
    with path.open("rb") as file:
        encoding = json.detect_encoding(file.read(4))  # by the byte-order mark or the zero bytes
    if encoding != "utf-8":
        return encoding
    with suppress(UnicodeDecodeError), path.open(encoding=encoding, newline="") as text:
        while text.read(2**20):
            pass
        return encoding
    return "cp1252"


def _first_lines(path: Path, encoding: str) -> list[str]:
    with path.open(encoding=encoding, errors="replace", newline="") as file:
        lines = list(islice(iter(partial(file.readline, _LONGEST_LINE), ""), _SAMPLE_LINES))
    if any("\0" in line or "\ufffd" in line for line in lines[:3]):
        raise InputError("This is not text, whatever its name says.")
    if any(len(line) == _LONGEST_LINE for line in lines):
        raise InputError(f"A line is longer than the limit of {_LONGEST_LINE:,} characters.")
    return lines


def _rows(lines: Iterator[str] | Sequence[str], delimiter: str) -> Iterator[_Row]:
    """The rows that are not blank."""
    reader, line = csv.reader(lines, delimiter=delimiter), 1
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                yield _Row(line, stripped)
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"Line {line} cannot be parsed ({error}). Is a quote left open?") from None


def _fit(lines: Sequence[str], delimiter: str) -> tuple[float, bool]:
    """The share of the text that the delimiter parts into numbers, and whether it parts any."""
    try:
        rows = list(_rows(lines[-20:], delimiter))
    except InputError:
        return 0, False
    cells = [cell for row in rows for cell in row.cells]
    if not rows or (delimiter == " " and len({len(row.cells) for row in rows[-3:]}) > 1):
        return 0, False
    parts = len(cells) > len(rows)
    return sum(len(cell) + 1 for cell in cells if is_number(cell)) / sum(map(len, lines)), parts


def _usual_width(rows: Sequence[_Row]) -> int:
    return Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]


def _header_and_start(rows: Sequence[_Row], width: int) -> tuple[_Row | None, int]:
    """The header, if any, and the index of the first row of data. What is above them is a title."""

    def spans(row: _Row) -> bool:  # R gives its row names no heading
        return len(row.cells) >= width - 1 and (width == 1 or any(row.cells[1:] or [width == 2]))

    for index, row in enumerate(rows[:20]):
        if spans(row) and _are_names(row.cells) and not _repeats(row, rows[index + 1 :]):
            return row, index + 1
    start = next((i for i, row in enumerate(rows) if any(map(is_number, row.cells))), None)
    if start is None:  # names alone, as in a file of labels
        return None, 0
    # A title may hold a number too, but then the header follows it.
    for index in range(min(start + 5, len(rows) - 1), max(start - 2, -1), -1):
        row = rows[index]
        above_are_odd = all(
            len(each.cells) != width or not spans(each) for each in rows[start:index]
        )
        if spans(row) and above_are_odd and not any(map(is_number, row.cells)):
            return row, index + 1
    return None, start


def _are_names(cells: Sequence[str]) -> bool:
    """Whether the cells have a usual name among them, or are pandas' 0, 1, 2, ..."""
    numbers = [cell for cell in cells if is_number(cell)]
    if any(names.key(cell) in names.USUAL for cell in cells):
        return len(numbers) < 2 or not any(re.search(r"[.,]\d{3}", cell) for cell in numbers)
    return len(numbers) > 1 and numbers == list(map(str, range(len(numbers))))


def _repeats(row: _Row, later: Sequence[_Row]) -> bool:
    """Whether the row is data after all, as when a class is called "target"."""
    return any(
        cell == other and names.key(cell) in names.USUAL
        for each in later
        if each.cells != row.cells
        for cell, other in zip(row.cells, each.cells, strict=False)
    )


def _column_names(header: Sequence[str], width: int) -> list[str]:
    cells = [header[0].removeprefix("#").strip() or "index", *header[1:]]
    cells = ["index", *cells] if len(cells) == width - 1 else cells
    if len(cells) != width:
        raise InputError(f"The header has {len(cells)} cells, and the rows under it {width}.")
    return [cell or f"Unnamed: {number}" for number, cell in enumerate(cells)]
