"""Inferring which score column and which 0/1 column belong to each label of a multi-label table.

A flag is 1 if the row has the label, 0 if it does not, and empty if that is unknown.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from calibayes.data.containers import short_list
from calibayes.data.multilabel import as_numbers
from calibayes.data.score_kinds import sums_to_one
from calibayes.data.tasks import MULTI_LABEL
from calibayes.errors import InputError, quote
from calibayes.io import cells, names
from calibayes.io.candidates import two_choices
from calibayes.io.columns import Column, find_column
from calibayes.io.faults import ID_COLUMNS, LABEL_COLUMN, MULTI_LABEL_OPTION, ReadFault
from calibayes.io.options import ReadOptions
from calibayes.io.plan import Plan
from calibayes.io.survey import Survey
from calibayes.io.tables import Table

PREDICTED = "predicted_labels"  # `apply` adds this column after the calibrated probabilities.

#: If a smaller share of rows is not one-hot, those rows are more likely mistakes in one-hot labels.
_MAX_MISTAKES = 0.05
_OF_TRUTH = {*names.ONE_HOT, "is", "has"}
_OF_SCORES = {**names.SCORES, "pred": None, "y_pred": None, "input_prob": "probabilities"}
_WORDS = "|".join(sorted({*_OF_TRUTH, *_OF_SCORES} - {"_pred"}, key=len, reverse=True))
_WORDS = _WORDS.replace("_", r"[\s_.-]")
_STARTS = re.compile(rf"({_WORDS})(?:[\s_.:=-]|(?=\d))(.+)", re.IGNORECASE | re.DOTALL)
_ENDS = re.compile(rf"(.+?)[\s_.-]({_WORDS})", re.IGNORECASE | re.DOTALL)

#: Maps the normalised name of a label to the name as it is written, and to the label's column.
_Group = dict[str, tuple[str, Column]]


def is_multi_label(survey: Survey) -> bool:
    """Return whether a table's first rows have a 0/1 label for each score and are not one-hot."""
    table, columns = survey.table, survey.columns
    plain = {each.key for each in columns if each.content != "lists"}
    has_one_label = bool(plain & {*names.LABELS, names.key(survey.options.label_column)})
    try:
        if (plan := _find_pairs(survey, None)) is None:
            return False
        flags = as_numbers(cells.flag_cells(table.head.select(plan.labels).columns))
        scores = cells.matrix(table.head.select(plan.scores).columns)
    except ReadFault:  # `assign_pairs` reports this error, unless rows may have one label each.
        return not (has_one_label or plain & names.MAYBE_LABELS or _may_be_one_hot(columns))
    except InputError:
        return False
    are_flags = flags.shape == scores.shape and np.mean(np.abs(flags) > 1) < _MAX_MISTAKES
    is_several = (~cells.is_one_hot(flags)).sum() > max(1, _MAX_MISTAKES * len(flags))
    if not are_flags or not is_several or sums_to_one(scores).all():
        return False
    if has_one_label:
        table.notes.append(f"If the file has several labels a row, see {MULTI_LABEL_OPTION}.")
    return not has_one_label


def _may_be_one_hot(columns: Sequence[Column]) -> bool:
    """Return False if the columns that are named as labels do not have exactly one 1 per row."""
    lists = [each for each in columns if each.key in names.LABELS and each.content == "lists"]
    named = [each for each in columns if names.prefix_among(each.name, names.ONE_HOT)]
    heads = [each.head for each in lists[:1] or named if each.content != "numbers"]
    return not heads or bool((as_numbers(cells.flag_cells(heads)).sum(axis=1) == 1).all())


def assign_pairs(survey: Survey) -> Plan:
    """Infer the score column and the 0/1 target column of each label in a multi-label table."""
    known = survey.classes
    if plan := _find_pairs(survey, known if known or survey.has_label_file else None):
        return plan
    found = f"Its columns are {short_list(survey.table.names)}."
    if known:
        raise InputError(f"The file needs a score for each of {short_list(known)}. {found}")
    raise InputError(
        "A multi-label file needs two columns per label, such as prob_cat and label_cat, or arrays "
        f"'probs' and 'labels' of the same shape. {found}"
    )


def flag_columns(
    columns: Sequence[Column], labels: Sequence[Any], options: ReadOptions
) -> list[str | None]:
    """Return each label's 0/1 target column or None, or else one list column for all labels."""
    usual = {*names.LABELS, names.key(options.label_column)}
    if lists := [each.name for each in columns if each.content == "lists" and each.key in usual]:
        return [lists[0]]
    keys, groups = list(map(names.key, labels)), _groups(columns)
    choices = [group for word, group in groups.items() if word in _OF_TRUTH]
    # Columns that are named only after the labels hold scores if they have fractions.
    if not any(groups[""][key][1].content == "numbers" for key in keys if key in groups[""]):
        choices.append(groups[""])
    best = max(choices, key=lambda group: len(group.keys() & keys), default={})
    return [best[key][1].name if key in best else None for key in keys]


