"""Reading a new score file with the column roles of a model's fit or a monitor's reference file.

The reader accepts any plausible layout. A production batch is checked more strictly, because a
batch that has lost a column could otherwise be mistaken for a file of labels or for a binary
problem, or a feature could be read in place of the lost score.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from calibayes.data.confidence import Confidence
from calibayes.data.containers import short_list
from calibayes.data.rows import Reference
from calibayes.data.tasks import MULTI_LABEL
from calibayes.io import candidates, names
from calibayes.io.answers import assign_single_label, may_have_confidence
from calibayes.io.classes import Classes
from calibayes.io.columns import Column, matching_column, matching_columns, names_of, without
from calibayes.io.faults import CLASSES, COLUMNS, ReadFault
from calibayes.io.forecasts import assign_forecast, has_forecasts, may_be_forecast
from calibayes.io.label_pairs import has_calibrated_labels
from calibayes.io.options import ReadOptions
from calibayes.io.plan import Plan
from calibayes.io.roles import assign_roles
from calibayes.io.survey import Survey

_ABOUT_A_LABEL = re.compile("weight|time|date|_at$")


def follow_plan(plan: Plan, survey: Survey) -> Survey:
    """Return `survey` set to read the score and label columns that an earlier file's `plan` names.

    The user's own options take precedence. The columns are left to be inferred if the table lacks
    some of the plan's columns, or if it has a new column that would change their meaning, such as
    logit_3 beside logit_0 to logit_2.
    """
    table, options, has_label_file = survey.table, survey.options, survey.has_label_file
    if isinstance(survey.task, Confidence):  # `answers` follows the survey's earlier plan.
        return survey
    if plan.predicted is None or plan.layout == "positions" or not table.named:
        return survey
    new = _new_columns(plan, free := survey.free)
    has_new_labels = any(each.key in names.LABELS | names.MAYBE_LABELS for each in new)
    label = matching_column(plan.label_column, free) if plan.label_column else None
    is_label_stated = options.label_column or has_label_file
    if label and label.name not in options.columns and not (is_label_stated or has_new_labels):
        survey = survey.with_options(label_column=label.name)

    wanted = [*plan.scores, *filter(None, [plan.predicted])]
    found = list(dict.fromkeys(filter(None, matching_columns(wanted, free))))
    is_stated = table.scores or options.columns
    if len(found) < len(wanted) or is_stated or _is_output(plan.task, survey):
        return survey
    numeric = [each for each in new if each.is_numeric and not each.is_id]
    known, stem = set(map(names.key, survey.classes)), found[0].stem
    is_extended = any((stem is not None and x.stem == stem) or x.key in known for x in numeric)
    # Beside a new column of predictions, a single score may be the confidence in the prediction.
    has_predictions = any(x.key in names.PREDICTED or names.is_predicted(x.name) for x in new)
    has_predictions |= (has_new_labels or has_label_file) and any(x.key == "label" for x in free)
    if not is_extended and (plan.has_each_class or plan.predicted or not has_predictions):
        table.scores = names_of(found[: len(plan.scores)])
        table.predicted = found[-1].name if plan.predicted else None
        candidates.note_ignored(table, numeric)
    return survey


def _new_columns(plan: Plan, columns: Sequence[Column]) -> list[Column]:
    old = set(map(names.key, (*plan.scores, *plan.labels, *plan.ids, *plan.others)))
    return [each for each in columns if each.key not in old]


def _is_output(task: str, survey: Survey) -> bool:
    """Return whether a table is the output of `calibayes apply` for a model of the given task."""
    if task == MULTI_LABEL.name:
        return has_calibrated_labels(survey.table)
    return bool(candidates.calibrated_columns(survey.table, survey.columns))


def has_scores(survey: Survey, columns: list[Column], expected: Plan, has_labels: bool) -> bool:
    """Return whether a batch holds scores, given its columns other than the ids and the labels.

    Beside labels, one or two numeric columns are assumed to be weights or times, unless they are
    named as scores.
    """
    if any(matching_columns(expected.named_scores, columns)):
        return True
    if survey.task and survey.task.is_forecast:
        is_bare = not survey.table.named or any(map(may_be_forecast, columns))
        return has_forecasts(survey) or (is_bare and not has_labels)
    if isinstance(survey.task, Confidence):
        return may_have_confidence(survey, columns, expected) or not has_labels
    known = _score_names(survey)
    columns = candidates.with_hidden_scores(without(columns, survey.sampling.apart), known)
    numeric = [each for each in columns if each.content not in ("text", "nothing")]
    return any(
        not has_labels
        or len(numeric) > 2
        or each.content == "lists"
        or _is_named_as_a_score(each, known)
        or any(fnmatchcase(each.name, pattern) for pattern in survey.options.columns)
        for each in numeric
    ) or any(each.content == "nothing" and _is_named_as_a_score(each, known) for each in columns)


def may_have_lost_scores(columns: list[Column], expected: Plan) -> bool:
    """Return whether a batch with only labels has other columns that suggest lost scores."""
    others = {name for name in expected.others if not names.is_id(name)}
    if expected.named_scores and others and others <= set(names_of(columns)):
        return True
    numbers = (x for x in columns if x.content == "numbers" and not _ABOUT_A_LABEL.search(x.key))
    return any(len(each.head.unique()) > 1 for each in numbers)


def agreeing_options(survey: Survey, like: Reference, expected: Plan) -> ReadOptions:
    """Return options that read a batch like the monitor's reference file, or raise on mismatch."""
    if like.task.is_forecast:
        plan = assign_forecast(replace(survey, earlier=expected), like.name)
        return survey.options.model_copy(update={"columns": tuple(plan.scores)})
    if isinstance(like.task, Confidence):
        survey = replace(survey, earlier=expected).with_options(label_column=None)
        if (plan := assign_single_label(survey)).is_calibrated:
            raise candidates.calibrated_twice(survey.table)
        return survey.options.model_copy(update={"columns": tuple(plan.scores)})
    table, columns, wanted = survey.table, survey.columns, expected.named_scores
    # A reference with a column called uncertainty was itself written by `apply`.
    needs_raw = not expected.is_calibrated and "uncertainty" not in expected.others
    if needs_raw and not survey.options.columns and _is_output(like.task.name, survey):
        present = set(table.names)
        wanted = [f"input_{name}" if f"input_{name}" in present else name for name in wanted]
        if not wanted or expected.predicted or not set(wanted) <= present:
            raise candidates.calibrated_twice(table)
        survey = survey.with_options(columns=_in_class_order(wanted))
    options, shared = survey.options, matching_columns(wanted, columns)
    found = [each.name for each in shared if each]
    if found and len(found) < len(shared):
        lost = short_list([name for name, each in zip(wanted, shared, strict=True) if not each])
        all_of = short_list(expected.scores)
        raise ReadFault(f"The batch lacks {lost} of the reference's score columns, {all_of}.")
    # If the columns are named only after the classes, a new numeric column may be a new class.
    is_bare = len(found) > 1 and all(each and each.stem is None for each in shared)
    new = _new_columns(expected, without(columns, survey.sampling.apart))
    if not (is_bare and any(each.content == "numbers" for each in new)):
        follow_plan(expected, survey)
    if not like.task.is_exclusive:
        return options
    if len(found) == 1 and not table.scores and expected.predicted in ("", *table.names):
        # A few rows cannot show whether a single score is a confidence, so the reference file
        # decides.
        table.scores, table.predicted = found, expected.predicted or None
    plan = assign_roles(survey)
    if found:
        if set(found) != set(plan.scores):
            raise _other_columns(plan, expected)
        # Unless the columns are named after the classes, only their order identifies them.
        return options.model_copy(update={"columns": _in_class_order(found)} if found[1:] else {})
    if not plan.has_each_class and expected.has_each_class:
        raise ReadFault(
            f"The batch's only score is {plan.scores[0]!r}, but the reference has one for each of "
            f"the {len(like.classes)} classes."
        )
    if plan.named_scores and not options.columns:
        _require_the_classes(plan, survey, like, expected)
    return options


