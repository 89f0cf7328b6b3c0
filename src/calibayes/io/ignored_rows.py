"""Leaving out the rows whose label is -100, which marks padding and special tokens."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from calibayes.data.arrays import Floats, Indices
from calibayes.data.layout import IGNORED
from calibayes.data.rows import Reference
from calibayes.errors import InputError
from calibayes.io import cells, names
from calibayes.io.options import ReadOptions
from calibayes.io.plan import Plan
from calibayes.io.tables import Table

_SPELLINGS = str(IGNORED), str(float(IGNORED))


def is_ignored(labels: pa.Array, classes: Iterable[Any]) -> NDArray[np.bool_]:
    """Mark the labels that are -100, unless that is the name of one of the `classes`."""
    found = np.zeros(len(labels), bool)
    if pa.types.is_signed_integer(labels.type) or pa.types.is_floating(labels.type):
        found = labels.to_numpy(zero_copy_only=False) == IGNORED
    elif pa.types.is_string(labels.type) or pa.types.is_large_string(labels.type):
        found = np.asarray(pc.is_in(cells.text(labels), pa.array(_SPELLINGS)))
    return found & (found.any() and str(IGNORED) not in map(cells.label_key, classes))


def is_padding(
    scores: Floats, others: pa.RecordBatch, labels: Sequence[str], classes: Iterable[Any]
) -> NDArray[np.bool_]:
    """Mark the rows whose label is -100, or whose scores all are, as in `Trainer.predict`."""
    found = np.asarray((scores == IGNORED).all(axis=1))
    return found | is_ignored(others[labels[0]], classes) if len(labels) == 1 else found


def leave_out(
    ignored: NDArray[np.bool_], order: Indices | slice, scores: Table, labels: Table
) -> tuple[NDArray[np.bool_], Indices | slice]:
    """Return which rows of scores are kept, and the place of each among the labels that are kept.

    `order` has the row of `labels` for each row of `scores`, and `ignored` marks those labels. Both
    tables have been read, and from now on their errors count only the rows that are kept.
    """
    if not (kept := ~ignored[order]).any():
        raise InputError(f"There are no rows, because every label is {IGNORED}.")
    scores.notes.append(f"Left out {np.sum(~kept):,} row(s) with the label {IGNORED}.")
    _count_only(scores, kept)
    if labels is not scores:
        _count_only(labels, ~ignored)
    return kept, order if isinstance(order, slice) else (np.cumsum(~ignored) - 1)[order[kept]]


def without_ignored_rows(table: Table, options: ReadOptions, like: Reference) -> Table:
    """Return a monitor's batch without the rows whose label is -100, as its reference has none."""
    name = options.label_column or Plan(**like.plan or {}).label_column
    wanted = {names.key(name)} if name in table.names else names.LABELS
    classes = like.classes.tolist()
    found = [name for name in table.names if names.key(name) in wanted]
    if like.task.is_forecast or len(found) != 1:
        return table
    if not is_ignored(table.head[found[0]], classes).any():
        return table

    def batches() -> Iterator[pa.RecordBatch]:
        kept = (each.filter(~is_ignored(each[found[0]], classes)) for each in table.batches())
        return filter(len, kept)

    def place(row: int) -> str:
        flags = (x for each in table.batches() for x in is_ignored(each[found[0]], classes))
        return table.place(next(islice((at for at, x in enumerate(flags) if not x), row, None)))

    return replace(table, batches=batches, place=place)


def _count_only(table: Table, kept: NDArray[np.bool_]) -> None:
    place = table.place
    table.place = lambda row: place(int(np.flatnonzero(kept)[row]))
