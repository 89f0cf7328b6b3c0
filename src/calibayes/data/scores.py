"""Validation of the scores and labels of mutually exclusive classes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import Floats, Indices, ScoreKind, softmax, two_columns
from calibayes.data.class_names import (
    check_lone_column,
    checked_classes,
    implied_classes,
    label_columns,
    refuse_other_numbering,
)
from calibayes.data.column_matching import are_numbered, column_order, completed, fitted_names
from calibayes.data.containers import (
    ArrayLike,
    Table,
    as_table,
    own_order,
    per_row,
    refuse_rows,
    to_numpy,
)
from calibayes.data.score_kinds import (
    MAX_PROBABILITY,
    check_declared_logits,
    refuse_marker,
    sums_to_one,
)
from calibayes.errors import InputError, explaining

_OR_LOGITS = " Are these logits?"
_CELLS_TO_CHECK_NUMBERING = 2**20


def checked_rows(
    scores: ArrayLike, labels: ArrayLike, kind: ScoreKind, classes: ArrayLike
) -> tuple[Floats, Indices, NDArray[Any]]:
    """Return the (n, C) scores, the labels as column numbers, and the names of the classes."""
    labels = per_row(labels, "labels")
    names = None if classes is None else checked_classes(classes)
    scores = _completed(scores, kind, names)
    matrix = _checked_matrix(scores, kind, is_sure=False)
    if names is None and (found := implied_classes(scores, matrix.shape[1], labels)):
        names = checked_classes(found)
    order = _order_of(scores, matrix.shape[1], names)
    matrix = _in_order(matrix, kind, order)
    given = scores.names if isinstance(scores, Table) and len(order) > 1 else []
    columns = [given[place] for place in order] if given else None
    numbers = checked_labels(matrix, kind, labels, names, columns, given)
    return matrix, numbers, np.arange(matrix.shape[1]) if names is None else names


def checked_labels(
    scores: Floats,
    kind: ScoreKind,
    labels: ArrayLike,
    classes: NDArray[Any] | None,
    columns: list[str] | None,
    given: Sequence[str] = (),
) -> Indices:
    """Return the labels of validated scores as column numbers.

    Numeric labels are refused if the scores show that the numbers follow another class order.
    `columns` has the column names in the order of the classes, and `given` in their original order.
    """
    labels = per_row(labels, "labels")
    if len(scores) == 0:
        raise InputError("There are no rows.")
    if len(labels) != len(scores):
        raise InputError(f"There are {len(scores)} rows of scores but {len(labels)} labels.")
    numbers = label_columns(labels, classes, scores.shape[1])
    names = columns if columns and not are_numbered(columns) else None
    if classes is not None and classes.dtype.kind == "U":
        names = classes.tolist()
    if labels.dtype.kind not in "iuf" or not names:
        return numbers
    name_of = dict(zip(columns or (), names, strict=False))
    as_given = [name_of[column] for column in given] if given and not are_numbered(given) else names
    if names != sorted(names) or names != as_given:
        count = min(len(scores), max(2000, _CELLS_TO_CHECK_NUMBERING // len(names)))
        some = np.random.default_rng(0).choice(len(scores), count, replace=False)
        probs = scores[some] if kind == "probabilities" else softmax(scores[some])
        refuse_other_numbering(probs, numbers[some], names, as_given)
    return numbers


def checked_scores(
    scores: ArrayLike,
    kind: ScoreKind,
    names: Sequence[Any] | NDArray[Any] | None = None,
    *,
    is_sure: bool = False,
) -> Floats:
    """Return the scores as a validated (n, C) matrix, with named columns in the order of `names`.

    A single column is the score of the second of two classes. Logits that look like probabilities
    are refused, unless `is_sure` says that their kind has been checked already.
    """
    scores = _completed(scores, kind, names)
    matrix = _checked_matrix(scores, kind, is_sure)
    return _in_order(matrix, kind, _order_of(scores, matrix.shape[1], names))


def with_fitted_names(
    scores: ArrayLike, classes: NDArray[Any], columns: list[str] | None
) -> tuple[ArrayLike, ArrayLike]:
    """Return new scores, and the names under which to find each fitted class in them."""
    scores = as_table(scores)
    is_named = isinstance(scores, Table)
    return scores, fitted_names(scores, classes.tolist(), columns) if is_named else classes


def scores_as_fitted(
    scores: ArrayLike, kind: ScoreKind, classes: NDArray[Any], columns: list[str] | None
) -> Floats:
    """Return new scores as an (n, C) matrix, matched to the classes or the columns of a fit."""
    scores, names = with_fitted_names(scores, classes, columns)
    return checked_scores(scores, kind, names, is_sure=True)


def _completed(scores: ArrayLike, kind: ScoreKind, names: ArrayLike) -> ArrayLike:
    scores = as_table(scores)
    if isinstance(scores, Table):
        return completed(scores, names, sums_to_one=kind == "probabilities")
    return scores


def as_floats(scores: ArrayLike) -> Floats:
    """Return the scores as a float64 array, or raise InputError if they are not numbers."""
    with explaining("Scores must be numbers, in rows of equal length", TypeError, ValueError):
        return to_numpy(scores).astype(np.float64, copy=False)


def _checked_matrix(scores: ArrayLike, kind: ScoreKind, is_sure: bool) -> Floats:
    matrix = as_floats(scores)
    if matrix.ndim == 1:
        matrix = matrix[:, None]
    if matrix.ndim != 2 or matrix.shape[1] == 0:
        raise InputError(f"Scores must have the shape (rows, classes), not {matrix.shape}.")
    if not matrix.max(initial=0) < np.inf:
        refuse_rows(~(matrix < np.inf), matrix, "Scores cannot be NaN or +inf")
    is_one_column = matrix.shape[1] == 1
    if kind == "probabilities":
        check_range(matrix)
        rule = "Each row of probabilities must have a sum of 1"
        refuse_rows(~(is_one_column | sums_to_one(matrix)), matrix.sum(axis=1), rule, _OR_LOGITS)
    elif not is_one_column and matrix.min(initial=0) == -np.inf:
        best = matrix.max(axis=1)
        refuse_rows(np.isneginf(best), best, "A row's largest logit must be finite")
    elif not is_sure:
        if is_one_column:
            refuse_marker(matrix)
        check_declared_logits(matrix)
    return matrix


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


def check_range(probs: Floats) -> None:
    """Raise BadRow for the first probability that lies outside [0, 1]."""
    if probs.min(initial=0) < 0 or probs.max(initial=0) > MAX_PROBABILITY:
        outside = (probs < 0) | (probs > MAX_PROBABILITY)
        refuse_rows(outside, probs, "Probabilities must lie in [0, 1]", _OR_LOGITS)
