"""Checking that the values of scores fit their declared kind: logits or probabilities.

Valid logits can lie in [0, 1] too, so scores are refused only when chance cannot explain them.
"""

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import Floats, ScoreKind
from calibayes.data.containers import ArrayLike, refuse_rows, to_numpy
from calibayes.errors import InputError, explaining

MAX_PROBABILITY = 1 + 1e-6  # A probability may exceed 1 slightly because of rounding errors.
MIN_VALUES = 30  # A smaller number of logits could all lie in [0, 1] by chance.

_OR_LOGITS = " Are these logits?"
_MAX_CHANCE = 1e-9
_MIN_DISTINCT = 5
_EXACT_SUM = 2e-6  # A softmax in float32 sums to 1 within this tolerance.


def sum_tolerance(classes: int) -> float:
    """Return how far from 1 a row's probabilities may sum, if they are rounded to three places."""
    return min(0.01 + 0.0005 * classes, 0.1)


def sums_to_one(matrix: Floats, total: float = 1) -> NDArray[np.bool_]:
    """Return, for each row, whether it sums to `total`, allowing for rounding to three places."""
    return np.asarray(np.abs(matrix.sum(axis=1) / total - 1) <= sum_tolerance(matrix.shape[1]))


def look_like_probabilities(matrix: Floats) -> bool:
    """Return whether (n, C) scores lie in [0, 1] and, if there are several columns, sum to 1.

    The answer is False for very few scores, and for scores that are all 0 or 1.
    """
    one_column = matrix.shape[1] == 1
    min_size = MIN_VALUES if one_column else 5
    if matrix.size < min_size or not 0 <= matrix.min() <= matrix.max() <= 1:
        return False
    return bool((one_column or sums_to_one(matrix).all()) and not np.isin(matrix, (0, 1)).all())


def as_floats(scores: ArrayLike) -> Floats:
    """Return the scores as a float64 array, or raise InputError if they are not numbers."""
    with explaining("Scores must be numbers, in rows of equal length", TypeError, ValueError):
        return to_numpy(scores).astype(np.float64, copy=False)


def checked_matrix(scores: ArrayLike, kind: ScoreKind, is_sure: bool) -> Floats:
    """Return the scores of exclusive classes as a matrix whose values are valid for their kind.

    Logits that look like probabilities are refused, unless the caller `is_sure` of their kind.
    """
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
            _refuse_marker(matrix)
        check_declared_logits(matrix)
    return matrix


def check_range(probs: Floats) -> None:
    """Raise BadRow for the first probability that lies outside [0, 1]."""
    if probs.min(initial=0) < 0 or probs.max(initial=0) > MAX_PROBABILITY:
        outside = (probs < 0) | (probs > MAX_PROBABILITY)
        refuse_rows(outside, probs, "Probabilities must lie in [0, 1]", _OR_LOGITS)


def check_declared_logits(matrix: Floats) -> None:
    """Raise InputError if (n, C) scores that were declared as logits look like probabilities."""
    if look_like_probabilities(matrix):
        or_answers = ", or scores='confidence' if the labels say whether each answer was right"
        raise InputError(
            "These scores were declared as logits, but they look like probabilities: all lie in "
            f"[0, 1]{' and each row sums to 1' * (matrix.shape[1] > 1)}. "
            f"Pass scores='probabilities'{or_answers * (matrix.shape[1] == 1)}."
        )


def _refuse_marker(column: Floats) -> None:
    """Raise BadRow for a missing-score value such as -1 or -999 in a column of probabilities."""
    outside = (column < 0) | (column > 1)
    markers, inside = np.unique(column[outside]), column[~outside][:, None]
    is_marked = len(markers) == 1 and markers[0].is_integer() and len(np.unique(inside)) > 2
    if is_marked and look_like_probabilities(inside):
        rule = "Probabilities cannot contain a marker for a missing score"
        refuse_rows(outside, column, rule, " Remove such rows, and pass scores='probabilities'.")


def share_in_unit_range(logits: Floats) -> float:
    """Return the share of (n, C) logits, or of (n,) log-odds, that could pass for probabilities."""
    return float(np.mean((logits >= 0) & (logits <= 1)))


def refuse_probabilities(matrix: Floats, usual_share: float, *, are_exclusive: bool) -> None:
    """Raise InputError if (n, C) scores that should be logits are evidently probabilities.

    `usual_share` is the `share_in_unit_range` of the fit. The probabilities of classes that
    `are_exclusive` sum to 1, whereas those of a single column or of several labels need not.
    """
    if not matrix.size or matrix.min() < 0 or matrix.max() > MAX_PROBABILITY:
        return
    if are_exclusive:
        is_evident = sums_to_one(matrix).all() and (_are_exact(matrix) or _are_many(matrix))
    else:
        is_evident = max(usual_share, 0.5) ** matrix.size < _MAX_CHANCE and _are_many(matrix)
    if is_evident:
        is_lone = matrix.shape[1] == 1
        raise InputError(
            "The calibrator was fitted on logits, but these scores look like probabilities: all "
            f"lie in [0, 1]{' and each row sums to 1' if are_exclusive else ''}. Pass the model's "
            "logits, or fit on its probabilities with scores='probabilities'."
            + (" If they are log-odds, pass two columns, with 0 in the first." if is_lone else "")
        )


def refuse_percentages(matrix: Floats, usual_spread: float) -> None:
    """Raise InputError if (n, C) scores that should be logits are evidently percentages.

    `usual_spread` is the largest mean deviation within a row that a class had in the fit. It allows
    for a fit whose scores also summed to 100, such as the votes of 100 trees.
    """
    if not matrix.size or matrix.min() < 0 or not sums_to_one(matrix, 100).all():
        return
    if _are_many(matrix) and matrix.std(axis=1).mean() > 2 * usual_spread:
        raise InputError(
            "The calibrator was fitted on logits, but these scores look like percentages: each row "
            "sums to 100. Pass the model's logits, or fit on its probabilities."
        )


def _are_exact(matrix: Floats) -> bool:
    """Return whether the rows sum to 1 with the precision of a softmax, unlike typed numbers."""
    has_many_digits = (np.abs(matrix - matrix.round(3)) > 1e-7).any(axis=1)
    is_exact = np.abs(matrix.sum(axis=1) - 1) <= _EXACT_SUM
    return bool(is_exact.all() and (has_many_digits & (np.ptp(matrix, axis=1) > 0)).any())


def _are_many(matrix: Floats) -> bool:
    """Return whether there are too many distinct scores for them to have been typed by hand."""
    is_large = matrix.size >= MIN_VALUES and len(matrix) >= min(10, 100 / matrix.shape[1])
    return is_large and len(np.unique(matrix)) >= _MIN_DISTINCT
