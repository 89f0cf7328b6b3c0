"""Counts and score summaries of the latest batches. A batch is the new rows of one check."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from calibayes.data.arrays import Floats, Indices
from calibayes.monitor.step.fairness import Sample, features_of
from calibayes.monitor.step.labelled import LabelledRows
from calibayes.storage.tree import Stored

_MAX_BATCHES, _MAX_NUMBERS = 10_000, 200_000
_MIN_GROUP_ROWS = 100


@dataclass(frozen=True)
class Batches(Stored):
    """One entry for each of the latest k checks, to compare a batch with its labelled rows."""

    last: int  # The number of the check that the last entry describes.
    rows: Indices  # (k,), the number of rows in each batch.
    unused: Indices  # (k,), the number of rows that have no label in use.
    waiting: Indices  # (k,), the number of unused rows whose label is held back.
    sums: Floats  # (k, 2, C + 1), the unused rows' summed features and squares, or NaN if unknown.

    @classmethod
    def without_scores(cls, last: int, rows: Indices, unused: Indices, columns: int) -> Self:
        """Return batches whose scores are unknown, and that have no labels held back."""
        return cls(last, rows, unused, 0 * rows, np.full((len(rows), 2, columns + 1), np.nan))

    @property
    def incomplete(self) -> Indices:
        """The checks whose batches still have rows without a label in use."""
        return np.flatnonzero(self.unused > 0) + self.last + 1 - len(self.rows)

    def with_batch(self, check: int, probs: Floats) -> Self:
        """Add the batch of the next check, given its rows' unrepaired probabilities."""
        old = self.rows, self.unused, self.waiting, self.sums
        new = len(probs), len(probs), 0, (sums := _sums(probs))
        count = int(np.clip(_MAX_NUMBERS // sums.size, 100, _MAX_BATCHES))
        columns = (np.concatenate([x, [y]])[-count:] for x, y in zip(old, new, strict=True))
        return type(self)(check, *columns)

    def without(self, used: LabelledRows) -> Self:
        """Remove newly used rows from their batches, so later labels are compared with the rest."""
        counts = self.count(used.arrived)
        sums = self.sums.copy()
        positions = self._positions(used.arrived)
        for at in np.flatnonzero(counts):
            is_whole = counts[at] == self.waiting[at]  # Otherwise only a subsample was kept.
            sums[at] -= _sums(used.plain[positions == at]) if is_whole else np.nan
        taken = np.where(counts > 0, self.waiting, 0)
        unused = (self.unused - taken).clip(0)
        return replace(self, unused=unused, waiting=self.waiting - taken, sums=sums)

    def count(self, arrived: Indices) -> Indices:
        """Return the number of the given rows in each batch, from the checks of their arrival."""
        positions = self._positions(arrived)
        return np.bincount(positions[positions >= 0], minlength=len(self.rows))

    def lookup(self, values: Floats | Indices, checks: Indices) -> Floats:
        """Return some checks' entries in an array by batch. A check that is too old gets NaN."""
        padded = np.concatenate([np.full((1, *values.shape[1:]), np.nan), values])
        return np.asarray(padded[(self._positions(checks) + 1).clip(0)])

    def groups(self, checks: Indices) -> Indices:
        """Return the first check of the group of batches that each of the checks belongs to.

        A large batch is a group of its own, and consecutive small batches form one group.
        Otherwise a batch of one row would be complete as soon as a biased label for it arrived.
        """
        starts, positions = self._group_starts(), self._positions(checks)
        first = starts[np.searchsorted(starts, positions.clip(0), side="right") - 1]
        return np.where(positions >= 0, checks - positions + first, checks)

    def group_sums(self, values: Floats | Indices, checks: Indices) -> Floats:
        """Return the sum of an array by batch over the group that each of the checks belongs to."""
        starts, totals = self._group_starts(), np.zeros(values.shape)
        totals[starts] = np.add.reduceat(values, starts)
        return self.lookup(totals, self.groups(checks))

    def samples(self, rows: LabelledRows) -> dict[int, Sample]:
        """Compare each group's labelled rows with its unused rows. The keys are from `groups`."""
        checks = np.unique(groups := self.groups(rows.arrived))
        sizes, sums = (self.group_sums(each, checks) for each in (self.unused, self.sums))
        return {
            check: Sample.of(rows.plain[groups == check], rows.labels[groups == check], int(n), own)
            for check, n, own in zip(checks.tolist(), np.nan_to_num(sizes), sums, strict=True)
        }

    def sample(self, rows: LabelledRows) -> Sample:
        """Return the sum of the `samples` of some labelled rows, of which there must be any."""
        return Sample(*np.sum(list(self.samples(rows).values()), axis=0))

    def _group_starts(self) -> Indices:
        is_start = np.diff((self.rows.cumsum() - self.rows) // _MIN_GROUP_ROWS, prepend=-1) > 0
        return np.flatnonzero(is_start | (self.rows >= _MIN_GROUP_ROWS))

    def _positions(self, checks: Indices) -> Indices:
        return checks - self.last - 1 + len(self.rows)


def _sums(probs: Floats) -> Floats:
    features = features_of(probs)
    return np.stack([features.sum(axis=0), np.square(features).sum(axis=0)])
