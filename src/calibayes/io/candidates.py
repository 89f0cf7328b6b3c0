"""Which of the columns that have no other role are the scores."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from calibayes.errors import BadRow
from calibayes.io import cells, names
from calibayes.io.columns import Column
from calibayes.io.faults import COLUMNS, ReadFault
from calibayes.io.tables import Table


def calibrated_columns(table: Table, columns: Sequence[Column]) -> list[Column]:
    """In what `apply` wrote, its probabilities. The raw scores are there too."""
    if not {"predicted", "confidence", "uncertainty"} <= set(table.names):
        return []
    if table.of_arrays:
        return [each for each in columns if each.name == "probs"]
    before = reversed(table.names[: table.names.index("predicted")])
    found = set(takewhile(lambda name: name.startswith("prob_"), before))
    return [each for each in columns if each.name in found] if len(found) > 1 else []


def with_hidden_scores(columns: list[Column], known: set[str]) -> list[Column]:
    """Percentages and vectors may be features, so they count only if named as scores, or alone."""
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
    is_of_a_class = column.key in known or names.key(column.class_name) in known
    is_list = column.content == "lists" and column.key in names.PREDICTED
    return is_of_a_class or is_list or column.key in names.SCORES or bool(column.prefix)


def score_columns(
    table: Table, columns: Sequence[Column], known: set[str]
) -> tuple[list[Column], bool]:
    """The scores, and whether that is a guess. `known` are the keys of the classes."""
    lists = [each for each in columns if each.content == "lists"]
    plain = [each for each in columns if each.content != "lists"]
    if not table.named or sum(c.key in known and not names.is_whole(c.name) for c in plain) > 1:
        return plain or lists[:1], True  # the columns are the classes, however their names start

    groups, summaries = defaultdict(list), names.SUMMARIES - known
    for each in plain:
        is_apart = each.key in names.SCORES or names.key(each.class_name) in summaries
        if not is_apart and (each.score_word or each.name[-1:].isdigit()):
            groups[each.score_word or each.name.rstrip("0123456789").removesuffix("-")].append(each)
    declared = [group for stem, group in groups.items() if stem in names.SCORES]
    numbered = [group for stem, group in groups.items() if stem not in names.SCORES and group[1:]]
    single = [each for each in columns if each.key in names.SCORES or each.key in names.PREDICTED]
    grouped = set(single).union(*numbered, *declared)
    # Nothing says that these are scores and not features, so they win only if nothing else could.
    unsure = [[each] for each in lists if each not in grouped] + numbered
    rest = [each for each in plain if each.content == "numbers" and each not in grouped]
    if unsure and len(rest) > 1:
        unsure.append(rest)
    elif not single and list(map(len, declared)) == [1] and _may_be_a_feature(declared[0][0]):
        unsure += [[each] for each in rest if _is_within_0_and_1(each)]
    for choices in (
        [
            [c]
            for c in single
            if c.content == "lists" or (table.of_arrays and c.key in names.SCORES)
        ],
        [group for group in declared if len(group) > 1],
        [[each] for each in single] + declared + unsure,
    ):
        if len(choices) > 1:
            first, second = (repr(c[0].name) + (", ..." if c[1:] else "") for c in choices[:2])
            cause = f"Both {first} and {second} could be the scores."
            advice = " Keep one of 'logits' and 'probs', or choose with ", COLUMNS
            raise ReadFault(cause, *advice, ", which takes a pattern such as 'logit_*'.")
        if choices:
            return choices[0], False
    return plain, len(plain) > 1


def _may_be_a_feature(column: Column) -> bool:
    """As credit_score may."""
    return not column.prefix and not column.declared and not _is_within_0_and_1(column)


def _is_within_0_and_1(column: Column) -> bool:
    try:
        values = cells.numbers(column.head, 1)
    except BadRow:
        return False
    return bool(0 <= values.min() < values.max() <= 1)
