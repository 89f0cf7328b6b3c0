"""Feature columns, and the ways to cut one into cells: ranges of numbers, and categories."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from itertools import repeat
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import Floats, Indices
from calibayes.data.containers import ArrayLike, refuse_repeats, to_numpy
from calibayes.errors import BadRow, InputError, suggest

#: Maps each column's name to its (n,) values. Numbers are floats, with NaN for a missing one. Other
#: values are strings in an array of objects, with `MISSING` for a missing one.
Features: TypeAlias = Mapping[str, NDArray[Any]]

MISSING = "(missing)"
#: The ways in which programs write a missing value. pandas also reads these words as missing.
MISSING_WORDS = frozenset(
    ["", "nan", "NaN", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "None", "NaT", MISSING]
)

_FLAGS = {"false": "0", "true": "1"}
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d")


def named_columns(given: ArrayLike, rows: int | None, argument: str) -> dict[str, ArrayLike]:
    """Return the columns of a dict, a data frame or a named series. Errors name the `argument`."""
    if given is None:
        return {}
    if len(getattr(given, "shape", ())) == 1 and getattr(given, "name", None) is not None:
        given = {given.name: given}
    if not isinstance(given, Mapping) and not hasattr(given, "columns"):
        example = f'{argument}={{"region": regions}}'
        raise InputError(f"The argument `{argument}` must name its columns, as in {example}.")
    names = list(
        given if isinstance(given, Mapping) else getattr(given, "column_names", given.columns)
    )
    refuse_repeats(map(str, names))
    for name in names if rows is not None else ():
        if (shape := getattr(given[name], "shape", None) or to_numpy(given[name]).shape) != (rows,):
            raise InputError(f"{argument}[{name!r}] must have the shape ({rows},), not {shape}.")
    return {str(name): given[name] for name in names}


def checked_features(
    given: ArrayLike, rows: int, wanted: Collection[str] | None = None
) -> Features:
    """Validate a user's feature columns, or only the `wanted` ones if all of those are given.

    A pandas column of the type "category" is never numeric, and a duration becomes seconds.
    """
    columns = named_columns(given, rows, "features")
    names = wanted if wanted is not None and set(wanted) <= set(columns) else columns
    return {name: _typed(columns[name]) for name in names}


def _typed(column: ArrayLike) -> NDArray[Any]:
    if str(getattr(column, "dtype", "")) == "category":
        coded: Any = getattr(column, "array", column)  # The code of a missing value is -1.
        texts = np.append(as_text(np.asarray(coded.categories)), [MISSING])
        return np.asarray(texts[coded.codes])
    cells = np.array(column, object) if isinstance(column, list | tuple) else to_numpy(column)
    if cells.dtype.kind in "iuf":
        return cells.astype(np.float64)
    if cells.dtype.kind == "m":
        return np.asarray(cells / np.timedelta64(1, "s"))
    if cells.dtype != object or any(isinstance(each, str | bool | np.bool_) for each in cells):
        return as_text(cells)
    try:
        return as_numbers(as_text(cells), "")
    except InputError:
        return as_text(cells)


def as_text(cells: NDArray[Any]) -> NDArray[np.object_]:
    """Return a column's values as text that does not depend on the format they came in.

    For example, 7.0 becomes "7", TRUE becomes "true", and a time at midnight becomes its date.
    """
    values = (cells.astype(str) if cells.dtype.kind in "fmM" else cells).tolist()
    known = {each: _cell_as_text(each) for each in set(map(str, values))}
    return np.array([MISSING if x is None else known[str(x)] for x in values], dtype=object)


def _cell_as_text(cell: str) -> str:
    if (text := cell.strip()) in MISSING_WORDS:
        return MISSING
    if text.lower() in _FLAGS:
        return text.lower()
    if _ISO_TIME.match(text):
        with suppress(ValueError, OverflowError):
            time = datetime.fromisoformat(text)
            time = time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time
            return str(time).removesuffix(" 00:00:00")
    return text.removesuffix(".0") if text.lstrip("-").removesuffix(".0").isdigit() else text


def _as_converted(category: str) -> str:
    """Return a category as it reads after a program has taken it for a number: 7 for 007."""
    if re.fullmatch(r"\d{1,15}(\.\d+)?", category):
        return _cell_as_text(str(float(category)))
    return _FLAGS.get(category, category)


def as_numbers(cells: NDArray[Any], name: str) -> Floats:
    """Return a feature column as floats, or raise BadRow for a value that is not a number."""
    if cells.dtype != object:
        return cells
    numbers = np.full(len(cells), np.nan)
    for row in np.flatnonzero(cells != MISSING).tolist():
        try:
            numbers[row] = float(_FLAGS.get(cells[row], cells[row]))
        except ValueError:
            raise BadRow(f"The feature {name!r} must be a number", row, cells[row]) from None
    return numbers


def numbered_values(column: NDArray[Any]) -> tuple[NDArray[Any], Indices]:
    """Return a column's distinct values in sorted order, and each row's place among them."""
    if column.dtype != object:
        return np.unique(column, return_inverse=True)
    values = column.tolist()
    places = {value: at for at, value in enumerate(sorted(set(values)))}
    return np.array(list(places), object), np.fromiter(map(places.get, values), np.int64)


def column_of(features: Features, name: str) -> NDArray[Any]:
    """Return the feature column that a model needs, or raise InputError if it was not given."""
    if name not in features:
        hint = suggest(name, features) if features else "Pass it with features=."
        raise InputError(f"The model needs the feature {name!r}. {hint}")
    return features[name]


@dataclass(frozen=True, eq=False)
class Ranges:
    """A numeric column cut at ascending edges. An edge belongs to the range above it.

    The last cell holds the missing values.
    """

    name: str
    edges: Floats

    @property
    def size(self) -> int:
        """The number of cells."""
        return len(self.edges) + 2

    def cells(self, features: Features) -> Indices:
        """Return the number of the range that each row's value lies in."""
        values = as_numbers(column_of(features, self.name), self.name)
        return np.where(np.isnan(values), self.size - 1, self.edges.searchsorted(values, "right"))

    def describe(self, cell: int) -> str:
        """Return the condition that defines a cell, such as "30 <= age < 40"."""
        if cell == self.size - 1:
            return f"{self.name} is missing"
        if not len(self.edges):
            return f"{self.name} is not missing"
        low = f"{self.edges[cell - 1]:.10g} <= " if cell else ""
        high = f" < {self.edges[cell]:.10g}" if cell < len(self.edges) else ""
        return f"{low}{self.name}{high}" if high or not cell else f"{self.name} >= {low[:-4]}"


