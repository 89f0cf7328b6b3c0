"""What every format is read into."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
from numpy.typing import NDArray

from calibayes.errors import BadRow, InputError
from calibayes.io.faults import Message, NoRows, ReadFault
from calibayes.io.limits import Most


def values_at_once(columns: int = 1) -> int:
    """The size of a batch. Each column costs time in each batch, so a wide table's are larger."""
    return max(2**19, 128 * columns)


@dataclass(frozen=True)
class Limit:
    """The most values that may be held in memory, and the caller's advice for a larger file."""

    values: float = math.inf
    advice: str = ""

    def check(self, values: float) -> None:
        if values > self.values:
            raise InputError(
                f"It holds about {values:,.0f} values, and the limit for a file that is read whole "
                f"is {self.values:,.0f}. {self.advice}"
            )


@dataclass
class Table:
    """Columns of numbers, of text that may spell them, or of lists. `head` is the first batch."""

    batches: Callable[[], Iterator[pa.RecordBatch]]  # each call starts again; none is empty
    rows: int  # an estimate, for text
    place: Callable[[int], str] = "row {} (counting from 0)".format
    named: bool = True  # if not, the columns are called 1, 2, ...
    of_arrays: bool = False  # a column's name is then an array's, and declares what it holds
    trusts_points: bool = True  # its format makes a point in 1.125 a decimal point
    classes: NDArray[Any] | None = None
    list_names: NDArray[Any] | None = None  # an array `names` as long as a row of scores
    is_ordered: bool = True  # if not, the rows list their classes in different orders
    #: The columns of scores, where these are known already. With `predicted`, its confidence.
    scores: Sequence[str] = ()
    predicted: str | None = None
    notes: list[Message] = field(default_factory=list)  # reading the rows may add to them

    def __post_init__(self) -> None:
        batches = self.batches()
        self.head: pa.RecordBatch = next(batches, None)
        if self.head is None:
            raise NoRows
        self.names: list[str] = self.head.schema.names
        Most.COLUMNS.check(len(self.names))
        if len(set(self.names)) < len(self.names):
            [(twice, _)] = Counter(self.names).most_common(1)
            raise InputError(f"Two columns are called {twice!r}. Rename one.")
        self._first_pass: Iterator[pa.RecordBatch] | None = chain([self.head], batches)

    def numbered(self, most_rows: int = 2**31) -> Iterator[tuple[int, pa.RecordBatch]]:
        """Each batch, after the number of its first row. The first call reads on from `head`."""
        start, batches, self._first_pass = 0, self._first_pass or self.batches(), None
        for batch in batches:
            for row in range(0, len(batch), most_rows):
                yield start + row, batch.slice(row, most_rows)
            start += len(batch)

    def read(self, columns: Sequence[str]) -> pa.Table:
        return pa.Table.from_batches([batch.select(columns) for _, batch in self.numbered()])

    @contextmanager
    def locating(
        self, columns: Sequence[str], start: int = 0, file: Path | None = None
    ) -> Iterator[None]:
        """Name the line and column of a bad row, in work on `columns` from the row `start` on."""
        try:
            yield
        except BadRow as bad:
            place = self.place(start + bad.row) + (f" of {file}" if file else "")
            if len(columns) == 1 or bad.column is not None:
                name = columns[bad.column or 0] if len(columns) > 1 else columns[0]
                place += f", column {name!r}," if self.named else f", column {name},"
            raise ReadFault(bad.at(place), *bad.advice) from None
