"""Converting a table whose rows list class names with scores into one column per class."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import pyarrow as pa

from calibayes.data.arrays import Floats
from calibayes.data.named_rows import complete_rows, has_fixed_order, stack_named_rows
from calibayes.data.spellings import SIDES
from calibayes.errors import BadRow
from calibayes.io import cells, events, names
from calibayes.io.candidates import two_choices
from calibayes.io.columns import describe_columns
from calibayes.io.limits import Maximum
from calibayes.io.named_lists import Fields, NamedList, find_named_lists, nested_fields, rows_of
from calibayes.io.tables import Table

_MAX_PROBABILITY = 1 + 2e-5  # fastText and BlazingText add 1e-5 to every probability.
_MAX_MISTAKES = 0.05  # Up to this share of a ranking's rows may repeat a class by mistake.
_TOP_CLASS = ["predicted", "confidence"]


def with_class_columns(table: Table, chosen: Sequence[str], is_multi_label: bool) -> Table:
    """Return the table with a column of scores for each class, if its rows name their classes.

    Rows that list only their best classes give the predicted class and its confidence instead.
    Any other table is returned as it is. `chosen` are the user's patterns for columns of scores.
    """
    if table.scores or not (fields := nested_fields(table.head)):
        return table
    source = _choose(table, fields, chosen)
    if not source or _are_flags(table, fields[source.fields[0]], is_multi_label):
        return table
    fields = {field: fields[field] for field in source.fields}
    used, word = [name for group in fields.values() for name in group], source.word

    def named_rows(batch: pa.RecordBatch) -> list[Any]:
        return [source.in_row(row) for row in rows_of(batch, fields)]

    with table.locating(used[-1:]):
        classes, matrix = stack_named_rows(first := named_rows(table.head))
        _refuse_stray_names(classes, matrix)
    Maximum.COLUMNS.check(len(classes))
    is_top_only = _lists_only_top_classes(classes, matrix, word)
    if not chosen and _has_other_scores(table, used, is_complete=not is_top_only):
        return table
    if not (is_ordered := has_fixed_order(first, matrix)):
        classes = events.by_convention(classes) or sorted(classes)
    added = _TOP_CLASS if is_top_only else [f"{word}_{name}" for name in classes]
    # An object that contains the lists may also hold data such as an id, which `apply` must keep.
    dropped = set() if source.is_nested else set(used)
    kept = [name for name in table.names if name not in dropped]
    renamed = [f"input_{name}" if name in added else name for name in kept]

    def batches() -> Iterator[pa.RecordBatch]:
        for start, batch in table.numbered():
            with table.locating(used[-1:], start):
                rows = named_rows(batch)
                new = _top_class(rows) if is_top_only else _class_columns(rows, classes, word)
            yield pa.record_batch([*batch.select(kept).columns, *new], [*renamed, *added])

    what = "Read only the top class from" if is_top_only else "Matched the classes by name in"
    table.notes.append(f"{what} each row's {used[-1]!r}.")
    return replace(
        table,
        batches=batches,
        classes=None,
        is_ordered=is_ordered,
        scores=added[1:] if is_top_only else added,
        predicted=added[0] if is_top_only else None,
    )


def _choose(table: Table, fields: Fields, chosen: Sequence[str]) -> NamedList | None:
    found = find_named_lists(table.head, fields) if table.named else []
    if chosen:
        found = [each for each in found if _is_chosen(each, fields[each.fields[-1]], chosen)]
    found = [each for each in found if names.key(each.title) in names.SCORES] or found
    if len(found) > 1:
        raise two_choices(found[0].title, found[1].title)
    return found[0] if found else None


def _is_chosen(source: NamedList, columns: Sequence[str], chosen: Sequence[str]) -> bool:
    """Return whether the user's column patterns select a given list of class names and scores."""
    return any(
        fnmatchcase(name, pattern) or names.key(name) == names.key(pattern)
        for name in ([source.title] if source.is_nested else []) + list(columns)
        for pattern in chosen
    )


