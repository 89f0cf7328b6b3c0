"""Which of two labels is the event: the second class, and the one that a lone score is for."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from calibayes.data.arrays import Floats, Indices
from calibayes.io.cells import as_number, label_key

_NO = ("0", "-1", "no", "n", "f", "neg", "negative", "absent", "non", "nein", "falsch", "faux")
_YES = ("1", "yes", "y", "t", "pos", "positive", "present", "oui", "ja", "si", "wahr", "vrai")
_SIDES = dict.fromkeys(_NO, 0) | dict.fromkeys(_YES, 1)
_STANDARD_ERRORS_TO_TELL = 3


def side_of(label: object) -> int | None:
    """1 for a word or number that means yes, 0 for one that means no."""
    return _SIDES.get(label_key(label))


def without_respellings(labels: Sequence[Any]) -> list[Any]:
    """The first spelling of each distinct label. Two labels alone, as a and A, are two classes."""
    first: dict[str, Any] = {}
    for each in labels:
        first.setdefault(label_key(each), each)
    return list(first.values()) if len(first) > 1 else list(labels)


def by_convention(labels: Sequence[Any]) -> list[Any] | None:
    """Two labels with the event second, if their names say which it is: no and yes, -1 and 1."""
    if len(labels) != 2:
        return None
    for other, event in (labels, labels[::-1]):
        is_negation = re.fullmatch(
            rf"(no|not|non)_?{re.escape(label_key(event))}", label_key(other)
        )
        if is_negation or (side_of(other), side_of(event)) == (0, 1):
            return [other, event]
    return None


def by_scores(labels: Sequence[Any], is_second: np.ndarray, scores: Floats) -> list[Any] | None:
    """Two labels, the one with clearly higher scores second: Wilcoxon's rank-sum test."""
    _, index, counts = np.unique(scores, return_inverse=True, return_counts=True)
    ranks = (counts.cumsum() - (counts + len(scores)) / 2)[index]  # ties share one; the mean is 0
    spread = np.sqrt(is_second.var() * (ranks @ ranks))
    if abs(lead := ranks[is_second].sum()) <= _STANDARD_ERRORS_TO_TELL * spread:
        return None
    return list(labels if lead > 0 else labels[::-1])


def by_rarity(labels: Sequence[Any], counts: Indices) -> list[Any]:
    """Where either order would do: the higher number second, or else the rarer label."""
    numbers = [number for each in labels if (number := as_number(each)) is not None]
    is_in_order = numbers[0] < numbers[1] if len(numbers) == 2 else counts[0] >= counts[1]
    return list(labels if is_in_order else labels[::-1])


def match_sides(labels: Sequence[Any], classes: Sequence[Any]) -> Indices | None:
    """The class of each distinct label, where both are ways to say no and yes."""
    sides, class_sides = list(map(side_of, labels)), list(map(side_of, classes))
    if class_sides not in ([0, 1], [1, 0]) or None in sides:
        return None
    if len(set(map(label_key, labels))) > len(set(sides)):  # as with -1, 0 and 1
        return None
    return np.array([class_sides.index(side) for side in sides])
