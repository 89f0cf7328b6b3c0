"""A per-class summary of a model's fitting rows, used to detect changed class frequencies."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from calibayes.data.arrays import PROBABILITY_FLOOR, Floats, by_blocks, floor_masks
from calibayes.data.rows import Rows
from calibayes.storage.tree import Stored

_MAX_GROUPS = 64
_MAX_ROWS, _MAX_NUMBERS = 10_000, 10_000_000


@dataclass(frozen=True, eq=False)
class ClassMix(Stored):
    """The class frequencies of a model's fitting rows, and each class's mean logits."""

    priors: Floats  # (C,), the model's mean prediction.
    counts: Floats  # (C,), the effective number of rows with each label.
    means: Floats  # (C, d), the mean of `summary_features` for each label.

    @classmethod
    def of(cls, rows: Rows, probs: Floats) -> Self:
        """Summarise labelled rows and the model's probabilities for them."""
        values = by_blocks(summary_features, rows.logits, 2**15)
        counts, sums = sums_by_label(rows, values)
        means = np.tile(values.mean(axis=0), (len(counts), 1))
        np.divide(sums, counts[:, None], out=means, where=counts[:, None] > 0)
        return cls(
            np.maximum(rows.weights @ probs / counts.sum(), PROBABILITY_FLOOR), counts, means
        )


def sums_by_label(rows: Rows, values: Floats) -> tuple[Floats, Floats]:
    """Return each label's total weight, and its weighted sum of the rows of (n, d) `values`."""
    shape = len(rows.classes), len(rows)
    by_label = sparse.csr_array((rows.weights, (rows.labels, np.arange(len(rows)))), shape)
    return by_label.sum(axis=1), by_label @ values


def stratified_sample(rows: Rows) -> Rows:
    """Return at most 10,000 of the rows, with the classes in the same proportions."""
    count = min(_MAX_ROWS, _MAX_NUMBERS // len(rows.classes))
    if len(rows) <= count:
        return rows
    order = np.argsort(rows.labels, kind="stable")
    return rows.take(order[np.arange(count) * len(rows) // count])


def summary_features(logits: Floats) -> Floats:
    """Return (n, d) features: the centred logits, their maximum and their standard deviation.

    With more than 64 classes, neighbouring logits are summed into 64 groups.
    """
    classes = logits.shape[1]
    logits = floor_masks(logits).clip(-1e30, 1e30)  # The squares must be finite.
    centred = logits - logits.mean(axis=1, keepdims=True)
    starts = np.unique(np.arange(_MAX_GROUPS) * classes // _MAX_GROUPS)
    groups = centred if classes <= _MAX_GROUPS else np.add.reduceat(centred, starts, axis=1)
    spread = np.sqrt(np.vecdot(centred, centred) / classes)
    return np.column_stack([groups, centred.max(axis=1), spread])
