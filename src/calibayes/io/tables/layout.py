"""Working out a text file's delimiter, title and header from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from calibayes.errors import InputError
from calibayes.io import names
from calibayes.io.cells import is_number, is_score
from calibayes.io.faults import Message, NoRows
from calibayes.io.limits import Most
from calibayes.storage.spreadsheets import unescape_formula

DELIMITERS = ",;\t| "


class Row(NamedTuple):
    line: int  # where it starts, counting from 1
    cells: list[str]


class TextLayout(NamedTuple):
    delimiter: str
    columns: list[str]
    named: bool
    first: Row  # of data
    notes: list[Message]


def layout_of(lines: Sequence[str], delimiters: str, has_header: bool = False) -> TextLayout:
    delimiter = max(delimiters, key=partial(_delimiter_score, lines))
    rows = list(rows_of(lines, delimiter))
    if not rows:
        raise InputError("There are no rows.")
    Most.COLUMNS.check(width := _usual_width(rows), " Save the scores as one array, in an .npz.")
    header, start = _first_full_row(rows) if has_header else _header_and_start(rows, width)
    if start == len(rows):
        raise NoRows(rows[-1].cells)
    if header and _have_spare_cells(header, rows[start:], width):
        width = len(header.cells)

    columns = _column_names(header.cells, width) if header else list(map(str, range(1, width + 1)))
    notes: list[Message] = [] if header else [("There is no header.",)]
    if (top := header or rows[start]) is not rows[0]:
        notes.append((f"Took what is above line {top.line} for a title.",))
    return TextLayout(delimiter, columns, bool(header), rows[start], notes)


def squeeze_spaces(text: str, delimiter: str) -> str:
    """Where spaces part the cells, a run of them is one, and NumPy's # before a header is none."""
    if delimiter != " ":
        return text
    return re.sub(r" +", " ", re.sub(r"(?m)^ *(# )?|(?<! ) ++(?=\r?$)", "", text))


def rows_of(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    """The rows that are not blank."""
    squeezed, line = (squeeze_spaces(each, delimiter) for each in lines), 1
    reader = csv.reader(squeezed, delimiter=delimiter)
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                yield Row(line, stripped)
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"Line {line} cannot be parsed ({error}). Is a quote left open?") from None


def _delimiter_score(lines: Sequence[str], delimiter: str) -> tuple[float, bool]:
    """The share of the text that the delimiter parts into numbers, and whether it parts any."""
    try:
        rows = list(rows_of(lines[-20:], delimiter))
    except InputError:
        return 0, False
    cells = [cell for row in rows for cell in row.cells]
    if not rows or (delimiter == " " and len({len(row.cells) for row in rows[-3:]}) > 1):
        return 0, False
    if delimiter == " " and all(row.cells[0].endswith((",", ";")) for row in rows):
        return 0, False  # the space only follows the delimiter
    parts = len(cells) > len(rows) and delimiter != " "  # names have spaces too
    return sum(len(cell) + 1 for cell in cells if is_score(cell)) / sum(map(len, lines)), parts


def _usual_width(rows: Sequence[Row]) -> int:
    return Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]


def _first_full_row(rows: Sequence[Row]) -> tuple[Row, int]:
    """And the index of the next. A header may lack its first cell, and a title has only that."""
    first = next((index for index, row in enumerate(rows) if any(row.cells[1:])), 0)
    return rows[first], first + 1


def _header_and_start(rows: Sequence[Row], width: int) -> tuple[Row | None, int]:
    """The header, if any, and the index of the first row of data. What is above them is a title."""

    # Rows may end in empty cells that the header lacks, and R gives its row names no heading.
    fewest = min(width - 1, max(_filled_width(row.cells) for row in rows))

    def spans(row: Row) -> bool:
        return len(row.cells) >= fewest and (width == 1 or any(row.cells[1:]))

    for index, row in enumerate(rows[:20]):
        # Further down, a row such as 1, 2, 3 is data.
        is_late = any(len(x.cells) == width and is_number(x.cells[-1]) for x in rows[:index])
        is_header = spans(row) and not is_late and _are_names(row.cells)
        if is_header and not _repeats(row, rows[index + 1 :]):
            return row, index + 1
    start = next((i for i, row in enumerate(rows) if any(map(is_score, row.cells))), None)
    if start is None:  # names alone, as in a file of labels
        return None, 0
    # A title may hold a number too, but then the header follows it.
    for index in range(min(start + 5, len(rows) - 1), max(start - 2, -1), -1):
        row = rows[index]
        above_are_odd = all(len(x.cells) != width or not spans(x) for x in rows[start:index])
        if spans(row) and above_are_odd and not any(map(is_score, row.cells)):
            return row, index + 1
    return None, start


def _filled_width(cells: Sequence[str]) -> int:
    return next((place for place in range(len(cells), 0, -1) if cells[place - 1]), 0)


def _have_spare_cells(header: Row, rows: Sequence[Row], width: int) -> bool:
    """Whether the rows are longer than the header only by delimiters at their ends."""
    count = len(header.cells)
    if count >= width or any(any(row.cells[count:]) for row in rows):
        return False
    # R's numbered rows, with a last column that is empty, look the same.
    are_numbered = len(rows) > 2 and all(row.cells[0] == str(i) for i, row in enumerate(rows, 1))
    first = header.cells[0]
    return not (
        are_numbered and (names.key(first) in names.SCORES or names.class_in(first) != first)
    )


def _are_names(cells: Sequence[str]) -> bool:
    """Whether the cells have a usual name among them, or are numbered from 0 or 1."""
    numbers = [cell for cell in cells if is_number(cell)]
    if any(names.key(cell) in names.USUAL for cell in cells):
        return len(numbers) < 2 or not any(re.search(r"[.,]\d{3}", cell) for cell in numbers)
    counts = (list(map(str, range(start, start + len(numbers)))) for start in (0, 1))
    return len(numbers) > 1 and numbers in counts


def _repeats(row: Row, later: Sequence[Row]) -> bool:
    """Whether the row is data after all, as when a class is called "target"."""
    usual = [(i, cell) for i, cell in enumerate(row.cells) if names.key(cell) in names.USUAL]
    others = (each.cells for each in later if each.cells != row.cells)
    return any(cells[i : i + 1] == [cell] for cells in others for i, cell in usual)


def _column_names(header: Sequence[str], width: int) -> list[str]:
    cells = [header[0].removeprefix("#").strip() or "index", *header[1:]]
    cells = cells if any(cells[width:]) else cells[:width]
    cells = ["index", *cells] if len(cells) == width - 1 else cells
    if len(cells) != width:
        raise InputError(f"The header has {len(cells)} cells, and the rows under it {width}.")
    return [unescape_formula(cell) or f"Unnamed: {number}" for number, cell in enumerate(cells)]
