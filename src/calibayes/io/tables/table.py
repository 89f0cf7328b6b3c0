"""The table of Arrow batches into which every file format is read."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import pyarrow as pa
from numpy.typing import NDArray

from calibayes.errors import BadRow, InputError
from calibayes.io.faults import NoRows, ReadFault
from calibayes.io.limits import Maximum


def values_at_once(columns: int = 1) -> int:
    """Return the number of values per batch. Wide tables get more, as each column has overhead."""
    return max(2**19, 128 * columns)


@dataclass(frozen=True)
class Limit:
    """The maximum number of values to load into memory, and advice for a file that exceeds it."""

    values: float = math.inf
    advice: str = ""

    def check(self, values: float) -> None:
        """Raise InputError if the given number of values exceeds the limit."""
        if values > self.values:
            raise InputError(
                f"The file holds about {values:,.0f} values, and the limit for a file that is "
                f"loaded whole is {self.values:,.0f}. {self.advice}"
            )


@dataclass
class Table:
    """The rows of a file, as Arrow batches whose columns hold numbers, text or lists.

    Creating a table reads its first batch into `head`, and its column names into `names`.
    """

    #: Each call yields the table's non-empty batches from the beginning.
    batches: Callable[[], Iterator[pa.RecordBatch]]
    rows: int  # The number of rows, which is an estimate for a text file.
    #: Describes the position of a row for an error message, for example as "line 7".
    place: Callable[[int], str] = "row {} (counting from 0)".format
    named: bool = True  # False for a file without a header, whose columns are called 1, 2, ...
    of_arrays: bool = False  # True if each column is an array, whose name says what it holds.
    trusts_points: bool = True  # True if the point in 1.125 cannot be a thousands separator.
    classes: NDArray[Any] | None = None  # The class names, if the file stores them separately.
    list_names: NDArray[Any] | None = None  # The array `names`, if it has one name per score.
    is_ordered: bool = True  # False if the rows list their classes in different orders.
    scores: Sequence[str] = ()  # The names of the score columns, if they are already known.
    predicted: str | None = None  # The column of predicted labels, if `scores` is their confidence.
    has_options: bool = False  # True if the format says that each score belongs to an option.
    is_masked: bool = False  # True if the options that a row lacks have been masked.
    sequences: str | None = None  # If each row is a token, the column that names its sequence.
    axes: tuple[int, ...] = ()  # The leading axes of an array of tokens or pixels.
    categories: Sequence[str] = ()  # The columns that the format knows to be no groups.
    #: This is set if the table has both the options' scores and a confidence for each answer. It
    #: says why only the confidence can be calibrated, or is empty.
    reason_for_answers: str | None = None
    #: Remarks for the user on how the file was read. Reading the rows may add more.
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        batches = self.batches()
        self.head: pa.RecordBatch = next(batches, None)
        if self.head is None:
            raise NoRows
        self.names: list[str] = self.head.schema.names
        Maximum.COLUMNS.check(len(self.names))
        if len(set(self.names)) < len(self.names):
            [(twice, _)] = Counter(self.names).most_common(1)
            raise InputError(f"Two columns are called {twice!r}. Rename one of them.")
        self._first_pass: Iterator[pa.RecordBatch] | None = chain([self.head], batches)

    def numbered(self, most_rows: int = 2**31) -> Iterator[tuple[int, pa.RecordBatch]]:
        """Yield each batch of the table with the index of its first row.

        The first call reuses `head`, the batch that was read when the table was opened.
        """
        start, batches, self._first_pass = 0, self._first_pass or self.batches(), None
        for batch in batches:
            for row in range(0, len(batch), most_rows):
                yield start + row, batch.slice(row, most_rows)
            start += len(batch)

    def read(self, columns: Sequence[str]) -> pa.Table:
        """Load all rows of the given columns into memory."""
        return pa.Table.from_batches([batch.select(columns) for _, batch in self.numbered()])

    @contextmanager
    def locating(self, columns: Sequence[str], start: int = 0) -> Iterator[None]:
        """Add the line and column to any BadRow error that the block raises.

        The block works on the given `columns`, and its row 0 is row `start` of the table.
        """
        try:
            yield
        except BadRow as bad:
            fault = ReadFault(self.describe_error(bad, columns, start + bad.row))
            fault.row = start + bad.row
            raise fault from None

    def describe_error(self, bad: BadRow, columns: Sequence[str], row: int) -> str:
        """Return the message for an invalid value in the given row of one of the `columns`."""
        place = self.place(row)
        if len(columns) == 1 or bad.column is not None:
            name = columns[bad.column or 0] if len(columns) > 1 else columns[0]
            place += f", column {name!r}," if self.named else f", column {name},"
        return bad.at(place) + "".join(map(str, bad.advice))
