"""In a table of several labels a row: which column has each label's score, and which its truth."""

import re
from collections import defaultdict
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from calibayes.data.arrays import ScoreKind
from calibayes.data.containers import short_list
from calibayes.errors import InputError, quote
from calibayes.io import names
from calibayes.io.columns import Column, find_column
from calibayes.io.faults import COLUMNS, ID_COLUMNS, LABEL_COLUMN, ReadFault
from calibayes.io.options import ReadOptions

PREDICTED = "predicted_labels"  # what `apply` adds. Beside it, prob_* are the calibrated scores.

_OF_TRUTH = {*names.ONE_HOT, "is", "has"}
_OF_SCORES = {**names.SCORES, "pred": None, "y_pred": None, "input_prob": "probabilities"}
_WORDS = "|".join(sorted({*_OF_TRUTH, *_OF_SCORES} - {"_pred"}, key=len, reverse=True))
_WORDS = _WORDS.replace("_", r"[\s_.-]")
_STARTS = re.compile(rf"({_WORDS})(?:[\s_.:=-]|(?=\d))(.+)", re.IGNORECASE | re.DOTALL)
_ENDS = re.compile(rf"(.+?)[\s_.-]({_WORDS})", re.IGNORECASE | re.DOTALL)

_Group = dict[str, tuple[str, Column]]  # by the key of a label's name: that name, and the column


class Pairs(NamedTuple):
    """Either a column for each label, or one column of lists."""

    names: list[str] | None  # None for lists
    scores: list[Column]
    labels: list[Column]  # none, if they are not in the table
    declared: ScoreKind | None


def find_pairs(
    columns: Sequence[Column], options: ReadOptions, known: Sequence[Any] | None
) -> Pairs | None:
    """`known` are a model's labels, or []. With None, the table must hold its labels too."""
    ids = {find_column(name, columns, ID_COLUMNS) for name in options.id_columns}
    free = [each for each in columns if each not in ids]
    if found := _of_lists(free, options, needs_labels=known is None):
        return found
    groups = _groups(free)
    truths = [group for word, group in groups.items() if word in _OF_TRUTH]
    choices = []
    for word, group in _score_groups(groups, options).items():
        others = [*truths, groups[""]] if word else truths
        truth = max(others, key=lambda each: len(each.keys() & group.keys()), default={})
        if wanted := _wanted(group, truth, known, is_bare=not word):
            choices.append((word, group, truth, wanted))
    if len(choices) > 1 and any(each.name == PREDICTED for each in columns):
        choices = [each for each in choices if each[0] == "prob"]
    choices = [each for each in choices if each[0]] or choices  # then bare names are the labels
    if not choices:
        return None
    if len(choices) > 1:
        first, second = (group[wanted[0]][1].name for _, group, _, wanted in choices[:2])
        cause = f"Both {first!r}, ... and {second!r}, ... could be the scores."
        raise ReadFault(f"{cause} Choose with ", COLUMNS, ", which takes a pattern.")
    [(word, group, truth, wanted)] = choices
    labels = [truth[key][1] for key in wanted if key in truth]
    if 0 < len(labels) < len(wanted):
        lacking = next(group[key][1].name for key in wanted if key not in truth)
        cause = f"The score {quote(lacking)} has no column of labels, as the others have."
        raise ReadFault(
            f"{cause} Add one, which may be empty, or leave it out with ", ID_COLUMNS, "."
        )
    given, scores = zip(*(group[key] for key in wanted), strict=True)
    return Pairs(list(given), list(scores), labels, _OF_SCORES.get(word))


def label_columns(columns: Sequence[Column], labels: Sequence[str]) -> list[str]:
    """In a file of labels alone."""
    for word, group in _groups(columns).items():
        if word in (*_OF_TRUTH, "") and all(names.key(each) in group for each in labels):
            return [group[names.key(each)][1].name for each in labels]
    raise InputError(f"It needs a column for each of {short_list(labels)}.")


def no_pairs(columns: Sequence[Column], known: Sequence[Any] | None) -> InputError:
    among = short_list([each.name for each in columns])
    if known:
        return InputError(f"It needs a score for each of {short_list(known)}, and has {among}.")
    return InputError(
        "Several labels a row need two columns each, such as prob_cat and label_cat, or the arrays "
        f"'probs' and 'labels' of one shape. It has {among}."
    )


def _of_lists(columns: Sequence[Column], options: ReadOptions, needs_labels: bool) -> Pairs | None:
    lists = [each for each in columns if each.content == "lists"]
    labels = [each for each in lists if each.key in _OF_TRUTH]
    if options.label_column and lists:
        labels = [
            x for x in [find_column(options.label_column, columns, LABEL_COLUMN)] if x in lists
        ]
    scores = [each for each in lists if each not in labels and _is_chosen(each, options)]
    scores = [each for each in scores if each.key in _OF_SCORES] or scores
    if any(each.name == PREDICTED for each in columns):
        scores = [each for each in scores if each.name == "probs"] or scores
    if not scores or len(labels) > 1 or (needs_labels and not labels):
        return None
    if len(scores) > 1:
        cause = f"Both {scores[0].name!r} and {scores[1].name!r} could be the scores."
        raise ReadFault(f"{cause} Choose with ", COLUMNS, ".")
    return Pairs(None, scores, labels, scores[0].declared)


def _groups(columns: Sequence[Column]) -> dict[str, _Group]:
    """By the word that starts or ends their names. Every column is also under "", as it is."""
    groups: dict[str, _Group] = defaultdict(dict)
    for each in columns:
        text = each.name.strip()
        splits = [("", text)]
        if found := _STARTS.fullmatch(text):
            splits.append((names.key(found[1]), found[2]))
        if found := _ENDS.fullmatch(text):
            splits.append((names.key(found[2]), found[1]))
        for word, name in splits:
            groups[word].setdefault(names.key(name), (name, each))
    return groups


def _score_groups(groups: dict[str, _Group], options: ReadOptions) -> dict[str, _Group]:
    """Columns of whole numbers are predictions or labels, unless a word or the user says more."""
    found = {}
    for word, group in groups.items():
        own = {key: each for key, each in group.items() if _is_chosen(each[1], options)}
        is_said = _OF_SCORES.get(word) or options.columns
        if word not in _OF_TRUTH and (
            is_said or any(x.content == "numbers" for _, x in own.values())
        ):
            found[word] = own
    return found


def _wanted(group: _Group, truth: _Group, known: Sequence[Any] | None, is_bare: bool) -> list[str]:
    """The keys of the labels in order, or none if these are not their scores."""
    if not known:
        paired = [key for key in group if key in truth]
        keys = (paired if is_bare else list(group)) if len(paired) > 1 else []
        if known is not None:  # the labels are in another file
            keys = [key for key, (_, x) in group.items() if not is_bare or x.content == "numbers"]
    elif all(names.key(each) in group for each in known):
        return [names.key(each) for each in known]
    else:  # a model of an array names no label
        is_unnamed = list(known) == list(range(len(known)))
        keys = [key for key in group if not is_bare or key in truth]
        keys = keys if is_unnamed and len(keys) == len(known) else []
    return sorted(keys, key=float) if all(map(names.is_whole, keys)) else keys


def _is_chosen(column: Column, options: ReadOptions) -> bool:
    patterns = options.columns or ["*"]
    return any(column.name == each or fnmatchcase(column.name, each) for each in patterns)
