"""Reading a monitor's batch file, which has an id for each row, with scores, labels or both."""

from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from calibayes.data.arrays import Floats, Indices, to_logits
from calibayes.data.containers import short_list
from calibayes.data.rows import Reference
from calibayes.errors import BadRow, InputError
from calibayes.io import cells, names
from calibayes.io.agreement import (
    ReferenceColumns,
    agreeing_options,
    has_scores,
    may_have_lost_scores,
)
from calibayes.io.classes import Classes, parse_names
from calibayes.io.columns import Column, describe_columns, find_column, names_of
from calibayes.io.faults import ID_COLUMNS, ReadFault, in_file
from calibayes.io.ids import parse_ids, refuse_rounded_ids
from calibayes.io.labels import check_label_count, only_label_column
from calibayes.io.named_columns import with_class_columns
from calibayes.io.options import ReadOptions
from calibayes.io.reader import ScoreFile
from calibayes.io.roles import assign_roles
from calibayes.io.tables import Limit, Table, open_table
from calibayes.io.values import ScoreValues

NO_LABEL = -1

#: Whether a file's last row may be truncated. It is "unterminated" if no newline follows its last
#: score, and "doubtful" if the newline is missing and its last cell is also unusually short.
Ending: TypeAlias = Literal["whole", "unterminated", "doubtful"]

LIMIT = Limit(200_000_000, "Split the batch into smaller files.")
_NO_LABEL_YET = ("", "nan", "na", "n/a", "<na>", "null", "none", "-1", "-1.0")


class ProductionBatch(NamedTuple):
    """The ids, logits and labels of the rows in one batch file of a monitor."""

    ids: list[str]
    logits: Floats | None  # This is None for a file that contains only labels.
    labels: Indices  # Each row's class index, or NO_LABEL if its label is not known yet.
    may_lack_scores: bool = False  # True if the score columns may have been lost in the export.
    ending: Ending = "whole"


def read_batch(
    path: Path, options: ReadOptions, like: Reference, expected: ReferenceColumns | None = None
) -> ProductionBatch:
    """Read all rows of a batch file, or raise InputError for the first invalid row."""
    return BatchFile(path, options, like, expected).read()


class BatchFile:
    """An open batch file whose columns have been checked against the monitor's reference file.

    If a `table` is given, its rows are read instead of the file at `path`.
    """

    def __init__(
        self,
        path: Path,
        options: ReadOptions,
        like: Reference,
        expected: ReferenceColumns | None = None,
        table: Table | None = None,
    ) -> None:
        expected = expected or ReferenceColumns()
        with in_file(path):
            table = table or open_table(path, LIMIT, options.encoding)
            table = with_class_columns(table, options.columns)
            columns = describe_columns(table)
            id_column, label_column = _id_column(columns, options), _label_column(columns, options)
            others = [each for each in columns if each.name not in (id_column, label_column)]
            is_scored = has_scores(others, options, like, expected, has_labels=bool(label_column))
            if not is_scored and not label_column:
                given = short_list(table.names)
                raise InputError(f"The batch has neither scores nor labels. It has: {given}.")
            LIMIT.check(table.rows * len(like.classes))
            if is_scored:
                own = {"id_columns": (*options.id_columns, id_column), "label_column": label_column}
                options = options.model_copy(update=own)
                options = agreeing_options(table, columns, options, like, expected)
        self.table, self.options, self.like = table, options, like
        self.id_column, self.label_column = id_column, label_column
        self._path, self._columns, self._is_scored = path, columns, is_scored
        self._may_lack_scores = not is_scored and may_have_lost_scores(others, expected)

    def score_values(self) -> ScoreValues | None:
        """Return the parser of the score columns, or None if the file has only labels."""
        if not self._is_scored:
            return None
        roles = assign_roles(
            self.table, self._columns, self.options, self.like.classes.tolist(), ()
        )
        return ScoreValues(self.table, roles, self.options, self.like)

    def classes(self) -> Classes:
        """Return the batch's classes, matched to those of the reference file."""
        if self._is_scored:
            return self._score_file.classes()
        if not (given := self.options.classes):
            return Classes.in_order(self.like.classes)
        classes = Classes.unnamed(len(self.like.classes)).renamed_to(parse_names(given))
        return classes.like(self.like.classes, self.like.name)

    def read(self) -> ProductionBatch:
        """Read the ids, logits and labels of all rows, or raise for the first invalid row."""
        table, label_column, logits, rows = self.table, self.label_column, None, None
        kept = [name for name in table.names if name in (self.id_column, label_column)]
        if self._is_scored:
            kind, batches = self._score_file.stream()
            scores, parts = zip(*((b.scores, b.others.select(kept)) for b in batches), strict=True)
            logits, rows = to_logits(np.concatenate(scores), kind), pa.Table.from_batches(parts)
        classes = self.classes()
        with in_file(self._path):
            rows = table.read(kept) if rows is None else rows
            with table.locating([self.id_column]):
                refuse_rounded_ids(ids := parse_ids(rows[self.id_column]))
            if not label_column:
                return ProductionBatch(ids, logits, np.full(len(ids), NO_LABEL))
            check_label_count(cells.count_distinct(rows[label_column]), label_column)
            with table.locating([label_column]):
                column = rows[label_column].combine_chunks()
                labels = parse_batch_labels(column, classes, self.options.first_label)
        return ProductionBatch(ids, logits, labels, self._may_lack_scores)

    @cached_property
    def _score_file(self) -> ScoreFile:
        return ScoreFile(self._path, self.options, like=self.like, table=self.table)


def _id_column(columns: list[Column], options: ReadOptions) -> str:
    if options.id_columns:
        return find_column(options.id_columns[0], columns, ID_COLUMNS).name
    # A pandas index cannot serve as the id, because it restarts at 0 in every file.
    found = [each for each in columns if each.is_id and not names.is_index(each.name)]
    found = [each for each in found if each.key not in names.LABELS | names.MAYBE_LABELS]
    found = [each for each in found if each.key in ("id", "ids")] or found
    if len(found) != 1:
        given = short_list(names_of(columns))
        lack = f"The batch needs one id column, so that no row counts twice. It has: {given}."
        raise ReadFault(f"{lack} Call the column id, or give its name with ", ID_COLUMNS, ".")
    return found[0].name


def _label_column(columns: list[Column], options: ReadOptions) -> str | None:
    given = {names.key(options.label_column)} if options.label_column else None
    for usual in [given] if given else [names.LABELS, names.MAYBE_LABELS]:
        if found := [each for each in columns if each.key in usual]:
            return only_label_column(found)
    return None


def parse_batch_labels(column: pa.Array, classes: Classes, first: int | None) -> Indices:
    """Return each row's class index, or NO_LABEL if its label has not arrived yet."""
    keys = set(map(cells.label_key, classes.names.tolist()))
    gaps = {each for each in _NO_LABEL_YET if cells.label_key(each) not in keys}
    is_there = [
        x is not None and str(x).strip().lower() not in gaps for x in cells.in_python(column)
    ]
    rows, labels = np.flatnonzero(is_there), np.full(len(column), NO_LABEL)
    try:
        if len(rows):
            labels[rows] = classes.columns_of(cells.labels(column.take(rows)), first)[0]
    except BadRow as error:
        rule, row, *rest = error.args
        raise BadRow(rule, int(rows[row]), *rest) from None
    return labels
