"""Finding every bad row of a batch, where the reader stops at the first.

Each search runs the reader's own checks on ever smaller runs of rows. A fault that says more about
the whole file than about a row, such as percentages or labels that start at 1, is not reported
here, so the reader then rejects the file for it.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa

from calibayes.data.arrays import Floats, Indices, ScoreKind
from calibayes.errors import BadRow
from calibayes.io import cells, kinds
from calibayes.io.batches import BatchFile, parse_batch_labels
from calibayes.io.classes import Classes
from calibayes.io.faults import ReadFault, Setting
from calibayes.io.ids import parse_ids, refuse_rounded_ids
from calibayes.io.tables import Table
from calibayes.io.values import ScoreValues

MAX_OUT_OF_RANGE = 0.05  # The share of rows. With more, the scores are on another scale.
MAX_KINDS_OF_FAULT = 200  # distinct unknown labels, or markers for no score
MIN_ROWS_OF_A_CLASS = 3  # An unknown label that is so frequent may be a class that is absent.

_SAMPLE = 200

Faults = dict[int, ReadFault]  # by row


def bad_ids(file: BatchFile, rows: pa.RecordBatch) -> Faults:
    def check(start: int, stop: int) -> None:
        with file.table.locating([file.id_column], start):
            refuse_rounded_ids(parse_ids(rows[file.id_column][start:stop]))

    return _failing_rows(check, len(rows))


def unreadable_scores(file: BatchFile, rows: pa.RecordBatch) -> Faults:
    """Return the rows whose scores are no numbers, or too few or too many of them."""
    if not (values := file.score_values()):
        return {}
    width = _usual_width(values, rows)
    return _failing_rows(lambda start, stop: values.raw(rows[start:stop], start, width), len(rows))


def impossible_scores(file: BatchFile, rows: pa.RecordBatch) -> Faults:
    """Return the rows with NaN, with a probability out of range, or with a marker for no score."""
    if not (values := file.score_values()):
        return {}
    raw, said = values.raw(rows, 0, None), file.options.scores
    is_logits = said == "logits" if said else file.like.kind == "logits"
    kind: ScoreKind = "logits" if is_logits and not values.roles.predicted else "probabilities"
    classes = Classes.unnamed(max(2, raw.shape[1]))
    try:
        faults = _failing_rows(lambda a, b: values.checked(raw[a:b], a, kind, classes), len(raw))
    except ReadFault:
        return {}
    numbers = raw[list(faults)]
    distinct = np.unique(numbers[np.isfinite(numbers).all(axis=1)], axis=0)
    if len(distinct) > max(3, MAX_OUT_OF_RANGE * len(raw)):
        return {row: fault for row, fault in faults.items() if not np.isfinite(raw[row]).all()}
    return faults if said else faults | _markers(values, raw, list(faults))


def unknown_labels(file: BatchFile, rows: pa.RecordBatch) -> Faults:
    """Return the rows whose label, or predicted label, is no class."""
    values, classes, first = file.score_values(), file.classes(), file.options.first_label
    faults: Faults = {}
    for name in filter(None, [file.label_column, values.roles.predicted if values else None]):
        column = rows[name]
        spellings = np.unique(list(map(str, cells.in_python(column))), return_inverse=True)[1]
        left, found, most = np.arange(len(column)), dict[int, ReadFault](), 0
        for _ in range(MAX_KINDS_OF_FAULT):
            try:
                labels = parse_batch_labels(column.take(left), classes, first)
            except BadRow as bad:
                if Setting("first_label", 1) in bad.advice:
                    break
                is_alike = spellings[left] == spellings[left[bad.row]]
                found |= _located(file.table, [name], left[is_alike], bad)
                left, most = left[~is_alike], max(most, int(is_alike.sum()))
                continue
            lacks_a_class = len(np.unique(labels[labels >= 0])) < len(classes.names)
            faults |= {} if lacks_a_class and most >= MIN_ROWS_OF_A_CLASS else found
            break
    return faults


def _failing_rows(check: Callable[[int, int], object], count: int) -> Faults:
    """Return the fault of each row that fails alone. Raise the first if most rows would fail."""

    def search(start: int, stop: int) -> Iterator[tuple[int, ReadFault]]:
        try:
            check(start, stop)
        except ReadFault as fault:
            if stop - start == 1:
                yield start, ReadFault(*fault.args)
                return
        else:
            return
        yield from search(start, middle := (start + stop) // 2)
        yield from search(middle, stop)

    if count > 2 * _SAMPLE:
        sample = np.linspace(0, count - 1, _SAMPLE).astype(int).tolist()
        faults = [fault for row in sample for _, fault in search(row, row + 1)]
        if len(faults) > 0.75 * _SAMPLE:
            raise faults[0]
    return dict(search(0, count))


def _usual_width(values: ScoreValues, rows: pa.RecordBatch) -> int | None:
    widths = []
    for row in range(min(len(rows), 20)):
        with suppress(ReadFault):
            widths.append(values.raw(rows[row : row + 1], row, None).shape[1])
    return int(np.bincount(widths).argmax()) if widths else None


def _markers(values: ScoreValues, raw: Floats, known: list[int]) -> Faults:
    faults, left = dict[int, ReadFault](), np.setdiff1d(np.arange(len(raw)), known)
    with suppress(ReadFault):
        for _ in range(MAX_KINDS_OF_FAULT if len(left) else 0):
            try:
                kinds.kind_of(raw[left], values.roles.declared, values.table.of_arrays, values.like)
                break
            except BadRow as bad:
                is_alike = (raw[left] == raw[left[bad.row]]).all(axis=1)
                faults |= _located(values.table, values.roles.scores, left[is_alike], bad)
                left = left[~is_alike]
    return faults


def _located(table: Table, columns: Sequence[str], rows: Indices, bad: BadRow) -> Faults:
    """Return the fault for each of several rows that have the same bad cell."""
    faults = {}
    for row in rows.tolist():
        try:
            with table.locating(columns, row):
                raise BadRow(bad.rule, 0, bad.found, bad.column, *bad.advice)
        except ReadFault as fault:
            faults[row] = ReadFault(*fault.args)
    return faults
