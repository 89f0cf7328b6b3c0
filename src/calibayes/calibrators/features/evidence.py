"""How much evidence weighted and dependent rows give about the cells of one table.

The design effect depends on the table. The 20 rows of a patient are little more than one row for a
feature that is constant within the patient, and 20 rows for a feature that varies among them. See
Moulton, "Random Group Effects and the Precision of Regression Estimates".
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from scipy import sparse

from calibayes.calibrators.features.columns import Column
from calibayes.data.arrays import Floats, Indices
from calibayes.data.features import Ranges
from calibayes.data.repeats import numbered
from calibayes.data.sampling import Sampling
from calibayes.data.tasks import Summary

_MIN_RUN = 25  # A file is sorted by a feature only if its values last this many rows on average.
_MAX_RUNS_PER_VALUE = 1.5


class Evidence:
    """The rows' weights for a fit, and the design effects that remain with those weights."""

    def __init__(self, sampling: Sampling, summary: Summary, columns: Iterable[Column]) -> None:
        self._ungrouped = replace(sampling, groups=None, inflation=1.0)
        self._residuals, self._inflation = summary.residuals[0], sampling.inflation
        self._scale = self._ungrouped.design_effect(self._residuals)
        self.weights = sampling.weights / self._scale
        self._levels: list[tuple[Indices, float]] = []
        chances = summary.expected[0]
        self._amounts = sampling.weights * np.sqrt(abs(chances * (1 - chances)) + 1e-6)
        if sampling.groups is None:
            return
        # A miscalibration that all rows share is not dependence.
        causes = [np.quantile(chances, np.arange(1, 10) / 10).searchsorted(chances)]
        if sampling.times is not None and sampling.times.dtype.kind == "i":
            causes += _sorted_features(columns, np.argsort(sampling.times))
        series = [_without(causes, each, sampling.weights) for each in summary.residuals]
        for groups in (sampling.groups, sampling.inner):
            if groups is not None:
                units = numbered(groups)
                found = max(_correlation(units, each, sampling.weights) for each in series)
                self._levels.append((units, found))

    @property
    def overall(self) -> float:
        """The design effect of a mean of all rows."""
        alone = self._spread(np.zeros(len(self._amounts), np.int64), 1).item()
        return self._largest([_square(units, self._amounts) / alone for units, _ in self._levels])

    def design_effects(self, cells: Indices, size: int, basis: Floats | None) -> Floats:
        """Return the (size,) factors by which `weights` overstate the evidence about each cell."""
        effects = np.ones(size)
        if not self._ungrouped.are_counts:
            found = self._ungrouped.effects_in_cells(self._residuals, cells) / self._scale
            effects[: len(found)] = found
        sizes = [self._cluster_size(units, cells, size, basis) for units, _ in self._levels]
        return effects * self._largest(sizes)

    def _largest(self, cluster_sizes: Iterable[float]) -> float:
        """Return the larger design effect of the units and of the groups within them, or 1."""
        levels = zip(self._levels, cluster_sizes, strict=True)
        return 1 + self._inflation * max([0.0, *(x * (size - 1) for (_, x), size in levels)])

    def _spread(self, cells: Indices, size: int) -> Floats:
        """Return the variance of each cell's weighted sum of residuals, for independent rows."""
        squares = self._amounts**2 / (self._ungrouped.weights if self._ungrouped.are_counts else 1)
        return np.bincount(cells, squares, size).astype(float)

    def _cluster_size(
        self, units: Indices, cells: Indices, size: int, basis: Floats | None
    ) -> float:
        """Return the design effect of a centred table, if a unit's residuals were all equal."""
        sums = sparse.csr_array((self._amounts, (units, cells)), (units.max() + 1, size))
        spread, totals = self._spread(cells, size), sums.sum(axis=1)
        shares = sums.sum(axis=0) / totals.sum()
        if basis is not None:
            basis = basis - shares @ basis
            together, alone = ((sums @ basis) ** 2).sum(), spread @ (basis**2).sum(axis=1)
        else:
            square = shares @ shares
            together = (
                sums.data @ sums.data - 2 * totals @ (sums @ shares) + totals @ totals * square
            )
            alone = spread @ (1 - 2 * shares + square)
        return float(together / max(alone, 1e-300))


def _sorted_features(columns: Iterable[Column], order: Indices) -> list[Indices]:
    """Return the cells of the features by which the file is sorted.

    The resemblance of neighbouring rows that such a feature explains is an effect to be learned.
    """
    found = []
    for axis in (each for column in columns for each in (column.exact, column.smooth) if each):
        steps = np.diff(axis.cells[order])
        steps, values = steps[steps != 0], np.count_nonzero(np.bincount(axis.cells))
        is_in_runs = len(steps) < min(_MAX_RUNS_PER_VALUE * values, len(order) / _MIN_RUN)
        if is_in_runs and (not isinstance(axis.cut, Ranges) or len(steps) < values):
            found.append(axis.cells.astype(np.int64))
    return found


def _without(causes: Iterable[Indices], residuals: Floats, weights: Floats) -> Floats:
    """Subtract from the residuals their mean in the cells of each cause in turn."""
    for cells in causes:
        means = np.bincount(cells, weights * residuals) / np.bincount(cells, weights).clip(1e-300)
        residuals = residuals - means[cells]
    return residuals


def _correlation(units: Indices, residuals: Floats, weights: Floats) -> float:
    """Estimate the correlation between the residuals of two rows of one unit."""
    terms, spread = weights * residuals, weights @ residuals**2 / weights.sum()
    pairs = _square(units, weights) - weights @ weights
    if pairs * spread <= 1e-9 * (weights @ weights):
        return 0.0
    return float(np.clip((_square(units, terms) - terms @ terms) / (pairs * spread), 0, 1))


def _square(units: Indices, terms: Floats) -> float:
    sums = np.bincount(units, terms)
    return float(sums @ sums)
