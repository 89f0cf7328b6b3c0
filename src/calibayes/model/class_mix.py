"""A per-class summary of a model's fitting rows, used to detect changed class frequencies."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from calibayes.data.arrays import (
    PROBABILITY_FLOOR,
    Floats,
    Indices,
    by_blocks,
    floor_masks,
    row_blocks,
)
from calibayes.data.rows import Rows
from calibayes.storage.tree import Stored

_MAX_GROUPS = 64
_MAX_ROWS, _MAX_NUMBERS = 10_000, 10_000_000
_NUMBERS_AT_ONCE = 2**20


@dataclass(frozen=True, eq=False)
class ClassMix(Stored):
    """The class frequencies of a model's fitting rows, and each class's mean logits."""

    priors: Floats  # (C,), the model's mean prediction.
    counts: Floats  # (C,), the effective number of rows with each label.
    #: The mean of `summary_features` for each label, (C, d). If several classes have no rows, only
    #: those with rows are listed, followed by the mean of all rows, which stands for the others.
    means: Floats

    @classmethod
    def of(cls, rows: Rows, predict: Callable[[Floats], Floats]) -> tuple[Self, float]:
        """Summarise the `stratified_blocks` of rows, and what `predict` gives for their logits.

        The second result is the share of the rows whose top class differs from the logits'.
        """
        totals, changed, parts = np.zeros(len(rows.classes)), 0.0, []
        for block in stratified_blocks(rows):
            probs = predict(logits := block.logits)
            totals += block.weights @ probs
            changed += block.weights @ (probs.argmax(axis=1) != logits.argmax(axis=1))
            parts.append((by_blocks(summary_features, logits, 2**15), block.labels, block.weights))
        values, labels, weights = map(np.concatenate, zip(*parts, strict=True))
        counts = np.bincount(labels, weights, len(totals)).astype(float)
        places, seen = _places(counts), counts[counts > 0]
        sums = _by_label(places[labels].clip(0), weights, len(seen)) @ values
        means, total = np.vstack([sums / seen[:, None], values.mean(axis=0)]), seen.sum()
        means = means if len(means) < len(counts) else means[places]
        priors = np.maximum(totals / total, PROBABILITY_FLOOR)
        return cls(priors, counts, means), float(changed / total)

    @property
    def class_means(self) -> Floats:
        """The mean of `summary_features` for every class, with the shape (C, d)."""
        is_whole = len(self.means) == len(self.counts)
        return self.means if is_whole else self.means[_places(self.counts)]


def _places(counts: Floats) -> Indices:
    """Return each class's position among the classes that have rows, or -1 if it has none."""
    return np.where(counts > 0, np.cumsum(counts > 0) - 1, -1)


def sums_by_label(rows: Rows, values: Floats) -> tuple[Floats, Floats]:
    """Return each label's total weight, and its weighted sum of the rows of (n, d) `values`."""
    by_label = _by_label(rows.labels, rows.weights, len(rows.classes))
    return by_label.sum(axis=1), by_label @ values


def _by_label(labels: Indices, weights: Floats, classes: int) -> sparse.csr_array:
    return sparse.csr_array((weights, (labels, np.arange(len(labels)))), (classes, len(labels)))


def stratified_blocks(rows: Rows) -> Iterator[Rows]:
    """Yield at most 10,000 of the rows, with the classes in the same proportions, in blocks."""
    count = min(_MAX_ROWS, _MAX_NUMBERS // len(rows.classes))
    if len(rows) <= count:
        return map(rows.take, row_blocks(rows.scores, _NUMBERS_AT_ONCE))
    chosen = np.argsort(rows.labels, kind="stable")[np.arange(count) * len(rows) // count]
    size = max(1, _NUMBERS_AT_ONCE // len(rows.classes))
    return (rows.take(chosen[start : start + size]) for start in range(0, len(chosen), size))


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
