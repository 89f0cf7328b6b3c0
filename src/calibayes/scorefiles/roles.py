"""Which of a table's columns hold the labels, and which the scores."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

from calibayes.errors import BadRow
from calibayes.predictions import ScoreKind, short_list
from calibayes.scorefiles import cells, names
from calibayes.scorefiles.columns import Column, find_column, names_of
from calibayes.scorefiles.faults import COLUMNS, ID_COLUMNS, LABEL_COLUMN, ReadFault
from calibayes.scorefiles.options import ReadOptions
from calibayes.scorefiles.tables import Table

_NO_SCORES = names.CONFIDENCE | names.DERIVED | names.LABELS | (names.MAYBE_LABELS - {"y"})


@dataclass(frozen=True)
class Roles:
    labels: list[str]  # none, one, or several that are one-hot together
    scores: list[str]
    declared: ScoreKind | None  # by the names of the scores
    predicted: str | None = None  # then `scores` is the one column of its confidence
    guessed: bool = False  # nothing says that they are scores, but that they are numbers
    passed_over: Sequence[str] = ()  # other numbers


def assign_roles(
    table: Table,
    columns: Sequence[Column],
    options: ReadOptions,
    classes: Sequence[Any],
    segments: Collection[str],
) -> Roles:
    """`classes` are a fitted calibrator's, if any. `segments` are neither scores nor labels."""
    ids = [find_column(name, columns, ID_COLUMNS) for name in options.id_columns]
    ids += [each for each in columns if each.name in segments and not _is_predicted(each)]
    given = _match_patterns(options.columns, columns)
    free = [each for each in columns if each not in ids]
    one_for_each_class = sum(each.is_numeric for each in free) == len(classes) > 2
    if not table.named and not given and one_for_each_class and len(table.head) <= 5:
        # So few rows can be whole numbers by chance, and the model says that all are scores.
        free = [replace(each, content="numbers") if each.is_numeric else each for each in free]
    if options.label_column is None:
        taken = set() if "*" in options.columns else set(given)
        labels = _label_columns(table, [each for each in free if each not in taken])
    else:
        labels = [find_column(options.label_column, columns, LABEL_COLUMN)]
    free = [each for each in free if each not in labels]
    if options.columns:
        scores = [c for c in given if c in free and (c.name in options.columns or not c.is_id)]
        if not scores:
            raise ReadFault(COLUMNS, " leaves no column for the scores.")
        return Roles(names_of(labels), names_of(scores), _declared_kind(scores[0]))

    seen = labels[0].distinct if len(labels) == 1 else set()
    known = {names.key(each) for each in (*classes, *options.classes, *seen)}
    if not table.named:  # then a column's name is its position, and no class
        known = {each for each in known if not names.is_whole(each)}
        free = [each for each in free if not _looks_like_ids(table, each)]
    numeric = [c for c in free if c.content != "text" and (c.key in known or not _has_other_use(c))]
    scores, guessed = _score_columns(table, numeric, known)
    if confidence := _confidence_column(free, scores):
        return Roles(names_of(labels), [confidence[1].name], "probabilities", confidence[0].name)
    if not scores:
        among = short_list(table.names)
        raise ReadFault(f"No column holds scores, among {among}. Name them with ", COLUMNS, ".")
    others = [each.name for each in numeric if each.is_numeric and each not in scores]
    declared = _declared_kind(scores[0])
    return Roles(names_of(labels), names_of(scores), declared, None, guessed, others)


def _match_patterns(patterns: Sequence[str], columns: Sequence[Column]) -> list[Column]:
    found, exact = [], set(names_of(columns))
    for pattern in patterns:
        matches = [] if pattern in exact else [c for c in columns if fnmatchcase(c.name, pattern)]
        found += matches or [find_column(pattern, columns, COLUMNS)]
    return list(dict.fromkeys(found))


