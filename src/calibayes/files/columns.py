"""Which of a table's columns hold the labels and the scores."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from calibayes._errors import BadRow, InputError, suggest
from calibayes.files import cells, names
from calibayes.files.options import ReadOptions
from calibayes.files.tables import Table
from calibayes.predictions import ScoreKind, brief

_NUMERIC = ("numbers", "whole numbers")


@dataclass(frozen=True)
class Columns:
    labels: list[str]  # none, one, or several that are one-hot together
    scores: list[str]
    predicted: str | None = None  # then `scores` is the one column of its confidence
    declared: ScoreKind | None = None  # by the names of the scores
    guessed: bool = False  # nothing says that they are scores, but that they are numbers
    passed_over: tuple[str, ...] = ()  # other numbers


def find_columns(table: Table, options: ReadOptions, classes: Sequence[Any] = ()) -> Columns:
    """`classes` are those of a fitted calibrator, if there is one."""
    content = {name: cells.content_of(table.head[name]) for name in table.head.schema.names}
    ids = [resolve(name, list(content), "--id-column") for name in options.id_columns]
    given = _matching(options.columns, list(content))
    free = {name: held for name, held in content.items() if name not in ids}
    numbers = [name for name, held in free.items() if held in _NUMERIC]
    if not table.named and not given and len(numbers) == len(classes) > 2 and len(table.head) <= 5:
        # So few rows can be whole numbers by chance, and the model says that all are scores.
        free |= dict.fromkeys(numbers, "numbers")
    labels = _label_columns(table, options, free, given if "*" not in options.columns else [])
    free = {name: held for name, held in free.items() if name not in labels}
    if options.columns:
        scores = [n for n in given if n in free and (n in options.columns or not names.is_id(n))]
        if not scores:
            raise InputError("--columns leaves no column for the scores.")
        return Columns(labels, scores, declared=_declared(scores))

    seen = _distinct(table, labels[0]) if len(labels) == 1 else set()
    known = {names.key(each) for each in (*classes, *options.classes, *seen)}
    known = {each for each in known if not names.is_whole(each)} if not table.named else known
    if not table.named:
        free = {name: held for name, held in free.items() if not _counts_rows(table, name, held)}
    numeric = [
        name
        for name, held in free.items()
        if held != "text" and (names.key(name) in known or not _has_another_use(name, held))
    ]
    scores, guessed = _score_columns(table, {name: free[name] for name in numeric}, known)
    if top_class := _top_class(table, free, scores):
        return Columns(labels, [top_class[1]], predicted=top_class[0], declared="probabilities")
    if not scores:
        raise InputError(
            f"No column holds scores, among {brief(list(content))}. Name them with --columns."
        )
    others = tuple(name for name in numeric if name not in scores and free[name] in _NUMERIC)
    return Columns(labels, scores, None, _declared(scores), guessed, others)


def resolve(name: str, columns: Sequence[str], flag: str) -> str:
    found = [each for each in columns if each == name]
    found = found or [each for each in columns if names.key(each) == names.key(name)]
    if not found:
        raise InputError(f"{flag}: there is no column {name!r}. {suggest(name, columns[:30])}")
    return found[0]


def _matching(patterns: Sequence[str], columns: Sequence[str]) -> list[str]:
    found = []
    for pattern in patterns:
        matches = [
            name for name in columns if pattern not in columns and fnmatchcase(name, pattern)
        ]
        found += matches or [resolve(pattern, columns, "--columns")]
    return list(dict.fromkeys(found))


def _label_columns(
    table: Table, options: ReadOptions, content: dict[str, cells.Content], scores: Sequence[str]
) -> list[str]:
    if options.label_column is not None:
        return [resolve(options.label_column, list(content), "--label-column")]
    content = {name: held for name, held in content.items() if name not in scores}
    if table.of_arrays and "labels" in content:
        return ["labels"]
    possible = [name for name, held in content.items() if held not in ("numbers", "nothing")]
    if not table.named:
        found = [name for name in possible if not _counts_rows(table, name, content[name])]
    else:
        found = [name for name in possible if names.key(name) in names.LABELS]
        if list(map(names.key, found)) == ["label"]:  # beside these, it may be the prediction
            found += [name for name in possible if names.key(name) in ("true", "y")]
        found = found or [name for name in possible if names.key(name) in names.MAYBE_LABELS]
        # A bad cell, such as 0.5, is better reported as that than as a missing column.
        found = found or [name for name in content if names.key(name) in names.LABELS]
    if len(found) > 1:
        raise InputError(
            f"The columns {brief(found)} could each hold the labels. Name one with --label-column."
        )
    prefixes = names.LABELS | {"y", "true"}
    hot = [name for name in possible if names.prefix_among(name, prefixes)]
    hot = [name for name in hot if set(map(cells.as_number, _distinct(table, name))) <= {0, 1}]
    return found or (hot if len(hot) > 1 else [])


def _distinct(table: Table, name: str) -> set[Any]:
    try:
        return set(cells.labels(table.head[name]).tolist())
    except BadRow:  # reported, with its place, when the rows are read
        return set()


def _counts_rows(table: Table, name: str, content: cells.Content) -> bool:
    """Whether a column without a name looks like ids: no value comes twice."""
    head = table.head
    many = len(head) > head.num_columns
    return (
        content in ("whole numbers", "text") and many and len(_distinct(table, name)) == len(head)
    )


def _has_another_use(name: str, content: cells.Content) -> bool:
    word = names.key(name)
    if word in names.PREDICTED:
        return content not in ("numbers", "lists")
    if content == "nothing" and not names.prefix_among(name, list(names.SCORES)):
        return True
    is_id = names.is_id(name) and content != "numbers"
    return is_id or word in names.CONFIDENCE | names.DERIVED | names.LABELS | names.MAYBE_LABELS - {
        "y"
    }


def _score_columns(
    table: Table, content: dict[str, cells.Content], known: set[str]
) -> tuple[list[str], bool]:
    """The scores, and whether that is a guess."""
    lists = [name for name, held in content.items() if held == "lists"]
    plain = [name for name in content if name not in lists]
    usual = [name for name in content if names.key(name) in names.SCORES]
    if not table.named:
        return plain, True
    if sum(names.key(name) in known and not names.is_whole(name) for name in plain) > 1:
        return plain, True  # the columns are the classes, however those may start

    groups = defaultdict(list)
    for name in plain:
        stem = names.prefix_among(name, list(names.SCORES)) or names.suffix_of(name)
        is_summary = names.key(names.class_in(name)) in names.SUMMARIES - known
        if name not in usual and not is_summary and (stem or name[-1].isdigit()):
            groups[stem or name.rstrip("0123456789").removesuffix("-")].append(name)
    declared = [group for stem, group in groups.items() if stem in names.SCORES]
    numbered = [group for stem, group in groups.items() if stem not in names.SCORES and group[1:]]
    single = [name for name in content if names.key(name) in {*names.SCORES, *names.PREDICTED}]
    # Nothing says that these are scores and not features, so they win only if nothing else could.
    unsure = [[name] for name in lists if name not in single] + numbered
    rest = [name for name in plain if content[name] == "numbers" and name not in single]
    rest = [name for name in rest if not any(name in group for group in [*numbered, *declared])]
    for choices in (
        [[name] for name in single if name in lists or (table.of_arrays and name in usual)],
        [group for group in declared if len(group) > 1],
        [*([name] for name in single), *declared, *unsure, *[rest] * bool(unsure and rest[1:])],
    ):
        if len(choices) > 1:
            first, second = (repr(each[0]) + ", ..." * (len(each) > 1) for each in choices[:2])
            raise InputError(
                f"Both {first} and {second} could be the scores. Keep one of 'logits' and 'probs', "
                "or choose with --columns, which takes a pattern such as 'logit_*'."
            )
        if choices:
            return choices[0], False
    return plain, len(plain) > 1


def _declared(scores: Sequence[str]) -> ScoreKind | None:
    word = names.prefix_among(scores[0], list(names.SCORES)) or names.suffix_of(scores[0])
    return names.SCORES.get(names.key(scores[0]), names.SCORES.get(word or ""))


def _top_class(
    table: Table, content: dict[str, cells.Content], scores: Sequence[str]
) -> tuple[str, str] | None:
    """The columns of a predicted label and its confidence, if that is all that there is."""
    predicted = [n for n in content if names.key(n) in names.PREDICTED and n not in scores]
    confidence = [name for name in content if names.key(name) in names.CONFIDENCE]
    classes = len(_distinct(table, predicted[0])) if predicted else 0
    if (
        not predicted
        or len(scores) >= max(classes, 2)
        or (scores and content[scores[0]] == "lists")
    ):
        return None
    if confidence:
        return predicted[0], confidence[0]
    if len(scores) != 1:
        return None
    # With two classes, "score" is usually the second one's, and then falls below a half.
    try:
        values = cells.numbers(table.head[scores[0]])
    except BadRow:
        return None
    is_confidence = classes > 2 or (classes == 2 and np.all(values >= 0.5))
    return (predicted[0], scores[0]) if is_confidence else None
