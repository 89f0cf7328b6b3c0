"""Interpreting the cells of a labelled file as the rows of its task, and checking that reading."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from calibayes.data.arrays import Floats, Indices
from calibayes.data.confidence import Confidence
from calibayes.data.multilabel import checked_label_rows
from calibayes.data.rows import Reference, Rows
from calibayes.data.sampling import Sampling
from calibayes.data.varying_options import refuse_missing_options
from calibayes.errors import InputError
from calibayes.io import ambiguity, answer_labels, cells, confidence, events, kinds
from calibayes.io.answer_values import ConfidenceValues, check_comparable
from calibayes.io.classes import Classes, as_class_names, distinct_labels, parse_names, positions
from calibayes.io.faults import CLASSES, COLUMNS, LABEL_COLUMN, ReadFault
from calibayes.io.forecast_values import ForecastValues
from calibayes.io.labelled_cells import LabelledCells
from calibayes.io.labels import parse_labels
from calibayes.io.options import ReadOptions
from calibayes.io.plan import Plan
from calibayes.io.values import ScoreValues

_MIN_ROWS_TO_REFUSE = 30


class TaskRows(NamedTuple):
    """A file's rows, which are still independent, and how the file was understood."""

    rows: Rows
    values: ScoreValues
    plan: Plan
    width: int = 1  # The number of score columns that a calibrator of the rows takes.
    top_classes: int = 0  # The number of classes of a file of top classes.
    is_on_another_scale: bool = False  # Whether class scores do not seem to be log-odds.
    #: The checks that need the rows' weights and groups. They take the rows with their `Sampling`,
    #: and flags of the file's rows that were kept, or None for a later member of an ensemble.
    check: Callable[[Rows, NDArray[np.bool_] | None], None] = lambda rows, kept: None


def interpret(found: LabelledCells, values: ScoreValues, is_task_known: bool) -> TaskRows:
    """Return the rows that the cells describe, or raise if the file was probably misread."""
    if isinstance(values, ForecastValues):
        return _forecast_rows(found, values)
    if not values.task.is_exclusive:
        return _multi_label_rows(found, values)
    if isinstance(values, ConfidenceValues):
        return _answer_rows(found, values)
    if values.plan.predicted:
        return _top_class_rows(found, values, is_task_known)
    return _class_rows(found, values)


def only_top_classes(like: Reference | None) -> InputError:
    """Return the error for a file of top classes where the scores of all classes are needed."""
    return InputError(
        "The file holds only each row's predicted class and its confidence, but "
        f"{like.name if like else 'the model'} has the scores of all classes. Export the logits, "
        "or request all classes, as top_k=None does in transformers. Otherwise use only files like "
        "this one, from which a calibrator learns when a prediction is right."
    )


def _forecast_rows(found: LabelledCells, values: ForecastValues) -> TaskRows:
    classes, kind, outcomes = values.classes(), values.kind(found.scores), found.labels[found.order]
    scores, sampling = values.checked(found.scores, 0, kind), Sampling.independent(len(outcomes))
    last, total = np.r_[found.scores[-1], outcomes[-1]], np.r_[found.scores.sum(0), outcomes.sum()]
    if len(outcomes) > 3 and last.all() and np.allclose(2 * last, total, rtol=1e-4, atol=0):
        place = values.table.place(len(outcomes) - 1)
        raise InputError(f"The last row, {place}, holds the totals of the other rows. Remove it.")
    with values.table.locating(found.label_columns):
        values.task.refuse_markers(scores, outcomes)
    _check_roles(found.label_columns[0], values, scores, outcomes)
    rows = Rows(scores, kind, outcomes, classes.names, sampling, values.task)
    plan = values.described(classes, kind, found.label_columns[0])
    return TaskRows(rows, values, plan, values.width)


def _check_roles(label: str, values: ForecastValues, scores: Floats, outcomes: Floats) -> None:
    """Refuse a constant goal as the outcomes, and a flag as the spread, unless they were named."""
    if values.like or len(outcomes) < _MIN_ROWS_TO_REFUSE:
        return
    if not values.options.label_column and outcomes[0] and not np.ptp(outcomes):
        raise ReadFault(f"The column {label!r} is constant. Name the outcomes with {LABEL_COLUMN}.")
    is_flag = values.task.form == "normal" and np.unique(scores[:, 1]).tolist() == [0, 1]
    if is_flag and not values.options.columns:
        raise ReadFault(
            f"The column {values.plan.scores[-1]!r} holds only 0 and 1, so it may not be a spread. "
            f"Name the forecast's columns with {COLUMNS}."
        )


