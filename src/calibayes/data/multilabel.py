"""Validation of multi-label scores and labels. Each label is 1, 0 or missing."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import Floats, ScoreKind
from calibayes.data.class_names import checked_classes
from calibayes.data.column_matching import column_order, completed, own_order
from calibayes.data.containers import ArrayLike, Table, as_table, refuse_rows, to_numpy
from calibayes.data.score_kinds import as_floats, check_declared_logits, check_range
from calibayes.data.spellings import SIDES
from calibayes.errors import InputError, explaining

_ROLE = r"(?:y_)?(?:prob|probs|proba|probability|logit|score|pred|p|label|true|target|y)"
_SPELLINGS = SIDES | dict.fromkeys(("", "none", "null", "na", "n/a", "#n/a", "<na>"), np.nan)


def is_label_matrix(labels: ArrayLike) -> bool:
    """Return whether a user's labels have several columns, as multi-label data has."""
    first = labels[:1] if isinstance(labels, list | tuple) else labels
    return len(shape := to_numpy(first).shape) == 2 and shape[1] > 1


def checked_label_rows(
    scores: ArrayLike, labels: ArrayLike, kind: ScoreKind, classes: ArrayLike, is_sure: bool = False
) -> tuple[Floats, Floats, NDArray[Any]]:
    """Return the (n, L) scores, the (n, L) labels and the label names.

    The columns of data frames are matched by name, where their names agree.
    """
    scores, labels = as_table(scores), as_table(labels)
    is_unordered = isinstance(scores, Table) and not scores.is_ordered
    if is_unordered and classes is None and not isinstance(labels, Table):
        raise InputError(
            "Each row of scores lists the labels in its own order. Give the names of the "
            "labels' columns as `classes`, or pass the labels as a data frame."
        )
    own = (None if is_unordered else _label_names(scores)) or _label_names(labels)
    names = None if own is None else np.array(own)[own_order(own)]
    names = names if classes is None else checked_classes(classes)
    matrix, flags = checked_label_scores(scores, kind, names, is_sure), _as_flags(labels)
    if flags.shape != matrix.shape:
        raise InputError(f"The scores have the shape {matrix.shape}, but the labels {flags.shape}.")
    flags = flags[:, _order_of(labels, names)]
    if np.isnan(flags).all():
        raise InputError("There are no labels." if len(flags) else "There are no rows.")
    if np.isnan(flags).any() and not (flags == 0).any():
        raise InputError("Every label is 1 or missing. If a blank means no, write 0 there.")
    return matrix, flags, np.arange(matrix.shape[1]) if names is None else names


def checked_label_scores(
    scores: ArrayLike, kind: ScoreKind, names: ArrayLike, is_sure: bool = True
) -> Floats:
    """Return the scores as a validated (n, L) matrix, with named columns ordered as `names`."""
    scores = completed(as_table(_events_of_outputs(scores, kind)), names, sums_to_one=False)
    matrix = as_floats(scores)
    if matrix.ndim != 2 or matrix.shape[1] == 0:
        raise InputError(f"Scores must have the shape (rows, labels), not {matrix.shape}.")
    if names is not None and len(names) != matrix.shape[1]:
        raise InputError(f"Expected scores for {len(names)} labels, but got {matrix.shape[1]}.")
    refuse_rows(np.isnan(matrix), matrix, "Scores cannot be NaN")
    if kind == "probabilities":
        check_range(matrix)
    elif not is_sure:
        check_declared_logits(matrix.reshape(-1, 1))
    return matrix[:, _order_of(scores, names)]


def _events_of_outputs(scores: ArrayLike, kind: ScoreKind) -> ArrayLike:
    """Return (n, L) scores for MultiOutputClassifier's list of L arrays of shape (n, 2)."""
    if not (isinstance(scores, list | tuple) and scores and getattr(scores[0], "ndim", 0) == 2):
        return scores
    outputs = list(map(as_floats, scores))
    for number, output in enumerate(outputs):
        if output.shape != (len(outputs[0]), 2):
            raise InputError(
                f"Each label needs scores of the shape ({len(outputs[0])}, 2), but label {number} "
                f"has {output.shape}. Did the training rows have both 0 and 1 for that label?"
            )
    no, yes = np.stack(outputs, axis=1).transpose(2, 0, 1)
    # Probabilities that were declared as logits are passed on, so that the later check finds them.
    are_probabilities = np.allclose(no + yes, 1) and min(no.min(initial=0), yes.min(initial=0)) == 0
    return yes if kind == "probabilities" or are_probabilities else yes - no


def _label_names(frame: ArrayLike) -> list[str] | None:
    """Return a frame's column names, without a word such as prob_ or _true that all share."""
    if not isinstance(frame, Table):
        return None
    for pattern in (rf"{_ROLE}[\s_.-](.+)", rf"(.+?)[\s_.-]{_ROLE}"):
        found = [re.fullmatch(pattern, name, re.IGNORECASE) for name in frame.names]
        if len({each[1] for each in found if each}) == len(found):
            return [each[1] for each in found if each]
    return frame.names


def _order_of(table: ArrayLike, names: ArrayLike) -> list[int] | slice:
    if names is None or not isinstance(table, Table):
        return slice(None)
    return column_order(table, names)


def _as_flags(labels: ArrayLike) -> Floats:
    """Return (n, L) labels as 1, 0 and NaN. A -1 means unknown if zeros occur, and otherwise 0."""
    if isinstance(labels, np.ma.MaskedArray):
        labels = np.where(np.ma.getmaskarray(labels), np.nan, labels.data)
    with explaining("Labels must be 0 or 1, in rows of equal length", TypeError, ValueError):
        given = to_numpy(labels)
    flags = checked_flags(given)
    return np.where(flags == -1, np.nan if (flags == 0).any() else 0, flags)


def checked_flags(given: NDArray[Any]) -> Floats:
    """Return (n, L) labels as 1, 0, -1 and NaN, or raise BadRow for any other value."""
    if given.ndim != 2:
        raise InputError(f"Labels must have the shape (rows, labels), not {given.shape}.")
    flags = as_numbers(given)
    bad = ~np.isin(flags, (-1, 0, 1)) & ~np.isnan(flags)
    refuse_rows(bad, given, "Each of several labels must be 1, 0 or missing")
    return flags


def as_numbers(cells: NDArray[Any]) -> Floats:
    """Return labels such as 1, yes or false as numbers. Missing is NaN, and unreadable is inf."""
    if cells.dtype.kind in "biuf":
        return cells.astype(np.float64)
    distinct, index = np.unique(cells.astype(str), return_inverse=True)
    return np.array(list(map(_as_number, distinct.tolist())))[index].reshape(cells.shape)


def _as_number(text: str) -> float:
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return float(_SPELLINGS.get(text.strip().lower(), np.inf))
