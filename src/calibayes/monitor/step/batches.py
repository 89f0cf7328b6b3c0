"""Counts and score summaries of the latest batches. A batch is the new rows of a monitor check."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from calibayes.data.arrays import Floats, Indices
from calibayes.monitor.step.fairness import Sample, features_of
from calibayes.monitor.step.forecasts import are_outcomes
from calibayes.monitor.step.labelled import LabelledRows
from calibayes.storage.tree import Stored

_MAX_BATCHES, _MAX_NUMBERS = 10_000, 200_000
_MIN_GROUP_ROWS = 100


@dataclass(frozen=True)
class Batches(Stored):
    """Row counts and score sums of the last k batches, to test whether their labels are biased."""

    last: int  # The number of the check that the last entry describes.
    rows: Indices  # (k,), the number of rows in each batch.
    unused: Indices  # (k,), the number of rows that have no label in use.
    waiting: Indices  # (k,), the number of unused rows whose label is held back.
    sums: Floats  # (k, 2, C + 1), the unused rows' summed features and squares, or NaN if unknown.
    weights: Floats  # (k,), the total weight of each batch. The `sums` are weighted too.
    unused_weights: Floats  # (k,), the total weight of the unused rows.

    @classmethod
    def without_scores(cls, last: int, rows: Indices, unused: Indices, features: int) -> Self:
        """Return batch summaries that have row counts, but no score sums or held-back labels."""
        sums = np.full((len(rows), 2, features), np.nan)
        return cls(last, rows, unused, 0 * rows, sums, rows.astype(float), unused.astype(float))

    @property
    def incomplete(self) -> Indices:
        """The numbers of the monitor checks whose batches still have rows with no used label."""
        return np.flatnonzero(self.unused > 0) + self.last + 1 - len(self.rows)

    def with_batch(self, check: int, features: Floats, weights: Floats) -> Self:
        """Add the summary of a new batch, given `features_of` its unrepaired probabilities."""
        old = self.rows, self.unused, self.waiting, self.sums, self.weights, self.unused_weights
        sums, total = _sums(features, weights), weights.sum()
        new = len(features), len(features), 0, sums, total, total
        count = int(np.clip(_MAX_NUMBERS // sums.size, 100, _MAX_BATCHES))
        columns = (np.concatenate([x, [y]])[-count:] for x, y in zip(old, new, strict=True))
        return type(self)(check, *columns)

    def without(self, used: LabelledRows) -> Self:
        """Subtract rows whose labels are now in use from the summaries of their batches."""
        counts = self.count(used.arrived)
        sums, left = self.sums.copy(), self.unused_weights.copy()
        positions = self._positions(used.arrived)
        features = features_of(used.plain, are_outcomes(used.labels))
        for at in np.flatnonzero(counts):
            rows, kept = positions == at, counts[at] / max(self.waiting[at], 1)
            left[at] -= used.weights[rows].sum() / kept
            # Only a subsample may have been kept, or labels may outweigh their whole batch.
            is_known = kept == 1 and left[at] >= -1e-9 * self.weights[at]
            sums[at] -= _sums(features[rows], used.weights[rows]) if is_known else np.nan
        taken = np.where(counts > 0, self.waiting, 0)
        unused = (self.unused - taken).clip(0)
        return replace(
            self,
            unused=unused,
            waiting=self.waiting - taken,
            sums=sums,
            unused_weights=left.clip(0),
        )

    def count(self, arrived: Indices) -> Indices:
        """Count rows per batch, given the monitor check at which each row arrived."""
        positions = self._positions(arrived)
        return np.bincount(positions[positions >= 0], minlength=len(self.rows))

    def lookup(self, values: Floats | Indices, checks: Indices) -> Floats:
        """Look up a per-batch array by monitor check number. A forgotten batch gets NaN."""
        padded = np.concatenate([np.full((1, *values.shape[1:]), np.nan), values])
        return np.asarray(padded[(self._positions(checks) + 1).clip(0)])

    def groups(self, checks: Indices) -> Indices:
        """Group small consecutive batches, and return the first check of each check's group.

        A large batch is a group of its own, and consecutive small batches form one group.
        Otherwise a batch of one row would be complete as soon as a biased label for it arrived.
        """
        starts, positions = self._group_starts(), self._positions(checks)
        first = starts[np.searchsorted(starts, positions.clip(0), side="right") - 1]
        return np.where(positions >= 0, checks - positions + first, checks)

    def group_sums(self, values: Floats | Indices, checks: Indices) -> Floats:
        """Sum a per-batch array over the group of batches that each given check belongs to."""
        starts, totals = self._group_starts(), np.zeros(values.shape)
        totals[starts] = np.add.reduceat(values, starts)
        return self.lookup(totals, self.groups(checks))

    def samples(self, rows: LabelledRows) -> dict[int, Sample]:
        """Return the statistics that compare labelled with all rows, for each batch group."""
        checks = np.unique(groups := self.groups(rows.arrived))
        columns = self.unused, self.unused_weights, self.sums
        sizes, totals, sums = (self.group_sums(each, checks) for each in columns)
        found = {}
        for check, size, total, own in zip(checks, np.nan_to_num(sizes), totals, sums, strict=True):
            part = rows.take(groups == check)
            own, effect = (
                own * (size / total if total else np.nan),
                part.size / part.score_counts.sum(),
            )
            found[int(check)] = Sample.of(
                part.plain, part.labels, int(size), own, part.counts, effect
            )
        return found

    def sample(self, rows: LabelledRows) -> Sample:
        """Return the label-bias statistics of one or more rows, summed over their batches."""
        return Sample(*np.sum(list(self.samples(rows).values()), axis=0))

    def _group_starts(self) -> Indices:
        is_start = np.diff((self.rows.cumsum() - self.rows) // _MIN_GROUP_ROWS, prepend=-1) > 0
        return np.flatnonzero(is_start | (self.rows >= _MIN_GROUP_ROWS))

    def _positions(self, checks: Indices) -> Indices:
        return checks - self.last - 1 + len(self.rows)


def _sums(features: Floats, weights: Floats) -> Floats:
    return np.stack([weights @ features, weights @ np.square(features)])
