"""Choosing the score columns among the columns of a table that have no other role."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from calibayes.data.containers import short_list
from calibayes.errors import BadRow
from calibayes.io import cells, names
from calibayes.io.answer_names import OUTPUT
from calibayes.io.columns import Column
from calibayes.io.faults import COLUMNS, ReadFault
from calibayes.io.tables import Table
from calibayes.io.tables.tokens import POSITION


def calibrated_columns(table: Table, columns: Sequence[Column]) -> list[Column]:
    """Return a table's columns of calibrated probabilities, if `calibayes apply` wrote it."""
    if not {"predicted", "confidence", "uncertainty"} <= set(table.names):
        return []
    if table.of_arrays:
        return [each for each in columns if each.name == "probs"]
    before = reversed(table.names[: table.names.index("predicted")])
    found = set(takewhile(lambda name: name.startswith("prob_"), before))
    return [each for each in columns if each.name in found] if len(found) > 1 else []


def calibrated_twice(table: Table) -> ReadFault:
    """Return the error for trying to calibrate probabilities that are already calibrated."""
    raw = "input_prob*" if any(x.startswith("input_prob") for x in table.names) else "logit*"
    raw = "confidence" if OUTPUT in table.names else "mean,std" if "upper" in table.names else raw
    return ReadFault(
        "`apply` wrote this file, so its probabilities are calibrated already. Use the original "
        f"file, or select the raw scores with {COLUMNS} and a name or a pattern such as {raw!r}."
    )


def two_choices(first: str, second: str) -> ReadFault:
    """Return the error for a table in which two columns or groups could each be the scores."""
    return ReadFault(
        f"Both {first!r} and {second!r} could hold the scores. Choose with {COLUMNS}, which takes "
        "column names or a pattern such as 'logit_*'."
    )


def note_ignored(table: Table, columns: Sequence[Column]) -> None:
    """Add a note to the table that lists the numeric columns which are not read as scores."""
    numeric = [each.name for each in columns if each.is_numeric]
    if ignored := short_list([x for x in numeric if not (table.sequences and x == POSITION)]):
        table.notes.append(f"Numeric columns not read as scores: {ignored}. See {COLUMNS}.")


def with_hidden_scores(columns: list[Column], known: set[str]) -> list[Column]:
    """Return the columns, treating text such as 12% or [0.1, 0.9] as numeric if it is a score.

    Such text may also be a feature. It counts as a score only if the column is named as one, or if
    the table has no other numbers. `known` holds the normalised names of the classes.
    """
    numeric = [each for each in columns if each.content in ("numbers", "lists")]
    if sum(bool(each.declared) or each.key in known for each in numeric) > 1:
        return columns
    texts = (each for each in columns if each.content == "text")
    hidden = {c: content for c in texts if (content := cells.hidden_content(c.head)) != "text"}
    usual = {*known, *names.SCORES, *names.CONFIDENCE, *names.PREDICTED}
    named = {each for each in hidden if each.key in usual or each.score_word}
    taken = named or (set() if numeric else set(hidden))
    return [replace(each, content=hidden[each]) if each in taken else each for each in columns]


def is_named_as_a_score(column: Column, known: set[str]) -> bool:
    """Return whether a column's name is one of the `known` classes or a usual name for scores."""
    is_of_a_class = column.key in known or names.key(column.class_name) in known
    is_list = column.content == "lists" and column.key in names.PREDICTED
    return is_of_a_class or is_list or column.key in names.SCORES or bool(column.prefix)


def score_columns(
    table: Table, columns: Sequence[Column], known: set[str]
) -> tuple[list[Column], bool]:
    """Return the score columns, and whether they were chosen only because they hold numbers.

    `known` holds the normalised names of the classes. Raise ReadFault if two choices fit equally.
    """
    lists = [each for each in columns if each.content == "lists"]
    plain = [each for each in columns if each.content != "lists"]
    if not table.named or sum(c.key in known and not names.is_whole(c.name) for c in plain) > 1:
        return plain or lists[:1], True  # Each column is a class, whatever its name starts with.

    groups, summaries = defaultdict(list), names.SUMMARIES - known
    for each in plain:
        is_apart = each.key in names.SCORES or names.key(each.class_name) in summaries
        if not is_apart and each.stem is not None:
            groups[each.stem].append(each)
    declared = [group for stem, group in groups.items() if stem in names.SCORES]
    numbered = [group for stem, group in groups.items() if stem not in names.SCORES and group[1:]]
    single = [each for each in columns if each.key in names.SCORES or each.key in names.PREDICTED]
    grouped = set(single).union(*numbered, *declared)
    # Columns whose names lack a word such as prob or logit may be features, so they are read as
    # scores only if there is no other choice.
    unsure = [[each] for each in lists if each not in grouped] + numbered
    rest = [each for each in plain if each.content == "numbers" and each not in grouped]
    if unsure and len(rest) > 1:
        unsure.append(rest)
    elif not single and list(map(len, declared)) == [1] and _may_be_a_feature(declared[0][0]):
        unsure += [[each] for each in rest if _is_within_0_and_1(each)]
    arrays = names.SCORES if table.of_arrays else ()
    choices = [[each] for each in single if each.content == "lists" or each.key in arrays]
    choices = choices or [group for group in declared if len(group) > 1]
    choices = choices or [[each] for each in single] + declared + unsure
    if len(choices) > 1:
        raise two_choices(choices[0][0].name, choices[1][0].name)
    return (choices[0], False) if choices else (plain, len(plain) > 1)


def _may_be_a_feature(column: Column) -> bool:
    """Return whether a column such as credit_score may be a feature despite its name."""
    return not column.prefix and not column.declared and not _is_within_0_and_1(column)


def _is_within_0_and_1(column: Column) -> bool:
    try:
        values = cells.numbers(column.head, 1)
    except BadRow:
        return False
    return bool(0 <= values.min() < values.max() <= 1)
