"""`Sampling`: the weights of rows and their dependence, from which every standard error follows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import Floats, Indices

#: What the independent units of a sample are: single rows, the copies of one row, groups that the
#: user named, or blocks of rows that are close in time.
Unit: TypeAlias = Literal["rows", "duplicates", "groups", "blocks"]
Selection: TypeAlias = NDArray[Any] | slice

Z = 1.959963984540054  # A 95% normal interval extends this many standard errors to each side.

_MANY_UNITS = 10  # Unequal units that are worth this many times fewer equal ones are reported.
_NOUNS = {"duplicates": "distinct rows", "blocks": "blocks of time"}


@dataclass(frozen=True, eq=False)
class Sampling:
    """How n rows were sampled. Estimates use the weights, and evidence is counted in units.

    A statistic is a weighted sum of one term for each row. Its variance is the sum of squares of
    its totals in the independent units, which is the sandwich estimator of Liang and Zeger,
    "Longitudinal Data Analysis Using Generalized Linear Models".
    """

    weights: Floats  # (n,)
    #: Whether a weight of w stands for w independent rows, and not for one row that matters more.
    are_counts: bool = True
    groups: Indices | None = None  # (n,), a number that the rows of one unit share
    unit: Unit = "rows"
    #: (n,) dates or floats that the user gave, or integer row numbers if only the order is known.
    times: NDArray[Any] | None = None
    places: Indices | None = None  # (n,), each row's place in time order, which settles equal times
    inflation: float = 1.0  # The factor by which dependence between the units raises a variance.
    inner: Indices | None = None  # (n,), the groups or duplicates that were joined into blocks
    #: The residuals' correlation within a unit, if it was measured to test segments of the rows.
    correlation: float | None = None

    @classmethod
    def independent(cls, rows: int) -> Self:
        """Describe a number of independent rows that all have the weight 1."""
        return cls(np.ones(rows))

    def __len__(self) -> int:
        """Return the number of rows."""
        return len(self.weights)

    def take(self, rows: Selection) -> Self:
        """Describe the rows that an index array, a mask or a slice selects."""
        names = "weights", "groups", "times", "places", "inner"
        columns = {name: getattr(self, name) for name in names}
        return replace(self, **{name: x[rows] for name, x in columns.items() if x is not None})

    def grouped(self, groups: Indices, unit: Unit = "groups") -> Self:
        """Describe the same rows, with those that share a number in `groups` as one unit."""
        return replace(self, groups=groups, unit=unit)

    @property
    def is_independent(self) -> bool:
        """Whether each unit of weight is an independent row, so that textbook formulas apply."""
        return self.are_counts and self.groups is None

    @cached_property
    def is_plain(self) -> bool:
        """Whether the rows are independent and all have the weight 1."""
        return self.is_independent and bool((self.weights == 1).all())

    @property
    def is_table(self) -> bool:
        """Whether the rows are a table of counts, in which a row stands for several equal rows."""
        return self.are_counts and self.total > len(self)

    @property
    def has_file_order(self) -> bool:
        """Whether the order of the rows is taken as time order, because no times were given."""
        return self.times is not None and self.times.dtype.kind == "i"

    @property
    def chronology(self) -> NDArray[Any]:
        """A number for each row, by which the rows sort into time order. The rows need times."""
        assert self.times is not None
        return self.times.astype(np.float64) if self.places is None else self.places

    @cached_property
    def total(self) -> float:
        """The sum of the weights."""
        return float(self.weights.sum())

    @property
    def rows(self) -> int:
        """The number of rows to report, which for a table of counts is the sum of the counts."""
        return round(self.total) if self.are_counts else len(self)

    @cached_property
    def units(self) -> Indices:
        """The number of each row's unit, counted from 0 without gaps."""
        if self.groups is None:
            return np.arange(len(self))
        return np.unique(self.groups, return_inverse=True)[1]

    @cached_property
    def unit_weight(self) -> float:
        """The mean weight of the unit that a row belongs to."""
        return self.weight_of_units(np.ones(len(self)))

    @property
    def size(self) -> float:
        """The number of equally heavy units that the rows are worth, by Kish's formula."""
        return self.total / self.unit_weight

    def weight_of_units(self, is_included: NDArray[Any]) -> float:
        """Return (sum of W^2) / (sum of W), where W is the weight of a unit's included rows."""
        if self.is_independent:
            return 1.0
        sums = self.sums(is_included)
        return float(sums @ sums / sums.sum()) if sums.any() else 1.0

    def mean(self, values: NDArray[Any]) -> float:
        """Return the weighted mean of one value for each row."""
        return float(self.weights @ values / self.total)

    def sums(self, terms: NDArray[Any]) -> Floats:
        """Return the weighted sum of the terms within each unit."""
        weighted: Floats = self.weights * terms
        return weighted if self.groups is None else np.bincount(self.units, weighted).astype(float)

    def variance(self, terms: Floats) -> float:
        """Estimate the variance of `weights @ terms`, for terms whose expectation is 0.

        Groups never count as more evidence than their rows would be if those were independent.
        """
        weighted = self.weights * terms
        of_rows = float(weighted @ (terms if self.are_counts else weighted))
        if self.groups is None:
            return of_rows
        sums = self.sums(terms)
        return self.inflation * max(of_rows, float(sums @ sums))

    def design_effect(self, terms: NDArray[Any]) -> float:
        """Return how much weight is worth one independent row, for a sum of zero-mean terms.

        A count of events that is divided by this number behaves like a count of independent rows.
        Without any variation in the terms, the rows of a unit are assumed to be equal.
        """
        if self.is_independent:
            return 1.0
        squares = float(self.weights @ terms**2)
        return self.variance(terms) / squares if squares > 1e-200 else self.unit_weight

    def effects_in_cells(
        self, terms: NDArray[Any], cells: Indices, mixes: Floats | None = None
    ) -> Floats:
        """Return the design effect of the sum of the terms in each cell, such as a bin.

        With (k, cells) `mixes`, return it for each of k linear combinations of those sums.
        """
        count = int(cells.max()) + 1 if mixes is None else mixes.shape[1]
        if self.is_independent:
            return np.ones(count if mixes is None else len(mixes))
        from scipy import sparse  # SciPy takes a while to import.

        weighted = self.weights * terms
        squares, row_squares = (
            np.bincount(cells, weighted * x, count).astype(float) for x in (terms, weighted)
        )
        sums = sparse.csr_array((weighted, (self.units, cells)), (self.units.max() + 1, count))
        if mixes is None:
            return self._effects((sums * sums).sum(axis=0), row_squares, squares)
        clustered = np.vecdot(mixes @ (sums.T @ sums).toarray(), mixes)
        return self._effects(clustered, mixes**2 @ row_squares, mixes**2 @ squares)

    def effects_in_columns(self, terms_of: Callable[[Indices], Floats], at_once: int) -> Floats:
        """Return the design effect of each column of the terms that `terms_of(rows)` gives."""
        order, totals = np.argsort(self.units, kind="stable"), np.zeros((3, 1))
        is_start, unfinished = np.diff(self.units[order], prepend=-1) > 0, np.zeros(1)
        for start in range(0, len(order), at_once):
            terms = terms_of(rows := order[start : start + at_once])
            weighted = self.weights[rows, None] * terms
            ends = 1 + np.flatnonzero(is_start[start : start + at_once])
            sums = np.add.reduceat(np.vstack([unfinished + 0 * terms[0], weighted]), [0, *ends])
            products = sums[:-1] ** 2, weighted**2, weighted * terms
            totals, unfinished = totals + [each.sum(axis=0) for each in products], sums[-1]
        return self._effects(totals[0] + unfinished**2, *totals[1:])

    def _effects(self, clustered: Floats, row_squares: Floats, squares: Floats) -> Floats:
        """Return design effects, given the sums of (unit totals)^2, (w t)^2 and w t^2.

        A few rows can lack the rare outcome, whose rows may be the heavy ones. The effect of the
        weights therefore allows for one more row of a typical weight.
        """
        weight = float(self.weights @ self.weights / self.total)
        of_rows = (
            1.0 + 0 * squares if self.are_counts else (row_squares + weight**2) / (squares + weight)
        )
        of_units = 0 if self.groups is None else clustered / np.maximum(squares, 1e-200)
        return np.asarray(self.inflation * np.maximum(of_rows, of_units))

    @cached_property
    def widening(self) -> float:
        """The factor for a variance that turns a normal 95% interval into Student's interval.

        A variance that is estimated from few units is too low on average, and is itself uncertain.
        """
        if self.is_independent:
            return 1.0
        from scipy.special import stdtrit  # SciPy takes a while to import.

        freedom = max(self.size - 1, 0.5)
        return float((stdtrit(freedom, 0.975) / Z) ** 2 * (freedom + 1) / freedom)

    def standard_error(self, values: Floats) -> float:
        """Return the standard error of the weighted mean of the values, for a 95% interval."""
        variance = self.variance(values - self.mean(values))
        return float(np.sqrt(variance * self.widening)) / self.total

    def effective_rows(self, values: NDArray[Any]) -> float:
        """Return how many independent rows would give the values' mean an equally wide interval."""
        return self.total / self.design_effect(values - self.mean(values)) / self.widening

    @property
    def name(self) -> str:
        """The amount of evidence as a phrase for messages, such as "200 groups"."""
        if self.groups is not None:
            count = self.units.max() + 1
            return "one group" if count == 1 else f"{count:,} {_NOUNS.get(self.unit, 'groups')}"
        return f"{self.total:,.0f} rows" if self.are_counts else f"{len(self):,} weighted rows"

    def describe(self) -> list[str]:
        """Return sentences that say how the rows are counted, unless they are plain rows."""
        sentences = []
        if not self.are_counts:
            sentences.append(
                "The weights say how much each row matters, so all totals are weighted sums."
            )
        elif (self.weights != 1).any():
            sentences.append(f"The weights are counts, of {self.total:,.0f} rows in total.")
        if self.has_file_order:
            sentences.append(
                "Neighbouring rows resemble each other, so their order is taken as time order. If "
                "the rows are only sorted, and new rows will be of the same mix, shuffle them."
            )
        if self.groups is not None:
            sentences.append(f"The {len(self):,} rows count as evidence from {self.name}.")
            if self.units.max() > _MANY_UNITS * self.size:
                share = self.sums(np.ones(len(self))).max() / self.total
                sentences.append(
                    f"The largest of them has {share:.0%} of the weight, so they are worth only "
                    f"{self.size:,.0f} of equal size. If its id is a placeholder, leave it empty."
                )
        return sentences