def _multi_label_rows(found: LabelledCells, values: ScoreValues) -> TaskRows:
    classes, kind, flags = values.classes(), values.kind(found.scores), found.labels[found.order]
    scores = values.checked(found.scores, 0, kind, classes)
    if flags.shape != scores.shape:
        raise InputError(f"The scores have the shape {scores.shape}, the labels {flags.shape}.")
    if (flags == -1).any() and (flags == 0).any():
        values.table.notes.append("A label of -1 is read as unknown.")
    plan = values.described(classes, kind, None)
    flags = checked_label_rows(scores, flags[:, classes.order], kind, None, is_sure=True)[1]
    rows = Rows(scores, kind, flags, classes.names, Sampling.independent(len(flags)), values.task)
    return TaskRows(rows, values, plan, len(classes.names))


def _class_rows(found: LabelledCells, values: ScoreValues) -> TaskRows:
    """Return the rows of a file with class scores, after checking for likely misreadings."""
    table, options, plan, like = values.table, values.options, values.plan, values.like
    raw, typical, notes = found.scores, found.typical, table.notes
    values.check_alike(raw)
    distinct, index = distinct_labels(found.labels)
    classes, is_certain = values.classes(distinct), table.of_arrays or bool(options.classes)
    index = index[found.order][typical]
    if pair := _pair_of_labels(values, classes, distinct, index, raw[typical]):
        classes = _with_event(classes, pair, notes)
        is_certain = is_certain and classes.names.tolist() == [0, 1]
    elif not like and not options.classes and values.width == 2:
        as_given = classes.names.tolist()
        if events.by_convention(as_given) == as_given[::-1]:  # For example, yes is before no.
            notes.append(_describe_event(as_given))
    labels, are_numbers = _labels(found, classes, options)
    if plan.is_guessed and len(plan.scores) > 1 and not like:
        ambiguity.check_all_are_scores(raw, classes.order[labels], plan.scores)
    kind, is_stated = values.kind(raw), plan.declared or like or options.scores
    is_on_another_scale = kind == "logits" and not is_stated and kinds.is_on_another_scale(raw)
    if is_on_another_scale:
        notes.append("The scores do not seem to be log-odds, but a fit accepts any scale.")
    scores = values.checked(raw, 0, kind, classes)
    if are_numbers and options.first_label is None:
        ambiguity.check_labels_start_at_zero(scores[typical], labels[typical], classes.numbering)
    if are_numbers and not table.of_arrays and not options.classes:
        labels = ambiguity.choose_label_order(scores, labels, classes.numbering, typical, notes)
    if table.is_masked:
        with table.locating(plan.labels):
            refuse_missing_options(scores, labels)
    order: ambiguity.LabelOrder = "known"
    if are_numbers and not (is_certain or classes.are_numbered):
        has_event = events.by_convention(classes.names.tolist()) == classes.names.tolist()
        order = "assumed" if classes.is_ordered or has_event else "unknown"

    def check(rows: Rows, kept: NDArray[np.bool_] | None) -> None:
        ambiguity.check_scores_follow_labels(rows, notes, is_certain=is_certain, order=order)

    plan = values.described(classes, kind, found.label_columns[0])
    width = 1 if values.width == 1 and classes.order[1] == 1 else len(classes.names)
    rows = Rows(scores, kind, labels, classes.names, Sampling.independent(len(scores)))
    return TaskRows(rows, values, plan, width, is_on_another_scale=is_on_another_scale, check=check)


