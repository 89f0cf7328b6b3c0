"""A few weighted classes per row that stand for all classes, which makes a vocabulary cheap to fit.

A row's classes are ranked by their logits, and the ranks are cut into bands whose widths grow
geometrically. Each of the top classes is a band of its own. One class is drawn from each band, and
counts as often as the band has classes. This is stratified sampling, so it estimates a sum over all
classes, such as the denominator of a softmax, without bias and at any temperature.

The label stands for its own band. A row's likelihood is then that of the label's band, which no
model can raise above 1.
"""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from calibayes.data.arrays import Floats, Indices, row_blocks
from calibayes.data.rows import Rows
from calibayes.model.steps import Rescale, transformed

MANY_CLASSES = 256  # By default, more classes than this are sampled.

#: A band's width is this number times its first rank, divided by log C. That gives 17 bands for 100
#: classes, and 70 for 30,000.
_WIDTH = 1.5
_NUMBERS_AT_ONCE = 2**16
_COLUMN_BITS = 2**24 - 1


class ClassSample(NamedTuple):
    """K of the C classes of each row. If there are not many classes, all of them are kept."""

    rows: Rows  # The scores are (n, K), and a label is a position among the K.
    counts: Floats  # (K,), the number of classes that each position stands for.
    columns: Indices | None  # (n, K), the class at each position, or None if all are kept.

    @classmethod
    def of(cls, data: Rows, offsets: Floats | None = None, limit: int = MANY_CLASSES) -> Self:
        """Subtract any (C,) offsets from the logits, and sample the classes if above `limit`."""
        steps, classes = [] if offsets is None else [Rescale(offsets)], len(data.classes)
        if classes <= limit:
            return cls(transformed(data.with_finite_scores(), steps), np.ones(classes), None)
        edges = _band_edges(classes)
        ranks = np.random.default_rng(0).integers(
            edges[:-1], edges[1:], (len(data), len(edges) - 1)
        )
        scores, columns, labels = np.empty(ranks.shape), np.empty_like(ranks), data.labels.copy()
        for rows in row_blocks(data.scores, _NUMBERS_AT_ONCE):
            logits = transformed(data.take(rows).with_finite_scores(), steps).logits
            keys, own = _sort_keys(logits), data.labels[rows, None]
            rank = np.count_nonzero(keys < np.take_along_axis(keys, own, axis=1), axis=1)
            labels[rows] = np.searchsorted(edges, rank, "right") - 1
            keys.sort(axis=1)
            columns[rows] = np.take_along_axis(keys, ranks[rows], axis=1) & _COLUMN_BITS
            np.put_along_axis(columns[rows], labels[rows, None], own, axis=1)
            scores[rows] = np.take_along_axis(logits, columns[rows], axis=1)
        sampled = replace(data, scores=scores, kind="logits", labels=labels, classes=edges[:-1])
        return cls(sampled, np.diff(edges).astype(float), columns)


def _sort_keys(logits: Floats) -> Indices:
    """Return integers that rise as a row's logits fall, and that end in their column's number.

    Sorting these keys takes less than half the time of `argsort`. The bits of a positive float,
    read as an integer, rise with the float, and its last bits hardly affect the order.
    """
    with np.errstate(over="ignore"):
        keys: Indices = (logits.max(axis=1, keepdims=True) - logits).view(np.int64)
    keys &= ~_COLUMN_BITS
    keys |= np.arange(logits.shape[1])
    return keys


def _band_edges(classes: int) -> Indices:
    """Return the first rank of each band, counting from 0, followed by the number of classes."""
    edges, growth = [0], 1 + _WIDTH / np.log(classes)
    while edges[-1] < classes:
        edges.append(min(max(edges[-1] + 1, int(edges[-1] * growth)), classes))
    return np.array(edges)
