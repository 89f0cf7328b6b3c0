"""Deciding whether a table holds forecasts of a number, or the scores of classes."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from calibayes.data.forecasts import POINT
from calibayes.data.score_kinds import sums_to_one
from calibayes.data.tasks import CLASSES
from calibayes.errors import InputError
from calibayes.io import answer_names, cells, names
from calibayes.io.answers import assign_single_label
from calibayes.io.columns import Column, matching_column
from calibayes.io.faults import AS_FORECAST
from calibayes.io.feature_columns import is_model_output
from calibayes.io.forecasts import (
    SAMPLE,
    Choice,
    first_rows,
    free_columns,
    looks_numeric,
    named_choices,
    outcome_columns,
    rises,
)
from calibayes.io.survey import Survey

_OF_HUBS = "output_type_id", "quantile", "quantile_level"
_MIN_SHARE = 0.9  # A few rows of classes may have a wrong label.
_NO_LABEL = {"-1", "-100", "", "none", "nan"}


def holds_forecasts(survey: Survey) -> bool:
    """Return whether a table holds forecasts. One that can be read as classes does not."""
    table, options = survey.table, survey.options
    if survey.task or options.scores:
        return survey.task.is_forecast if survey.task else options.scores == "forecast"
    if table.scores or table.sequences or table.classes is not None:
        return False
    others = [x for x in survey.free if x.key not in _OF_HUBS]
    is_long = len(others) < len(survey.free) and any(each.key == "value" for each in others)
    if is_long and not any(x.score_word or is_model_output(x) for x in others):
        return not options.columns  # `assign_forecast` refuses a forecast hub's long table.
    if not (outcomes := list(filter(looks_numeric, outcome_columns(survey)))):
        return False
    free, is_continuous = free_columns(survey, outcomes), any(map(_is_continuous, outcomes))
    choices = named_choices(free, outcomes) if table.named else []
    if is_continuous:  # Without a usable column, `assign_forecast` says what is missing.
        is_stated = bool(options.columns) and not free[0].declared
        has_classes = any(_names_scores(x) or x.key in names.LABELS for x in free)
        is_only = table.named and not has_classes and all(map(_is_continuous, outcomes))
        is_possible = bool(choices) or is_stated or is_only
    else:
        choices = [each for each in choices if _predicts_counts(each, outcomes[0])]
        is_possible = bool(choices) and not options.classes and options.first_label is None
    return is_possible and not _holds_classes(survey, choices, is_continuous)


def forecast_advice(survey: Survey) -> str | None:
    """Return advice for a table that failed to be read as classes, if it may hold forecasts."""
    outcomes = [each for each in outcome_columns(survey) if each.is_numeric]
    try:
        if survey.task or survey.options.scores or not outcomes or holds_forecasts(survey):
            return None
    except InputError:  # A wrong option must not hide the first error.
        return None
    is_wide = not _are_classes(first := outcomes[0], len(survey.columns))
    may_count = is_wide or (named_choices(survey.free, outcomes) and not _is_binary(first))
    if _is_continuous(first) or (may_count and not any(map(_names_scores, survey.free))):
        return f"If {first.name!r} holds the outcomes of forecasts of a number, {AS_FORECAST}."
    return None


def _names_scores(column: Column) -> bool:
    return bool(column.declared) or column.key in {*names.SCORES, *names.CONFIDENCE}


def _holds_classes(survey: Survey, choices: Sequence[Choice], is_continuous: bool) -> bool:
    """Return whether a table that may hold forecasts also has labels that fit class scores."""
    own, notes = [x for each in choices for x in each.columns], list(survey.table.notes)
    try:
        usual = assign_single_label(survey)
    except InputError:
        return not is_continuous and any(_names_scores(x) and x not in own for x in survey.free)
    finally:
        survey.table.notes[:] = notes
    scores = [each for each in survey.columns if each.name in usual.scores]
    labels = [each for each in survey.label_candidates if each.name in usual.labels]
    if survey.has_label_file:
        keys = names.LABELS | names.MAYBE_LABELS
        labels = [x for x in survey.label_candidates if x.key in keys] or outcome_columns(survey)
    if not labels or _is_continuous(labels[0]):
        return False
    if usual.predicted or usual.task != CLASSES.name:
        given = matching_column(usual.predicted or "", survey.columns)
        is_sure = scores[0] not in own or answer_names.says_how_sure(scores[0].name)
        return is_sure and not (given and _is_continuous(given))
    matrix = first_rows(scores)
    if usual.has_each_class and len(matrix) and sums_to_one(matrix).all():
        return True
    if not usual.has_each_class or set(own).isdisjoint(scores):
        return len(labels) > 1 or _are_classes(labels[0], max(matrix.shape[1], 2))
    seen, count = set(_label_counts(labels[0])), matrix.shape[1]
    if seen in (set(map(str, range(start, start + count))) for start in (0, 1)):
        return True
    if choices[0].task.form == "members":
        return False
    own_keys = map(cells.label_key, [*usual.scores, *names.shortest_names(usual.scores)])
    is_unordered = choices[0].task.form == "quantiles" and not rises(choices[0].columns, 2 / 3)
    return bool(seen and seen <= set(own_keys)) or (is_unordered and not is_continuous)


def _is_continuous(column: Column) -> bool:
    """Return whether a column has more fractions than a few wrong labels would explain."""
    if column.content != "numbers":
        return False
    values = [cells.as_number(str(x).strip()) for x in cells.in_python(column.head[:SAMPLE])]
    fractions = {each for each in values if each and each % 1}
    return len(fractions) > min(2, len(values) / 4)


def _label_counts(column: Column) -> Counter[str]:
    """Count the values in the first rows, except those that mark a row without a class."""
    keys = map(cells.label_key, map(str, cells.in_python(column.head[:SAMPLE])))
    return Counter(each for each in keys if each not in _NO_LABEL)


def _is_binary(column: Column) -> bool:
    return set(_label_counts(column)) <= {"0", "1"}


def _are_classes(column: Column, count: int) -> bool:
    """Return whether a column's `count` most frequent values fill nearly all its first rows."""
    seen = _label_counts(column)
    return sum(rows for _, rows in seen.most_common(count)) >= _MIN_SHARE * seen.total() - 1


def _predicts_counts(choice: Choice, outcome: Column) -> bool:
    """Return whether whole numbers are counts. Predictions and members may be class scores."""
    if choice.task.form in ("normal", "quantiles"):
        return not _is_binary(outcome)
    has_classes = _are_classes(outcome, 2) or len(_label_counts(outcome)) <= 3
    is_class = choice.task == POINT and not _is_continuous(choice.columns[0])
    rows = np.abs(first_rows(choice.columns))
    return not (has_classes or is_class or (rows.size and (rows <= 1).all()))