def _are_flags(table: Table, columns: Sequence[str], is_multi_label: bool) -> bool:
    """Return whether columns such as label_1 and label_2 say yes or no for several labels.

    The alternative is a ranking of the two classes "yes" and "no", in which no row repeats a word.
    """
    if len(columns) < 2:
        return False
    sample = zip(*(cells.in_python(table.head[name][:200]) for name in columns), strict=True)
    rows = [[cells.label_key(x) for x in row if not cells.is_gap(x)] for row in sample]
    words = {word for row in rows for word in row}
    if not words <= SIDES.keys():
        return False
    if is_multi_label and not any(word.startswith(("pos", "neg")) for word in words):
        return True  # Only "positive" and "negative" could be the names of labels.
    repeats = [len(set(row)) < len(row) for row in rows if len(row) > 1]
    return sum(repeats) > max(1, _MAX_MISTAKES * len(repeats))


def _has_other_scores(table: Table, used: Sequence[str], is_complete: bool) -> bool:
    """Return whether plain columns hold the scores, so lists of named scores can be ignored."""
    others = [each for each in describe_columns(table) if each.name not in used]
    numbers = [each for each in others if each.content == "numbers"]
    if sum(bool(each.prefix) for each in numbers) > 1:
        return True
    if any(each.key in ("logits", "probs") and each.content != "numbers" for each in others):
        return True
    return not is_complete and any(each.key in names.SCORES for each in numbers)


def _refuse_stray_names(classes: Sequence[str], matrix: Floats) -> None:
    """Raise BadRow if a few rows misspell a class name that all the other rows list."""
    is_listed = ~np.isnan(matrix)
    is_rare = is_listed.mean(axis=0) < 0.1
    are_whole = np.abs(np.nansum(matrix, axis=1) - 1).max() < 1e-3
    has_usual_count = (is_listed.sum(axis=1) == (~is_rare).sum()).all() and (~is_rare).sum() > 1
    if is_rare.any() and are_whole and has_usual_count:
        column = int(is_rare.argmax())
        row = int(is_listed[:, column].argmax())
        raise BadRow("Every row must name the same classes", row, classes[column])


def _are_probabilities(matrix: Floats, word: str) -> bool:
    """Return whether the listed scores could be probabilities of exclusive classes."""
    return word != "logit" and not (matrix < 0).any() and np.nansum(matrix, axis=1).max() < 1.01


def _lists_only_top_classes(classes: Sequence[str], matrix: Floats, word: str) -> bool:
    """Return whether most rows list only their top classes, so that other scores are unknown."""
    listed = (~np.isnan(matrix)).sum(axis=1)
    if not _are_probabilities(matrix, word):
        return False
    try:
        complete_rows(classes, matrix, are_probabilities=True)
    except BadRow:
        return bool(np.median(listed) < len(classes))
    return bool(listed.max() == 1)


def _stacked(rows: Sequence[Any], classes: Sequence[str]) -> tuple[list[str], Floats]:
    found, matrix = stack_named_rows(rows, classes)
    if not (matrix < 0).any() and not (matrix > _MAX_PROBABILITY).any():
        matrix = np.minimum(matrix, 1)
    return found, matrix


def _class_columns(rows: Sequence[Any], classes: Sequence[str], word: str) -> list[pa.Array]:
    found, matrix = _stacked(rows, classes)
    if len(found) > len(classes):
        row = int(np.isnan(matrix[:, len(classes)]).argmin())
        raise BadRow("Every row must name the same classes as the first", row, found[len(classes)])
    matrix = complete_rows(classes, matrix, are_probabilities=_are_probabilities(matrix, word))
    return [pa.array(column) for column in matrix.T.copy()]


def _top_class(rows: Sequence[Any]) -> list[pa.Array]:
    found, matrix = _stacked(rows, ())
    top = np.nan_to_num(matrix, nan=-np.inf).argmax(axis=1)
    return [pa.array(found).take(top), pa.array(matrix[np.arange(len(top)), top])]
