"""Which classes there are, and which column each label given in Python means. Private."""

import json
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calibayes.data.column_matching import (
    NO_AND_YES,
    are_numbered,
    event_position,
    match_columns,
    without_affixes,
)
from calibayes.data.containers import (
    ArrayLike,
    Table,
    column_names,
    lone_column_name,
    per_row,
    refuse_rows,
    short_list,
)
from calibayes.errors import InputError, quote, suggest

_ABOUT_SCORES = re.compile(r"\b(p|y|prob|proba|probability|score|logit|risk|pred|is|of) ")
_STANDARD_ERRORS = 3
_GIVE_CLASSES = "Give the class names in column order as `classes`."


def checked_classes(classes: ArrayLike) -> NDArray[Any]:
    names = per_row(classes, "class names")
    unique, counts = np.unique(names, return_counts=True)
    if counts.size and counts.max() > 1:
        raise InputError(f"The class name {unique[counts.argmax()].item()!r} appears twice.")
    return names


def implied_classes(scores: ArrayLike, width: int, labels: NDArray[Any]) -> ArrayLike:
    """Return the classes, if the columns' names or the labels' spelling tell them, or else None."""
    columns = (column_names(scores) or []) if width > 1 else []
    if labels.dtype.kind in "biuf":
        return _classes_of_numbers(scores, width, labels)
    distinct = sorted(set(labels.tolist()))
    if set(distinct) <= set(columns):
        return columns or None
    if width <= 2 and (not columns or are_numbered(columns)):
        if pair := _no_and_yes(labels):
            return pair
        if width == 1 and len(distinct) == 2 and labels.dtype.kind == "U":
            event = _named_class(distinct, lone_column_name(scores))
            return None if event is None else [distinct[1 - event], distinct[event]]
    if not columns:
        return None
    if (order := match_columns(columns, distinct)) is not None:
        return [distinct[place] for place in np.argsort(order)]
    bare = without_affixes(columns)
    return bare if set(bare) & set(distinct) else None if are_numbered(columns) else columns


def _classes_of_numbers(scores: ArrayLike, width: int, labels: NDArray[Any]) -> ArrayLike:
    columns = (column_names(scores) or []) if width > 1 else []
    bare = without_affixes(columns) if columns else []
    if bare and all(re.fullmatch(r"-?[0-9]{1,18}(\.0)?", name) for name in bare):
        numbers = sorted(int(name.removesuffix(".0")) for name in bare)
        if np.isin(labels, numbers).all():
            return numbers
    is_unnamed = not columns or are_numbered(columns)
    if not np.isin(labels, np.arange(max(width, 2))).all():
        is_pair = is_unnamed or event_position(columns) is not None
        return _no_and_yes(labels) if width <= 2 and is_pair else None
    if is_unnamed:
        return None
    if match_columns(columns, range(width)) is not None:
        return range(width)
    if isinstance(scores, Table) and not scores.is_ordered:
        raise InputError(
            f"The labels are numbers, but each row lists {short_list(columns)} in its own order. "
            "Pass names as labels, or give the names in the labels' order as `classes`."
        )
    return None


def check_lone_column(scores: ArrayLike, classes: list[Any]) -> None:
    """Refuse a single column that is named after the first class, since it scores the second."""
    title, pair = lone_column_name(scores), list(map(str, classes))
    if not title or pair == ["0", "1"]:  # logit_0 is a usual name for a network's only output
        return
    last_word = re.findall(r"-?[^\W_]+", title.lower())[-1:]
    is_first = _named_class(pair, title) == 0 and not are_numbered(pair)
    if is_first or (event_position(pair) == 1 and last_word == [pair[0].lower()]):
        raise InputError(
            f"One column of scores is the second class's, but {quote(title)} seems to be that of "
            f"{quote(classes[0])}. Pass the column of {quote(classes[1])}, or both columns, or "
            f"start with classes={classes[::-1]}."
        )


def refuse_other_numbering(
    probs: NDArray[np.float64], labels: NDArray[Any], names: list[str], given: list[str]
) -> None:
    """Refuse labels that were read as positions in `names`, but evidently count in another order.

    The other orders are the sorted one, which LabelEncoder uses, and that of the `given` columns.
    The statistic is the mean gain in the label's probability. Each class's mean probability is
    subtracted first, so that a model's bias towards one class is no evidence.
    """
    centred, rows = probs - probs.mean(axis=0), np.arange(len(labels))
    position = {name: place for place, name in enumerate(names)}
    for other in (sorted(names), given):
        columns = np.array([position[name] for name in other])
        gains = centred[rows, columns[labels]] - centred[rows, labels]
        if gains.sum() > _STANDARD_ERRORS * np.sqrt(gains @ gains) + 1e-9:
            raise InputError(
                f"The labels are numbers, which count the classes as {short_list(names)}. "
                f"But they match the scores far better in the order {short_list(other)}"
                f"{'' if other is given else ', which LabelEncoder and cross_val_predict use'}. "
                "Pass names as labels, or put the columns and `classes` in that order."
            )


