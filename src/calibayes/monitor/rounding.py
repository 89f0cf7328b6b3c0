"""Telling a copy of a row's scores, which an export may have rounded, from other scores."""

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import Floats
from calibayes.data.confidence import Confidence
from calibayes.data.tasks import Task

_MAX_DIFFERENCE, _MAX_LOG_RATIO = 0.02, 0.1  # Two copies of a row may differ so much by rounding.


def are_different_rows(task: Task, known: Floats, given: Floats) -> NDArray[np.bool_]:
    """Return for each pair of rows of logits whether they differ by more than rounding.

    A confident model gives nearly the same probabilities to most rows. Small differences therefore
    count too, if most of the pairs have a difference that rounding does not explain.
    """
    if _are_numbers(task):
        return ~are_copies(task, known, given)
    known, given = map(task.probabilities, (known, given))
    is_far = np.abs(known - given).max(axis=1) > _MAX_DIFFERENCE
    rests = 1 - np.stack([known.max(axis=1), given.max(axis=1)])
    differs = rests.max(axis=0) > np.exp(_MAX_LOG_RATIO) * rests.min(axis=0) + 1e-6
    for unit in 10.0 ** -np.arange(2, 6):
        is_on_grid = (np.abs(rests / unit - np.round(rests / unit)) < 1e-3).any(axis=0)
        differs &= ~(is_on_grid & (np.abs(rests[0] - rests[1]) <= 0.51 * unit))
    return np.asarray(is_far | differs if (is_far | differs).mean() > 0.5 else is_far)


def are_rounded(task: Task, logits: Floats, unit: float) -> bool:
    """Return whether all scores are multiples of the unit, in any form that a file may hold."""
    return any(_is_multiple(each, unit).all() for each in _forms(task, logits))


def are_copies(task: Task, known: Floats, given: Floats) -> NDArray[np.bool_]:
    """Return for each pair of rows of logits whether one is the other, exactly or rounded.

    This is stricter than `are_different_rows`, because the rows of one group are often similar.
    """
    pairs = list(zip(_forms(task, known), _forms(task, given), strict=True))
    are_same = np.isclose(*pairs[0], rtol=1e-5, atol=1e-5).all(axis=1)
    for first, second in pairs:
        for unit in 10.0 ** -np.arange(2, 7):
            is_rounded = _is_multiple(first, unit) | _is_multiple(second, unit)
            are_same |= is_rounded & (np.abs(first - second) <= 0.51 * unit).all(axis=1)
    return np.asarray(are_same)


def _are_numbers(task: Task) -> bool:
    """Return whether the logits are forecasts, or ratings whose probabilities may be near 1."""
    return task.is_forecast or (isinstance(task, Confidence) and task.kind == "logits")


def _forms(task: Task, logits: Floats) -> list[Floats]:
    """Return the numbers that a file may have held: its own, or else logits or probabilities."""
    if _are_numbers(task):
        return [task.narrowed(logits)]
    return [logits := logits.clip(-1e3, 1e3), task.probabilities(logits)]


def _is_multiple(values: Floats, unit: float) -> NDArray[np.bool_]:
    """Return for each row whether all of its values are multiples of the unit."""
    return np.asarray((np.abs(values / unit - np.round(values / unit)) < 1e-3).all(axis=1))
