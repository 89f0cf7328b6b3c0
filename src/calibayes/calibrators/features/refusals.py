"""Refusing features that are ids, or that give away the label."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import Floats, Indices
from calibayes.data.features import MISSING, numbered_values
from calibayes.data.repeats import numbered
from calibayes.data.rows import Rows
from calibayes.errors import InputError, first_faults, quote

_MIN_IDS = 30
_MIN_UNIQUE_SHARE = 0.99
_MIN_NEIGHBOURS = 20  # Measurements with this many pairs of consecutive values would also repeat.
_MAX_ERRORS_OF_CHANCE, _MAX_ERRORS_OF_MODEL = 0.05, 0.1  # A leak has under both shares of errors.
_MIN_MODEL_ERRORS = 15
_MIN_PURITY, _MIN_COVERED, _MAX_EXPECTED = 0.995, 0.3, 0.8


class _Outcome(NamedTuple):
    """The labels of one independent row from each unit, and the calibrator's view of them."""

    rows: Indices
    labels: Indices
    chances: Floats  # The probability that each row's own label had.
    names: list[str]  # A phrase for the rows of each class, such as "the label 1".
    chance_errors: float  # The share of random pairs of rows whose labels differ.
    model_errors: float  # The same for pairs with equal probabilities, which is the Brier score.


def refuse_ids_and_leaks(rows: Rows, probs: Floats) -> None:
    """Raise an InputError that names each feature which is an id, or gives away the label.

    `probs` are the probabilities from the scores alone.
    """
    sampling, faults = rows.sampling, []
    units = sampling.inner if sampling.unit == "blocks" else sampling.groups
    outcomes = list(_outcomes(rows, probs, units))
    for name, column in rows.features.items():
        distinct, numbers = numbered_values(column)
        if len(distinct) < 2:
            continue
        is_given = distinct != MISSING if column.dtype == object else ~np.isnan(distinct)
        counts = np.bincount(numbers)
        if units is not None:  # A value that occurs in only one unit identifies that unit.
            counts = np.bincount(numbers[np.unique(numbered(units, numbers), return_index=True)[1]])
        if _is_id(distinct[is_given], counts[is_given]):
            faults.append(_id_message(name, distinct[is_given]))
        elif found := next(
            filter(None, (_leak(distinct, numbers, is_given, x) for x in outcomes)), ""
        ):
            faults.append(
                f"The feature {quote(name)} gives away the label: {found}. Remove it, and use only "
                "features that are known when the prediction is made."
            )
    if faults:
        raise InputError("\n".join(first_faults(faults)))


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


def _id_message(name: str, distinct: NDArray[Any]) -> str:
    remedy = (
        "Remove it. An id of patients, users or other groups of rows can be given as the groups."
    )
    if isinstance(first := distinct[0], str) and first[:4].isdigit() and first[4:8:3] == "--":
        remedy = "Give it as the rows' times, or derive features from it such as the weekday."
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
        return
    for column, name in enumerate(rows.classes.tolist()):
        if len(known := order[~np.isnan(rows.labels[order, column])]):
            labels = rows.labels[known, column].astype(np.int64)
            misses, names = abs(labels - probs[known, column]), ["", f"the label {quote(name)}"]
            yield _outcome(known, labels, 1 - misses, 2 * misses**2, names)


def _outcome(
    rows: Indices, labels: Indices, chances: Floats, errors: Floats, names: list[str]
) -> _Outcome:
    shares = np.bincount(labels) / len(labels)
    return _Outcome(rows, labels, chances, names, 1 - shares @ shares, float(errors.mean()))


def _leak(
    distinct: NDArray[Any], numbers: Indices, is_given: NDArray[np.bool_], outcome: _Outcome
) -> str:
    """Return how a feature gives away the label, or an empty string if it does not."""
    numbers = numbers[outcome.rows]
    if _determines_label(numbers, distinct.dtype != object, outcome):
        return "its value alone tells the label of almost every row"
    common = np.bincount(numbers).argmax()
    value = distinct[common : common + 1].tolist()[0]
    for is_marked, condition in (
        (is_given[numbers], "is filled"),
        (~is_given[numbers], "is missing"),
        (numbers != common, f"differs from {quote(value)}"),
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
        # Ties speak for all rows only if they include the rows of the rarer classes.
        in_ties = outcome.labels[order][1:][is_tie]
        shares = np.bincount(in_ties) / max(len(in_ties), 1)
        is_typical = (
            is_tie.sum() > len(is_tie) / 2 and 1 - shares @ shares > outcome.chance_errors / 2
        )
        pairs = len(in_ties) * (is_typical and differs[is_tie].sum() <= allowed * len(in_ties))
    return bool(pairs * min(outcome.model_errors, outcome.chance_errors) >= _MIN_MODEL_ERRORS)


def _only_event(is_marked: NDArray[np.bool_], outcome: _Outcome) -> int | None:
    """Return the rare class or event that all marked rows have, to the calibrator's surprise.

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