def usual_event(classes: NDArray[Any], labels: NDArray[Any] | None = None) -> int:
    """The column of the class that a report on two is about.

    It is "yes" or the like, or else the named class that has clearly fewer `labels`, or the second.
    """
    names = tuple(str(each).lower() for each in classes)
    if NO_AND_YES & {names, names[::-1]}:
        return int(names in NO_AND_YES)
    is_first_rare = labels is not None and len(names) == 2 and np.mean(labels == 0) < 0.4
    return 0 if is_first_rare and classes.dtype.kind == "U" else 1


def event_among(pair: list[str], title: str) -> int | None:
    """Which of two classes a lone column scores: the one that its title names, or else "yes"."""
    if (named := _named_class(pair, title)) is not None:
        return named
    names = tuple(name.lower() for name in pair)
    return int(names in NO_AND_YES) if NO_AND_YES & {names, names[::-1]} else None


def _named_class(pair: list[str], title: str) -> int | None:
    title = _words(title)
    for spelling in (title, _ABOUT_SCORES.sub("", title)):
        if spelling and (named := list(map(_words, pair))).count(spelling) == 1:
            return named.index(spelling)
    return None


def _words(text: str) -> str:
    """In lower case, with a space after each."""
    return "".join(f"{word} " for word in re.findall(r"[^\W_]+", text.lower()))


def _no_and_yes(labels: NDArray[Any]) -> list[Any] | None:
    """The two labels, sorted as scikit-learn would, if that puts a plain "yes" second."""
    distinct = set(labels.tolist())
    if len(distinct) != 2 or labels.dtype.kind not in "ifU":
        return None
    pair = sorted(distinct)
    return pair if tuple(str(each).lower() for each in pair) in NO_AND_YES else None


def label_columns(labels: NDArray[Any], names: NDArray[Any] | None, columns: int) -> NDArray[Any]:
    """Each label's column. Numbers are column numbers, unless the classes are numbers too."""
    numeric = labels.dtype.kind in "biuf"
    if numeric and (names is None or names.dtype.kind not in "biuf"):
        rule = f"Labels must be whole numbers from 0 to {columns - 1}"
        hint = f" Are they names? {_GIVE_CLASSES}" if names is None else ""
        refuse_rows(~np.isin(labels, np.arange(columns)), labels, rule, hint)
        return labels.astype(np.int64)
    if names is None:
        _refuse_surplus_label(labels, columns)
        raise InputError(
            f"The labels are names, such as {labels[:1].tolist()[0]!r}, but the columns have none. "
            f"{_GIVE_CLASSES}{' A single column scores the second.' if columns == 2 else ''}"
        )
    position = {name: index for index, name in enumerate(names.tolist())}
    found = np.array([position.get(label, -1) for label in labels.tolist()], dtype=np.int64)
    if (found < 0).any():
        known, stray = names.tolist(), labels[found.argmin()]
        hint = f" {suggest(str(stray), map(str, known))}" if names.dtype.kind == "U" else ""
        refuse_rows(
            found < 0, labels, f"Labels must be among the classes {short_list(known)}", hint
        )
    return found


def _refuse_surplus_label(labels: NDArray[Any], columns: int) -> None:
    """Name the rarest label if there are more labels than classes, as a misspelling causes."""
    distinct, counts = np.unique(labels, return_counts=True)
    if len(distinct) > columns:
        common = distinct[np.argsort(-counts, kind="stable")].tolist()
        rule = f"The scores have {columns} classes, and the commonest labels are "
        rule += short_list(common[:columns])
        refuse_rows(
            labels == common[-1], labels, rule, " Correct that label, or leave the row out."
        )


def as_json_lists(flags: NDArray[np.bool_], classes: NDArray[Any]) -> NDArray[Any]:
    """(n,) texts, each of the classes that a row of (n, C) flags marks. Any name is safe in one."""
    names = np.array([json.dumps(each, ensure_ascii=False) for each in classes.tolist()], object)
    return np.array([f"[{', '.join(names[row])}]" for row in flags], dtype=object)
