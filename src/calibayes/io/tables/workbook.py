"""Reading Excel's .xlsx files. A sheet is converted to CSV text, and then read like a CSV file."""

import csv
import io
import warnings
import zipfile
from pathlib import Path
from typing import Any

from calibayes.errors import InputError
from calibayes.io.limits import Maximum, check_unpacked
from calibayes.io.tables.delimited import open_delimited
from calibayes.io.tables.table import Table
from calibayes.io.tables.text import Text

_ADVICE = "Save the sheet as CSV."

_Rows = list[tuple[Any, ...]]


def open_workbook(path: Path, has_header: bool) -> Table:
    """Open the first sheet of a workbook that contains data as a table of strings."""
    try:
        rows, notes = _first_filled_sheet(path)
    except (InputError, PermissionError):
        raise
    except Exception as error:  # openpyxl raises errors of zipfile, of XML parsers and of its own.
        raise InputError(f"The workbook is damaged or password-protected ({error}).") from None
    used = sorted({place for row in rows for place, cell in enumerate(row) if cell is not None})
    Maximum.SHEET_CELLS.check(len(rows) * len(used), f" {_ADVICE}")
    writer, length = csv.writer(text := io.StringIO()), 0
    for row in rows:
        length += writer.writerow([row[place] if place < len(row) else None for place in used])
        Maximum.SHEET_TEXT.check(length, f" {_ADVICE}")
    return open_delimited(Text.of_string(text.getvalue(), notes), ",", has_header)


def _first_filled_sheet(path: Path) -> tuple[_Rows, list[str]]:
    """Return the rows of the first visible sheet with numbers, or else of the first with text."""
    from openpyxl import load_workbook

    with path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # openpyxl warns about styles, which do not matter here.
        unpacked = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
        check_unpacked(unpacked, path.stat().st_size, _ADVICE)
        Maximum.WORKBOOK.check(unpacked, f" {_ADVICE}")
        book = load_workbook(file, read_only=True, data_only=True, keep_links=False)
        sheets = [each for each in book.worksheets if each.sheet_state == "visible"]
        title, rows = "", []
        for sheet in sheets:
            found = _rows(sheet)
            if any(isinstance(cell, int | float) for row in found for cell in row[1:]):
                title, rows = sheet.title, found
                break
            if not any(rows):
                title, rows = sheet.title, found
    return rows, [f"Read the sheet {title!r}."] if len(sheets) > 1 else []


def _rows(sheet: Any) -> _Rows:
    sheet.reset_dimensions()  # The size that a sheet declares is often wrong.
    rows, cells = [], 0
    for row in sheet.iter_rows(values_only=True):
        rows.append(row)
        cells += len(row)
        Maximum.SHEET_ROWS.check(len(rows))
        Maximum.SHEET_CELLS.check(cells, f" {_ADVICE}")
    return rows
