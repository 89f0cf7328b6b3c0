"""The held-out scores of `CalibratedClassifier`, with their weights, groups and times."""

from dataclasses import replace

import numpy as np

from calibayes.data.arrays import Floats, Indices, ScoreKind
from calibayes.data.dependence import with_sampling
from calibayes.data.rows import Rows


def held_out_rows(given: Rows, numbers: Indices, scores: Floats, kind: ScoreKind) -> Rows:
    """Return the rows for the calibrator, from the scores of the `given` rows at `numbers`.

    A row that several folds hold out counts as one unit of evidence.
    """
    order = np.argsort(numbers, kind="stable")  # The user's order may reveal serial dependence.
    numbers = numbers[order]
    rows = replace(given.take(numbers), scores=scores[order], kind=kind)
    if rows.sampling.unit == "duplicates" and rows.sampling.times is None:
        rows = _with_copies_merged(rows.take(rows.weights > 0))
    groups = rows.sampling.groups
    groups = numbers if groups is None and not np.diff(numbers).all() else groups
    return with_sampling(rows, rows.weights, groups, rows.sampling.times)


def class_weights(rows: Rows) -> Floats:
    """Return the mean weight of each class's rows, ignoring the rows with the weight 0."""
    sums, counts = (
        np.bincount(rows.labels, each, len(rows.classes))
        for each in (rows.weights, rows.weights > 0)
    )
    return np.asarray(np.where(counts > 0, sums / counts.clip(1), rows.weights.mean()))


def _with_copies_merged(rows: Rows) -> Rows:
    """Merge the copies of a row into one weighted row, in an order that only the scores decide.

    A weight of 2 then gives exactly the same fit as a repeated row, which scikit-learn expects.
    """
    rounded = rows.scores.clip(max=1e38).astype(np.float32).astype(np.float64)
    keys = np.column_stack([rounded, rows.labels, rows.sampling.units])
    _, first, cells = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    weights = np.bincount(cells.ravel(), rows.weights).astype(np.float64)
    sampling = replace(rows.sampling.take(first), weights=weights)
    merged = replace(rows.take(first), scores=rounded[first], sampling=sampling)
    return merged.take(np.random.default_rng(0).permutation(len(first)))
