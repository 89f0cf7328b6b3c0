"""Checks for files that could be read in two ways. Each error names the flag that settles it."""

from collections.abc import Sequence

import numpy as np

from calibayes._errors import InputError
from calibayes.predictions import (
    Floats,
    Indices,
    Predictions,
    TopClass,
    look_like_probabilities,
    sums_to_one,
)

_ROWS_TO_TELL = 30


def all_are_scores(raw: Floats, labelled: Indices, columns: Sequence[str]) -> None:
    """For columns that were taken only because they hold numbers."""
    with np.errstate(all="ignore"):
        if max(sums_to_one(each).mean() for each in (raw, np.exp(raw))) >= 0.5:
            return
        finite = np.where(np.isfinite(raw), raw, 0)
        low, middle, high = np.quantile(finite, [0.05, 0.5, 0.95], axis=0)
        spread = high - low
        # A class's score varies about as much as the others', and in the same range.
        oddness = np.abs(np.log(spread / np.median(spread))) / np.log(10)
        oddness = np.fmax(oddness, np.abs(middle - np.median(middle)) / (3 * np.median(spread)))
    whole = (finite == finite.round()).all(axis=0)
    oddness = np.nan_to_num(oddness) * (len(raw) >= 20) + whole * (not whole.all())
    unseen = np.bincount(labelled, minlength=len(columns)) == 0
    if oddness.max() >= 1:
        suspect, reason = columns[oddness.argmax()], "its values are unlike the others'"
    elif unseen.any():
        suspect, reason = columns[unseen.argmax()], "no label points to it"
    else:
        return
    raise InputError(
        f"The column {suspect!r} may not be a score: {reason}. Name the scores with --columns "
        "('*' takes them all), or leave a column out with --id-column."
    )


def are_no_probabilities(raw: Floats) -> None:
    if look_like_probabilities(raw):
        raise InputError(
            "These scores are called logits, but they look like probabilities. Say which they are "
            "with --scores, or in an .npz file name the array 'probs'."
        )


def normalised(raw: Floats, notes: list[str]) -> Floats:
    """For scores that the user calls probabilities. A row that cannot be is left to be refused."""
    with np.errstate(invalid="ignore"):
        sums = raw.sum(axis=1, keepdims=True)
        off = ~sums_to_one(raw)[:, None] & (raw >= 0).all(axis=1, keepdims=True)
        if not off.any():
            return raw
    if (note := "Divided each row of scores by its sum.") not in notes:
        notes.append(note)
    usable = (sums > 0) & (sums < np.inf) & (raw >= 0)
    return np.asarray(np.divide(raw, sums, out=raw.copy(), where=usable))


def labels_start_at_zero(scores: Floats, labels: Indices, numbering: Indices) -> None:
    """Where no label is 0 and none is too large, the scores still tell."""
    numbers, top = np.argsort(numbering)[labels], scores.argmax(axis=1)
    if numbers.min() > 0 and _gain(numbering[numbers - 1] == top, labels == top) > 3:
        raise InputError(
            "The labels seem to start at 1: none is 0, and read so they agree far better with the "
            "scores. Say where they start with --first-label 1 or --first-label 0."
        )


def in_the_likelier_order(
    scores: Floats, labels: Indices, numbering: Indices, notes: list[str]
) -> Indices:
    """Numbers as labels may count this file's columns, or the same classes in the fitted order."""
    numbers, top = np.argsort(numbering)[labels], scores.argmax(axis=1)
    if np.array_equal(numbers, labels):
        return labels
    gain = _gain(numbers == top, labels == top)
    if abs(gain) <= 3:
        raise InputError(
            "The labels are numbers, and the columns are not in the order that was fitted. List "
            "the classes in the labels' order with --classes."
        )
    order = "that was fitted" if gain > 0 else "of this file's columns"
    notes.append(f"The labels count the classes in the order {order}, as the scores show.")
    return numbers if gain > 0 else labels


def scores_follow_labels(data: Predictions, is_settled: bool, notes: list[str]) -> None:
    """Most misreadings part the scores from the labels, or set them against each other."""
    if len(data) < _ROWS_TO_TELL:
        return
    some = data.take(slice(None, None, data.scores.size // 2**22 + 1))
    above_usual = some.probabilities - some.probabilities.mean(axis=0)
    of_label = above_usual[np.arange(len(some)), some.labels]
    evidence = of_label.sum() / (np.sqrt(of_label @ of_label) + 1e-300)  # in standard errors
    if evidence < -4 and not is_settled:
        raise InputError(
            "The scores go against the labels: a row's own class gets less than by chance. List "
            "the classes in the labels' order with --classes, or see --columns and --label-column."
        )
    if evidence < 2:
        notes.append("Warning: read so, the scores do not predict the labels. Is that right?")


def is_of_the_top_class(data: TopClass, column: str, notes: list[str]) -> None:
    if len(data.labels) < _ROWS_TO_TELL:
        return
    if len(data.classes) == 2 and (data.confidence < 0.49).any():
        raise InputError(
            f"With two classes a confidence is at least 0.5, and {column!r} has less. If it is the "
            f"second class's probability, pass --columns {column}."
        )
    if np.mean(data.labels == data.predicted) < 1 / len(data.classes):
        notes.append("Warning: it is right less often than chance. Are both numbered alike?")


def _gain(first: np.ndarray, second: np.ndarray) -> float:
    """How many standard errors more often the first is true (McNemar)."""
    return float((int(first.sum()) - int(second.sum())) / np.sqrt(max(1, (first != second).sum())))
