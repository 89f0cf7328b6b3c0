"""The segments that a search considers: categories, ranges of numbers, and pairs of those."""

import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from calibayes.data.arrays import Floats, Indices
from calibayes.data.features import MISSING, Categories, Cut, Ranges, as_text
from calibayes.data.leaks import is_id, leak_in
from calibayes.data.rows import Rows
from calibayes.data.sampling import Sampling
from calibayes.metrics.few_units import design_effects

Mask: TypeAlias = NDArray[np.bool_]

MIN_ROWS = 20  # Smaller segments are not tested.

# A numeric column is cut at the fine quantiles when searched alone, and the coarse ones in a pair.
_FINE_QUANTILES = np.array([0.01, 0.025, *np.arange(1, 20) / 20, 0.975, 0.99])
_COARSE_QUANTILES = np.array([0.1, 0.25, 0.5, 0.75, 0.9])
# If a column has at most this many distinct numbers, each number gets its own cell.
_MAX_FINE_VALUES, _MAX_COARSE_VALUES = 64, 7
_MAX_CATEGORIES_IN_PAIRS = 20


class Condition(BaseModel, defer_build=True):
    """A test of one column: for a `value`, or for `low <= x < high`. The fields are JSON keys.

    Without a value and without limits, every number passes the test.
    """

    column: str
    value: str | None = None
    low: float | None = None
    high: float | None = None

    def __str__(self) -> str:
        if self.value == MISSING:
            return f"{self.column} is missing"
        if self.value is not None:
            return f"{self.column} = {self.value}"
        if not (edges := [each for each in (self.low, self.high) if each is not None]):
            return f"{self.column} is not missing"
        return Ranges(self.column, np.array(edges)).describe(int(self.low is not None))


@dataclass(frozen=True, eq=False)
class Partition:
    """One column cut into cells, and the runs of adjacent cells that may form a segment."""

    cut: Cut
    values: NDArray[Any]
    cells: NDArray[np.unsignedinteger[Any]]  # (n,)
    spans: Indices  # (k, 2), the first and the last cell of each run

    @classmethod
    def of(cls, cut: Cut, values: NDArray[Any]) -> Self:
        """Cut a column. A run is one category, any range of numbers, or the missing numbers."""
        cells, last = cut.cells({cut.name: values}), cut.size - 1
        spans = np.column_stack([np.arange(last)] * 2)
        if isinstance(cut, Ranges):
            spans = np.vstack([np.transpose(np.triu_indices(last)), [last, last]])
        return cls(cut, values, cells.astype(np.min_scalar_type(last)), spans)


class Span(NamedTuple):
    """The rows whose values lie in a run of adjacent cells of one column."""

    partition: Partition
    first: int
    last: int

    @property
    def column(self) -> str:
        """The name of the column."""
        return self.partition.cut.name

    def rows(self) -> Mask:
        """Return a flag for each row."""
        return (self.first <= self.partition.cells) & (self.partition.cells <= self.last)

    def joined(self, other: "Span") -> "Span | None":
        """Return the union of two ranges of a numeric column, or None unless they touch."""
        cut, last = self.partition.cut, max(self.last, other.last)
        if other.partition is not self.partition or not isinstance(cut, Ranges):
            return None
        if last == cut.size - 1 or max(self.first, other.first) > min(self.last, other.last) + 1:
            return None
        return Span(self.partition, min(self.first, other.first), last)

    def condition(self) -> Condition:
        """Return the test that selects the rows."""
        cut, values = self.partition.cut, self.partition.values[self.rows()]
        if isinstance(cut, Categories) or self.last == cut.size - 1 or values.min() == values.max():
            return Condition(column=cut.name, value=as_text(values[:1])[0])
        low, *_, high = [None, *cut.edges.tolist(), None][self.first : self.last + 2]
        return Condition(column=cut.name, low=low, high=high)


