"""Determining the class names of scores given in Python, and the column that each label means."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import Floats, Indices, ScoreKind, softmax
from calibayes.data.column_matching import are_numbered, event_position, match_columns
from calibayes.data.containers import (
    ArrayLike,
    Table,
    as_table,
    per_row,
    refuse_repeats,
    refuse_rows,
    short_list,
)
from calibayes.data.spellings import without_affixes, yes_position
from calibayes.errors import InputError, quote, suggest

_ABOUT_SCORES = re.compile(r"\b(p|y|prob|proba|probability|score|logit|risk|pred|is|of) ")
_STANDARD_ERRORS = 3
_CELLS_TO_CHECK_NUMBERING = 2**20
_GIVE_CLASSES = "Give the class names in column order as `classes`."


def checked_classes(classes: ArrayLike) -> NDArray[Any]:
    """Return the class names as a flat array, or raise InputError if a name is repeated."""
    names = per_row(classes, "class names")
    refuse_repeats(names.tolist())
    return names


def implied_classes(scores: ArrayLike, width: int, labels: NDArray[Any]) -> ArrayLike:
    """Return the class names that the column names or the labels imply, or else None."""
    columns = scores.names if isinstance(scores, Table) and width > 1 else []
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
    """Return the class names that numeric labels and the column names imply, or else None."""
    columns = scores.names if isinstance(scores, Table) and width > 1 else []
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
    """Refuse a single score column that is named after the first of two classes, not the second."""
    title, pair = lone_column_name(scores), list(map(str, classes))
    if not title or pair == ["0", "1"]:  # logit_0 is a usual name for a network's only output
        return
    last_word = re.findall(r"-?[^\W_]+", title.lower())[-1:]
    is_first = _named_class(pair, title) == 0 and not are_numbered(pair)
    if is_first or (event_position(pair) == 1 and last_word == [pair[0].lower()]):
        raise InputError(
            f"A single score column belongs to the second class, but {quote(title)} seems to be "
            f"that of {quote(classes[0])}. Pass the column of {quote(classes[1])} or both columns, "
            f"or set classes={classes[::-1]}."
        )


def usual_event(classes: NDArray[Any], labels: NDArray[Any] | None = None) -> int:
    """Return the column of the positive class, which a two-class report describes.

    The event is a class such as "yes". Failing that, it is a named class that is clearly rarer
    among the `labels`, or else the second class.
    """
    if (yes := yes_position(classes[:3].tolist())) is not None:
        return yes
    is_first_rare = labels is not None and len(classes) == 2 and np.mean(labels == 0) < 0.4
    return 0 if is_first_rare and classes.dtype.kind == "U" else 1


def event_among(pair: list[str], title: str) -> int | None:
    """Return which of two classes a single score column is for: the one it names, or "yes"."""
    named = _named_class(pair, title)
    return yes_position(pair) if named is None else named


def lone_column_name(scores: ArrayLike) -> str:
    """Return the name of a series or of a table's only column, or an empty string."""
    table = as_table(scores)
    return table.names[0] if isinstance(table, Table) else str(getattr(scores, "name", "") or "")


def _named_class(pair: list[str], title: str) -> int | None:
    title = _words(title)
    for spelling in (title, _ABOUT_SCORES.sub("", title)):
        if spelling and (named := list(map(_words, pair))).count(spelling) == 1:
            return named.index(spelling)
    return None


def _words(text: str) -> str:
    """Return the words of the text in lower case, each followed by a space."""
    return "".join(f"{word} " for word in re.findall(r"[^\W_]+", text.lower()))


def _no_and_yes(labels: NDArray[Any]) -> list[Any] | None:
    """Return two labels in scikit-learn's sorted order, if that puts a label like "yes" second."""
    pair = np.unique(labels).tolist() if labels.dtype.kind in "ifU" else []
    return pair if yes_position(pair[:3]) == 1 else None


