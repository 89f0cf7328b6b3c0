"""Deciding which of two labels is the positive class, the one that a single score column is for."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from calibayes.data.arrays import Floats, Indices
from calibayes.data.spellings import NEGATIONS, SIDES
from calibayes.io.cells import as_number, label_key

_MIN_STANDARD_ERRORS = 3


def side_of(label: object) -> int | None:
    """Return 1 for a label that means "yes", 0 for a label that means "no", and otherwise None."""
    return SIDES.get(label_key(label))


def without_respellings(labels: Sequence[Any]) -> list[Any]:
    """Return the first spelling of each label. If a and A are the only labels, both are kept."""
    first: dict[str, Any] = {}
    for each in labels:
        first.setdefault(label_key(each), each)
    return list(first.values()) if len(first) > 1 else list(labels)


def by_convention(labels: Sequence[Any]) -> list[Any] | None:
    """Return two labels with the positive class second, if names such as no and yes identify it."""
    if len(labels) != 2:
        return None
    for other, event in (labels, labels[::-1]):
        negated = [f"{word}{gap}{label_key(event)}" for word in NEGATIONS for gap in ("", "_")]
        if label_key(other) in negated or (side_of(other), side_of(event)) == (0, 1):
            return [other, event]
    return None


def by_scores(labels: Sequence[Any], is_second: np.ndarray, scores: Floats) -> list[Any] | None:
    """Return two labels with the higher-scoring one second, if a rank-sum test is significant."""
    _, index, counts = np.unique(scores, return_inverse=True, return_counts=True)
    ranks = (counts.cumsum() - (counts + len(scores)) / 2)[index]  # centred; ties share a rank
    spread = np.sqrt(is_second.var() * (ranks @ ranks))
    if abs(lead := ranks[is_second].sum()) <= _MIN_STANDARD_ERRORS * spread:
        return None
    return list(labels if lead > 0 else labels[::-1])


def by_rarity(labels: Sequence[Any], counts: Indices) -> list[Any]:
    """Order two labels so that the likely positive is second: the higher number or rarer name."""
    numbers = [number for each in labels if (number := as_number(each)) is not None]
    is_in_order = numbers[0] < numbers[1] if len(numbers) == 2 else counts[0] >= counts[1]
    return list(labels if is_in_order else labels[::-1])


def match_sides(labels: Sequence[Any], classes: Sequence[Any]) -> Indices | None:
    """Return the class of each distinct label, if labels and classes both spell "no" and "yes"."""
    sides, class_sides = list(map(side_of, labels)), list(map(side_of, classes))
    if class_sides not in ([0, 1], [1, 0]) or None in sides:
        return None
    if len(set(map(label_key, labels))) > len(set(sides)):  # Labels -1, 0 and 1 are three classes.
        return None
    return np.array([class_sides.index(side) for side in sides])
