"""Inferring the delimiter, title and header of a CSV file from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from calibayes.errors import InputError
from calibayes.io import forecast_names, names
from calibayes.io.cells import is_number, is_score
from calibayes.io.faults import NoRows
from calibayes.io.limits import Maximum
from calibayes.storage.spreadsheets import unescape_formula

_DELIMITERS = ",;\t| "
_IN_THOUSANDS = re.compile(r"-?\d{1,3}([.\s]\d{3})+,\d+")  # as in 1.479,8


class Row(NamedTuple):
    """The cells of one row of delimited text, and its position in the file."""

    line: int  # The line on which the row starts, counting from 1.
    cells: list[str]


class TextLayout(NamedTuple):
    """The delimiter and column names of delimited text, and where its data begins."""

    delimiter: str
    columns: list[str]
    named: bool  # False if the file has no header.
    first: Row  # The first row of data.
    notes: list[str]


def layout_of(lines: Sequence[str], delimiter: str = "", has_header: bool = False) -> TextLayout:
    """Infer the delimiter, header and first data row of a CSV file, unless they are given."""
    delimiter = delimiter or max(_DELIMITERS, key=partial(_delimiter_score, lines))
    rows = list(rows_of(lines, delimiter))
    if not rows:
        raise InputError("The file has no rows.")
    Maximum.COLUMNS.check(width := _usual_width(rows), " Save the scores as one array, in an .npz.")
    header, start = _first_full_row(rows) if has_header else _header_and_start(rows, width)
    if start == len(rows):
        raise NoRows(rows[-1].cells)
    if header and _have_trailing_delimiters(header, rows[start:], width):
        width = len(header.cells)

    columns = _column_names(header.cells, width) if header else list(map(str, range(1, width + 1)))
    notes = [] if header else ["The file has no header."]
    if (top := header or rows[start]) is not rows[0]:
        notes.append(f"Skipped the text above line {top.line} as a title.")
    return TextLayout(delimiter, columns, bool(header), rows[start], notes)


def squeeze_spaces(text: str, delimiter: str) -> str:
    """In space-delimited text, collapse runs of spaces and remove the # of a NumPy header."""
    if delimiter != " ":
        return text
    return re.sub(r" +", " ", re.sub(r"(?m)^ *(# )?|(?<! ) ++(?=\r?$)", "", text))


def rows_of(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    """Parse lines of delimited text, and yield the non-blank rows with their cells stripped."""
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
    """Rate a possible CSV delimiter, mainly by how much of the text it splits into numbers."""
    try:
        rows = list(rows_of(lines[-20:], delimiter))
    except InputError:
        return 0, False
    cells = [cell for row in rows for cell in row.cells]
    if not rows or (delimiter == " " and len({len(row.cells) for row in rows[-3:]}) > 1):
        return 0, False
    if delimiter == " " and all(row.cells[0].endswith((",", ";")) for row in rows):
        return 0, False  # The real delimiter is the comma or semicolon before the space.
    parts = len(cells) > len(rows) and delimiter != " "  # A space may be part of a name.
    numbers = (cell for cell in cells if is_score(cell) or _IN_THOUSANDS.fullmatch(cell))
    return sum(len(cell) + 1 for cell in numbers) / sum(map(len, lines)), parts


def _usual_width(rows: Sequence[Row]) -> int:
    return Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]


def _first_full_row(rows: Sequence[Row]) -> tuple[Row, int]:
    """Return the first CSV row with too many cells to be a title, and the next row's index."""
    first = next((index for index, row in enumerate(rows) if any(row.cells[1:])), 0)
    return rows[first], first + 1


def _header_and_start(rows: Sequence[Row], width: int) -> tuple[Row | None, int]:
    """Return a CSV file's header or None, and the index of its first data row, after any title."""
    # The header may be shorter than rows that end in empty cells or start with R's row names.
    min_width = min(width - 1, max(_filled_width(row.cells) for row in rows))

    def spans(row: Row) -> bool:
        return len(row.cells) >= min_width and (width == 1 or any(row.cells[1:]))

    for index, row in enumerate(rows[:20]):
        # A row such as 1,2,3 can be a header only if no row of numbers comes before it.
        is_late = any(len(x.cells) == width and is_number(x.cells[-1]) for x in rows[:index])
        if not spans(row) or is_late:
            continue
        later = rows[index + 1 :]
        if _are_names(row.cells) and not _repeats(
            row, later, lambda x: names.key(x) in names.USUAL
        ):
            return row, index + 1
        is_of_forecasts = forecast_names.is_header(row.cells, is_first=not index)
        if is_of_forecasts and not _repeats(row, later, lambda x: bool(x) and not is_score(x)):
            return row, index + 1
    start = next((i for i, row in enumerate(rows) if any(map(is_score, row.cells))), None)
    if start is None:  # The file contains no numbers, as in a list of labels.
        return None, 0
    # The first number may belong to a title, in which case the header comes shortly after it.
    for index in range(min(start + 5, len(rows) - 1), max(start - 2, -1), -1):
        row = rows[index]
        above_are_odd = all(len(x.cells) != width or not spans(x) for x in rows[start:index])
        if spans(row) and above_are_odd and not any(map(is_score, row.cells)):
            return row, index + 1
    return None, start


def _filled_width(cells: Sequence[str]) -> int:
    return next((place for place in range(len(cells), 0, -1) if cells[place - 1]), 0)


def _have_trailing_delimiters(header: Row, rows: Sequence[Row], width: int) -> bool:
    """Return whether the rows are longer than the header only because of trailing delimiters."""
    count = len(header.cells)
    if count >= width or any(any(row.cells[count:]) for row in rows):
        return False
    # A file from R with numbered row names and an empty last column has the same shape.
    are_numbered = len(rows) > 2 and all(row.cells[0] == str(i) for i, row in enumerate(rows, 1))
    first = header.cells[0]
    return not (
        are_numbered and (names.key(first) in names.SCORES or names.class_in(first) != first)
    )


def _are_names(cells: Sequence[str]) -> bool:
    """Return whether cells look like a header: a known column name, or numbers from 0 or 1."""
    numbers = [cell for cell in cells if is_number(cell)]
    if any(names.key(cell) in names.USUAL for cell in cells):
        return len(numbers) < 2 or not any(re.search(r"[.,]\d{3}", cell) for cell in numbers)
    counts = (list(map(str, range(start, start + len(numbers)))) for start in (0, 1))
    return len(numbers) > 1 and numbers in counts


def _repeats(row: Row, later: Sequence[Row], is_name: Callable[[str], bool]) -> bool:
    """Return whether a supposed column name recurs in later rows, and so is data, not a header."""
    usual = [(i, cell) for i, cell in enumerate(row.cells) if is_name(cell)]
    others = (each.cells for each in later if each.cells != row.cells)
    return any(cells[i : i + 1] == [cell] for cells in others for i, cell in usual)


def _column_names(header: Sequence[str], width: int) -> list[str]:
    cells = [header[0].removeprefix("#").strip() or "index", *header[1:]]
    cells = cells if any(cells[width:]) else cells[:width]
    cells = ["index", *cells] if len(cells) == width - 1 else cells
    if len(cells) != width:
        raise InputError(f"The header has {len(cells)} cells, but the data rows have {width}.")
    return [unescape_formula(cell) or f"Unnamed: {number}" for number, cell in enumerate(cells)]
