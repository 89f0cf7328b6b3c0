"""Telling when a model that was fitted on logits is given probabilities. Private.

Valid logits can lie in [0, 1] too, so a batch is refused only when chance cannot explain it.
"""

import numpy as np

from calibayes.data.arrays import Floats
from calibayes.data.scores import sums_to_one
from calibayes.errors import InputError

_MAX_CHANCE = 1e-9
_MIN_VALUES = 30
_MIN_DISTINCT = 5
_EXACT_SUM = 2e-6  # a softmax in float32 sums to 1 this closely


def share_in_unit_range(logits: Floats) -> float:
    """Return the share of (n, C) logits, or of (n,) log-odds, that could pass for probabilities."""
    return float(np.mean((logits >= 0) & (logits <= 1)))


def refuse_probabilities(matrix: Floats, usual_share: float, *, are_exclusive: bool) -> None:
    """Raise InputError if (n, C) scores that should be logits are evidently probabilities.

    `usual_share` is the `share_in_unit_range` of the fit. The probabilities of classes that
    `are_exclusive` sum to 1, whereas those of a single column or of several labels need not.
    """
    if not matrix.size or matrix.min() < 0 or matrix.max() > 1 + 1e-6:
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

    `usual_spread` is the largest mean deviation within a row that a class had in the fit. The fit
    may have been on such scores too, as on the votes of 100 trees.
    """
    if not matrix.size or matrix.min() < 0 or not sums_to_one(matrix, 100).all():
        return
    if _are_many(matrix) and matrix.std(axis=1).mean() > 2 * usual_spread:
        raise InputError(
            "The calibrator was fitted on logits, but these scores look like percentages: each row "
            "sums to 100. Pass the model's logits, or fit on its probabilities."
        )


def _are_exact(matrix: Floats) -> bool:
    """Return whether rows sum to 1 to more digits than anyone types, as a softmax's do."""
    has_many_digits = (np.abs(matrix - matrix.round(3)) > 1e-7).any(axis=1)
    is_exact = np.abs(matrix.sum(axis=1) - 1) <= _EXACT_SUM
    return bool(is_exact.all() and (has_many_digits & (np.ptp(matrix, axis=1) > 0)).any())


def _are_many(matrix: Floats) -> bool:
    """Return whether there are more values than a few typed rows have, and not only repeats."""
    is_large = matrix.size >= _MIN_VALUES and len(matrix) >= min(10, 100 / matrix.shape[1])
    return is_large and len(np.unique(matrix)) >= _MIN_DISTINCT
