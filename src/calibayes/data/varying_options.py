"""Rows with different numbers of options, as multiple-choice questions have.

A row's options are its first columns. The other columns are masked, and get the probability 0.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import (
    MASK_DEPTH,
    MASKED_PROBABILITY,
    Floats,
    Indices,
    ScoreKind,
    by_blocks,
)
from calibayes.data.containers import ArrayLike, Table, count_axes, is_list, refuse_rows, to_numpy
from calibayes.data.score_kinds import as_floats
from calibayes.errors import BadRow, InputError

_MIN_OPTIONS = 2
_DEVIATIONS_TO_MASK = 25


def is_ragged(scores: ArrayLike) -> bool:
    """Return whether the scores are a list of rows that differ in length."""
    if not is_list(scores) or count_axes(scores) != 2:
        return False
    try:
        return len(set(map(len, scores))) > 1
    except TypeError:  # Validation reports a row that is not a list.
        return False


def with_masked_options(scores: ArrayLike, kind: ScoreKind, width: int = 0) -> ArrayLike:
    """Pad rows to equal length, and to at least `width`, with masked options.

    An option is missing if its row is too short, or if it and all later cells are NaN or None. A
    row needs two options. Scores in which no option is missing are returned as the same object.
    """
    if isinstance(scores, Table):
        values = scores.values
        masked = values if scores.may_be_truncated else with_masked_options(values, kind)
        return scores if masked is values else replace(scores, values=masked)
    if count_axes(scores) != 2:
        return scores
    if is_ragged(scores):
        matrix = _stacked(scores)
    elif _may_lack_options(scores, width):
        matrix = as_floats(_without_missing_objects(to_numpy(scores)))
    else:
        return scores
    extra = max(width - matrix.shape[1], 0)
    matrix = np.pad(matrix, ((0, 0), (0, extra)), constant_values=np.nan)
    is_missing = _trailing(np.isnan(matrix))
    is_missing[is_missing[:, _MIN_OPTIONS - 1]] = False  # Validation refuses such a row's NaN.
    if not is_missing.any():
        return scores
    matrix[is_missing] = -np.inf if kind == "logits" else MASKED_PROBABILITY
    return matrix


def refuse_missing_options(scores: Floats, labels: Indices) -> None:
    """Raise BadRow for a label, given as a column number, whose option is masked."""
    of_labels = scores[np.arange(len(labels)), labels]
    rule = "A label must be one of its row's options"
    hint = " That row has no score for this option. Options are counted from 0."
    refuse_rows((of_labels == -np.inf) | (of_labels == MASKED_PROBABILITY), labels, rule, hint)


def unmasked(logits: ArrayLike) -> Floats:
    """Return padded logits with 0 for each mask, to check whether they are really probabilities."""
    matrix = as_floats(logits)
    return np.where(matrix == -np.inf, 0, matrix)


def have_varying_options(scores: Floats, kind: ScoreKind) -> bool:
    """Return whether validated rows are padded, with masks or zeros that end their rows."""
    if scores.shape[1] <= _MIN_OPTIONS:
        return False
    lowest = -np.inf if kind == "logits" else MASKED_PROBABILITY
    if not (scores[:, -1] <= lowest).any():
        return False
    if kind == "probabilities" and (scores == MASKED_PROBABILITY).any():
        return True
    return bool(np.array_equal(is_empty := scores <= lowest, _trailing(is_empty)))


def mask_depth(logits: Floats) -> float:
    """Return how far below a row's largest logit a fit must put the row's masks.

    Summed log-likelihoods can need a temperature of 30 or more. At the usual depth, the missing
    options would then keep some probability during the fit, which would make the result too sharp.
    """
    deviations = by_blocks(lambda x: x.clip(-1e30, 1e30).std(1, where=x > -np.inf), logits, 2**18)
    return max(MASK_DEPTH, _DEVIATIONS_TO_MASK * float(np.median(deviations)))


def _trailing(flags: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Keep only the flags that continue to the end of their row."""
    return np.logical_and.accumulate(flags[:, ::-1], axis=1)[:, ::-1]


def _may_lack_options(scores: ArrayLike, width: int) -> bool:
    """Return whether rows of equal length are too short or end with a missing value."""
    try:
        columns = len(scores[0]) if is_list(scores) else scores.shape[1]
        if columns < _MIN_OPTIONS or max(columns, width) == _MIN_OPTIONS:
            return False
        if columns < width or not (is_list(scores) or hasattr(scores, "__array__")):
            return bool(columns < width)
        last = to_numpy([row[-1] for row in scores] if is_list(scores) else scores[:, -1])
    except (TypeError, ValueError, LookupError):  # Validation reports a malformed row.
        return False
    last = _without_missing_objects(last)
    return bool((last != last).any())


def _without_missing_objects(cells: NDArray[Any]) -> NDArray[Any]:
    """Replace None and the missing value of pandas by NaN."""
    if cells.dtype != object:
        return cells
    is_missing = [x is None or type(x).__name__ == "NAType" for x in cells.flat]
    return np.where(np.reshape(is_missing, cells.shape), np.nan, cells)


def _stacked(rows: ArrayLike) -> Floats:
    """Return rows of different lengths as a matrix, in which NaN follows each row's last score."""
    lengths = np.array(list(map(len, rows)))
    if lengths.min() < _MIN_OPTIONS:
        rule = "Scores must be rows of equal length, or have at least two options each"
        raise BadRow(rule, int(lengths.argmin()), as_floats(rows[lengths.argmin()]).tolist())
    parts = list(map(as_floats, rows))
    if any(part.ndim != 1 for part in parts):
        raise InputError("Each row of scores must be a flat list of numbers.")
    matrix = np.full((len(rows), lengths.max()), np.nan)
    matrix[np.arange(lengths.max()) < lengths[:, None]] = np.concatenate(parts)
    return matrix