def _label_columns(table: Table, columns: Sequence[Column]) -> list[Column]:
    if table.of_arrays and (found := [each for each in columns if each.name == "labels"]):
        return found
    possible = [each for each in columns if each.content not in ("numbers", "nothing")]
    if not table.named:
        found = [each for each in possible if not _looks_like_ids(table, each)]
    else:
        found = [each for each in possible if each.key in names.LABELS]
        if [each.key for each in found] == ["label"]:  # beside these, it may be the prediction
            found += [each for each in possible if each.key in ("true", "y")]
        found = found or [each for each in possible if each.key in names.MAYBE_LABELS]
        # A bad cell, such as 0.5, is better reported as that than as a missing column.
        found = found or [each for each in columns if each.key in names.LABELS]
    if len(found) > 1:
        cause = f"The columns {short_list(names_of(found))} could each hold the labels."
        raise ReadFault(f"{cause} Name one with ", LABEL_COLUMN, ".")
    hot = [each for each in possible if names.prefix_among(each.name, names.LABELS | {"y", "true"})]
    hot = [each for each in hot if set(map(cells.as_number, each.distinct)) <= {0, 1}]
    return found or (hot if len(hot) > 1 else [])


def _looks_like_ids(table: Table, column: Column) -> bool:
    """For a column without a name: no value comes twice."""
    rows, is_discrete = len(table.head), column.content in ("whole numbers", "text")
    return is_discrete and rows > len(table.names) and len(column.distinct) == rows


def _is_predicted(column: Column) -> bool:
    return column.key in names.PREDICTED and column.content not in ("numbers", "lists")


def _has_other_use(column: Column) -> bool:
    if column.key in names.PREDICTED:
        return _is_predicted(column)
    is_empty = column.content == "nothing" and not column.prefix
    return is_empty or (column.is_id and column.content != "numbers") or column.key in _NO_SCORES


def _score_columns(
    table: Table, columns: Sequence[Column], known: set[str]
) -> tuple[list[Column], bool]:
    """The scores, and whether that is a guess. `known` are the keys of the classes."""
    lists = [each for each in columns if each.content == "lists"]
    plain = [each for each in columns if each.content != "lists"]
    if not table.named or sum(c.key in known and not names.is_whole(c.name) for c in plain) > 1:
        return plain, True  # the columns are the classes, however their names may start

    groups = defaultdict(list)
    for each in plain:
        is_apart = each.key in names.SCORES or names.key(each.class_name) in names.SUMMARIES - known
        if not is_apart and (each.score_word or each.name[-1].isdigit()):
            groups[each.score_word or each.name.rstrip("0123456789").removesuffix("-")].append(each)
    declared = [group for stem, group in groups.items() if stem in names.SCORES]
    numbered = [group for stem, group in groups.items() if stem not in names.SCORES and group[1:]]
    single = [each for each in columns if each.key in names.SCORES or each.key in names.PREDICTED]
    # Nothing says that these are scores and not features, so they win only if nothing else could.
    unsure = [[each] for each in lists if each not in single] + numbered
    grouped = set(single).union(*numbered, *declared)
    rest = [each for each in plain if each.content == "numbers" and each not in grouped]
    if unsure and len(rest) > 1:
        unsure.append(rest)
    for choices in (
        [[c] for c in single if c in lists or (table.of_arrays and c.key in names.SCORES)],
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


def _declared_kind(column: Column) -> ScoreKind | None:
    return names.SCORES.get(column.key, names.SCORES.get(column.score_word or ""))


def _confidence_column(free: list[Column], scores: list[Column]) -> tuple[Column, Column] | None:
    """The columns of a predicted label and its confidence, if that is all that there is."""
    predicted = next((c for c in free if c.key in names.PREDICTED and c not in scores), None)
    if predicted is None or (scores and scores[0].content == "lists"):
        return None
    if len(scores) >= max(classes := len(predicted.distinct), 2):
        return None
    if confidence := [each for each in free if each.key in names.CONFIDENCE]:
        return predicted, confidence[0]
    if len(scores) != 1:
        return None
    try:
        lowest = cells.numbers(scores[0].head).min()
    except BadRow:
        return None
    # With two classes, "score" is usually the second one's, and then falls below a half.
    return (predicted, scores[0]) if classes > 2 or (classes == 2 and lowest >= 0.5) else None
