"""Checks that detect a misread score file. Each error names the option that resolves it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from itertools import combinations
from typing import Any, Literal, TypeAlias

import numpy as np

from calibayes.data.arrays import Floats, Indices
from calibayes.data.containers import short_list
from calibayes.data.repeats import numbered, row_keys
from calibayes.data.rows import Rows
from calibayes.data.sampling import Sampling, Selection
from calibayes.data.score_kinds import sums_to_one
from calibayes.errors import InputError
from calibayes.io import answer_names, cells, events, names
from calibayes.io.columns import Column, names_of
from calibayes.io.confidence import TopClasses
from calibayes.io.counts import expanded
from calibayes.io.faults import (
    AS_CONFIDENCE,
    CLASSES,
    COLUMNS,
    ID_COLUMNS,
    LABEL_COLUMN,
    ReadFault,
    Setting,
)

_MIN_ROWS_TO_TEST, _MIN_ROWS_TO_COMPARE = 30, 10
_MAX_CLASSES_TO_REORDER, _MAX_VALUES = 2_000, 2**20
_LIST_THE_CLASSES = f"List the class names in the order of the numeric labels with {CLASSES}."

#: How certain the reader is about which class each numeric label refers to.
LabelOrder: TypeAlias = Literal["known", "assumed", "unknown"]


def check_scores_are_alike(raw: Floats, columns: Sequence[str]) -> None:
    """Refuse score columns on very different scales, such as a probability beside a price."""
    raw = raw[:: raw.size // 2**20 + 1]
    if len(raw := raw[np.isfinite(raw).all(axis=1)]) < _MIN_ROWS_TO_COMPARE:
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
        cause = f"The columns {first} and {second} are too different to be scores of one model."
        raise ReadFault(f"{cause} Name the scores with {COLUMNS}, or omit one with {ID_COLUMNS}.")


def check_all_are_scores(raw: Floats, labelled: Indices, columns: Sequence[str]) -> None:
    """Refuse a column that was read as scores only for being numeric, if it resembles a feature."""
    with np.errstate(all="ignore"):
        if max(sums_to_one(each).mean() for each in (raw, np.exp(raw))) >= 0.5:
            return
        finite = np.where(np.isfinite(raw), raw, 0)
        low, middle, high = np.quantile(finite, [0.05, 0.5, 0.95], axis=0)
        spread = high - low
        # The scores of different classes have similar spreads and similar medians.
        oddness = np.abs(np.log(spread / np.median(spread))) / np.log(10)
        oddness = np.fmax(oddness, np.abs(middle - np.median(middle)) / (3 * np.median(spread)))
    whole = (finite == finite.round()).all(axis=0)
    oddness = np.nan_to_num(oddness) * (len(raw) >= 20) + whole * (not whole.all())
    unseen = np.bincount(labelled, minlength=len(columns)) == 0
    if oddness.max() >= 1:
        suspect, reason = columns[oddness.argmax()], "its values are unlike theirs"
    elif unseen.any():
        suspect, reason = columns[unseen.argmax()], "no row has its class as the label"
    else:
        return
    others = short_list([name for name in columns if name != suspect])
    raise ReadFault(
        f"The column {suspect!r} may not be a score like {others}: {reason}. Name the scores with "
        f"{COLUMNS} ('*' selects all columns), or exclude that column with {ID_COLUMNS}."
    )


def check_labels_start_at_zero(scores: Floats, labels: Indices, numbering: Indices) -> None:
    """Refuse numeric labels that fit the scores far better if they are counted from 1."""
    numbers, top = np.argsort(numbering)[labels], scores.argmax(axis=1)
    if numbers.min() > 0 and _gain(numbering[numbers - 1] == top, labels == top) > 3:
        cause = "The labels seem to start at 1: none is 0, and the scores fit far better that way."
        one, zero = Setting("first_label", 1), Setting("first_label", 0)
        raise ReadFault(f"{cause} If they do, {one}; if not, {zero}.")


def choose_label_order(
    scores: Floats, labels: Indices, numbering: Indices, rows: Selection, notes: list[str]
) -> Indices:
    """Return numeric labels in the file's class order or the model's, whichever fits the `rows`."""
    numbers, top = np.argsort(numbering)[labels], scores.argmax(axis=1)
    if np.array_equal(numbers, labels):
        return labels
    gain = _gain((numbers == top)[rows], (labels == top)[rows])
    if abs(gain) <= 3:
        raise ReadFault(
            "The labels are numbers, and the score columns are in another order than the model's, "
            f"so it is unclear which class each number means. {_LIST_THE_CLASSES}"
        )
    order = "that the model was fitted on" if gain > 0 else "of this file's columns"
    notes.append(f"The scores show that the labels number the classes in the order {order}.")
    return numbers if gain > 0 else labels


def check_scores_follow_labels(
    data: Rows, notes: list[str], *, is_certain: bool, order: LabelOrder
) -> None:
    """Refuse an interpretation of the file under which the scores contradict the labels.

    If the order of the classes `is_certain`, such scores come from a bad model and are accepted.
    """
    unknown = "The labels are numbers, but each row lists its classes in its own order."
    if len(data := as_single_rows(data)) < _MIN_ROWS_TO_TEST:
        if order == "unknown":
            raise ReadFault(f"{unknown} {_LIST_THE_CLASSES}")
        return
    some = data.take(slice(None, None, data.scores.size // _MAX_VALUES + 1))
    above_usual = some.probabilities - some.probabilities.mean(axis=0)
    evidence = standard_errors(terms := above_usual[np.arange(len(some)), some.labels])
    if evidence < -4 * dependence(terms, some.sampling) and not is_certain:
        cause = "The scores go against the labels: the true class scores lower than by chance."
        advice = f"Check {CLASSES}, {COLUMNS} and {LABEL_COLUMN}."
        if len(data.classes) == 2:
            advice += f" If a label such as is_error marks wrong answers, {AS_CONFIDENCE}."
        raise ReadFault(f"{cause} {advice}")
    if order != "known" and _fits_another_order(above_usual, some.labels, some.sampling):
        cause = "The labels are numbers, and they fit the scores far better in another order than"
        raise ReadFault(f"{cause} {short_list(data.classes.tolist())}. {_LIST_THE_CLASSES}")
    if order == "unknown" and evidence < 4:
        raise ReadFault(f"{unknown} {_LIST_THE_CLASSES}")
    if evidence < 2:
        notes.append("Warning: the scores do not predict the labels. Check the columns.")


def standard_errors(terms: Floats) -> float:
    """Return by how many standard errors the sum of the terms exceeds zero."""
    return float(terms.sum() / (np.sqrt(terms @ terms) + 1e-300))


def as_single_rows(data: Rows) -> Rows:
    """Return rows of the weight 1, in which the rows of a table recur as often as they count."""
    if data.sampling.is_table:
        data = data.take(expanded(data.weights, data.scores.shape[1]))
    return replace(data, sampling=replace(data.sampling, weights=np.ones(len(data))))


def dependence(terms: Floats, sampling: Sampling) -> float:
    """Return the factor by which dependence between rows raises the standard error of a sum."""
    return float(np.sqrt(sampling.design_effect(terms - terms.mean())))


def _fits_another_order(above_usual: Floats, labels: Indices, sampling: Sampling) -> bool:
    """Return whether another pairing of labels and classes fits significantly better.

    The pairing is chosen on half of the independent units, and tested on the other half.
    """
    count = above_usual.shape[1]
    if count > _MAX_CLASSES_TO_REORDER:
        return False
    totals, is_first = np.zeros((count, count)), sampling.units % 2 == 0
    np.add.at(totals, labels[is_first], above_usual[is_first])
    if is_first.all() or (totals.argmax(axis=1) == np.arange(count)).all():
        return False
    from scipy.optimize import linear_sum_assignment  # SciPy takes a while to import

    best, rows = linear_sum_assignment(totals, maximize=True)[1], np.flatnonzero(~is_first)
    gains = above_usual[rows, best[labels[rows]]] - above_usual[rows, labels[rows]]
    return standard_errors(gains) > 4 * dependence(gains, sampling.take(rows))


def check_labels_are_true(
    labels: Column, columns: Sequence[Column], classes: Sequence[Any]
) -> None:
    """Refuse a supposed column of true labels if the scores suggest that it holds predictions."""
    if not (scores := [each for each in columns if each.key in ("score", "scores")]):
        return
    try:
        if labels.key == "label" and labels.content == "text" and scores[0].is_numeric:
            # If every row is labelled as the positive class, a score means the same whether it is a
            # confidence or that class's probability.
            event = set(map(cells.label_key, classes[1:]))
            others = (x for x in labels.distinct if cells.label_key(x) not in event)
            is_doubtful = len(labels.distinct) <= 2 and any(events.side_of(x) != 1 for x in others)
            is_doubtful &= 0.5 <= cells.numbers(scores[0].head, 1).min() <= 1
            what = "the predicted class, as no score is below 0.5. If so, rename it to predicted"
        else:
            given, values = cells.numbers(labels.head, 2), cells.numbers(scores[0].head, 2)
            is_doubtful = len(values) >= _MIN_ROWS_TO_COMPARE and 0 < given[:, 0].mean() < 1
            is_doubtful &= bool((values[:, 0] >= values[:, 1]).all())
            what = "each row's classes, best first. If so, rename it to classes"
    except InputError:  # Cells that are not numbers give no reason to doubt the labels.
        return
    if is_doubtful:
        cause = f"The column {labels.name!r} may hold {what}. If it holds the true labels, "
        raise ReadFault(f"{cause}{Setting('label_column', labels.name)}.")


def not_a_confidence(column: str) -> ReadFault:
    """Return the error for a supposed confidence that is below 0.5 in a two-class problem."""
    cause = f"With two classes a confidence is at least 0.5, but {column!r} has lower values."
    return ReadFault(
        f"{cause} If it is the event's probability, {Setting('columns', column)}. If it says how "
        f"sure each prediction is, on any scale, {AS_CONFIDENCE}."
    )


def lone_confidence(column: Column, labels: Sequence[Column], *, is_fitted: bool) -> ReadFault:
    """Return the error for a confidence that comes with neither a verdict nor a prediction."""
    as_event = (
        f"is the probability of the second of two classes, {Setting('columns', column.name)}."
    )
    if is_fitted:
        cause = f"The column {column.name!r} gives no class scores without a predicted class."
        return ReadFault(f"{cause} If the column {as_event}")
    if len(labels) != 1:
        return ReadFault(
            f"No column says whether the answers with the confidence {column.name!r} were right. "
            f"Call that column correct, or name it with {LABEL_COLUMN} and {AS_CONFIDENCE}."
        )
    if len((label := labels[0]).distinct) > 2:
        return ReadFault(
            f"The column {column.name!r} holds a confidence, but the classes in {label.name!r} do "
            "not say whether each prediction was right. Add a column called predicted, or one "
            "called correct, with 1 or 0."
        )
    return ReadFault(
        f"The column {label.name!r} is ambiguous beside {column.name!r}. If it says whether each "
        f"answer was right, {AS_CONFIDENCE}. If it is the true class, add the predicted class in "
        f"a column called predicted. If {column.name!r} {as_event}"
    )


def check_spelled_alike(top: TopClasses, sampling: Sampling) -> None:
    """Refuse predictions that are mostly wrong only because they name the classes differently."""
    rows = expanded(sampling.weights, 2) if sampling.is_table else np.arange(len(top.labels))
    data = top.take(rows)
    sampling = replace(sampling.take(rows), weights=np.ones(len(rows)))
    count, is_right = len(data.classes), data.labels == data.predicted
    is_first = sampling.units % 2 == 0
    if len(is_right) < _MIN_ROWS_TO_TEST or is_right.mean() > 0.5 or is_first.all():
        return
    # Half of the units pair each predicted name with a label, and the other half tests the pairs.
    pairs, sizes = np.unique((data.predicted * count + data.labels)[is_first], return_counts=True)
    usual, pairs = np.arange(count), pairs[np.argsort(sizes)]
    usual[pairs // count] = pairs % count
    labels, guesses = data.labels[~is_first], data.predicted[~is_first]
    is_paired, is_commonest = usual[guesses] == labels, labels == np.bincount(labels).argmax()
    is_far_better = is_paired.mean() > 2 * is_right.mean()
    gain = min(_gain(is_paired, is_right[~is_first]), _gain(is_paired, is_commonest))
    if is_far_better and gain > 3 * dependence(1.0 * is_paired, sampling.take(~is_first)):
        row = int((is_paired & ~is_right[~is_first]).argmax())
        guess, label = data.classes[[guesses[row], labels[row]]].tolist()
        raise ReadFault(
            "The predictions and the labels seem to name the classes differently: the prediction "
            f"{guess!r} mostly has the label {label!r}. Use the same names in both columns. If "
            f"the model really makes these errors, confirm its classes with {CLASSES}."
        )


def check_not_misspelled(data: TopClasses) -> None:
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
            raise ReadFault(f"{cause} Correct it, or list all classes with {CLASSES}.")


def no_labels(columns: Sequence[Column], class_count: int) -> ReadFault:
    """Return the error for a table without labels. It lists the columns that could hold them."""
    discrete = [each for each in columns if each.is_discrete and not each.is_id]
    likely = [each for each in discrete if 1 < len(each.distinct) <= class_count]
    if class_count > 2:  # A column such as correct is no class.
        likely = [each for each in likely if not answer_names.says_right(each.name)]
    likely.sort(key=lambda each: (names.is_predicted(each.name), -len(each.distinct)))
    among = f", among {short_list(names_of(columns), 30)}." if columns else "."
    if likely:
        among = f" under a usual name. The likely columns are {short_list(names_of(likely))}."
    advice = f"Name their column with {LABEL_COLUMN}, or their file with {Setting('labels')}."
    return ReadFault(f"There are no labels{among} {advice}")


def _gain(first: np.ndarray, second: np.ndarray) -> float:
    """Return McNemar's z: how many standard errors more often `first` is true than `second`."""
    return float((int(first.sum()) - int(second.sum())) / np.sqrt(max(1, (first != second).sum())))


def check_apart(files: Mapping[str, Rows]) -> None:
    """Raise InputError if two of the named data sets share most of their rows."""
    for first, second in combinations(files, 2):
        if _overlap(files[first], files[second]):
            raise InputError(
                f"The {first} and {second} files hold the same scores, or most of one is in "
                "the other. A calibrator must be evaluated on rows that were not used to fit it."
            )


def _overlap(first: Rows, second: Rows) -> bool:
    if np.array_equal(first.scores, second.scores):
        # Two tables of counts may list the same scores, with other counts.
        are_tables = all(x.sampling.is_table for x in (first, second))
        return not are_tables or np.array_equal(first.weights, second.weights)
    keys = [row_keys(data.scores) for data in (first, second)]
    rows = [np.unique(each) for each in keys]
    # Coarse scores, such as a random forest's votes, repeat by chance within and across files.
    # The copies of a row within one unit are no such repeats.
    count = sum(
        each.total if each.is_independent else numbered(each.units, own).max() + 1
        for each, own in zip((first.sampling, second.sampling), keys, strict=True)
    )
    all_differ = len(rows[0]) + len(rows[1]) > 0.99 * count
    return all_differ and len(np.intersect1d(rows[0], rows[1])) > min(map(len, rows)) / 2
