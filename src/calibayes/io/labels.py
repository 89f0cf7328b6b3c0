"""Reading the true labels and the segments, from the score file itself or from a separate file."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from calibayes.data.arrays import Floats, Indices
from calibayes.data.containers import short_list
from calibayes.data.multilabel import checked_flags
from calibayes.errors import InputError
from calibayes.io import cells, names
from calibayes.io.columns import (
    Column,
    describe_columns,
    find_column,
    matching_column,
    names_of,
    without,
)
from calibayes.io.faults import LABEL_COLUMN, ReadFault, in_file
from calibayes.io.ids import match_ids, parse_ids, refuse_rounded_ids
from calibayes.io.label_pairs import flag_columns
from calibayes.io.limits import Maximum
from calibayes.io.sampling_columns import names_a_subject
from calibayes.io.survey import Survey
from calibayes.io.tables import Limit, Table, open_table
from calibayes.io.tables.tokens import with_token_labels

_LABEL_NAMES = names.LABELS | names.MAYBE_LABELS


def parse_labels(table: Table, rows: pa.Table, columns: Sequence[str]) -> NDArray[Any]:
    """Return each row's label as it is written, from one column or from several one-hot columns."""
    arrays = [rows[name].combine_chunks() for name in columns]
    with table.locating(columns[:1]):
        if len(columns) == 1:
            check_label_count(cells.count_distinct(arrays[0]), columns[0])
            return cells.labels(arrays[0])
        flags = [list(map(cells.as_number, cells.labels(each).tolist())) for each in arrays]
        hot = cells.hot_columns(np.array(flags, dtype=float).T)
    return np.array(names.shortest_names(columns), dtype=object).take(hot)


def parse_flags(table: Table, rows: pa.Table, columns: Sequence[str], start: int = 0) -> Floats:
    """Return the (n, L) targets of a multi-label file as 1, 0, -1 or NaN.

    The caller decides whether -1 means "no" or "unknown", because that depends on all the rows.
    """
    parts = []
    for batch in filter(len, rows.select(columns).to_batches()):
        with table.locating(columns, start):
            parts.append(checked_flags(cells.flag_cells(batch.columns)))
        start += len(batch)
    return np.concat(parts)


def read_segments(found: dict[str, str], table: Table, rows: pa.Table) -> dict[str, NDArray[Any]]:
    """Return the (n,) text values of each column, such as region, by which rows are grouped."""
    segments = {}
    for given, name in found.items():
        title = name.removeprefix("by_") if len(name) == len(f"by_{given}") else name
        with table.locating([name]):
            text = cells.text(rows[name].combine_chunks()).fill_null("")
        # A segment's name must not depend on the file's format, so 7.0 is written as 7.
        text = pc.replace_substring_regex(text, r"^(-?\d+)\.0+$", r"\1")
        is_blank = pc.is_in(text, pa.array(["", "nan", "NaN"]))
        segments[title] = cells.as_objects(pc.if_else(is_blank, "(missing)", text))
    return segments


def check_label_count(count: int, column: str) -> None:
    """Raise InputError if a label column has more distinct values than the limit allows."""
    Maximum.LABELS.check(count, f" Does the column {column!r} hold ids or measurements?")


def only_label_column(found: Sequence[Column]) -> str:
    """Return the name of the only column that could hold the labels, or raise to ask the user."""
    if len(found) != 1:
        among = short_list(names_of(found))
        raise ReadFault(f"Use {LABEL_COLUMN} to say which of {among} holds the labels.")
    return found[0].name


class LabelFile:
    """An open file that holds the true labels for the rows of a separate score file."""

    def __init__(self, path: Path, survey: Survey, limit: Limit, by: Sequence[str]) -> None:
        scores, options = survey.table, survey.options
        self.path, self._scores, self._options = path, scores, options
        with in_file(path):
            table = open_table(path, limit, options.encoding)
            self.table = table = with_token_labels(table, scores)
            self._columns = describe_columns(table)
            alone = replace(survey, table=table, columns=self._columns)
            self._features = alone.feature_columns
            self.by, self._apart = alone.segment_columns(by), alone.sampling.apart
        #: The columns that the score file lacks, which may hold weights, groups or times.
        self.others = [x for x in self._columns if not matching_column(x.name, survey.columns)]
        place = table.place
        table.place = lambda row: f"{place(row)} of {path}"
        own = {names.key(name): name for name in table.names if table.named and scores.named}
        # An index that pandas wrote is no id, because it may start from 0 again in each file.
        given = options.id_columns
        ids = [x for x in scores.names if (names.is_id(x) or x in given) and not names.is_index(x)]
        # A label file with one outcome for each group is joined by the group, as a last choice.
        groups = [x for x in scores.names if names_a_subject(x) or x == options.group_column]
        ids = [x for x in dict.fromkeys(ids + groups) if names.key(x) in own.keys() - _LABEL_NAMES]
        ids.sort(key=lambda name: (name not in given, names.key(name) != "id", name in groups))
        #: The name of the shared id column in each file. Both lists are empty if there is none.
        self.id_in_scores, self.id_in_labels = ids[:1], [own[names.key(x)] for x in ids[:1]]

    def candidates(self) -> list[Column]:
        """Return the label column that the user named, or else the columns without another role."""
        with in_file(self.path):
            if given := self._options.label_column:
                return [find_column(given, self._columns, LABEL_COLUMN)]
        return [each for each in self._free() if each.key in _LABEL_NAMES or not each.is_id]

    def _free(self) -> list[Column]:
        free = without(self._columns, [*self.by.values(), *self._features])
        has_others = any(not each.is_id for each in without(free, self._apart))
        return without(free, self._apart) if has_others else free

    def label_columns(self, flags_of: Sequence[Any] | None) -> list[str]:
        """Return a label file's label column, or its 0/1 column for each name in `flags_of`."""
        free = self._free() if flags_of is not None else self.candidates()
        with in_file(self.path):
            if flags_of is None:
                return [only_label_column([x for x in free if x.key in _LABEL_NAMES] or free)]
            found = flag_columns(free, flags_of, self._options) if free[1:] else names_of(free)
            if not found or None in found:
                raise InputError(f"The file needs a column for each of {short_list(flags_of)}.")
        return list(map(str, found))

    def order(self, scored: pa.Table, labelled: pa.Table, count: int) -> Indices | slice:
        """Return, for each of `count` rows of scores, the matching row of the label file."""
        if not self.id_in_scores:
            if (own := len(labelled)) == count:
                return slice(None)
            has_header = own == count + 1
            hint = " If its first line is a header, call the column label." if has_header else ""
            raise InputError(f"The score file has {count} rows, but {self.path} has {own}.{hint}")
        with self._scores.locating(self.id_in_scores):
            wanted = parse_ids(scored[self.id_in_scores[0]])
            with self.table.locating(self.id_in_labels):
                if wanted == (given := parse_ids(labelled[self.id_in_labels[0]])):
                    return slice(None)
                refuse_rounded_ids(given)
            refuse_rounded_ids(wanted)
        order = match_ids(wanted, given, self.id_in_scores[0], self.path)
        self._scores.notes.append("Matched the labels to the rows by their ids.")
        return order
