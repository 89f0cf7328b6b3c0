"""The spike-and-slab posterior of one table, given all the other tables."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from calibayes.calibrators.features.columns import MAX_DENSE_CELLS, Axis
from calibayes.calibrators.features.evidence import Evidence
from calibayes.calibrators.features.likelihood import (
    MAX_STEP,
    Derivatives,
    Likelihood,
    centred,
    column_dots,
)
from calibayes.data.arrays import Floats, Indices

#: The prior standard deviations of a table. The first one is the spike.
SCALES = np.array([0, 0.025, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2])
SLOPE_SCALE = 0.5  # A slope's prior is this much narrower than that of a bias.
_DAMPING = 0.8
_MIN_SIZE = 0.01  # A smaller table, or change of a table, is skipped. See `Table.size`.
_MAX_CURVATURE_CHANGE = 0.3  # After a larger change, a table's directions are computed again.
# One surprising row in a cell without curvature would ask for a huge step, and seem to prove it.
_MAX_NEWTON_STEP = 4.0
_MAX_COEFFICIENTS = 40
_MAX_NUMBERS = 2**19  # The directions of one table hold at most this many numbers.


class _Directions(NamedTuple):
    """Tables that are independent under both the prior and the likelihood, for each column."""

    vectors: Floats | None  # (K, cells, r), or None if the cells themselves are the directions
    curvature: Floats  # (K, r)
    design_effects: Floats  # (K, r)
    source: Derivatives  # from which the directions were computed

    def project(self, table: Floats) -> Floats:
        return table.T if self.vectors is None else (table.T[:, None] @ self.vectors)[:, 0]

    def expand(self, coefficients: Floats, power: int = 1) -> Floats:
        if self.vectors is None:
            return coefficients.T
        return (self.vectors**power @ coefficients[:, :, None])[:, :, 0].T


def joint_cells(axes: Sequence[Axis], rows: slice = slice(None)) -> Indices:
    """Return each row's place in a table over the axes."""
    cells = axes[0].cells[rows].astype(np.int64)
    for axis in axes[1:]:
        cells *= axis.cut.size
        cells += axis.cells[rows]
    return cells


def log_evidence(gradient: Floats, curvature: Floats, is_slope: bool) -> Floats:
    """Return the (scales, K) log Bayes factors against no table, from (K, r) derivatives.

    A coefficient with the prior N(0, v) contributes (g^2 / (h + 1 / v) - log(1 + h v)) / 2.
    """
    variances = _variances(is_slope)
    ratios = 1 + curvature * variances
    return np.asarray((gradient**2 * variances / ratios - np.log(ratios)).sum(axis=2) / 2)


def pooled(evidence: Floats) -> tuple[Floats, Floats]:
    """Return each scale's log Bayes factor for all columns, and each column's chance to take part.

    With several classes or labels, either all of them have the effect, or about one does.
    """
    if (count := evidence.shape[1]) == 1:
        return evidence[:, 0], np.ones_like(evidence)
    each = np.logaddexp(evidence - math.log(count), math.log(1 - 1 / count))
    few, every = each.sum(axis=1), evidence.sum(axis=1)
    total = np.logaddexp(few, every)
    in_few = np.exp((few - total)[:, None] + evidence - math.log(count) - each)
    return total - math.log(2), np.exp(every - total)[:, None] + in_few


def _variances(is_slope: bool) -> Floats:
    return np.asarray((SCALES[:, None, None] * (SLOPE_SCALE if is_slope else 1.0)) ** 2)


