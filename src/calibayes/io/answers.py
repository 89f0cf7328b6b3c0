"""Inferring the columns of a file that holds a confidence for each answer, and its verdict."""

import re
from collections.abc import Sequence
from dataclasses import replace

from calibayes.data.confidence import VERDICTS, Confidence
from calibayes.data.containers import short_list
from calibayes.io import answer_names, candidates, cells, confidence, names
from calibayes.io.answer_labels import (
    Grading,
    as_verdicts,
    find_grading,
    follows_verdicts,
    holds_flags,
    is_verdict,
    stated_label,
)
from calibayes.io.answer_names import OUTPUT
from calibayes.io.columns import Column, matching_column, matching_columns, names_of, without
from calibayes.io.faults import AS_CONFIDENCE, CLASSES, COLUMNS, FEATURES, ReadFault, Setting
from calibayes.io.plan import Plan
from calibayes.io.roles import assign_roles, match_patterns
from calibayes.io.survey import Survey


def assign_single_label(survey: Survey) -> Plan:
    """Infer the columns of a table with one label per row, which holds answers or class scores.

    A table that has a true class and the scores of all its classes is read as such, even beside a
    column called correct, unless the user or a fitted model asks for confidences.
    """
    if survey.task and not isinstance(survey.task, Confidence):
        return assign_roles(survey)
    is_stated = bool(survey.task) or survey.options.scores == "confidence"
    grading = find_grading(survey)
    if not is_stated and not (grading and _suggests_answers(survey, grading)):
        return _with_advice(survey, assign_roles(survey))
    notes = list(survey.table.notes)
    try:
        usual = assign_roles(replace(survey, classes=()))
    except ReadFault:
        if grading and not is_stated and _may_hold_classes(survey, grading):
            raise
        usual = Plan()
    if grading and not is_stated and _holds_classes(survey, usual, grading):
        if grading.is_explicit and grading.label.name not in usual.labels:
            advice = f"To calibrate {grading.label.name!r} instead of the classes, {AS_CONFIDENCE}."
            survey.table.notes.append(advice)
        return usual
    survey.table.notes[:] = notes
    return _answer_plan(survey, _with_plain_label(survey, grading, usual))


def _with_advice(survey: Survey, plan: Plan) -> Plan:
    """Return a two-class reading, with a note if its only score is named like a confidence."""
    is_lone = not plan.has_each_class and not plan.predicted
    if is_lone and plan.label_column and answer_names.says_how_sure(plan.scores[0]):
        advice = f"If {plan.label_column!r} says whether each answer was right, {AS_CONFIDENCE}."
        survey.table.notes.append(advice)
    return plan


def check_accepting_classes(
    survey: Survey, plan: Plan, label: str, classes: Sequence[object]
) -> None:
    """Refuse auto-accept for a single score of two classes that may be wrong and right answers.

    Auto-accept takes the rows that are surely of either class, which would include the answers
    that are surely wrong. A plain name such as score is usual for a classifier, and gets a note.
    """
    options, score = survey.options, plan.scores[0]
    if plan.has_each_class or plan.predicted or options.classes:
        return
    if not all(cells.label_key(each) in VERDICTS for each in classes):
        return
    cause = (
        f"Auto-accept takes the rows that are surely of either class. If {label!r} says whether "
        f"each answer was right, that includes the surely wrong answers, so {AS_CONFIDENCE}."
    )
    # The user chose a column called confidence in reply to `ambiguity.lone_confidence`.
    is_settled = options.columns and names.key(score) in names.CONFIDENCE
    if answer_names.says_how_sure(score) and not (is_settled and not options.label_column):
        listed = Setting(CLASSES.name, ",".join(map(str, classes)))
        raise ReadFault(f"{cause} If {score!r} is a classifier's score, {listed}.")
    survey.table.notes.append(cause)


def _with_plain_label(survey: Survey, grading: Grading | None, usual: Plan) -> Grading | None:
    """Complete the grading of a known file of answers from columns such as label and predicted."""
    label, earlier = _usual_label(survey, usual), survey.earlier
    if not label or (grading and (not grading.given or earlier.labels)):
        return grading
    if usual.predicted and label.key != "category" and label.name not in earlier.others:
        return Grading(label, matching_column(usual.predicted, survey.columns))
    return grading or as_verdicts(survey, label)


def _confidence_columns(survey: Survey, taken: Sequence[str | None]) -> list[Column]:
    """Return the columns that may hold a confidence, apart from the `taken` ones."""
    free = without(survey.free, taken)
    free = [x for x in free if not answer_names.needs_the_truth(x.name) and not x.is_vector]
    free = [each for each in free if each.content == "numbers" or not each.is_id]
    return [x for x in free if x.is_numeric or x.key in names.CONFIDENCE or _hides_numbers(x)]


