"""`Layout`: where each row lies in scores that have leading axes, such as tokens or pixels."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import Indices
from calibayes.data.containers import ArrayLike, Table, as_table, count_axes, is_list, to_numpy
from calibayes.data.features import named_columns
from calibayes.errors import BadRow, InputError

#: The label of a position that is left out, as in PyTorch's losses and in transformers.
IGNORED = -100

Shape = tuple[int, ...]

_FILLERS = {"f": np.nan, "i": IGNORED, "b": False, "u": 0}  # Text is filled with "".


@dataclass(frozen=True, eq=False)
class Layout:
    """The positions of a user's scores, and which of them are rows.

    A position is one token or pixel, and a sequence is one entry of the first axis, such as a text
    or an image. The default layout is that of plain rows, and changes nothing.
    """

    shapes: list[Shape] | None = None  # the shape of each sequence, without the axis of the classes
    shape: Shape | None = None  # The shape of the leading axes, unless the sequences differ.
    kept: Indices | None = None  # The flat number of each row's position, unless all are rows.

    @classmethod
    def of(cls, values: ArrayLike, trailing: int) -> tuple[Self, NDArray[Any]]:
        """Join the leading axes of an array, or of a list of sequences, into one axis.

        Return the layout and the joined values. The last `trailing` axes are left as they are.
        """
        if not is_list(values):
            array = to_numpy(values)
            leading, last = (
                array.shape[: array.ndim - trailing],
                array.shape[array.ndim - trailing :],
            )
            return cls([leading[1:]] * len(array), leading), array.reshape(
                math.prod(leading), *last
            )
        parts = [_sequence(each, number) for number, each in enumerate(values)]
        axes = max((part.ndim for part in parts), default=trailing) - trailing
        shapes = [part.shape[:axes] if part.size else (0,) * axes for part in parts]
        if len(lasts := {part.shape[axes:] for part in parts if part.size}) > 1:
            first, second, *_ = sorted(lasts)
            raise InputError(
                f"All sequences must have the same classes, but their last axes are {first} and "
                f"{second}. If the classes are on each sequence's first axis, move them to its "
                "last, with np.moveaxis(scores, 0, -1)."
            )
        flat = [part.reshape(-1, *part.shape[axes:]) for part in parts if part.size]
        layout = cls(shapes, (len(shapes), *shapes[0]) if len(set(shapes)) == 1 else None)
        return layout, np.concatenate(flat) if flat else np.empty((0,) * (1 + trailing))

    @cached_property
    def ends(self) -> Indices:
        """The flat number of the position that follows each sequence."""
        return np.cumsum([math.prod(each) for each in self.shapes or ()], dtype=np.int64)

    @property
    def size(self) -> int:
        """The number of positions."""
        return int(self.ends[-1:].sum())

    @cached_property
    def sequences(self) -> Indices:
        """The number of each row's sequence."""
        numbers = np.arange(len(self.ends)).repeat(np.diff(self.ends, prepend=0))
        return np.asarray(self.rows_of(numbers))

    def keeping(self, is_row: NDArray[np.bool_]) -> Self:
        """Return the layout in which only the marked positions are rows."""
        return self if is_row.all() else replace(self, kept=np.flatnonzero(is_row))

    def rows_of(self, flat: ArrayLike) -> ArrayLike:
        """Select the rows from values that have one entry for each position."""
        return flat if self.kept is None else _take(flat, self.kept)

    def column(self, values: ArrayLike, what: str) -> ArrayLike:
        """Return a value for each row, given one for each position or one for each sequence."""
        if values is None or self.shapes is None:
            return values
        if not (axes := count_axes(values := as_table(values))):
            raise InputError(f"Expected {what} to be an array, not a single value.")
        given, flat = Layout.of(values if axes > 1 else _cells(values), 0)
        flat = values if hasattr(values, "iloc") and values.ndim == 1 else flat
        count = len(self.shapes)
        if given.shapes == self.shapes or given.shape == (self.size,):
            return self.rows_of(flat)
        if given.shape in ((count,), (count, 1)):
            return _take(flat, self.sequences)
        each = f"each of the {count} " + ("rows" if self.shape == (count,) else "sequences")
        also = "" if self.shape == (count,) else f", or one for each position ({self.describe()})"
        raise InputError(f"Expected {what} with a value for {each}{also}, not {given.describe()}.")

    def columns(self, given: ArrayLike, argument: str) -> ArrayLike:
        """Apply `column` to each column of a data frame or a dict. Errors name the `argument`."""
        if given is None or self.shapes is None:
            return given
        named = named_columns(given, None, argument)
        return {name: self.column(x, f"{argument}[{name!r}]") for name, x in named.items()}

    def groups(self, given: ArrayLike = None) -> ArrayLike:
        """Return each row's group, which is its sequence unless the user has named groups.

        The rows of a single sequence get no group, so that their serial dependence is measured.
        """
        if given is not None or not any(self.shapes or ()):
            return self.column(given, "groups")
        return self.sequences if np.ptp(self.sequences) else None

    def restored(self, results: NDArray[Any]) -> NDArray[Any]:
        """Arrange the rows' results like the scores: as an array, or as a list of sequences.

        A position that is no row gets NaN, False, -100 or an empty string, by the results' type.
        """
        if self.shapes is None:
            return results
        last = results.shape[1:]
        if self.kept is not None:
            filler = _FILLERS.get(results.dtype.kind, "")
            rows, results = results, np.full((self.size, *last), filler, results.dtype)
            results[self.kept] = rows
        if self.shape is not None:
            return results.reshape(*self.shape, *last)
        parts = zip(np.split(results, self.ends[:-1]), self.shapes, strict=True)
        return [part.reshape(*shape, *last) for part, shape in parts]  # type: ignore[return-value]

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Make an error about a row name the row's position in the user's scores."""
        try:
            yield
        except BadRow as error:
            if self.shapes is None:
                raise
            flat = error.row if self.kept is None else int(self.kept[error.row])
            sequence = int(self.ends.searchsorted(flat, "right"))
            shape = self.shapes[sequence]
            within = np.unravel_index(flat - self.ends[sequence] + math.prod(shape), shape)
            place = f"position {[sequence, *map(int, within)]}" if shape else f"row {flat}"
            raise InputError(error.at(place) + "".join(map(str, error.advice))) from None

    def describe(self) -> str:
        """Return the shape as a phrase for messages."""
        if self.shape is not None:
            return f"the shape {self.shape}"
        return f"{len(self.ends)} sequences with {self.size} positions in total"


def _sequence(values: ArrayLike, number: int) -> NDArray[Any]:
    try:
        return _cells(values)
    except ValueError:
        raise InputError(
            f"Sequence {number} must be an array, with rows of equal length."
        ) from None


def _cells(values: ArrayLike) -> NDArray[Any]:
    """Return values as an array, in which a number or NaN beside text keeps its type."""
    if not is_list(values):
        return to_numpy(values)
    array = to_numpy(list(values))
    is_mixed = array.dtype.kind == "U" and array.ndim == 1 and set(map(type, values)) != {str}
    return np.array(values, object) if is_mixed else array


def _take(values: ArrayLike, rows: Indices) -> ArrayLike:
    """Select rows, and keep the column names of a table and the name and type of a series."""
    if isinstance(values, Table):
        return replace(values, values=values.values[rows])
    if hasattr(values, "iloc"):
        return values.iloc[rows]
    return [values[row] for row in rows] if is_list(values) else to_numpy(values)[rows]
