"""Two-class calibration methods, applied to each class against the rest."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from calibayes.calibrators.anchor import find_offsets
from calibayes.calibrators.base import Calibrator, Traits
from calibayes.data.arrays import Array, Floats, Indices, is_top, namespace
from calibayes.data.rows import Rows
from calibayes.model.steps import Rescale, Step, run

_ONE_BIN = 0.1  # Probabilities that vary by less than this would all fall into about one bin.


class Outcomes(NamedTuple):
    """The counts of one class's rows and of all rows, at each distinct score in ascending order."""

    log_odds: Floats
    hits: Floats  # The total weight of the rows that belong to the class.
    totals: Floats  # The total weight of all rows.

    @classmethod
    def of(cls, log_odds: Floats, is_hit: Any, weights: Floats) -> Self:
        """Sum the weights of one class's rows and of all rows, for each distinct log-odds."""
        distinct, index = np.unique(log_odds, return_inverse=True)
        sums = (np.bincount(index, each).astype(np.float64) for each in (weights * is_hit, weights))
        return cls(distinct, *sums)


@dataclass(frozen=True, eq=False)
class LogOdds(Step):
    """Map logits to each class's log(p / (1 - p)), which stays exact where p rounds to 1."""

    classes: int

    def __call__(self, logits: Array) -> Array:
        """Return (n, C) log-odds, or for two classes only the (n, 1) log-odds of the second."""
        xp = namespace(logits)
        logits = logits - xp.max(logits, axis=1, keepdims=True)
        if self.classes == 2:
            return logits[:, 1:] - logits[:, :1]
        top, odds = is_top(logits), xp.exp(logits)
        rest = xp.where(top, 1.0, xp.sum(odds, axis=1, keepdims=True) - odds)
        others = xp.where(top, -xp.inf, logits)
        second = xp.max(others, axis=1, keepdims=True)
        against_top = second + xp.log(xp.sum(xp.exp(others - second), axis=1, keepdims=True))
        return xp.where(top, -against_top, logits - xp.log(rest))


@dataclass(frozen=True, eq=False)
class Lookup(Step):
    """Map each class's log-odds to a probability through a fitted lookup table.

    A table's rows are (log-odds, probability), in ascending order of log-odds. The tables of all
    columns are stacked. Without interpolation, a row is a bin that is closed at its upper edge.
    """

    tables: Floats  # (rows of all tables, 2)
    lengths: Indices  # The number of rows in each table.
    interpolates: bool = False

    @classmethod
    def of(cls, tables: Sequence[Floats], interpolates: bool = False) -> Self:
        """Create the lookup step from one table of (log-odds, probability) for each class."""
        return cls(np.vstack(tables), np.array(list(map(len, tables))), interpolates)

    def __call__(self, log_odds: Array) -> Array:
        """Look up each class's probability from its log-odds. Rows do not yet sum to 1."""
        if not hasattr(xp := namespace(log_odds), "interp"):
            return self._trace(log_odds)
        columns = [
            xp.interp(log_odds[:, column], edges, values)
            if self.interpolates
            else xp.take(values, xp.searchsorted(edges[:-1], log_odds[:, column]))
            for column, (edges, values) in enumerate(self._each_table)
        ]
        return np.array(columns).T if xp is np else xp.stack(columns, axis=1)

    def is_valid(self, classes: int) -> bool:
        """Check that there is a lookup table for each class, or a single one for two classes."""
        is_whole = self.tables.shape == (self.lengths.sum(), 2) and self.lengths.min() > 0
        return bool(is_whole and len(self.lengths) == (1 if classes == 2 else classes))

    @cached_property
    def _each_table(self) -> list[Floats]:
        return [each.T.copy() for each in np.split(self.tables, self.lengths.cumsum()[:-1])]

    def _trace(self, log_odds: Array) -> Array:
        """Look up probabilities by an explicit binary search, as ONNX has no search operator."""
        xp, (edges, values), ends = namespace(log_odds), self.tables.T, self.lengths.cumsum()
        found = xp.zeros_like(log_odds, dtype=xp.int64) + (starts := ends - self.lengths)
        for power in reversed(range(int(self.lengths.max()).bit_length())):
            probe = xp.minimum(found + 2**power, xp.asarray(ends - 1))
            found = xp.where(self._take(np.roll(edges, 1), probe) < log_odds, probe, found)
        if not self.interpolates:
            return self._take(values, found)
        widths, rises = np.diff(self.tables, axis=0, prepend=0).T
        widths[starts], rises[starts] = 1, 0
        below = (self._take(edges, found) - log_odds) / self._take(widths, found)
        share = xp.clip(below, 0.0, 1.0)
        return self._take(values, found) - share * self._take(rises, found)

    def _take(self, values: Array, rows: Indices) -> Array:
        xp = namespace(rows)
        flat = xp.take(xp.asarray(values), xp.reshape(rows, (-1,)), axis=0)
        return xp.reshape(flat, (-1, len(self.lengths)))


@dataclass(frozen=True, eq=False)
class Normalise(Step):
    """Smooth one-vs-rest probabilities, which can all be 0, and normalise each row to sum to 1."""

    classes: int
    smoothing: float

    def __call__(self, probs: Floats) -> Floats:
        """Return the one-vs-rest probabilities, smoothed and normalised to sum to 1 in each row."""
        xp = namespace(probs)
        probs = xp.concat([1 - probs, probs], axis=1) if self.classes == 2 else probs
        mixed: Floats = (1 - self.smoothing) * probs + self.smoothing / self.classes
        mixed /= xp.sum(mixed, axis=1, keepdims=True)
        return mixed

    def is_valid(self, classes: int) -> bool:
        """Check that the stored class count is right, and that the smoothing lies from 0 to 1."""
        return self.classes == classes and 0 <= self.smoothing <= 1


class OneVsRest(Calibrator):
    """A calibrator with one curve per class, from log-odds to probability (one for two classes)."""

    traits = Traits(max_compared_classes=5000)

    @classmethod
    @abstractmethod
    def _fit_curves(cls, settings: Any, outcomes: Sequence[Outcomes]) -> Step:
        """Fit each class's calibration curve, and return the step that applies the curves."""

    @classmethod
    def _fit(cls, settings: Any, rows: Rows) -> Sequence[Step]:
        classes = len(rows.classes)
        # A column that lies far above the others would be all of "the rest". With two classes, an
        # offset matters only if it squeezes all rows into one bin.
        is_spread = classes == 2 and np.ptp(rows.probabilities[:, 1]) > _ONE_BIN
        offsets = None if is_spread else find_offsets(rows)
        steps = [*([] if offsets is None else [Rescale(offsets)]), LogOdds(classes)]
        columns = run(steps, rows.logits).T
        outcomes = [
            Outcomes.of(column, rows.labels == label, rows.weights)
            for label, column in enumerate(columns, start=classes - len(columns))
        ]
        normalise = Normalise(classes, float(1 / (rows.weights.sum() + 1)))
        return [*steps, cls._fit_curves(settings, outcomes), normalise]