def checked_labels(
    scores: Floats,
    kind: ScoreKind,
    labels: ArrayLike,
    classes: NDArray[Any] | None,
    columns: list[str] | None,
    given: Sequence[str] = (),
) -> Indices:
    """Return the labels of validated scores as column numbers.

    Numeric labels are refused if the scores show that the numbers follow another class order.
    `columns` has the column names in the order of the classes, and `given` in their original order.
    """
    labels = per_row(labels, "labels")
    if len(scores) == 0:
        raise InputError("There are no rows.")
    if len(labels) != len(scores):
        raise InputError(f"There are {len(scores)} rows of scores but {len(labels)} labels.")
    numbers = _label_columns(labels, classes, scores.shape[1])
    names = columns if columns and not are_numbered(columns) else None
    if classes is not None and classes.dtype.kind == "U":
        names = classes.tolist()
    if labels.dtype.kind not in "iuf" or not names:
        return numbers
    name_of = dict(zip(columns or (), names, strict=False))
    as_given = [name_of[column] for column in given] if given and not are_numbered(given) else names
    if names != sorted(names) or names != as_given:
        count = min(len(scores), max(2000, _CELLS_TO_CHECK_NUMBERING // len(names)))
        some = np.random.default_rng(0).choice(len(scores), count, replace=False)
        parts = np.array_split(some, count * len(names) // _CELLS_TO_CHECK_NUMBERING + 1)
        probs = (scores[x] if kind == "probabilities" else softmax(scores[x]) for x in parts)
        blocks = zip(probs, (numbers[x] for x in parts), strict=True)
        _refuse_other_numbering(blocks, names, as_given)
    return numbers


def _refuse_other_numbering(
    blocks: Iterable[tuple[Floats, Indices]], names: list[str], given: list[str]
) -> None:
    """Refuse numeric labels that fit the scores far better if the classes are ordered differently.

    The other orders are the sorted one, which LabelEncoder uses, and that of the `given` columns.
    The statistic is the mean gain in the label's probability. Each class's mean probability is
    subtracted first, so that a model's bias towards one class is no evidence. The rows come in
    `blocks` of probabilities and labels, to bound the memory use.
    """
    position, orders = {name: place for place, name in enumerate(names)}, (sorted(names), given)
    columns = np.array([[position[name] for name in each] for each in (names, *orders)])
    totals, parts = np.zeros(len(names)), []
    for probs, labels in blocks:
        totals += probs.sum(axis=0)
        parts.append((probs[np.arange(len(labels)), columns[:, labels]], columns[:, labels]))
    chances, meant = map(np.hstack, zip(*parts, strict=True))
    own, *others = chances - totals[meant] / meant.shape[1]
    for other, gains in zip(orders, others - own, strict=True):
        if gains.sum() > _STANDARD_ERRORS * np.sqrt(gains @ gains) + 1e-9:
            raise InputError(
                f"The labels are numbers, which were read as positions in {short_list(names)}. "
                f"But they match the scores far better in the order {short_list(other)}"
                f"{'' if other is given else ', which LabelEncoder and cross_val_predict use'}. "
                "Pass names as labels, or put the columns and `classes` in that order."
            )


def _label_columns(labels: NDArray[Any], names: NDArray[Any] | None, columns: int) -> Indices:
    """Return each label's column. Numeric labels are positions, unless the classes are numbers."""
    numeric = labels.dtype.kind in "biuf"
    if numeric and (names is None or names.dtype.kind not in "biuf"):
        rule = f"Labels must be whole numbers from 0 to {columns - 1}"
        hint = f" Are they names? {_GIVE_CLASSES}" if names is None else ""
        is_stray = ~np.isin(labels, np.arange(columns))
        refuse_rows(is_stray, labels, rule, hint + _about_void(labels[is_stray]))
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
        is_text = names.dtype.kind == "U"
        hint = (
            f" {suggest(str(stray), map(str, known))}"
            if is_text
            else _about_void(labels[found < 0])
        )
        refuse_rows(
            found < 0, labels, f"Labels must be among the classes {short_list(known)}", hint
        )
    return found


def _about_void(strays: NDArray[Any]) -> str:
    """Return advice if every invalid label is 255 or -1, which often mark unlabelled positions."""
    if strays.dtype.kind not in "iuf" or np.unique(strays).tolist() not in ([255], [-1]):
        return ""
    void = int(strays[0])
    return (
        f" If {void} marks positions without a label, replace it by -100, as in "
        f"np.where(labels == {void}, -100, np.asarray(labels, int))."
    )


def _refuse_surplus_label(labels: NDArray[Any], columns: int) -> None:
    """Raise BadRow for the rarest label if there are more distinct labels than classes."""
    distinct, counts = np.unique(labels, return_counts=True)
    if len(distinct) > columns:
        common = distinct[np.argsort(-counts, kind="stable")].tolist()
        rule = f"The scores have {columns} classes, and the commonest labels are "
        rule += short_list(common[:columns])
        refuse_rows(
            labels == common[-1], labels, rule, " Correct that label, or leave the row out."
        )


def as_json_lists(flags: NDArray[np.bool_], classes: NDArray[Any]) -> NDArray[Any]:
    """Return, for each row of (n, C) flags, a JSON list of the classes that the row marks."""
    names = np.array([json.dumps(each, ensure_ascii=False) for each in classes.tolist()], object)
    return np.array([f"[{', '.join(names[row])}]" for row in flags], dtype=object)
