"""Fixed limits on the size of a score file, which no option changes. docs/files.md lists them."""

from enum import Enum

from calibayes.errors import InputError

#: A compressed file may unpack to this many bytes, or to this multiple of its size if that is
#: more. Real scores compress far less.
MAX_UNPACKED_BYTES, _MAX_COMPRESSION = 64_000_000, 100


class Maximum(Enum):
    """Each limit, as the largest allowed count and a description of what is counted."""

    # `apply` writes two columns per class, and ImageNet-21k has 21,843 classes.
    COLUMNS = 48_000, "columns"
    CLASSES = 300_000, "classes"  # The vocabulary of a language model fits this limit.
    LABELS = 100_000, "different labels"
    NAME = 1_000, "characters in the name of a class"
    ARRAY_TEXT = 500_000_000, "bytes in arrays of text"
    PARQUET_ROW = 10_000_000, "values in a row"
    WORKBOOK = 500_000_000, "bytes once unpacked"
    SHEET_ROWS = 2**20, "rows in a sheet"  # Excel allows no more rows in a sheet either.
    SHEET_CELLS = 20_000_000, "cells in a sheet, counting empty ones"
    SHEET_TEXT = 200_000_000, "characters in a sheet"

    def check(self, count: float, advice: str = "") -> None:
        """Raise InputError, ending with the `advice`, if a count exceeds this file size limit."""
        limit, what = self.value
        if count > limit:
            cause = f"The file has {count:,.0f} {what}, and the limit is {limit:,}."
            raise InputError(cause + advice)


def check_unpacked(unpacked: int, packed: int, advice: str) -> None:
    """Raise InputError if a compressed file unpacks to far more bytes than real scores would."""
    if unpacked > max(MAX_UNPACKED_BYTES, _MAX_COMPRESSION * packed):
        raise InputError(
            f"The file unpacks to more than {MAX_UNPACKED_BYTES:,} bytes and more than "
            f"{_MAX_COMPRESSION} times its packed size, which is the limit. {advice}"
        )