def _in_class_order(columns: list[str]) -> tuple[str, ...]:
    """Return numbered columns in the order of their numbers, and any other columns unchanged."""
    order = Classes.of_columns(columns, ()).order if columns[1:] else [0]
    return tuple(columns[place] for place in order)


def _require_the_classes(plan: Plan, survey: Survey, like: Reference, expected: Plan) -> None:
    """Refuse score columns whose names match neither a reference file's columns nor its classes."""
    classes, options = survey.classes, survey.options
    if len(plan.scores) == 1:
        [column] = (each for each in survey.columns if each.name == plan.scores[0])
        if expected.named_scores or not _is_named_as_a_score(column, _score_names(survey)):
            raise _other_columns(plan, expected)
        return
    if len(expected.named_scores) == 1:
        raise _other_columns(plan, expected)
    own = Classes.of_columns(plan.scores, classes)
    if len(own.names) != len(classes) or own.positions_of(like.classes, like.columns) is not None:
        return  # Either the classes match, or the reader will report that their number differs.
    if expected.named_scores:
        raise _other_columns(plan, expected)
    if options.classes or not Classes.in_order(like.classes).are_numbered:
        return
    # The reference file's classes are only positions, such as 0 and 1. A batch may use class names
    # instead, but not other numbers.
    is_shifted = options.first_label == 1 and own.are_numbered
    has_numbers = any(names.is_whole(str(each)) for each in own.names.tolist())
    if (has_numbers and not is_shifted) or plan.is_guessed:
        raise ReadFault(
            f"The batch's scores seem to be for {short_list(own.names.tolist())}, but the classes "
            f"of {like.name} are {short_list(classes)}. If these are the same classes, name the "
            f"columns with {COLUMNS}, or the classes with {CLASSES}."
        )


def _other_columns(plan: Plan, expected: Plan) -> ReadFault:
    clash = "that name does not indicate scores"
    if expected.named_scores:
        clash = f"the reference's scores are in {short_list(expected.scores)}"
    cause = f"The batch's scores seem to be in {short_list(plan.scores)}, but {clash}."
    return ReadFault(f"{cause} Name the score columns with {COLUMNS}.")


def _score_names(survey: Survey) -> set[str]:
    return {*names.SCORES, *names.CONFIDENCE, *map(names.key, survey.classes)}


def _is_named_as_a_score(column: Column, known: set[str]) -> bool:
    return (
        column.key in known
        or names.bare_class_in(column.name) in known
        or (column.content == "numbers" and column.key in names.PREDICTED | names.NO_CLASS)
        or column.class_name != column.name
    )
