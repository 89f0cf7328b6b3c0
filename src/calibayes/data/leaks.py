"""Recognising features that are ids, or that give away the label."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import Floats, Indices
from calibayes.data.features import MISSING, numbered_values
from calibayes.data.repeats import numbered
from calibayes.data.rows import Rows
from calibayes.errors import InputError, first_faults, quote

_NUMBER = re.compile(r"-?\d*\.\d+(e[-+]?\d+)?")
_MIN_IDS = 30
_MIN_UNIQUE_SHARE = 0.99
_MIN_NEIGHBOURS = 20  # Measurements with this many pairs of consecutive values would also repeat.
_MAX_ERRORS_OF_CHANCE, _MAX_ERRORS_OF_MODEL = 0.05, 0.1  # A leak has under both shares of errors.
_MIN_MODEL_ERRORS = 15
_MIN_PURITY, _MIN_COVERED, _MAX_EXPECTED = 0.995, 0.2, 0.8


class _Outcome(NamedTuple):
    """The labels of one independent row from each unit, and the calibrator's view of them."""

    rows: Indices
    labels: Indices
    chances: Floats  # The probability that each row's own label had.
    names: list[str]  # A phrase for the rows of each class, such as "the label 1".
    chance_errors: float  # The share of random pairs of rows whose labels differ.
    model_errors: float  # The same for pairs with equal probabilities, which is the Brier score.
    meaning: str = "the label"


def refuse_ids_and_leaks(rows: Rows, probs: Floats) -> None:
    """Raise an InputError that names each feature which is an id, or gives away the label.

    `probs` are the probabilities from the scores alone.
    """
    units, faults = _units_of(rows), []
    outcomes = list(_outcomes(rows, probs, units))
    for name, column in rows.features.items():
        distinct, numbers = numbered_values(column)
        if _identifies_units(distinct, numbers, units):
            given = distinct[_is_given(distinct)]
            faults.append(_id_message(name, given, np.bincount(numbers).max() > 1))
        elif found := _first_leak(distinct, numbers, outcomes):
            faults.append(
                f"The feature {quote(name)} gives away the label: {found}. Remove it, and use only "
                "features that are known when the prediction is made. If instead several rows "
                "describe one patient or user, name those groups."
            )
    if faults:
        raise InputError("\n".join(first_faults(faults)))


def leak_in(name: str, column: NDArray[Any], rows: Rows) -> str | None:
    """Return a sentence on how a feature gives away the rows' labels, or None if it does not."""
    outcomes = _outcomes(rows, rows.probabilities, _units_of(rows))
    found = _first_leak(*numbered_values(column), outcomes)
    return f"The feature {quote(name)} gives away the label: {found}." if found else None


def is_id(column: NDArray[Any], rows: Rows) -> bool:
    """Return whether a feature's values identify the rows or their groups."""
    return _identifies_units(*numbered_values(column), _units_of(rows))


def _identifies_units(distinct: NDArray[Any], numbers: Indices, units: Indices | None) -> bool:
    if units is not None:  # A value that occurs in only one unit identifies that unit.
        numbers = numbers[np.unique(numbered(units, numbers), return_index=True)[1]]
    is_given = _is_given(distinct)
    return _is_id(distinct[is_given], np.bincount(numbers)[is_given])


def _units_of(rows: Rows) -> Indices | None:
    return rows.sampling.inner if rows.sampling.unit == "blocks" else rows.sampling.groups


def _is_given(distinct: NDArray[Any]) -> NDArray[np.bool_]:
    return np.asarray(distinct != MISSING if distinct.dtype == object else ~np.isnan(distinct))


def _first_leak(distinct: NDArray[Any], numbers: Indices, outcomes: Iterable[_Outcome]) -> str:
    found = (_leak(distinct, numbers, each) for each in outcomes if len(distinct) > 1)
    return next(filter(None, found), "")


def _is_id(distinct: NDArray[Any], counts: NDArray[Any]) -> bool:
    """Return whether values are unique texts, or whole numbers that were drawn without repeats."""
    repeats = counts.sum() - len(distinct)
    if len(distinct) < max(_MIN_IDS, _MIN_UNIQUE_SHARE * counts.sum()):
        return False
    if distinct.dtype == object:
        return True
    if not (abs(distinct) < 2**53).all() or (distinct != distinct.round()).any():
        return False
    gaps = np.diff(distinct.astype(np.int64))
    neighbours = np.count_nonzero(gaps == np.gcd.reduce(gaps))
    return bool(neighbours >= _MIN_NEIGHBOURS * (1 + repeats))


def _id_message(name: str, distinct: NDArray[Any], repeats: bool) -> str:
    remedy = (
        "Remove it. An id of patients, users or other groups of rows can be given as the groups."
    )
    if isinstance(first := distinct[0], str) and first[:4].isdigit() and first[4:8:3] == "--":
        remedy = "Give it as the rows' times, or derive features from it such as the weekday."
    elif distinct.dtype == object and np.mean([bool(_NUMBER.fullmatch(x)) for x in distinct]) > 0.9:
        remedy = "If its text stands for measurements, convert it to numbers. Otherwise remove it."
    elif repeats:
        remedy = "If new rows will have the same values, do not name it as the groups too."
    return (
        f"The feature {quote(name)} is an id: its values identify the rows or their groups, so "
        f"they say nothing about new ones. {remedy}"
    )


