"""Parsing rows that list class names with their scores, as text classifiers return them.

A row has one of these forms, and every row may list its classes in another order:

    [{"label": "cat", "score": 0.7}, {"label": "dog", "score": 0.3}]
    {"label": "cat", "score": 0.7}
    {"labels": ["cat", "dog"], "scores": [0.7, 0.3]}
    [("cat", 0.7), ("dog", 0.3)]
    {"cat": 0.7, "dog": 0.3}
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calibayes.errors import BadRow, InputError, quote

#: The keys of a record's class name and score, in order of preference. Their plurals match too.
_NAME_KEYS = ("label", "class", "displayname", "name", "category", "classname", "tagname", "key")
_SCORE_KEYS = ("score", "probability", "prob", "confidence", "confidencescore", "logit", "value")
_MAX_CELLS = 200_000_000
_ROUNDING = 1e-3
_NEGLIGIBLE = 1e-6


def named_scores(row: object) -> tuple[list[Any], list[Any]] | None:
    """Return one row's class names and their scores, or None if the row names no classes."""
    if isinstance(row, Mapping):
        if keys := name_and_score_keys(tuple(row)):
            names, scores = row[keys[0]], row[keys[1]]
            if _is_list(names) and _is_list(scores):
                return list(names), list(scores)
            if isinstance(names, str | Integral):
                return [names], [scores]
        is_numeric = all(isinstance(each, Real | np.bool_ | None) for each in row.values())
        return (list(row), list(row.values())) if row and is_numeric else None
    entries: Any = row
    if not _is_list(entries) or not len(entries):
        return None
    if isinstance(entries[0], Mapping):
        keys = name_and_score_keys(tuple(entries[0]))
        if keys and all(isinstance(each, Mapping) and keys[0] in each for each in entries):
            return [each[keys[0]] for each in entries], [each.get(keys[1]) for each in entries]
    elif all(_is_list(each) and len(each) == 2 and isinstance(each[0], str) for each in entries):
        return [name for name, _ in entries], [score for _, score in entries]
    return None


@lru_cache(maxsize=256)
def name_and_score_keys(keys: tuple[Any, ...]) -> tuple[Any, Any] | None:
    """Return the keys under which a dict holds class names and scores, if it has both."""
    spelled = {str(key).lower().replace("_", ""): key for key in keys}

    def find(words: Sequence[str]) -> Any:
        plurals = [f"{word}s".replace("ys", "ies").replace("sss", "sses") for word in words]
        return next((spelled[word] for word in (*plurals, *words) if word in spelled), None)

    names, scores = find(_NAME_KEYS), find(_SCORE_KEYS)
    return None if names is None or scores is None else (names, scores)


def stack_named_rows(
    rows: Iterable[object], classes: Sequence[Any] = ()
) -> tuple[list[str], NDArray[np.float64]]:
    """Return the C class names and the (n, C) scores, with NaN where a row lacks a class.

    The names are those of `classes`, followed by any others in order of first appearance. A row
    that cannot be read raises BadRow.
    """
    position = {str(name): column for column, name in enumerate(classes)}
    columns: list[int] = []
    values: list[float] = []
    lengths = []
    for number, row in enumerate(rows):
        names, scores = named_scores(row) or ([], [])
        if not names or len(names) != len(scores):
            raise BadRow("Every row must name its classes and give a score for each", number, row)
        places = [position.setdefault(str(name), len(position)) for name in names]
        if len(set(places)) < len(places):
            raise BadRow("A row must name each class once", number, names)
        try:
            values.extend(np.nan if score is None else float(score) for score in scores)
        except (TypeError, ValueError):
            raise BadRow("Scores must be numbers", number, scores) from None
        columns.extend(places)
        lengths.append(len(places))
    if len(lengths) * len(position) > max(_MAX_CELLS, len(values)):
        raise InputError(
            f"The rows name {len(position):,} different classes, but each lists only a few. "
            "Give every class's score in every row."
        )
    matrix = np.full((len(lengths), len(position)), np.nan)
    matrix[np.repeat(np.arange(len(lengths)), lengths), columns] = values
    return list(position), matrix


def has_fixed_order(rows: Sequence[Any], matrix: NDArray[np.float64]) -> bool:
    """Return whether all rows list the classes in the same order, other than by falling score."""
    orders = {tuple(map(str, found[0])) for found in map(named_scores, rows) if found}
    return len(orders) == 1 and bool((np.diff(matrix) > 0).any())


def complete_rows(
    names: Sequence[str], matrix: NDArray[np.float64], *, are_probabilities: bool
) -> NDArray[np.float64]:
    """Fill in the scores of classes that a row did not list, or raise BadRow if they are unknown.

    Only probabilities of exclusive classes can be completed, because they sum to 1. A single
    missing class gets the remainder, provided that this ranks it last, as in a top-k list. Several
    missing classes share the remainder only if it is negligible.
    """
    missing = np.isnan(matrix)
    counts = missing.sum(axis=1)
    if not counts.any():
        return matrix
    remainder = 1 - np.nansum(matrix, axis=1)
    lowest = np.where(missing, np.inf, matrix).min(axis=1)
    is_known = ((counts == 1) & (remainder <= lowest + _ROUNDING)) | (remainder <= _NEGLIGIBLE)
    if (truncated := (counts > 0) & ~(is_known & are_probabilities)).any():
        row = int(truncated.argmax())
        raise BadRow(
            f"Every row needs a score for each class, including "
            f"{quote(names[missing[row].argmax()])}",
            row,
            [name for name, is_missing in zip(names, missing[row], strict=True) if not is_missing],
            None,
            " Ask the model for all classes' scores, as top_k=None does in transformers.",
        )
    return np.where(missing, (np.maximum(remainder, 0) / np.maximum(counts, 1))[:, None], matrix)


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)