@dataclass(frozen=True, eq=False)
class Categories:
    """A column whose listed values each have a cell. The last cell holds all other values."""

    name: str
    values: NDArray[Any]  # Distinct strings, or distinct floats for a column of numeric codes.

    @property
    def size(self) -> int:
        """The number of cells."""
        return len(self.values) + 1

    def cells(self, features: Features) -> Indices:
        """Return the position of each row's value among the categories."""
        column = column_of(features, self.name)
        if self.values.dtype.kind == "f":
            column = as_numbers(column, self.name)
        elif column.dtype != object:
            column = as_text(column)
        places = map(self._places.get, column.tolist(), repeat(len(self.values)))
        return np.fromiter(places, np.int64, len(column))

    @cached_property
    def _places(self) -> dict[Any, int]:
        """Each value's position. A code such as 007 is also found as 7, unless that is unclear."""
        places = {x: at for at, x in enumerate(self.values.tolist())}
        converted = {x: _as_converted(x) for x in places if isinstance(x, str)}
        counts = Counter(converted.values())
        return {new: places[x] for x, new in converted.items() if counts[new] == 1} | places

    def describe(self, cell: int) -> str:
        """Return the condition that defines a cell, such as "region = north"."""
        value = as_text(self.values[cell : cell + 1])[0] if cell < len(self.values) else "(other)"
        return f"{self.name} is missing" if value == MISSING else f"{self.name} = {value}"


Cut: TypeAlias = Ranges | Categories


def is_numeric(cut: Cut) -> bool:
    """Return whether a cut takes its column as numbers, and not as text."""
    return isinstance(cut, Ranges) or cut.values.dtype.kind == "f"


def numeric_columns(features: Features) -> dict[str, bool]:
    """Return for each feature whether it holds numbers, and not text."""
    return {name: column.dtype != object for name, column in features.items()}