def _outcomes(rows: Rows, probs: Floats, units: Indices | None) -> Iterator[_Outcome]:
    """Yield the outcome of the classes, or of each label, with its rows in a random order."""
    order = np.random.default_rng(0).permutation(len(rows))
    if units is not None:
        order = order[np.sort(np.unique(units[order], return_index=True)[1])]
    if rows.task.is_exclusive:
        chances = probs[np.arange(len(rows)), rows.labels]
        errors = 1 - 2 * chances + np.vecdot(probs, probs)
        names = [f"the label {quote(each)}" for each in rows.classes.tolist()]
        yield _outcome(order, rows.labels[order], chances[order], errors[order], names)
        if rows.declared != "confidence":
            yield _being_right(rows, probs, order)
        return
    for column, name in enumerate(rows.classes.tolist()):
        if len(known := order[~np.isnan(rows.labels[order, column])]):
            labels = rows.labels[known, column].astype(np.int64)
            misses, names = abs(labels - probs[known, column]), ["", f"the label {quote(name)}"]
            yield _outcome(known, labels, 1 - misses, 2 * misses**2, names)


def _being_right(rows: Rows, probs: Floats, order: Indices) -> _Outcome:
    """Return whether each top class is right, which gives away the label together with the scores.

    The outcome has no names, because a segment in which the model is always wrong is legitimate.
    """
    top = rows.scores.argmax(axis=1)[order]
    is_right = (top == rows.labels[order]).astype(np.int64)
    misses = abs(is_right - probs[order, top])
    outcome = _outcome(order, is_right, 1 - misses, 2 * misses**2, ["", ""])
    return outcome._replace(meaning="the correctness")


def _outcome(
    rows: Indices, labels: Indices, chances: Floats, errors: Floats, names: list[str]
) -> _Outcome:
    shares = np.bincount(labels) / len(labels)
    return _Outcome(rows, labels, chances, names, float(1 - shares @ shares), float(errors.mean()))


def _leak(distinct: NDArray[Any], numbers: Indices, outcome: _Outcome) -> str:
    """Return how a feature gives away the label, or an empty string if it does not."""
    numbers, is_ordered = numbers[outcome.rows], distinct.dtype != object
    is_filled, values = _is_given(distinct)[numbers], distinct.tolist()
    if _determines_label(numbers, is_ordered, outcome):
        return f"its value alone tells {outcome.meaning} of almost every row"
    filled = outcome._replace(labels=outcome.labels[is_filled])
    has_gaps = 0.5 < is_filled.mean() < 1 and np.ptp(filled.labels) > 0
    if has_gaps and _determines_label(numbers[is_filled], is_ordered, filled):
        return f"where it is filled, its value tells {outcome.meaning} of almost every row"
    common = np.bincount(numbers).argmax()
    is_rare = outcome.labels != np.bincount(outcome.labels).argmax()
    typical = np.bincount(numbers, is_rare).argmax()  # the commonest value of the rarer classes
    for is_marked, condition in (
        (is_filled, "is filled"),
        (~is_filled, "is missing"),
        (numbers != common, f"differs from {quote(values[common])}"),
        *([] if is_ordered else [(numbers == typical, f"is {quote(values[typical])}")]),
    ):
        if (label := _only_event(is_marked, outcome)) is not None:
            return f"it {condition} only in rows with {outcome.names[label]}"
    return ""


def _determines_label(numbers: Indices, is_ordered: bool, outcome: _Outcome) -> bool:
    """Return whether rows with equal or neighbouring values almost always have the same label."""
    small = numbers.astype(np.min_scalar_type(numbers.max()))  # These are sorted by radix.
    order = np.argsort(small, kind="stable")
    differs, is_tie = np.diff(outcome.labels[order]) != 0, np.diff(numbers[order]) == 0
    allowed = min(
        _MAX_ERRORS_OF_CHANCE * outcome.chance_errors, _MAX_ERRORS_OF_MODEL * outcome.model_errors
    )
    if is_ordered and differs.sum() <= allowed * len(differs) + 1:
        pairs = len(differs)
    else:
        # The rows with equal values are representative only if they include the rarer classes.
        in_ties = outcome.labels[order][1:][is_tie]
        shares = np.bincount(in_ties) / max(len(in_ties), 1)
        is_typical = (
            is_tie.sum() > len(is_tie) / 2 and 1 - shares @ shares > outcome.chance_errors / 2
        )
        pairs = len(in_ties) * bool(is_typical and differs[is_tie].sum() <= allowed * len(in_ties))
    return bool(pairs * min(outcome.model_errors, outcome.chance_errors) >= _MIN_MODEL_ERRORS)


def _only_event(is_marked: NDArray[np.bool_], outcome: _Outcome) -> int | None:
    """Return the rare class or event that all marked rows have, if the scores do not expect it.

    A segment without any event, such as children in a survey of jobs, is legitimate.
    """
    if (marked := int(is_marked.sum())) == 0:
        return None
    counts = np.bincount(outcome.labels[is_marked])
    label = int(counts.argmax())
    total = np.count_nonzero(outcome.labels == label)
    largest = 2 / 3 if label == 1 and len(outcome.names) == 2 else 1 / 3
    if not outcome.names[label] or total > largest * len(is_marked):
        return None
    if counts[label] < max(_MIN_PURITY * marked, _MIN_COVERED * total):
        return None
    expected = outcome.chances[is_marked].sum()
    return label if expected < min(_MAX_EXPECTED * marked, marked - _MIN_MODEL_ERRORS / 2) else None
