"""Validation of the scores and labels of mutually exclusive classes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import Floats, Indices, ScoreKind, two_columns
from calibayes.data.class_names import (
    check_lone_column,
    checked_classes,
    checked_labels,
    implied_classes,
)
from calibayes.data.column_matching import column_order, completed, fitted_names, own_order
from calibayes.data.containers import ArrayLike, Table, as_table, per_row
from calibayes.data.score_kinds import check_declared_logits, checked_matrix
from calibayes.data.varying_options import (
    is_ragged,
    refuse_missing_options,
    unmasked,
    with_masked_options,
)
from calibayes.errors import InputError


def checked_rows(
    scores: ArrayLike, labels: ArrayLike, kind: ScoreKind, classes: ArrayLike
) -> tuple[Floats, Indices, NDArray[Any]]:
    """Return the (n, C) scores, the labels as column numbers, and the names of the classes."""
    labels = per_row(labels, "labels")
    names = None if classes is None else checked_classes(classes)
    unpadded = completed(as_table(scores), names, sums_to_one=kind == "probabilities")
    scores = with_masked_options(
        unpadded, kind, len(names) if names is not None and is_ragged(unpadded) else 0
    )
    matrix = checked_matrix(scores, kind, is_sure=False)
    if scores is not unpadded and kind == "logits":
        check_declared_logits(unmasked(matrix))
    if names is None and (found := implied_classes(scores, matrix.shape[1], labels)):
        names = checked_classes(found)
    order = _order_of(scores, matrix.shape[1], names)
    matrix = _in_order(matrix, kind, order)
    given = scores.names if isinstance(scores, Table) and len(order) > 1 else []
    columns = [given[place] for place in order] if given else None
    numbers = checked_labels(matrix, kind, labels, names, columns, given)
    if scores is not unpadded:
        refuse_missing_options(matrix, numbers)
    return matrix, numbers, np.arange(matrix.shape[1]) if names is None else names


def checked_scores(
    scores: ArrayLike, kind: ScoreKind, names: ArrayLike = None, *, is_sure: bool = False
) -> Floats:
    """Return the scores as a validated (n, C) matrix, with named columns in the order of `names`.

    A single column is the score of the second of two classes. Logits that look like probabilities
    are refused, unless `is_sure` says that their kind has been checked already.
    """
    scores = completed(as_table(scores), names, sums_to_one=kind == "probabilities")
    matrix = checked_matrix(scores, kind, is_sure)
    return _in_order(matrix, kind, _order_of(scores, matrix.shape[1], names))


def scores_as_fitted(
    scores: ArrayLike, kind: ScoreKind, classes: NDArray[Any], columns: list[str] | None
) -> Floats:
    """Return new scores as an (n, C) matrix whose columns are in the order that a model expects."""
    names = fitted_names(scores := as_table(scores), classes, columns)
    return checked_scores(scores, kind, names, is_sure=True)


def _order_of(scores: ArrayLike, width: int, names: ArrayLike) -> Sequence[int]:
    """Return the position of each class's column, or only position 0 for a single column."""
    if names is not None and max(width, 2) != len(names):
        raise InputError(f"Expected scores for {len(names)} classes, but got {width} column(s).")
    if width == 1 and names is not None and type(scores) is not np.ndarray:
        check_lone_column(scores, np.asarray(names).tolist())
    if width == 1 or not isinstance(scores, Table):
        return range(width)
    return own_order(scores.names) if names is None else column_order(scores, names)


def _in_order(matrix: Floats, kind: ScoreKind, order: Sequence[int]) -> Floats:
    if len(order) == 1:
        return two_columns(matrix, kind)
    return matrix if isinstance(order, range) or order == sorted(order) else matrix[:, order]
