"""The most that a score file may hold, whatever its user allows. docs/files.md lists these."""

from enum import Enum

from calibayes.errors import InputError


class Most(Enum):
    # `apply` writes two columns for a class, and ImageNet-21k has 21,843 classes.
    COLUMNS = 48_000, "columns"
    CLASSES = 300_000, "classes"  # in an array or a list; a language model's vocabulary fits
    LABELS = 100_000, "different labels"
    NAME = 1_000, "characters in the name of a class"
    ARRAY_TEXT = 500_000_000, "bytes in arrays of text"
    PARQUET_ROW = 10_000_000, "values in a row"
    WORKBOOK = 500_000_000, "bytes once unpacked"
    SHEET_ROWS = 2**20, "rows in a sheet"  # as in Excel
    SHEET_CELLS = 20_000_000, "cells in a sheet, counting empty ones"
    SHEET_TEXT = 200_000_000, "characters in a sheet"

    def check(self, count: float, advice: str = "") -> None:
        most, what = self.value
        if count > most:
            raise InputError(f"It has {count:,.0f} {what}, and the limit is {most:,}.{advice}")


#: Past this many bytes, a file may unpack to only so many times its size. Scores shrink far less.
FREELY_UNPACKED, MOST_SHRINKING = 64_000_000, 100


def check_unpacked(unpacked: int, packed: int, advice: str) -> None:
    if unpacked > max(FREELY_UNPACKED, MOST_SHRINKING * packed):
        raise InputError(
            f"It unpacks to more than {FREELY_UNPACKED:,} bytes, and then the limit is "
            f"{MOST_SHRINKING} times its packed size. {advice}"
        )
