"""Reading the scores, labels and other cells of a labelled file in one pass."""

from collections.abc import Sequence
from functools import cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from calibayes.data.arrays import Floats, Indices
from calibayes.data.confidence import Confidence
from calibayes.errors import InputError
from calibayes.io import ambiguity, answer_labels
from calibayes.io.columns import names_of, without
from calibayes.io.counts import expanded, is_aggregated
from calibayes.io.faults import ENCODING
from calibayes.io.feature_values import FeatureValues, possible_features
from calibayes.io.forecast_values import parse_outcomes
from calibayes.io.ignored_rows import is_ignored, leave_out
from calibayes.io.labels import LabelFile, parse_flags, parse_labels, read_segments
from calibayes.io.names import class_in
from calibayes.io.sampling_values import Chosen, Part, SamplingValues
from calibayes.io.survey import Survey
from calibayes.io.tables import Limit, Table
from calibayes.io.values import ScoreValues


class LabelledCells(NamedTuple):
    """The scores and labels of all rows as they are written, before validation."""

    scores: Floats
    others: pa.Table  # the columns of labels, predicted labels, ids and segments
    label_table: Table  # the table of the score file, or that of a separate file of labels
    label_columns: list[str]
    labels: NDArray[Any]  # in the order of the file that holds them
    order: Indices | slice  # the position in `labels` for each row of scores
    segments: dict[str, NDArray[Any]]
    sampling: SamplingValues
    features: FeatureValues
    weights: Chosen | None
    typical: Indices | slice  # all rows, or the rows of an aggregated table as often as they count


def read_cells(
    survey: Survey,
    values: ScoreValues,
    file: LabelFile | None,
    by: dict[str, str],
    limit: Limit,
    *,
    is_weighted: bool,
) -> LabelledCells:
    """Read all rows of a table, joined with any `file` of labels.

    `by` maps the name of each segment to its column. Unless `is_weighted`, no weights are read.
    """
    table, plan, flags_of = values.table, values.plan, _label_names(values)
    columns, width = _label_columns(survey, values, file, flags_of), values.width
    wanted = {*(file.id_in_scores if file else plan.labels), plan.predicted, *by.values()}
    features = names_of(without(possible_features(survey, plan), plan.scores))
    wanted.update(of_rows := [*survey.sampling.names, *features])
    kept, parts = [name for name in table.names if name in wanted], []
    limit.check(table.rows * width)
    raw = np.empty((0, width))
    for start, batch in table.numbered(values.rows_at_once):
        limit.check((count := start + len(batch)) * width)
        scores = values.raw(batch, start, width)
        raw.resize(count, width, refcheck=False)  # Concatenating would need twice the memory.
        raw[start:] = scores
        parts.append(batch.select(kept))
    pa.default_memory_pool().release_unused()  # Arrow keeps 300 MB after a wide Parquet file.
    labelled = others = pa.Table.from_batches(parts)
    segments = read_segments(by, table, others)
    order: Indices | slice = slice(None)
    if file:
        more = {*file.by.values(), *set(of_rows).intersection(file.table.names)}
        labelled = file.table.read(list({*columns, *file.id_in_labels, *more}))
        order = file.order(others, labelled, len(raw))
        for name, each in read_segments(file.by, file.table, labelled).items():
            segments[name] = each[order]
        table.notes += [f"{file.path}: {x}" for x in file.table.notes if str(ENCODING) in x]
    classes = chain(survey.classes, survey.options.classes, map(class_in, plan.scores))
    has_classes = values.task.is_exclusive
    if has_classes and (ignored := is_ignored(labelled[columns[0]], classes)).any():
        is_kept, order = leave_out(ignored, order, table, file.table if file else table)
        raw, others, labelled = raw[is_kept], others.filter(is_kept), labelled.filter(~ignored)
        segments = {name: each[is_kept] for name, each in segments.items()}
    parse = parse_labels if has_classes else parse_flags if flags_of else parse_outcomes
    source = Part(file.table if file else table, labelled, order)
    labels = parse(source.table, labelled, columns)
    read = survey, Part(table, others), source
    sampling = SamplingValues(*read)

    @cache
    def is_table() -> bool:
        guesses = [parse_labels(table, others, [plan.predicted])] if plan.predicted else []
        return is_aggregated(raw, labels[order], *guesses)

    weights = sampling.weights_or_counts(is_table) if is_weighted else None
    typical = expanded(weights.values, width) if weights and is_table() else slice(None)
    of_labels = source.table, columns, labels, order
    return LabelledCells(
        raw, others, *of_labels, segments, sampling, FeatureValues(*read), weights, typical
    )


def _label_names(values: ScoreValues) -> Sequence[Any] | None:
    """Return the labels whose 0/1 columns a multi-label file has, or None for any other file."""
    if values.task.is_exclusive or values.task.is_forecast:
        return None
    classes = values.classes()
    return values.plan.label_names or list(classes.names[np.argsort(classes.order)].tolist())


def _label_columns(
    survey: Survey, values: ScoreValues, file: LabelFile | None, flags_of: Sequence[Any] | None
) -> list[str]:
    """Return the label columns of whichever file holds them, or raise if there are none."""
    plan, has_answers = values.plan, isinstance(values.task, Confidence)
    if file and not has_answers and not (plan.form and plan.labels):
        return file.label_columns(flags_of)
    if plan.labels:
        return plan.labels
    if has_answers:
        raise answer_labels.no_verdicts(survey)
    if flags_of:
        raise InputError("There are no labels. Each label needs a column such as label_cat.")
    unused = without(survey.columns, plan.scores)
    raise ambiguity.no_labels(unused, 100 if plan.predicted else max(values.width, 2))
