"""Whether a batch from production has the score columns that the reference has.

The reader makes the best of any file. A batch gets no such benefit of the doubt: one that has lost
a column could pass for a file of labels, for one column of two classes, or have a feature stand in.
"""

import re
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from typing import Any, Self

from pydantic import BaseModel

from calibayes.data.containers import short_list
from calibayes.data.rows import Reference
from calibayes.io import names
from calibayes.io.candidates import calibrated_columns, with_hidden_scores
from calibayes.io.classes import Classes
from calibayes.io.columns import Column, describe_columns, matching_column, names_of
from calibayes.io.faults import CLASSES, COLUMNS, ReadFault
from calibayes.io.named_columns import with_class_columns
from calibayes.io.options import ReadOptions
from calibayes.io.roles import Roles, assign_roles, calibrated_twice
from calibayes.io.tables import Table

_OF_A_LABEL = re.compile("weight|time|date|_at$")


class ReferenceColumns(BaseModel):
    """What is known of the reference's file. A monitor's ledger stores it."""

    scores: list[str] = []  # in the file's order; none for arrays and vectors
    others: list[str] = []  # neither scores nor labels
    has_each_class: bool = False  # of two classes, both have a score
    #: The column of predictions that a lone score belongs to: "" for none, None if unknown.
    predicted: str | None = None
    is_calibrated: bool = False  # the scores are the probabilities that `apply` wrote

    @classmethod
    def of(
        cls, table: Table, options: ReadOptions, classes: Sequence[Any], skip: Collection[str] = ()
    ) -> Self:
        table = with_class_columns(table, options.columns)
        columns = describe_columns(table)
        roles = assign_roles(table, columns, options, classes, skip)
        scores = [each for each in columns if each.name in roles.scores]
        if not _are_plain(table, scores):
            has_each_class = len(scores) > 1 or _is_vector(scores[0])
            return cls(has_each_class=has_each_class, is_calibrated=roles.are_calibrated)
        used = {*roles.scores, *roles.labels, *options.id_columns}
        others = [each.name for each in columns if each.name not in used and not each.is_id]
        return cls(
            scores=roles.scores,
            others=others,
            has_each_class=len(scores) > 1,
            predicted=roles.predicted or "",
            is_calibrated=roles.are_calibrated,
        )


def has_scores(
    columns: list[Column],
    options: ReadOptions,
    like: Reference,
    expected: ReferenceColumns,
    has_labels: bool,
) -> bool:
    """`columns` are all but the ids and the labels. Beside labels, a number or two may be weights
    or times, unless their names say otherwise."""
    if any(matching_column(name, columns) for name in expected.scores):
        return True
    known = {*names.SCORES, *names.CONFIDENCE, *map(names.key, like.classes.tolist())}
    columns = with_hidden_scores(columns, known)
    numeric = [each for each in columns if each.content not in ("text", "nothing")]
    return any(
        not has_labels
        or len(numeric) > 2
        or each.content == "lists"
        or _is_named_as_a_score(each, known)
        or any(fnmatchcase(each.name, pattern) for pattern in options.columns)
        for each in numeric
    ) or any(each.content == "nothing" and _is_named_as_a_score(each, known) for each in columns)


def may_have_lost_scores(columns: list[Column], expected: ReferenceColumns) -> bool:
    """For a file of labels: whether its other `columns` are rather those of a file of scores."""
    if expected.others and set(expected.others) <= set(names_of(columns)):
        return True
    numbers = (x for x in columns if x.content == "numbers" and not _OF_A_LABEL.search(x.key))
    return any(len(each.head.unique()) > 1 for each in numbers)


