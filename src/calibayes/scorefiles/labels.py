"""Labels as they are written, beside the scores or in a file of their own."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from calibayes.errors import InputError
from calibayes.predictions import Indices, short_list
from calibayes.scorefiles import cells, names
from calibayes.scorefiles.columns import Column, describe_columns, find_column, names_of
from calibayes.scorefiles.faults import LABEL_COLUMN, ReadFault, in_file
from calibayes.scorefiles.limits import Most
from calibayes.scorefiles.options import ReadOptions
from calibayes.scorefiles.segments import Segments, read_segments, segment_columns
from calibayes.scorefiles.tables import Limit, Table, open_table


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


def parse_ids(table: Table, rows: pa.Table, column: str, file: Path | None = None) -> NDArray[Any]:
    with table.locating([column], file=file):
        return cells.labels(rows[column].combine_chunks())


def only_label_column(found: Sequence[Column]) -> str:
    if len(found) != 1:
        among = short_list(names_of(found))
        raise ReadFault("Say with ", LABEL_COLUMN, f" which of {among} has the labels.")
    return found[0].name


class LabelFile:
    """The labels of another file's rows. `ids` are that file's columns of ids."""

    def __init__(
        self, path: Path, ids: Sequence[str], options: ReadOptions, limit: Limit, by: Sequence[str]
    ) -> None:
        with in_file(path):
            self.path, self.table = path, open_table(path, limit, options.encoding)
            columns = describe_columns(self.table)
            self.by = segment_columns(by, self.table, columns)
            self.segments: Segments = {}  # once read, in this file's order
            free = [each for each in columns if each.name not in self.by.values()]
            found = [each for each in free if each.key in names.LABELS | names.MAYBE_LABELS]
            if options.label_column:
                found = [find_column(options.label_column, columns, LABEL_COLUMN)]
            self.column = only_label_column(found or [each for each in free if not each.is_id])
        own = {each.key: each.name for each in columns if self.table.named}
        # An index that pandas wrote may count either file's rows afresh.
        shared = [name for name in ids if names.key(name) in own and not names.is_index(name)]
        #: The scores' column of ids that this file has too, if there is one.
        self.shared_id = shared[:1]
        self._own_id = [own[names.key(name)] for name in self.shared_id]

    def read(self, count: int, ids: NDArray[Any] | None) -> tuple[NDArray[Any], Indices | None]:
        """The labels and, if the `ids` are in another order here, each scored row's place."""
        rows = self.table.read(list(dict.fromkeys([self.column, *self._own_id, *self.by.values()])))
        self.segments = read_segments(self.by, self.table, rows)
        labels = parse_labels(self.table, rows, [self.column], self.path)
        if ids is not None:
            own = parse_ids(self.table, rows, self._own_id[0], self.path)
            if (wanted := list(map(str, ids))) != (given := list(map(str, own))):
                return labels, self._places(wanted, given)
        if len(labels) != count:
            hint = " If that has a header, call it label." if len(labels) == count + 1 else ""
            raise InputError(f"It has {count} rows, but {self.path} has {len(labels)}.{hint}")
        return labels, None

    def _places(self, wanted: list[str], given: list[str]) -> Indices:
        place, [name] = {each: row for row, each in enumerate(given)}, self.shared_id
        if len(place) < len(given):
            raise InputError(f"{self.path} has other rows, and its {name!r} has repeats.")
        if missing := [each for each in wanted if each not in place]:
            raise InputError(f"{self.path} has no label for the {name} {missing[0]!r}.")
        return np.array([place[each] for each in wanted])