@dataclass(frozen=True, eq=False)
class Grid:
    """The candidate segments of one column or of a pair: each combination of their runs."""

    partitions: tuple[Partition, ...]

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The number of cells of each column."""
        return tuple(each.cut.size for each in self.partitions)

    def cells(self) -> Indices:
        """Return each row's cell in the grid, in row-major order."""
        return np.asarray(np.ravel_multi_index([x.cells for x in self.partitions], self.shape))

    def sums(self, terms: Floats, halves: Indices) -> Floats:
        """Sum (t, n) terms in each candidate, separately for the rows of half 0 and of half 1.

        The result has the shape (t, 2, candidates).
        """
        size = math.prod(self.shape)
        cells = self.cells() + size * halves
        table = np.reshape([np.bincount(cells, x, 2 * size) for x in terms], (-1, *self.shape))
        for axis, each in enumerate(self.partitions, 1):
            running, (first, last) = table.cumsum(axis), each.spans.T
            table = running.take(last, axis) - (running - table).take(first, axis)
        return np.asarray(table, np.float64).reshape(len(terms), 2, -1)

    def effects(
        self, sampling: Sampling, residuals: Floats, probs: Floats, chosen: Indices
    ) -> Floats:
        """Return the design effect of the sum of the residuals in each chosen candidate."""
        if isinstance(self.partitions[0].cut, Categories) and len(self.partitions) == 1:
            return design_effects(sampling, residuals, probs, self.cells(), None)[chosen]
        places = np.unravel_index(chosen, [len(each.spans) for each in self.partitions])
        mixes = np.ones((len(chosen), 1))
        for each, at in zip(self.partitions, places, strict=True):
            cells, spans = np.arange(each.cut.size), each.spans[at]
            within = (spans[:, :1] <= cells) & (cells <= spans[:, 1:])
            mixes = (mixes[:, :, None] * within[:, None]).reshape(len(chosen), -1)
        return design_effects(sampling, residuals, probs, self.cells(), mixes)

    def spans(self, candidate: int) -> tuple[Span, ...]:
        """Return the run of cells that a candidate has in each column."""
        places = np.unravel_index(candidate, [len(each.spans) for each in self.partitions])
        return tuple(
            Span(each, *each.spans[at].tolist())
            for each, at in zip(self.partitions, places, strict=True)
        )


def rows_of(spans: tuple[Span, ...]) -> Mask:
    """Return flags for the rows that lie in all the spans."""
    return reduce(np.logical_and, (each.rows() for each in spans))


class SearchColumn(NamedTuple):
    """A feature column, cut finely to be searched alone and coarsely to be searched in pairs."""

    fine: Partition
    coarse: Partition

    @classmethod
    def of(cls, name: str, values: NDArray[Any], sampling: Sampling) -> Self:
        """Cut a feature column without looking at the labels."""
        if values.dtype != object:
            ordered = np.sort(values[np.isfinite(values)])
            limits = (_FINE_QUANTILES, _MAX_FINE_VALUES), (_COARSE_QUANTILES, _MAX_COARSE_VALUES)
            return cls(*(Partition.of(Ranges(name, _edges(ordered, *x)), values) for x in limits))
        least = MIN_ROWS / sampling.weights.max() if sampling.are_counts else MIN_ROWS
        common = [x for x, count in Counter(values.tolist()).most_common() if count >= least]
        cuts = (
            Categories(name, np.array(common[:x], object)) for x in (None, _MAX_CATEGORIES_IN_PAIRS)
        )
        return cls(*(Partition.of(each, values) for each in cuts))

    def reason_to_skip(self, rows: Rows) -> str | None:
        """Return why the column cannot define segments, as words that follow "it", or None.

        Ids and leaks are skipped by the same rules by which a fit refuses them.
        """
        values, cells = self.fine.values, self.fine.cells
        if is_id(values, rows):
            return "looks like an id"
        if not len(self.fine.spans):
            return f"has no value that occurs in {MIN_ROWS} rows"
        if cells.min() == cells.max():
            return "has only one value" if (values == values[0]).all() else "hardly varies"
        is_leak = not rows.task.is_forecast and leak_in(self.fine.cut.name, values, rows)
        return "gives away the label" if is_leak else None


def _edges(ordered: Floats, levels: Floats, max_values: int) -> Floats:
    """Return round numbers near the quantiles of sorted values, or the values if they are few."""
    distinct = ordered[np.diff(ordered, prepend=-np.inf) > 0]
    if len(distinct) <= max_values:
        return distinct[1:]
    edges = []
    for level in levels:
        value = ordered[int(level * len(ordered))]
        slack = len(ordered) * min(level, 1 - level, 0.05) / 3
        end = ordered.searchsorted(value, "right")
        is_frequent = end - ordered.searchsorted(value) > 6 * slack and end < len(ordered)
        # A frequent value, such as an amount of 0, gets a range of its own.
        exact = [value, ordered[end]] if is_frequent else [value]
        edges += [_rounded(each, ordered, 0 if is_frequent else slack) for each in exact]
    ranks, first = np.unique(ordered.searchsorted(edges), return_index=True)
    return np.asarray(np.array(edges)[first[(ranks > 0) & (ranks < len(ordered))]])


def _rounded(edge: float, ordered: Floats, slack: float) -> float:
    """Round an edge to the fewest digits that move at most `slack` rows to its other side."""
    options = [float(f"{edge:.{digits}g}") for digits in range(1, 10)] + [edge]
    options = [round(edge), *options] if abs(edge) < 1 else options
    moved = abs(ordered.searchsorted(options) - ordered.searchsorted(edge))
    return float(options[np.argmax(moved <= slack)])