def agreeing_options(
    table: Table,
    columns: list[Column],
    options: ReadOptions,
    like: Reference,
    expected: ReferenceColumns,
) -> ReadOptions:
    """The options that read the batch as the reference was read. Raises if it differs."""
    wanted = expected.scores
    # A monitor from before `is_calibrated` shows it only by the reference's other columns.
    needs_raw = not expected.is_calibrated and "uncertainty" not in expected.others
    if needs_raw and not options.columns and calibrated_columns(table, columns):
        wanted = [f"input_{name}" if f"input_{name}" in table.names else name for name in wanted]
        if not wanted or expected.predicted or not set(wanted) <= set(table.names):
            raise calibrated_twice(table)
        options = options.model_copy(update={"columns": tuple(_in_class_order(wanted))})
    shared = {name: matching_column(name, columns) for name in wanted}
    found = [each.name for each in shared.values() if each]
    if found and len(found) < len(shared):
        lost = short_list([name for name, each in shared.items() if not each])
        raise ReadFault(
            f"It lacks {lost} of the reference's columns of scores, {short_list(expected.scores)}."
        )
    if len(found) == 1 and not table.scores and expected.predicted in ("", *table.names):
        # A few rows cannot show whose score a lone column holds, but the reference has shown it.
        table.scores, table.predicted = found, expected.predicted or None
    roles = assign_roles(table, columns, options, like.classes.tolist(), ())
    scores = [each for each in columns if each.name in roles.scores]
    if found:
        if set(found) != set(roles.scores):
            raise _other_columns(roles, expected)
        # Unless their names are the classes, only the order tells which column is which.
        in_order = {"columns": tuple(_in_class_order(found))}
        return options.model_copy(update=in_order) if found[1:] else options
    if len(scores) == 1 and not _is_vector(scores[0]) and expected.has_each_class:
        raise ReadFault(
            f"Its only score is {scores[0].name!r}, and the reference has one for each of the "
            f"{len(like.classes)} classes."
        )
    if _are_plain(table, scores) and not options.columns:
        _require_the_classes(scores, roles, options, like, expected)
    return options


def _in_class_order(columns: list[str]) -> list[str]:
    """Return numbered columns in the order of their numbers, and any others as they are."""
    if len(columns) < 2:
        return columns
    return [columns[place] for place in Classes.of_columns(columns, ()).order]


def _require_the_classes(
    scores: list[Column],
    roles: Roles,
    options: ReadOptions,
    like: Reference,
    expected: ReferenceColumns,
) -> None:
    """For columns under other names than the reference's. The reader checks their number."""
    classes = like.classes.tolist()
    if len(scores) == 1:
        known = {*names.SCORES, *names.CONFIDENCE, *map(names.key, classes)}
        if expected.scores or not _is_named_as_a_score(scores[0], known):
            raise _other_columns(roles, expected)
        return
    if len(expected.scores) == 1:
        raise _other_columns(roles, expected)
    own = Classes.of_columns(names_of(scores), classes)
    if len(scores) != len(classes) or own.positions_of(like.classes, like.columns) is not None:
        return
    if expected.scores:
        raise _other_columns(roles, expected)
    if options.classes or not Classes.in_order(like.classes).are_numbered:
        return
    # The classes are mere positions, which names may stand for, but not other numbers or features.
    is_shifted = options.first_label == 1 and own.are_numbered
    has_numbers = any(names.is_whole(str(each)) for each in own.names.tolist())
    if (has_numbers and not is_shifted) or roles.guessed:
        raise ReadFault(
            f"Its scores seem to be for {short_list(own.names.tolist())}, and the classes of "
            f"{like.name} are {short_list(classes)}. If they are the same, name the columns with ",
            COLUMNS,
            ", or the classes with ",
            CLASSES,
            ".",
        )


def _other_columns(roles: Roles, expected: ReferenceColumns) -> ReadFault:
    cause = f"Its scores seem to be in {short_list(roles.scores)}, "
    if expected.scores:
        cause += f"and the reference's are in {short_list(expected.scores)}."
    else:
        cause += "but that name says nothing of scores."
    return ReadFault(f"{cause} To say which columns hold them, use ", COLUMNS, ".")


def _is_named_as_a_score(column: Column, known: set[str]) -> bool:
    return (
        column.key in known
        or names.bare_class_in(column.name) in known
        or (column.content == "numbers" and column.key in names.PREDICTED | names.NO_CLASS)
        or column.class_name != column.name
    )


def _is_vector(column: Column) -> bool:
    """Whether each cell has several scores, as a list or as text that spells one."""
    [column] = with_hidden_scores([column], set())
    if column.content != "lists":
        return False
    first = column.head[0].as_py()
    return not isinstance(first, list) or len(first) > 1


def _are_plain(table: Table, scores: Sequence[Column]) -> bool:
    """Whether each score has a column with a name of the user's choice."""
    return table.named and not table.of_arrays and not any(map(_is_vector, scores))
