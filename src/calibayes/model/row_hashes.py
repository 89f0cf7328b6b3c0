"""Hashes of the fitted rows, which reveal when a model is evaluated on its own training rows.

The hashes ignore the order of the rows, so a shuffled, converted or overlapping file is recognised.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import row_blocks
from calibayes.data.repeats import row_keys
from calibayes.data.rows import Rows
from calibayes.data.tasks import MULTI_LABEL
from calibayes.storage.hashing import content_hash
from calibayes.storage.tree import Stored

_SAMPLE_SIZE = 256
_MIN_MATCHES = 10
_MIN_SHARE = 0.15


@dataclass(frozen=True, eq=False)
class RowHashes(Stored):
    """A fixed-size sample of row hashes, which estimates the overlap of two sets of rows."""

    total: int  # A hash of all the rows together.
    sample: NDArray[np.int64]  # The smallest hashes, which are a random sample of distinct rows.
    #: The share of rows that occur more than once. By the estimate of Good and Turing, this is also
    #: the probability that a new row equals a fitted row.
    repeated: float

    @classmethod
    def of(cls, rows: Rows, merged: Rows) -> Self:
        """Hash the rows, and keep a fixed-size sample of the hashes.

        `merged` holds the same rows with one row for all copies, which are not equal by chance.
        """
        hashes = _hashes(rows)
        distinct, counts = np.unique(
            hashes if len(merged) == len(rows) else _hashes(merged), return_counts=True
        )
        repeated = float(1 - np.sum(counts == 1) / len(merged))
        return cls(_total(rows, hashes), distinct[:_SAMPLE_SIZE], repeated)

    @property
    def is_too_coarse(self) -> bool:
        """Whether the scores have so few values that most new rows equal a fitted row by chance."""
        return self.repeated > 0.5

    def overlap(self, rows: Rows) -> float:
        """Estimate the share of `rows` that the model was fitted on, or 0 if small or uncertain."""
        hashes = _hashes(rows)
        if _total(rows, hashes) == self.total:
            return 1
        if self.is_too_coarse:
            return 0
        distinct, counts = np.unique(hashes[hashes <= self.sample.max()], return_counts=True)
        # A hash that occurs more often than is usual in these rows matches by chance.
        matches = np.isin(distinct[counts <= np.median(counts if len(counts) else 1)], self.sample)
        if matches.sum() < _MIN_MATCHES:
            return 0
        share = float((matches.mean() - self.repeated) / (1 - self.repeated))
        noise = 4 * np.sqrt(self.repeated / (1 - self.repeated) / len(matches))
        return share if share > max(_MIN_SHARE, noise) else 0


def _total(rows: Rows, hashes: NDArray[np.int64]) -> int:
    if rows.task != MULTI_LABEL:
        return int(hashes.sum())
    return int(content_hash(np.sort(rows.scores[:, -1].clip(-1e30, 1e30).astype(np.float32))), 16)


def _hashes(rows: Rows) -> NDArray[np.int64]:
    """Hash each row's label and three scores, in float32 so that file formats do not matter."""
    if rows.task.is_forecast:
        with np.errstate(over="ignore"):
            hashes, columns = row_keys(rows.labels.astype(np.float32)), np.zeros(len(rows), int)
    else:
        columns = rows.labels if rows.task.is_exclusive else np.argmax(rows.labels == 1, axis=1)
        hashes = columns.astype(np.uint64)
    for block in row_blocks(rows.scores, 2**20):
        scores, labels = rows.scores[block], columns[block]
        for numbers in (scores[:, -1], scores.max(axis=1), scores[np.arange(len(labels)), labels]):
            with np.errstate(over="ignore"):
                bits = numbers.astype(np.float32).view(np.uint32)
            mixed = (hashes[block] + bits) * np.uint64(0x9E3779B97F4A7C15)  # Fibonacci hashing
            hashes[block] = mixed ^ (mixed >> np.uint64(32))
    return hashes.view(np.int64)
