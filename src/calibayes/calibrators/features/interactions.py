"""Screening pairs and triples of features for those that deserve a table."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from calibayes.calibrators.features.columns import Axis, Column
from calibayes.calibrators.features.evidence import Evidence
from calibayes.calibrators.features.likelihood import Likelihood, cell_sums
from calibayes.calibrators.features.posterior import Table, joint_cells, log_evidence, pooled
from calibayes.data.arrays import Floats

MAX_CELLS = 4000
_MAX_SMOOTH_CATEGORIES = 30  # A curve for each category is tried up to this many categories.
_MAX_COLUMNS = 60  # Only this many features, those with the largest own effects, are paired.
_NEW_TABLES = 24  # One screening adds at most this many tables.
_EXTENDED_PAIRS = 6
_ROWS_AT_ONCE = 2**15  # Small blocks stay in the processor's cache.


class Interactions:
    """The candidates for interactions, and the number of them that each kind has had so far."""

    def __init__(self, columns: Sequence[Column], evidence: Evidence, max_cells: int) -> None:
        self._max_cells = min(MAX_CELLS, max_cells)
        self._columns = {each.main.cut.name: each for each in columns}
        self._evidence = evidence
        self._directions: dict[Axis, tuple[Floats | None, float]] = {}
        self._seen: dict[str, set[frozenset[Axis]]] = {}

    def count(self, kind: str) -> int:
        """Return how many different candidates of a kind were screened."""
        return len(self._seen.get(kind, ()))

    def pairs(self, tables: Sequence[Table], likelihood: Likelihood) -> list[Table]:
        """Return the most promising pairs that are not yet among the tables."""
        sizes = dict.fromkeys(self._columns, 0.0)
        for table in tables:
            sizes[table.axes[0].cut.name] += table.size
        names = sorted(sizes, key=lambda name: -sizes[name])[:_MAX_COLUMNS]
        return self._best(combinations(names, 2), tables, likelihood)

    def triples(self, tables: Sequence[Table], likelihood: Likelihood) -> list[Table]:
        """Return the most promising triples that extend one of the strongest pairs."""
        pairs = [each for each in tables if len(each.axes) == 2 and each.chances[0] < 0.1]
        pairs = sorted(pairs, key=lambda each: -each.size)[:_EXTENDED_PAIRS]
        bases = [[axis.cut.name for axis in each.axes] for each in pairs]
        others = list(self._columns)[:_MAX_COLUMNS]
        triples = {tuple(sorted([*x, y])): 0 for x in bases for y in others if y not in x}
        return self._best(iter(triples), tables, likelihood)

    def _best(
        self, groups: Iterator[tuple[str, ...]], tables: Sequence[Table], likelihood: Likelihood
    ) -> list[Table]:
        taken, found = {frozenset(each.axes) for each in tables}, []
        for names in groups:
            for kind, axes in self._layouts(names):
                self._seen.setdefault(kind, set()).add(key := frozenset(axes))
                if key not in taken and (score := self._score(axes, likelihood)) > 1:
                    found.append((score, kind, axes))
        found.sort(key=lambda each: -each[0])
        return [Table(kind, axes) for _, kind, axes in found[:_NEW_TABLES]]

    def _layouts(self, names: Sequence[str]) -> Iterator[tuple[str, list[Axis]]]:
        """Yield the kind and the axes of a smooth table, and of one over the exact values."""
        columns = [x for name, x in self._columns.items() if name in names]
        noun = "pair" if len(names) == 2 else "triple"
        smooth = [x.main for x in columns]
        exact = [x.exact for x in columns if x.exact]
        for kind, axes in ((f"smooth {noun}", smooth), (f"exact {noun}", exact)):
            sizes = [each.cut.size for each in axes]
            has_curve = any(each.basis is not None for each in axes)
            is_usable = len(axes) == len(names) and has_curve == kind.startswith("smooth")
            if has_curve and max(sizes) > _MAX_SMOOTH_CATEGORIES:
                continue
            if is_usable and math.prod(sizes) <= self._max_cells:
                yield kind, axes

    def _score(self, axes: Sequence[Axis], likelihood: Likelihood) -> float:
        """Approximate a table's log Bayes factor at its best scale, ignoring correlations."""
        rest, by_row = math.prod(each.cut.size for each in axes), likelihood.by_row(False)
        gradient, curvature = np.zeros((2, by_row[0].shape[1], rest))
        for start in range(0, len(by_row[0]), _ROWS_AT_ONCE):
            cells = joint_cells(axes, rows := slice(start, start + _ROWS_AT_ONCE))
            gradient += cell_sums(cells, by_row[0][rows], rest).T
            curvature += cell_sums(cells, by_row[1][rows], rest).T
        effect, columns = math.inf, len(gradient)
        for axis in axes:
            vectors, own = self._directions_of(axis)
            effect, rest = min(effect, own), rest // axis.cut.size
            if vectors is not None:
                gradient = vectors @ gradient.reshape(-1, axis.cut.size, rest)
                curvature = vectors**2 @ curvature.reshape(-1, axis.cut.size, rest)
        effects = effect * likelihood.dispersion[False]
        gradient, curvature = (x.reshape(columns, -1) / effects for x in (gradient, curvature))
        return float(pooled(log_evidence(gradient, curvature, False))[0].max())

    def _directions_of(self, axis: Axis) -> tuple[Floats | None, float]:
        """Return an axis's centred, orthogonal basis, and its design effect."""
        if axis not in self._directions:
            cells, size, basis = joint_cells([axis]), axis.cut.size, axis.basis
            shares = np.bincount(cells, minlength=size) / len(cells)
            effect = float(shares @ self._evidence.design_effects(cells, size, basis))
            if basis is not None:
                basis = basis - shares @ basis
                basis = (basis @ np.linalg.eigh(basis.T * shares @ basis)[1]).T
            self._directions[axis] = basis, effect
        return self._directions[axis]