def _top_class_rows(found: LabelledCells, values: ScoreValues, is_task_known: bool) -> TaskRows:
    """Read predicted classes and confidences. With two classes they give both probabilities."""
    table, options, stated = values.table, values.options, values.stated_class_count
    name, [column] = str(values.plan.predicted), values.plan.scores
    predicted = parse_labels(table, found.others, [name])
    top = confidence.top_class(found.labels[found.order], predicted, table.notes)
    is_pair = (stated or len(top.classes)) == 2
    if is_pair and len(top.classes) <= 2:
        scores = values.confidence(found.scores, 0)
        is_pair = confidence.could_be_confidence(scores, top.predicted)
        if not is_pair and (stated or len(scores) >= _MIN_ROWS_TO_REFUSE):
            raise ambiguity.not_a_confidence(column)
    if not is_pair and is_task_known:
        raise only_top_classes(values.like)
    if not is_pair:
        plan = values.plan.model_copy(update={"task": Confidence().name})
        return _answer_rows(found, ConfidenceValues(table, plan, options, None))
    if not options.classes:
        typical = top.take(found.typical)
        ambiguity.check_spelled_alike(typical, Sampling.independent(len(typical.labels)))

    if _labels_name_classes(values, classes := values.classes()):
        pair, counts = top.classes.tolist(), np.bincount(top.labels[found.typical], minlength=2)
        pair = events.by_convention(pair) or events.by_rarity(pair, counts)
        classes = _with_event(classes, pair, table.notes)
    kind, labels = values.kind(found.scores), _labels(found, classes, options)[0]
    guesses = pa.record_batch({name: found.others[name].combine_chunks()})
    both = values.of_both_classes(found.scores, guesses, 0, classes)
    rows = Rows(both, kind, labels, classes.names, Sampling.independent(len(both)))
    return TaskRows(rows, values, values.described(classes, kind, found.label_columns[0]))


def _answer_rows(found: LabelledCells, given: ConfidenceValues) -> TaskRows:
    """Return the rows of a file with a confidence for each answer."""
    values = given.on_scale_of(found.scores)
    table, [label], top = values.table, found.label_columns, None
    kind, classes = values.kind(found.scores), values.classes()
    scores = values.checked(found.scores, 0, kind)
    if name := values.plan.predicted:
        with table.locating([name]):
            truth, answers = found.labels[found.order], found.others[name].combine_chunks()
            top = answer_labels.compare_answers(truth, answers, table.notes)
        right = (top.labels == top.predicted).astype(np.int64)
    else:
        with found.label_table.locating([label]):
            right = answer_labels.parse_verdicts(found.labels, label)[found.order]

    def check(rows: Rows, kept: NDArray[np.bool_] | None) -> None:
        if name and top and not values.options.classes:
            ambiguity.check_not_misspelled(top)
            if kept is not None:  # An ensemble's first file has been checked already.
                ambiguity.check_spelled_alike(top.take(kept), rows.sampling)
            check_comparable(top, name, label)
        values.check_direction(rows, label)

    plan = values.described(classes, kind, label).model_copy(update={"labels": [label]})
    rows = Rows(scores, kind, right, classes.names, Sampling.independent(len(right)), values.task)
    return TaskRows(rows, values, plan, top_classes=len(top.classes) if top else 0, check=check)


def _labels(found: LabelledCells, classes: Classes, options: ReadOptions) -> tuple[Indices, bool]:
    """Return each row's class index, and whether the labels were class numbers, not names."""
    with found.label_table.locating(found.label_columns[:1]):
        labels, are_numbers = classes.columns_of(found.labels, options.first_label)
    return labels[found.order], are_numbers


def _labels_name_classes(values: ScoreValues, classes: Classes) -> bool:
    """Return whether there are two classes whose names can come only from the labels."""
    is_stated = values.like or values.options.classes or values.options.first_label is not None
    return not is_stated and values.table.classes is None and classes.names[:3].tolist() == [0, 1]


def _pair_of_labels(
    values: ScoreValues, classes: Classes, distinct: list[Any], index: Indices, raw: Floats
) -> list[Any] | None:
    """Return a file's two labels, positive class second, if they supply the class names."""
    pair = events.without_respellings(distinct) if _labels_name_classes(values, classes) else []
    if len(pair) != 2:
        return None
    if found := events.by_convention(pair):
        return found
    if values.width > 1 or not classes.are_unnamed or classes.order[1] == 0:
        return None
    is_second = positions(distinct, np.array(pair, dtype=object))[index] == 1
    return events.by_scores(pair, is_second, raw[:, 0])


def _with_event(classes: Classes, pair: list[Any], notes: list[str]) -> Classes:
    if list(map(cells.label_key, pair)) != ["0", "1"] or not cells.is_number(str(pair[1])):
        notes.append(_describe_event(pair))
    return classes.renamed_to(parse_names(as_class_names(pair)))


def _describe_event(pair: list[Any]) -> str:
    choice = f"The event is {str(pair[1])!r}, and not {str(pair[0])!r}."
    return f"{choice} To change that, use {CLASSES}."
