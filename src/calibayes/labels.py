"""Which classes there are, and which column each label given in Python means. Private."""

import json
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calibayes.containers import (
    ArrayLike,
    column_names,
    column_numbers,
    per_row,
    refuse_rows,
    short_list,
)
from calibayes.errors import InputError

#: Spellings of two labels that leave no doubt that the second is the event.
_NO_AND_YES = {
    ("-1", "1"),
    ("-1.0", "1.0"),
    ("0", "1"),
    ("no", "yes"),
    ("n", "y"),
    ("false", "true"),
    ("f", "t"),
    ("neg", "pos"),
    ("negative", "positive"),
}
_ABOUT_SCORES = re.compile(r"\b(p|y|prob|proba|probability|score|risk|pred|is|of) ")
_GIVE_CLASSES = "Give the class names in column order as `classes`."


def checked_classes(classes: ArrayLike) -> NDArray[Any]:
    names = per_row(classes, "class names")
    unique, counts = np.unique(names, return_counts=True)
    if counts.size and counts.max() > 1:
        raise InputError(f"The class name {unique[counts.argmax()].item()!r} appears twice.")
    return names


def implied_classes(scores: ArrayLike, width: int, labels: NDArray[Any]) -> ArrayLike:
    """The classes, where a frame's columns or the labels' spelling tell them. Otherwise None."""
    columns = column_names(scores) or []
    numeric, are_named = labels.dtype.kind in "biuf", len(columns) >= 2
    if numeric and np.isin(labels, np.arange(max(width, 2))).all():
        return range(width) if are_named and {*columns} == set(map(str, range(width))) else None
    if are_named and numeric and all(re.fullmatch(r"-?[0-9]{1,18}", name) for name in columns):
        numbers = sorted(map(int, columns))
        if np.isin(labels, numbers).all():
            return numbers
    if width <= 2 and (not are_named or column_numbers(columns)):
        pair = _no_and_yes(labels)
        if pair and width == 1:
            _check_names_no_other(columns[0] if columns else getattr(scores, "name", None), pair)
        if pair and set(map(str, pair)).isdisjoint(columns[:2] if are_named else ()):
            return pair
    return columns if are_named and not numeric else None


def usual_event(classes: NDArray[Any], labels: NDArray[Any] | None = None) -> int:
    """The column of the class that a report on two is about.

    It is "yes" or the like, or else the named class that has clearly fewer `labels`, or the second.
    """
    names = tuple(str(each).lower() for each in classes)
    if _NO_AND_YES & {names, names[::-1]}:
        return int(names in _NO_AND_YES)
    is_first_rare = labels is not None and len(names) == 2 and np.mean(labels == 0) < 0.4
    return 0 if is_first_rare and classes.dtype.kind == "U" else 1


def event_among(pair: list[str], title: str) -> int | None:
    """Which of two classes a lone column scores: the one that its title names, or else "yes"."""
    title = _words(title)
    for spelling in (title, _ABOUT_SCORES.sub("", title)):
        if (named := list(map(_words, pair))).count(spelling) == 1:
            return named.index(spelling)
    names = tuple(name.lower() for name in pair)
    return int(names in _NO_AND_YES) if _NO_AND_YES & {names, names[::-1]} else None


def _words(text: str) -> str:
    """In lower case, with a space after each."""
    return "".join(f"{word} " for word in re.findall(r"[^\W_]+", text.lower()))


def _no_and_yes(labels: NDArray[Any]) -> list[Any] | None:
    """The two labels, sorted as scikit-learn would, if that puts a plain "yes" second."""
    distinct = set(labels.tolist())
    if len(distinct) != 2 or labels.dtype.kind not in "ifU":
        return None
    pair = sorted(distinct)
    return pair if tuple(str(each).lower() for each in pair) in _NO_AND_YES else None


def _check_names_no_other(column: object, pair: list[Any]) -> None:
    if str(pair[0]).lower() in re.findall(r"-?[^\W_]+", str(column).lower())[-1:]:
        raise InputError(
            f"One column of scores is the second class's, but {column!r} seems to be that of "
            f"{pair[0]!r}. Pass classes={pair[::-1]} if it is, and classes={pair} if not."
        )


def label_columns(labels: NDArray[Any], names: NDArray[Any] | None, columns: int) -> NDArray[Any]:
    """Each label's column. Numbers are column numbers, unless the classes are numbers too."""
    numeric = labels.dtype.kind in "biuf"
    if numeric and (names is None or names.dtype.kind not in "biuf"):
        rule = f"Labels must be whole numbers from 0 to {columns - 1}"
        hint = f" Are they names? {_GIVE_CLASSES}" if names is None else ""
        refuse_rows(~np.isin(labels, np.arange(columns)), labels, rule, hint)
        return labels.astype(np.int64)
    if names is None:
        raise InputError(
            f"The labels are names, such as {labels[:1].tolist()[0]!r}, but the columns have none. "
            f"{_GIVE_CLASSES}{' A single column scores the second.' if columns == 2 else ''}"
        )
    position = {name: index for index, name in enumerate(names.tolist())}
    found = np.array([position.get(label, -1) for label in labels.tolist()], dtype=np.int64)
    refuse_rows(found < 0, labels, f"Labels must be among the classes {short_list(names.tolist())}")
    return found


def as_json_lists(flags: NDArray[np.bool_], classes: NDArray[Any]) -> NDArray[Any]:
    """(n,) texts, each of the classes that a row of (n, C) flags marks. Any name is safe in one."""
    names = np.array([json.dumps(each, ensure_ascii=False) for each in classes.tolist()], object)
    return np.array([f"[{', '.join(names[row])}]" for row in flags], dtype=object)