def _hides_numbers(column: Column) -> bool:
    """Return whether a column that is named as a confidence holds text such as 85% or 8/10."""
    if column.content != "text" or not _is_named(column):
        return False
    if cells.hidden_content(column.head) == "numbers":
        return True
    first = str(cells.in_python(column.head[:1])[0])
    return answer_names.says_how_sure(column.name) and bool(re.fullmatch(r"\W?\d.{0,12}", first))


def may_have_confidence(survey: Survey, columns: Sequence[Column], expected: Plan) -> bool:
    """Return whether any of a batch's `columns` seems meant as its confidence."""
    given = matching_columns([*expected.scores, *survey.options.columns], columns)
    new = without(_confidence_columns(survey, ()), expected.others)
    return any(given) or any(each in columns and _is_named(each) for each in new)


def _answer_plan(survey: Survey, grading: Grading | None) -> Plan:
    graded = list(filter(None, grading or ()))
    others = _confidence_columns(survey, names_of(graded))
    score = _chosen(survey, names_of(graded)) or _likeliest(survey, others)
    task = survey.task or Confidence()
    if isinstance(survey.task, Confidence) and not survey.options.columns and survey.table.named:
        _check_direction(score, survey.task)
    others = without(others, [score.name])
    is_calibrated = score.name == OUTPUT and bool(others) and not survey.options.columns
    if (signals := list(filter(_is_signal, others))) and not (is_calibrated or survey.task):
        unused = short_list(names_of(signals))
        if "*" not in survey.asked_features:
            survey.table.notes.append(f"To use {unused} as well, name them in {FEATURES}.")
    return survey.plan(
        [score],
        graded[:1],
        task=task.name,
        predicted=graded[1].name if graded[1:] else "",
        is_calibrated=is_calibrated and survey.earlier.scores != [OUTPUT],
    )


def _chosen(survey: Survey, taken: Sequence[str]) -> Column | None:
    """Return the confidence column that the user, the file's format or an earlier file names."""
    table, earlier, free = survey.table, survey.earlier, without(survey.free, taken)
    known = table.scores if table.predicted else ()
    if patterns := known or survey.options.columns:
        found = [x for x in match_patterns(patterns, survey.columns) if x in free]
        if len(found) != 1 or found[0].is_vector:
            raise ReadFault(
                f"A confidence is one number for each answer, so {COLUMNS} must name one column "
                f"that has no other role. Name any further signals in {FEATURES}."
            )
        return found[0]
    if not earlier.scores or earlier.layout == "positions" or not table.named:
        return None
    # `apply` keeps the raw confidence, but renames it if it has the name of an output.
    name = earlier.scores[0]
    spellings = [f"input_{name}"] if OUTPUT in table.names and not earlier.is_calibrated else []
    for spelling in (*spellings, name):
        if column := matching_column(spelling, free):
            return column
    if table.of_arrays and len(table.names) == 1:
        return None
    if (earlier.layout, name) == ("arrays", "scores"):  # An .npy file has no name of its own.
        return None
    raise ReadFault(
        f"The calibrator takes the confidence in the column {name!r}, which is not among "
        f"{short_list(table.names, 30)}. If the same signal has a new name, give that name with "
        f"{COLUMNS}."
    )


def _likeliest(survey: Survey, columns: Sequence[Column]) -> Column:
    """Return the one column whose name most clearly says that it is the confidence."""
    varied = [each for each in columns if not holds_flags(each)]
    tiers = (
        [each for each in columns if each.name == OUTPUT],
        [each for each in columns if each.key == "confidence"],
        [each for each in columns if each.key in names.CONFIDENCE],
        list(filter(_is_named, varied)) or list(filter(_is_named, columns)),
        varied or columns,
    )
    if not (found := next(filter(None, tiers), None)):
        among = short_list(survey.table.names, 30)
        raise ReadFault(f"No column holds a confidence, among {among}. Name it with {COLUMNS}.")
    if len(found) > 1:
        raise ReadFault(
            f"The columns {short_list(names_of(found))} could each hold the confidence. Name the "
            f"main one with {COLUMNS}. To combine the others with it, name them in {FEATURES}."
        )
    return found[0]


def _check_direction(score: Column, task: Confidence) -> None:
    """Refuse a column such as entropy for a calibrator of confidences, and the reverse."""
    is_reversed = answer_names.is_reversed(score.name)
    if answer_names.says_how_sure(score.name) and is_reversed != (task.scale == "reversed rating"):
        means = "less sure" if is_reversed else "surer"
        raise ReadFault(
            f"The name {score.name!r} says that higher means {means}, but the opposite holds for "
            f"the numbers of the fit. Name the column with the fitted signal in {COLUMNS}."
        )


