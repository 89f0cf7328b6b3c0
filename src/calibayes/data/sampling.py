"""`Sampling`: the weights of rows and their dependence, from which every standard error follows."""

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
    inflation: float = 1.0  # The factor by which dependence between the units raises a variance.

    @classmethod
    def independent(cls, rows: int) -> Self:
        """Describe a number of independent rows that all have the weight 1."""
        return cls(np.ones(rows))

    def __len__(self) -> int:
        """Return the number of rows."""
        return len(self.weights)

    def take(self, rows: Selection) -> Self:
        """Describe the rows that an index array, a mask or a slice selects."""
        groups, times = (None if each is None else each[rows] for each in (self.groups, self.times))
        return replace(self, weights=self.weights[rows], groups=groups, times=times)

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

    @cached_property
    def total(self) -> float:
        """The sum of the weights."""
        return float(self.weights.sum())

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
        """Return the mean weight of a row's unit, among only the rows that are included."""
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
        alone = float(weighted @ (terms if self.are_counts else weighted))
        if self.groups is None:
            return alone
        sums = self.sums(terms)
        return self.inflation * max(alone, float(sums @ sums))

    def design_effect(self, terms: Floats) -> float:
        """Return how much weight is worth one independent row, for a sum of zero-mean terms.

        A count of events that is divided by this number behaves like a count of independent rows.
        Without any variation in the terms, the rows of a unit are assumed to be equal.
        """
        if self.is_independent:
            return 1.0
        squares = float(self.weights @ terms**2)
        return self.variance(terms) / squares if squares > 1e-200 else self.unit_weight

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

    def describe(self) -> list[str]:
        """Return sentences that say how the rows are counted, unless they are plain rows."""
        sentences, count = [], self.units.max(initial=-1) + 1
        if not self.is_plain and self.are_counts and (self.weights != 1).any():
            sentences.append(f"The weights are counts of {self.total:,.0f} rows in total.")
        elif not self.are_counts:
            sentences.append("The weights say how much each row matters, and are not counts.")
        if self.times is not None and self.times.dtype.kind == "i":
            sentences.append("Neighbouring rows are alike, so their order is taken as time order.")
        units = {"duplicates": "distinct rows", "groups": "groups", "blocks": "blocks of time"}
        if self.unit in units:
            sentences.append(
                f"The {len(self):,} rows are not independent, so the evidence comes from their "
                f"{count:,} {units[self.unit]}."
            )
        return sentences