def has_calibrated_labels(table: Table) -> bool:
    """Return whether the table is the output of `apply` for a multi-label model."""
    if PREDICTED not in table.names:
        return False
    if table.of_arrays and "probs" in table.names:
        return cells.content_of(table.head[PREDICTED]) == "text"
    return table.names[table.names.index(PREDICTED) - 1].startswith("prob")


def _find_pairs(survey: Survey, known: Sequence[Any] | None) -> Plan | None:
    """Return the score and target columns of a multi-label table, or None if no columns fit.

    `known` holds a fitted model's labels. If it is None, the table must also hold the flags.
    """
    table, options, free = survey.table, survey.options, survey.free
    stated = (() if table.predicted else table.scores) or options.columns
    chosen = _chosen_columns(free, stated or ["*"])
    is_calibrated = not options.columns and has_calibrated_labels(table)
    fields: dict[str, Any] = {"task": MULTI_LABEL.name, "is_calibrated": is_calibrated}

    lists = [each for each in free if each.content == "lists"]
    flags = [each for each in lists if each.key in _OF_TRUTH]
    if options.label_column and lists:
        given = find_column(options.label_column, free, LABEL_COLUMN)
        flags = [each for each in lists if each is given]
    scores = [each for each in lists if each not in flags and each in chosen]
    scores = [each for each in scores if each.key in _OF_SCORES] or scores
    if PREDICTED in table.names:
        scores = [each for each in scores if each.name == "probs"] or scores
    if scores and len(flags) <= 1 and (flags or known is not None):
        if len(scores) > 1:
            raise two_choices(scores[0].name, scores[1].name)
        return survey.plan(scores, flags, **fields)

    # The column roles stored with a model fix the order of the scores, in case the model's labels
    # have no names.
    place = {name: at for at, name in enumerate(table.scores)}
    groups = _groups(sorted(free, key=lambda each: place.get(each.name, len(place))))
    truths, choices = [group for word, group in groups.items() if word in _OF_TRUTH], []
    for word, whole in list(groups.items()):
        group = {key: each for key, each in whole.items() if each[1] in chosen}
        # Columns of whole numbers are predictions or 0/1 targets, unless their name or the user
        # says that they are scores.
        is_numeric = any(column.content == "numbers" for _, column in group.values())
        if word not in _OF_TRUTH and (_OF_SCORES.get(word) or stated or is_numeric):
            others = [*truths, groups[""]] if word else truths
            truth = max(others, key=lambda each: len(each.keys() & group.keys()), default={})
            if keys := _label_keys(group, truth, known, is_bare=not word):
                choices.append((word, group, truth, keys))
    if len(choices) > 1 and PREDICTED in table.names:
        choices = [each for each in choices if each[0] == "prob"]
    # Beside columns such as prob_cat, a column called cat holds the 0/1 targets and not the scores.
    if not (choices := [each for each in choices if each[0]] or choices):
        return None
    if len(choices) > 1:
        raise two_choices(*(group[keys[0]][1].name for _, group, _, keys in choices[:2]))
    [(word, group, truth, keys)] = choices
    flags = [truth[key][1] for key in keys if key in truth]
    if 0 < len(flags) < len(keys):
        lacking = quote(next(group[key][1].name for key in keys if key not in truth))
        raise ReadFault(
            f"The score {lacking} has no column of labels, although the other scores have one. Add "
            f"the column, which may be empty, or exclude the score with {ID_COLUMNS}."
        )
    fields |= {"label_names": [group[key][0] for key in keys], "declared": _OF_SCORES.get(word)}
    return survey.plan([group[key][1] for key in keys], flags, **fields)


def _groups(columns: Sequence[Column]) -> dict[str, _Group]:
    """Group the columns by the word that starts or ends their names, such as prob or label.

    Every column is also in the group "", under its whole name.
    """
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


def _label_keys(
    group: _Group, truth: _Group, known: Sequence[Any] | None, is_bare: bool
) -> list[str]:
    """Return the ordered label names of a group of columns, or [] if it does not hold scores."""
    if known is None:
        paired = [key for key in group if key in truth]
        keys = (paired if is_bare else list(group)) if len(paired) > 1 else []
    elif not known:  # The 0/1 targets are in another file.
        keys = [key for key, (_, x) in group.items() if not is_bare or x.content == "numbers"]
    elif all(names.key(each) in group for each in known):
        return [names.key(each) for each in known]
    else:  # A model that was fitted on an array has the labels 0, 1, 2 and so on.
        keys = [key for key in group if not is_bare or key in truth]
        keys = keys if list(known) == list(range(len(keys))) else []
    return sorted(keys, key=float) if all(map(names.is_whole, keys)) else keys


def _chosen_columns(columns: Sequence[Column], patterns: Sequence[str]) -> set[Column]:
    exact = set(patterns)
    globs = exact.difference(each.name for each in columns)
    return {x for x in columns if x.name in exact or any(fnmatchcase(x.name, g) for g in globs)}