class Table:
    """A candidate term: its axes, its kind of prior, and its current posterior."""

    def __init__(self, kind: str, axes: Sequence[Axis], is_slope: bool = False) -> None:
        self.kind, self.axes, self.is_slope = kind, axes, is_slope
        self.cell_count = math.prod(each.cut.size for each in axes)
        self.values: Floats = np.zeros((1, 1))  # the posterior mean, of the shape (cells, K)
        self.chances = np.eye(len(SCALES))[0]  # the posterior probability of each scale
        self.size = 0.0  # The sum over the rows of their curvature times their squared value.
        self.curvature = self.values  # (cells, K), at the last update
        self._directions: _Directions | None = None
        self._basis: Floats | None = None
        self._effects = np.ones(0)  # (cells,), the design effects
        self._gradient = self.values  # (K, r), by the coefficients, if the table were 0
        self._mixture = self.values  # (scales, K), the chance of each scale in each column

    def update(self, likelihood: Likelihood, evidence: Evidence, prior: Floats) -> None:
        """Move the table towards its posterior mean, given the prior chance of each scale."""
        cells = joint_cells(self.axes)
        found = likelihood.derivatives(cells, self.cell_count, self.is_slope)
        if self._directions is None:
            self._basis = self._prior_basis(found.curvature)
            self._effects = evidence.design_effects(cells, self.cell_count, self._basis)
        directions = self._directions_for(found, likelihood.dispersion[self.is_slope])
        self.curvature = found.curvature
        now = centred(self.values + 0 * found.gradient, found.curvature)
        # This is the gradient without the table, by the curvature that the directions assume.
        curvature, overlap = directions.source.curvature, directions.source.overlap
        gradient = found.gradient + curvature * centred(now, curvature)
        gradient -= overlap * column_dots(overlap, now)
        self._gradient = directions.project(gradient) / directions.design_effects
        factors, parts = pooled(log_evidence(self._gradient, directions.curvature, self.is_slope))
        self.chances = prior * np.exp(factors - factors.max())
        self.chances /= self.chances.sum()
        self._mixture = self.chances[:, None] * parts
        mean = (self._mixture[:, :, None] * self._spreads(directions)).sum(axis=0) * self._gradient
        target = centred(directions.expand(mean), found.curvature)
        size = float(np.vdot(found.curvature, target**2))
        limit = MAX_STEP / (3 if self.is_slope else 1)
        if size >= _MIN_SIZE:
            change = (_DAMPING * (target - now)).clip(-limit, limit)
            if np.vdot(found.curvature, change**2) < _MIN_SIZE / 10:
                return
        elif self.size:
            change = -self.values
        else:
            return
        likelihood.add(cells, change, self.is_slope, found)
        self.values, self.size = self.values + change, size * (size >= _MIN_SIZE)

    def remove(self, likelihood: Likelihood) -> None:
        """Set the table to 0, and take it out of the rows' log-odds."""
        found = likelihood.derivatives(
            cells := joint_cells(self.axes), self.cell_count, self.is_slope
        )
        likelihood.add(cells, -self.values, self.is_slope, found)
        self.values, self.size = 0 * self.values, 0.0

    @property
    def is_new(self) -> bool:
        """Whether the table has never been updated."""
        return self._directions is None

    def variance(self, weights: Floats) -> Floats:
        """Return the posterior variance of each value's difference from a weighted mean.

        The variance includes the doubt about the scale.
        """
        directions = self._directions
        assert directions is not None
        if (vectors := directions.vectors) is not None:
            shares = weights.T / (weights.sum(axis=0)[:, None] + 1e-300)
            directions = directions._replace(vectors=vectors - shares[:, None] @ vectors)
        spreads, mixture = self._spreads(directions), self._mixture[:, :, None]
        within = directions.expand((mixture * spreads).sum(axis=0), power=2)
        means = np.array([directions.expand(each * self._gradient) for each in spreads])
        first, second = ((mixture.swapaxes(1, 2) * means**x).sum(axis=0) for x in (1, 2))
        return np.asarray(within + (second - first**2).clip(0))

    def _spreads(self, directions: _Directions) -> Floats:
        """Return the (scales, K, r) posterior variances of the coefficients."""
        variances = _variances(self.is_slope)
        return variances / (1 + directions.curvature * variances)

    def _directions_for(self, found: Derivatives, dispersion: Floats) -> _Directions:
        curvature = np.maximum(found.curvature, abs(found.gradient) / _MAX_NEWTON_STEP)
        found = found._replace(curvature=curvature)
        if (old := self._directions) is not None and self._basis is not None:
            change = abs(curvature - old.source.curvature) / (1 + old.source.curvature)
            if change.max() < _MAX_CURVATURE_CHANGE:
                return old
        if self._basis is None:
            effects = dispersion * self._effects
            self._directions = _Directions(None, curvature.T / effects, effects, found)
            return self._directions
        shares = curvature.T / (curvature.sum(axis=0)[:, None] + 1e-300)
        basis = self._basis - (shares @ self._basis)[:, None]
        overlap = found.overlap.T[:, None] @ basis
        sizes, rotation = np.linalg.eigh(
            (basis.mT * curvature.T[:, None]) @ basis - overlap.mT @ overlap
        )
        vectors = basis @ rotation
        weights = vectors**2 * shares[:, :, None] + 1e-300
        effects = dispersion * (self._effects @ weights) / weights.sum(axis=1)
        self._directions = _Directions(vectors, sizes.clip(0) / effects, effects, found)
        return self._directions

    def _prior_basis(self, curvature: Floats) -> Floats | None:
        """Return the product of the axes' bases, or None for a large table of independent cells.

        An interaction's bases are centred, so that it does not take over a feature's own effect.
        """
        has_curve = any(each.basis is not None for each in self.axes)
        if not has_curve and self.cell_count > MAX_DENSE_CELLS:
            return None
        bases = [np.eye(x.cut.size) if x.basis is None else x.basis for x in self.axes]
        if len(bases) == 1:
            basis = bases[0]
        else:
            shares = curvature.sum(axis=1) / (curvature.sum() + 1e-300)
            grid = shares.reshape([len(each) for each in bases])
            margins = (np.einsum(grid, range(grid.ndim), [at]) for at in range(grid.ndim))
            basis = np.ones((1, 1))
            for own, margin in zip(bases, margins, strict=True):
                basis = np.kron(basis, own - margin @ own).astype(float)
            kept = _MAX_COEFFICIENTS if has_curve else None
            basis = basis[:, np.argsort(-shares @ basis**2, kind="stable")[:kept]]
        return None if basis.size * curvature.shape[1] > _MAX_NUMBERS else basis
