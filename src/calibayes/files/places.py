"""Saying in which file, line and column a fault is."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from calibayes._errors import BadRow, InputError
from calibayes.files.tables import Table


@contextmanager
def naming(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


@contextmanager
def placing(
    table: Table, start: int, columns: Sequence[str], file: Path | None = None
) -> Iterator[None]:
    """For work on `columns` of the batch that begins at the row `start`."""
    try:
        yield
    except BadRow as bad:
        place = table.place(start + bad.row) + (f" of {file}" if file else "")
        if len(columns) == 1 or bad.column is not None:
            name = columns[bad.column or 0] if len(columns) > 1 else columns[0]
            place += f", column {name!r}," if table.named else f", column {name},"
        raise InputError(bad.at(place)) from None
