"""What every format is read into."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pyarrow as pa
from numpy.typing import NDArray

from calibayes._errors import InputError

VALUES_AT_ONCE = 2**19


@dataclass(frozen=True)
class Limit:
    """The most values that may be held in memory."""

    values: float = math.inf

    def check(self, values: float) -> None:
        if values > self.values:
            raise InputError(
                f"It holds about {values:,.0f} values, and the limit for a file that is read whole "
                f"is {self.values:,.0f}. Use a sample of its rows, or raise --max-values. "
                "`apply` streams CSV, Parquet and .npy files of any size."
            )


@dataclass(frozen=True)
class Table:
    """Columns of numbers, of text that may spell numbers, or of lists."""

    batches: Callable[[], Iterator[pa.RecordBatch]]  # each call starts again; none is empty
    rows: int  # an estimate, for text
    place: Callable[[int], str] = "row {} (counting from 0)".format
    named: bool = True  # if not, the columns are called 1, 2, ...
    of_arrays: bool = False  # a column's name is then an array's, and declares what it holds
    classes: NDArray[Any] | None = None
    notes: list[str] = field(default_factory=list)  # reading the rows may add to them

    def numbered(self) -> Iterator[tuple[int, pa.RecordBatch]]:
        """Each batch, after the number of its first row."""
        start = 0
        for batch in self.batches():
            yield start, batch
            start += len(batch)

    @cached_property
    def head(self) -> pa.RecordBatch:
        head = next(self.batches(), None)
        if head is None:
            raise InputError("There are no rows.")
        names = head.schema.names
        if len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise InputError(f"Two columns are called {twice!r}. Rename one.")
        return head
