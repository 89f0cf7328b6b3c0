"""Labels as they are written, beside the scores or in a file of their own."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from calibayes.data.arrays import Indices
from calibayes.data.containers import short_list
from calibayes.errors import InputError
from calibayes.io import cells, names
from calibayes.io.columns import Column, describe_columns, find_column, names_of
from calibayes.io.faults import LABEL_COLUMN, ReadFault, in_file
from calibayes.io.ids import match_ids, parse_ids, refuse_rounded_ids
from calibayes.io.limits import Most
from calibayes.io.options import ReadOptions
from calibayes.io.segments import Segments, read_segments, segment_columns
from calibayes.io.tables import Limit, Table, open_table

_LABEL_NAMES = names.LABELS | names.MAYBE_LABELS


def parse_labels(
    table: Table, rows: pa.Table, columns: Sequence[str], file: Path | None = None
) -> NDArray[Any]:
    """From one column of the table's `rows`, or from several that are one-hot together."""
    arrays = [rows[name].combine_chunks() for name in columns]
    if len(columns) == 1:
        check_label_count(cells.count_distinct(arrays[0]), columns[0])
    with table.locating(columns[:1], file=file):
        if len(columns) == 1:
            return cells.labels(arrays[0])
        hot = cells.hot_columns(np.hstack([cells.flags(each) for each in arrays]))
    return np.array(names.without_affixes(columns), dtype=object).take(hot)


def check_label_count(count: int, column: str) -> None:
    Most.LABELS.check(count, f" Does the column {column!r} hold ids or measurements?")


class IdJoin:
    """The column of ids that a table of scores shares with the table of its labels, if any."""

    def __init__(self, scores: Table, labels: Table, path: Path, given: Sequence[str]) -> None:
        self._scores, self._labels, self._path = scores, labels, path
        theirs = {names.key(name): name for name in labels.names if labels.named and scores.named}
        # An index that pandas wrote may count either file's rows afresh.
        ids = [x for x in scores.names if (names.is_id(x) or x in given) and not names.is_index(x)]
        ids = [name for name in ids if names.key(name) in theirs.keys() - _LABEL_NAMES]
        ids.sort(key=lambda name: (name not in given, names.key(name) != "id"))
        #: The name of the shared column in each table. Both lists are empty if there is none.
        self.in_scores, self.in_labels = ids[:1], [theirs[names.key(name)] for name in ids[:1]]

    def order(self, scored: pa.Table, labelled: pa.Table) -> Indices | None:
        """Return the row of each score's label, or None if the rows are in the same order."""
        if not self.in_scores:
            return None
        with self._scores.locating(self.in_scores):
            wanted = parse_ids(scored[self.in_scores[0]])
        with self._labels.locating(self.in_labels, file=self._path):
            given = parse_ids(labelled[self.in_labels[0]])
            if wanted == given:
                return None
            refuse_rounded_ids(given)
        with self._scores.locating(self.in_scores):
            refuse_rounded_ids(wanted)
        return match_ids(wanted, given, self.in_scores[0], self._path)


def only_label_column(found: Sequence[Column]) -> str:
    if len(found) != 1:
        among = short_list(names_of(found))
        raise ReadFault("Say with ", LABEL_COLUMN, f" which of {among} has the labels.")
    return found[0].name


class LabelFile:
    """The labels of another file's rows. `scores` is that file's table."""

    def __init__(
        self, path: Path, scores: Table, options: ReadOptions, limit: Limit, by: Sequence[str]
    ) -> None:
        with in_file(path):
            self.path, self.table = path, open_table(path, limit, options.encoding)
            columns = describe_columns(self.table)
            self.by = segment_columns(by, self.table, columns)
            self.segments: Segments = {}  # once read, in this file's order
            free = [each for each in columns if each.name not in self.by.values()]
            found = [each for each in free if each.key in _LABEL_NAMES]
            if options.label_column:
                found = [find_column(options.label_column, columns, LABEL_COLUMN)]
            self.column = only_label_column(found or [each for each in free if not each.is_id])
        self.join = IdJoin(scores, self.table, path, options.id_columns)

    def read(self, scored: pa.Table, count: int) -> tuple[NDArray[Any], Indices | None]:
        """Return the labels and, if the ids are in another order here, each scored row's place."""
        wanted = [self.column, *self.join.in_labels, *self.by.values()]
        rows = self.table.read(list(dict.fromkeys(wanted)))
        self.segments = read_segments(self.by, self.table, rows)
        labels = parse_labels(self.table, rows, [self.column], self.path)
        order = self.join.order(scored, rows)
        if order is None and len(labels) != count:
            hint = " If that has a header, call it label." if len(labels) == count + 1 else ""
            raise InputError(f"It has {count} rows, but {self.path} has {len(labels)}.{hint}")
        return labels, order