def _is_named(column: Column) -> bool:
    is_score = column.key in names.SCORES or bool(column.score_word)
    return is_score or answer_names.says_how_sure(column.name)


def _is_signal(column: Column) -> bool:
    return _is_named(column) or column.key.startswith("signal")


def _sure_columns(survey: Survey) -> list[Column]:
    """Return the selected columns that have a name which only a confidence usually has."""
    found = _confidence_columns(survey, ())
    if patterns := survey.options.columns:
        found = [x for x in match_patterns(patterns, survey.columns) if x in found]
    return [each for each in found if answer_names.says_how_sure(each.name)]


def _suggests_answers(survey: Survey, grading: Grading) -> bool:
    """Return whether a table may hold answers. A score for the event is_error is a plain score."""
    if survey.table.scores and not survey.table.predicted:
        return False
    if grading.given or grading.is_explicit:
        return True
    return bool(_sure_columns(survey)) and not survey.options.classes


def _usual_label(survey: Survey, usual: Plan) -> Column | None:
    """Return the column that holds the labels if the table is read as class scores."""
    if survey.has_label_file:
        named = [x for x in survey.label_candidates if x.key in names.LABELS | names.MAYBE_LABELS]
    elif usual.scores:
        named = [each for each in survey.columns if each.name in usual.labels]
    else:  # The table has no reading as class scores, as with only confidence and label.
        is_stated = survey.options.scores == "confidence"
        keys = names.LABELS | names.MAYBE_LABELS if is_stated else {"label", "labels"}
        named = [each for each in survey.free if each.key in keys and holds_flags(each)]
        named = named if len(named) == 1 else []
    return stated_label(survey) or next(iter(named), None)


def _holds_classes(survey: Survey, usual: Plan, grading: Grading) -> bool:
    """Return whether the `usual` reading of a table gives the probabilities of all its classes."""
    if not (scores := [each for each in survey.columns if each.name in usual.scores]):
        return False
    label, sure = _usual_label(survey, usual), without(_sure_columns(survey), usual.scores)
    if usual.has_each_class:
        if not label or is_verdict(label):
            is_meant = survey.options.columns or (usual.declared and not sure)
            return bool(is_meant) and _name_classes(scores, label)
        if survey.options.columns or usual.is_calibrated:
            return True
        if usual.is_guessed and _sure_columns(survey):
            is_summarised = any(confidence.is_top_score(each, scores) for each in sure)
            return (
                is_summarised
                or len(label.distinct) == len(scores) > 2
                or _name_classes(scores, label)
            )
        if scores[0].is_vector:  # A list called logprobs may describe an answer's tokens.
            return not (sure and answer_names.says_how_sure(scores[0].name))
        return not sure or len(label.distinct) <= len(scores)
    if not label or is_verdict(label) or label.key == "category":
        return False
    count = len(survey.options.classes) or len({cells.label_key(x) for x in label.distinct})
    if not usual.predicted:
        is_named_sure = any(not answer_names.is_reversed(x.name) for x in _sure_columns(survey))
        if count > 2 or (is_named_sure and not _is_plain_score(scores[0])):
            return False
        # The first rows of a label file may be in another order.
        return survey.has_label_file or not follows_verdicts(scores[0], label, grading)
    if grading.given:
        return count <= 2  # The reader counts the classes again, in all rows.
    return count <= 2 and confidence.is_of_two_classes(survey.table, usual.predicted, scores[0])


def _is_plain_score(column: Column) -> bool:
    is_named = _is_named(column) or column.key in names.NO_CLASS
    return is_named and not answer_names.says_how_sure(column.name)


def _name_classes(scores: Sequence[Column], label: Column | None) -> bool:
    """Return whether several score columns are numbered, or are named after the labels."""
    known = {*VERDICTS, *map(names.key, label.distinct if label else ())}
    own = (x for x in scores if names.is_whole(x.class_name) or names.key(x.class_name) in known)
    return len(list(own)) > 1 or any(x.is_vector and x.key in ("logits", "probs") for x in scores)


def _may_hold_classes(survey: Survey, grading: Grading) -> bool:
    """Return whether a table that could not be read as class scores was probably meant as such."""
    labels = [x for x in survey.label_candidates if x.key in names.LABELS and not is_verdict(x)]
    if grading.given and not _sure_columns(survey):
        return True
    scores = [x for x in survey.free if x.is_numeric or x.is_vector]
    scores = [each for each in scores if candidates.is_named_as_a_score(each, set())]
    return any(_name_classes(scores, each) for each in labels)
