"""Checks for files that may not hold what they seem to. A fault names the setting to settle it."""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np

from calibayes.errors import InputError
from calibayes.predictions import Floats, Indices, Predictions, TopClass, short_list, sums_to_one
from calibayes.scorefiles.faults import CLASSES, COLUMNS, Message, ReadFault, Setting

_ROWS_TO_TELL, _ROWS_TO_COMPARE = 30, 10
_LIST_THE_CLASSES = " List the classes in the labels' order with ", CLASSES


def check_scores_are_alike(raw: Floats, columns: Sequence[str]) -> None:
    """A probability beside a price, say, is no pair of logits, whatever their names share."""
    raw = raw[:: raw.size // 2**20 + 1]
    if len(raw := raw[np.isfinite(raw).all(axis=1)]) < _ROWS_TO_COMPARE:
        return
    least, low, high, most = np.quantile(raw, [0, 0.05, 0.95, 1], axis=0)
    spread = high - low
    usual = np.flatnonzero(spread > 0)
    if not len(usual) or max(sums_to_one(raw / total).mean() for total in (1, 100)) >= 0.5:
        return
    wide = usual[spread[usual].argmax()]
    is_probability = (least >= 0) & (most <= 1) & (spread[wide] > 2 * spread) & (most[wide] > 1)
    is_far = ((most < least[wide]) | (least > most[wide])) & (spread[wide] > 4 * spread)
    odd = usual[(is_probability | is_far)[usual]]
    if 2 * len(odd) >= len(usual):
        first, second = (
            f"{columns[i]!r} ({least[i]:.4g} to {most[i]:.4g})" for i in (odd[0], wide)
        )
        cause = f"The columns {first} and {second} are unlike the scores of one model's classes."
        or_else = ", or leave one out with ", Setting("id_columns"), "."
        raise ReadFault(f"{cause} Name the scores with ", COLUMNS, *or_else)


def check_all_are_scores(raw: Floats, labelled: Indices, columns: Sequence[str]) -> None:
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
    others = short_list([name for name in columns if name != suspect])
    cause = f"The column {suspect!r} may not be a score like {others}: {reason}."
    cause += " Name the scores with "
    or_else = " ('*' takes them all), or leave it out with ", Setting("id_columns"), "."
    raise ReadFault(cause, COLUMNS, *or_else)


def check_labels_start_at_zero(scores: Floats, labels: Indices, numbering: Indices) -> None:
    """Where no label is 0 and none is too large, the scores still tell."""
    numbers, top = np.argsort(numbering)[labels], scores.argmax(axis=1)
    if numbers.min() > 0 and _gain(numbering[numbers - 1] == top, labels == top) > 3:
        cause = "The labels seem to start at 1: none is 0, and so they fit the scores far better."
        one, zero = Setting("first_label", 1), Setting("first_label", 0)
        raise ReadFault(f"{cause} If they do, ", one, "; if not, ", zero, ".")


def choose_label_order(
    scores: Floats, labels: Indices, numbering: Indices, notes: list[Message]
) -> Indices:
    """Numbers as labels may count this file's columns, or the same classes in the fitted order."""
    numbers, top = np.argsort(numbering)[labels], scores.argmax(axis=1)
    if np.array_equal(numbers, labels):
        return labels
    gain = _gain(numbers == top, labels == top)
    if abs(gain) <= 3:
        cause = "The labels are numbers, and the columns are not in the order that was fitted."
        raise ReadFault(cause, *_LIST_THE_CLASSES, ".")
    order = "that was fitted" if gain > 0 else "of this file's columns"
    notes.append((f"The labels count the classes in the order {order}, as the scores show.",))
    return numbers if gain > 0 else labels


def check_scores_follow_labels(data: Predictions, is_settled: bool, notes: list[Message]) -> None:
    """Most misreadings part the scores from the labels, or set them against each other."""
    if len(data) < _ROWS_TO_TELL:
        return
    some = data.take(slice(None, None, data.scores.size // 2**20 + 1))
    above_usual = some.probabilities - some.probabilities.mean(axis=0)
    of_label = above_usual[np.arange(len(some)), some.labels]
    evidence = of_label.sum() / (np.sqrt(of_label @ of_label) + 1e-300)  # in standard errors
    if evidence < -4 and not is_settled:
        cause = "The scores go against the labels: a row's own class gets less than by chance."
        or_else = ", or see ", COLUMNS, " and ", Setting("label_column"), "."
        raise ReadFault(cause, *_LIST_THE_CLASSES, *or_else)
    if evidence < 2:
        notes.append(("Warning: read so, the scores do not predict the labels. Is that right?",))


def not_a_confidence(column: str) -> ReadFault:
    cause = f"With two classes a confidence is at least 0.5, and {column!r} has less."
    advice = " If it is the second class's probability, ", Setting("columns", column)
    return ReadFault(cause, *advice, ".")


def check_beats_chance(data: TopClass, notes: list[Message]) -> None:
    is_right = data.labels == data.predicted
    if len(is_right) >= _ROWS_TO_TELL and is_right.mean() < 1 / len(data.classes):
        notes.append(("Warning: it is right less often than chance. Are both numbered alike?",))


def _gain(first: np.ndarray, second: np.ndarray) -> float:
    """How many standard errors more often the first is true (McNemar)."""
    return float((int(first.sum()) - int(second.sum())) / np.sqrt(max(1, (first != second).sum())))


def check_apart(files: Mapping[str, Predictions]) -> None:
    for first, second in combinations(files, 2):
        if _overlap(files[first], files[second]):
            raise InputError(
                f"The {first} and {second} files hold the same scores, or most of one is in "
                "the other. A calibrator has to be judged on rows that played no part in it."
            )


def _overlap(first: Predictions, second: Predictions) -> bool:
    if np.array_equal(first.scores, second.scores):
        return True
    rows = [{hash(row.tobytes()) for row in data.scores} for data in (first, second)]
    # Coarse scores, such as a forest's votes, repeat by chance: within a file as well as across.
    all_differ = len(rows[0]) + len(rows[1]) > 0.99 * (len(first) + len(second))
    return all_differ and len(rows[0] & rows[1]) > min(map(len, rows)) / 2
