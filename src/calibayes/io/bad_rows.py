"""Finding every invalid row of a monitor's batch file. The normal reader stops at the first.

Each search runs the reader's own checks on ever smaller ranges of rows, so no rule is written
twice. An error that concerns the whole file, such as percentages or labels that start at 1, is not
reported here. The reader then rejects the file for it.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa

from calibayes.data.arrays import Floats, Indices, ScoreKind
from calibayes.data.confidence import Confidence
from calibayes.data.tasks import CLASSES
from calibayes.errors import BadRow
from calibayes.io import cells, kinds
from calibayes.io.batches import BatchFile, parse_batch_labels
from calibayes.io.classes import START_AT_ONE
from calibayes.io.faults import ReadFault
from calibayes.io.feature_values import batch_features
from calibayes.io.ids import parse_ids, refuse_rounded_ids
from calibayes.io.tables import Table
from calibayes.io.values import ScoreValues

MAX_OUT_OF_RANGE = 0.05  # If a larger share of rows is out of range, the file has another scale.
MAX_KINDS_OF_FAULT = 200  # At most this many distinct unknown labels or markers are searched for.
MIN_ROWS_OF_A_CLASS = 3  # An unknown label in this many rows may be a class under a new name.

_SAMPLE = 200

Faults = dict[int, str]  # Maps the number of each invalid row to its error message.


def bad_ids(file: BatchFile, rows: pa.RecordBatch) -> Faults:
    """Return the rows whose id is missing, or was rounded to a floating-point number."""

    def check(start: int, stop: int) -> None:
        with file.table.locating([file.id_column], start):
            refuse_rounded_ids(parse_ids(rows[file.id_column][start:stop]))

    return _failing_rows(check, len(rows))


def bad_origins(file: BatchFile, rows: pa.RecordBatch) -> Faults:
    """Return the rows whose weight, group or time is invalid."""
    table = pa.table(rows)
    return _failing_rows(
        lambda start, stop: file.origins.parse(table[start:stop], start), len(rows)
    )


def bad_features(file: BatchFile, rows: pa.RecordBatch) -> Faults:
    """Return the rows with a feature that must be a number and is not."""
    if not file.scores:
        return {}
    return _failing_rows(lambda a, b: batch_features(file.survey, rows[a:b], a), len(rows))


def unreadable_scores(file: BatchFile, rows: pa.RecordBatch) -> Faults:
    """Return the rows whose scores are not numbers, or that have too few or too many scores."""
    if not file.scores:
        return {}
    values = file.scores.values
    width = values.width if file.task.is_forecast else _usual_width(values, rows)
    return _failing_rows(lambda start, stop: values.raw(rows[start:stop], start, width), len(rows))


def impossible_scores(file: BatchFile, rows: pa.RecordBatch) -> Faults:
    """Return the rows with NaN, a probability outside [0, 1], or a placeholder such as -999."""
    if not file.scores:
        return {}
    raw, stated = (values := file.scores.values).raw(rows, 0, None), file.options.scores
    is_logits = (stated or file.like.kind) == "logits" and not values.plan.predicted
    kind: ScoreKind = "logits" if is_logits else "probabilities"
    try:
        faults = _failing_rows(lambda a, b: values.checked(raw[a:b], a, kind), len(raw))
    except ReadFault:
        return {}
    if file.task.is_forecast:
        return faults
    numbers = raw[list(faults)]
    distinct = np.unique(numbers[np.isfinite(numbers).all(axis=1)], axis=0)
    if len(distinct) > max(3, MAX_OUT_OF_RANGE * len(raw)):
        return {row: fault for row, fault in faults.items() if not np.isfinite(raw[row]).all()}
    has_markers = file.task == CLASSES and not stated
    return faults | _markers(values, raw, list(faults)) if has_markers else faults


def unknown_labels(file: BatchFile, rows: pa.RecordBatch) -> Faults:
    """Return the rows whose label or predicted label is not one of the classes."""
    if file.task.is_forecast:
        return _failing_rows(lambda a, b: file.outcomes(pa.table(rows[a:b]), a), len(rows))
    if not file.task.is_exclusive:
        return _failing_rows(lambda a, b: file.flags(pa.table(rows[a:b]), a), len(rows))
    if isinstance(file.task, Confidence):
        return _failing_rows(lambda a, b: file.verdicts(pa.table(rows[a:b]), a), len(rows))
    classes, first, faults = file.classes(), file.options.first_label, Faults()
    predicted = file.scores.plan.predicted if file.scores else None
    for name in filter(None, [file.label_column, predicted]):
        column = rows[name]
        spellings = np.unique(list(map(str, cells.in_python(column))), return_inverse=True)[1]
        left, found, largest = np.arange(len(column)), Faults(), 0
        for _ in range(MAX_KINDS_OF_FAULT):
            try:
                labels = parse_batch_labels(column.take(left), classes, first)
            except BadRow as bad:
                if START_AT_ONE in bad.advice:
                    break
                is_alike = spellings[left] == spellings[left[bad.row]]
                found |= _located(file.table, [name], left[is_alike], bad)
                left, largest = left[~is_alike], max(largest, int(is_alike.sum()))
                continue
            lacks_a_class = len(np.unique(labels[labels >= 0])) < len(classes.names)
            faults |= {} if lacks_a_class and largest >= MIN_ROWS_OF_A_CLASS else found
            break
    return faults


#: Each search for invalid rows assumes that the rows found by earlier searches have been removed.
SEARCHES = bad_ids, bad_origins, bad_features, unreadable_scores, impossible_scores, unknown_labels


def _failing_rows(check: Callable[[int, int], object], count: int) -> Faults:
    """Return the error of each row that fails a validation. Raise the first if most rows fail."""

    def search(start: int, stop: int) -> Faults:
        try:
            check(start, stop)
        except ReadFault as fault:
            if stop - start == 1:
                return {start: str(fault)}
            return search(start, middle := (start + stop) // 2) | search(middle, stop)
        return {}

    if count > 2 * _SAMPLE:
        sample = np.linspace(0, count - 1, _SAMPLE).astype(int).tolist()
        faults = [fault for row in sample for fault in search(row, row + 1).values()]
        if len(faults) > 0.75 * _SAMPLE:
            raise ReadFault(faults[0])
    return search(0, count)


def _usual_width(values: ScoreValues, rows: pa.RecordBatch) -> int | None:
    widths = []
    for row in range(min(len(rows), 20)):
        with suppress(ReadFault):
            widths.append(values.raw(rows[row : row + 1], row, None).shape[1])
    return int(np.bincount(widths).argmax()) if widths else None


def _markers(values: ScoreValues, raw: Floats, known: list[int]) -> Faults:
    """Return the rows, besides the `known` bad ones, with a missing-score value such as -999."""
    faults, left = Faults(), np.setdiff1d(np.arange(len(raw)), known)
    with suppress(ReadFault):
        for _ in range(MAX_KINDS_OF_FAULT if len(left) else 0):
            try:
                kinds.kind_of(raw[left], values.plan.declared, values.table.of_arrays, values.like)
                break
            except BadRow as bad:
                is_alike = (raw[left] == raw[left[bad.row]]).all(axis=1)
                faults |= _located(values.table, values.plan.scores, left[is_alike], bad)
                left = left[~is_alike]
    return faults


def _located(table: Table, columns: Sequence[str], rows: Indices, bad: BadRow) -> Faults:
    """Return an error that names the line for each of several rows with the same invalid cell."""
    return {row: table.describe_error(bad, columns, row) for row in rows.tolist()}
