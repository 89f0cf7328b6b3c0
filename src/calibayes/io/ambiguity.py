"""Checks for files that may not hold what they seem to. A fault names the setting to settle it."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from itertools import combinations
from typing import Any, Literal, TypeAlias

import numpy as np

from calibayes.data.arrays import Floats, Indices
from calibayes.data.containers import short_list
from calibayes.data.rows import Rows, TopClass
from calibayes.data.scores import sums_to_one
from calibayes.errors import InputError
from calibayes.io import cells, events, names
from calibayes.io.columns import Column, names_of
from calibayes.io.faults import CLASSES, COLUMNS, Message, ReadFault, Setting

_ROWS_TO_TELL, _ROWS_TO_COMPARE = 30, 10
_MAX_CLASSES_TO_REORDER = 2_000
_LIST_THE_CLASSES = " List the classes in the labels' order with ", CLASSES

#: How sure the reader is of the class that each label means.
LabelOrder: TypeAlias = Literal["known", "assumed", "unknown"]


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


def check_scores_follow_labels(
    data: Rows, notes: list[Message], *, is_settled: bool, order: LabelOrder
) -> None:
    """Refuse a reading under which the scores contradict the labels.

    If the order of the classes `is_settled`, such scores come from a bad model, which is judged.
    """
    unknown = "The labels are numbers, but each row lists its classes in its own order."
    if len(data) < _ROWS_TO_TELL:
        if order == "unknown":
            raise ReadFault(unknown, *_LIST_THE_CLASSES, ".")
        return
    some = data.take(slice(None, None, data.scores.size // 2**20 + 1))
    above_usual = some.probabilities - some.probabilities.mean(axis=0)
    evidence = _standard_errors(above_usual[np.arange(len(some)), some.labels])
    if evidence < -4 and not is_settled:
        cause = "The scores go against the labels: a row's own class gets less than by chance."
        or_else = ", or see ", COLUMNS, " and ", Setting("label_column"), "."
        raise ReadFault(cause, *_LIST_THE_CLASSES, *or_else)
    if order != "known" and _fits_another_order(above_usual, some.labels):
        cause = (
            "The labels are numbers, and they fit the scores far better in another order than "
            f"{short_list(data.classes.tolist())}."
        )
        raise ReadFault(cause, *_LIST_THE_CLASSES, ".")
    if order == "unknown" and evidence < 4:
        raise ReadFault(unknown, *_LIST_THE_CLASSES, ".")
    if evidence < 2:
        notes.append(
            ("Warning: the scores do not predict the labels. Are these the right columns?",)
        )


def _standard_errors(terms: Floats) -> float:
    """Return by how many standard errors the sum of the terms exceeds zero."""
    return float(terms.sum() / (np.sqrt(terms @ terms) + 1e-300))


def _fits_another_order(above_usual: Floats, labels: Indices) -> bool:
    """Choose the best class for each label on half of the rows, and test it on the other half."""
    count = above_usual.shape[1]
    if count > _MAX_CLASSES_TO_REORDER:
        return False
    totals = np.zeros((count, count))
    np.add.at(totals, labels[::2], above_usual[::2])
    if (totals.argmax(axis=1) == np.arange(count)).all():
        return False
    from scipy.optimize import linear_sum_assignment  # SciPy takes a while to import

    best, rows = linear_sum_assignment(totals, maximize=True)[1], np.arange(1, len(labels), 2)
    gains = above_usual[rows, best[labels[rows]]] - above_usual[rows, labels[rows]]
    return _standard_errors(gains) > 4


def check_labels_are_true(
    labels: Column, columns: Sequence[Column], classes: Sequence[Any]
) -> None:
    """Refuse a column of labels that may hold predictions, because the scores follow it."""
    if not (scores := [each for each in columns if each.key in ("score", "scores")]):
        return
    try:
        if labels.key == "label" and labels.content == "text" and scores[0].is_numeric:
            # If every row has the event as its label, both readings give the same probabilities.
            event = set(map(cells.label_key, classes[1:]))
            others = (x for x in labels.distinct if cells.label_key(x) not in event)
            is_doubtful = len(labels.distinct) <= 2 and any(events.side_of(x) != 1 for x in others)
            is_doubtful &= 0.5 <= cells.numbers(scores[0].head, 1).min() <= 1
            what = "the predicted class, as no score is below 0.5. If so, rename it to predicted"
        else:
            given, values = cells.numbers(labels.head, 2), cells.numbers(scores[0].head, 2)
            is_doubtful = len(values) >= _ROWS_TO_COMPARE and 0 < given[:, 0].mean() < 1
            is_doubtful &= bool((values[:, 0] >= values[:, 1]).all())
            what = "each row's classes, best first. If so, rename it to classes"
    except InputError:  # the columns have another form
        return
    if is_doubtful:
        cause = f"The column {labels.name!r} may hold {what}. If it holds the true labels, "
        raise ReadFault(cause, Setting("label_column", labels.name), ".")


def not_a_confidence(column: str) -> ReadFault:
    cause = f"With two classes a confidence is at least 0.5, and {column!r} has less."
    advice = " If it is the second class's probability, ", Setting("columns", column)
    return ReadFault(cause, *advice, ".")


def check_spelled_alike(data: TopClass) -> None:
    """Refuse predictions that are mostly wrong only because they name the classes differently."""
    count, is_right = len(data.classes), data.labels == data.predicted
    if len(is_right) < _ROWS_TO_TELL or is_right.mean() > 0.5:
        return
    # The first half of the rows pairs each prediction with a label, and the other half tests that.
    pairs, sizes = np.unique(data.predicted[::2] * count + data.labels[::2], return_counts=True)
    usual, pairs = np.arange(count), pairs[np.argsort(sizes)]
    usual[pairs // count] = pairs % count
    labels, guesses = data.labels[1::2], data.predicted[1::2]
    is_paired, is_commonest = usual[guesses] == labels, labels == np.bincount(labels).argmax()
    is_far_better = is_paired.mean() > 2 * is_right.mean()
    if is_far_better and min(_gain(is_paired, is_right[1::2]), _gain(is_paired, is_commonest)) > 3:
        row = int((is_paired & ~is_right[1::2]).argmax())
        guess, label = data.classes[[guesses[row], labels[row]]].tolist()
        raise ReadFault(
            "The predictions and the labels seem to name the classes differently: the prediction "
            f"{guess!r} mostly has the label {label!r}. Write both columns alike. If the model "
            "really errs so, confirm its classes with ",
            CLASSES,
            ".",
        )


def check_not_misspelled(data: TopClass) -> None:
    """Refuse a rare third label that resembles one of the model's two classes."""
    predicted, sizes = np.unique(data.predicted), np.bincount(data.labels)
    if len(predicted) != 2 or len(data.classes) > 5:
        return
    known = data.classes[predicted].tolist()
    for each in np.setdiff1d(data.labels, predicted):
        name = str(data.classes[each])
        near = [x for x in known if sorted(x.lower()) == sorted(name.lower())]
        near = near or get_close_matches(name, known, n=1, cutoff=0.85)
        if near and sizes[each] <= max(1, len(data.labels) // 100) and not name[-1].isdigit():
            cause = f"The label {name!r} is never predicted, and may be a typo for {near[0]!r}."
            raise ReadFault(f"{cause} Correct it, or list all classes with ", CLASSES, ".")


def no_labels(columns: Sequence[Column], class_count: int) -> ReadFault:
    """Return the error for a table without labels. It lists the columns that could hold them."""
    discrete = [each for each in columns if each.content in ("text", "whole numbers")]
    likely = [each for each in discrete if not each.is_id and 1 < len(each.distinct) <= class_count]
    likely.sort(key=lambda each: (names.is_predicted(each.name), -len(each.distinct)))
    among = f", among {short_list(names_of(columns), 30)}." if columns else "."
    if likely:
        among = f" under a usual name. The likely columns are {short_list(names_of(likely))}."
    return ReadFault(
        f"There are no labels{among} Name their column with ",
        Setting("label_column"),
        ", or their file with ",
        Setting("labels"),
        ".",
    )


def _gain(first: np.ndarray, second: np.ndarray) -> float:
    """How many standard errors more often the first is true (McNemar)."""
    return float((int(first.sum()) - int(second.sum())) / np.sqrt(max(1, (first != second).sum())))


def check_apart(files: Mapping[str, Rows]) -> None:
    for first, second in combinations(files, 2):
        if _overlap(files[first], files[second]):
            raise InputError(
                f"The {first} and {second} files hold the same scores, or most of one is in "
                "the other. A calibrator has to be judged on rows that played no part in it."
            )


def _overlap(first: Rows, second: Rows) -> bool:
    if np.array_equal(first.scores, second.scores):
        return True
    rows = [{hash(row.tobytes()) for row in data.scores} for data in (first, second)]
    # Coarse scores, such as a forest's votes, repeat by chance: within a file as well as across.
    all_differ = len(rows[0]) + len(rows[1]) > 0.99 * (len(first) + len(second))
    return all_differ and len(rows[0] & rows[1]) > min(map(len, rows)) / 2
