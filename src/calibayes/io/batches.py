"""A batch from production: ids, with scores, with labels, or with both."""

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

#: What a file's end shows of its last row. "unterminated" is a score with no newline after it, and
#: "doubtful" a cell with none that is also shorter than it should be.
Ending: TypeAlias = Literal["whole", "unterminated", "doubtful"]

LIMIT = Limit(200_000_000, "Split it into smaller files.")
_NO_LABEL_YET = ("", "nan", "na", "n/a", "<na>", "null", "none", "-1", "-1.0")


class ProductionBatch(NamedTuple):
    ids: list[str]
    logits: Floats | None  # None for a file of labels alone
    labels: Indices  # column numbers, or NO_LABEL
    may_lack_scores: bool = False  # it may be no file of labels, but a batch that lost its scores
    ending: Ending = "whole"


def read_batch(
    path: Path, options: ReadOptions, like: Reference, expected: ReferenceColumns | None = None
) -> ProductionBatch:
    """Read all rows of a batch, or raise for the first bad one."""
    return BatchFile(path, options, like, expected).read()


class BatchFile:
    """An open batch whose columns agree with the reference's. `table` replaces the file's rows."""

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
                raise InputError(f"It has neither scores nor labels, among {given}.")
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
        """Return the parser of the score columns, or None for a file of labels alone."""
        if not self._is_scored:
            return None
        roles = assign_roles(
            self.table, self._columns, self.options, self.like.classes.tolist(), ()
        )
        return ScoreValues(self.table, roles, self.options, self.like)

    def classes(self) -> Classes:
        if self._is_scored:
            return self._score_file.classes()
        if not (given := self.options.classes):
            return Classes.in_order(self.like.classes)
        classes = Classes.unnamed(len(self.like.classes)).renamed_to(parse_names(given))
        return classes.like(self.like.classes, self.like.name)

    def read(self) -> ProductionBatch:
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
    # An index that pandas wrote starts again in every file.
    found = [each for each in columns if each.is_id and not names.is_index(each.name)]
    found = [each for each in found if each.key not in names.LABELS | names.MAYBE_LABELS]
    found = [each for each in found if each.key in ("id", "ids")] or found
    if len(found) != 1:
        given = short_list(names_of(columns))
        lack = f"It needs one column of ids, so that each row counts once, and has {given}."
        raise ReadFault(f"{lack} Call it id, or name it with ", ID_COLUMNS, ".")
    return found[0].name


def _label_column(columns: list[Column], options: ReadOptions) -> str | None:
    given = {names.key(options.label_column)} if options.label_column else None
    for usual in [given] if given else [names.LABELS, names.MAYBE_LABELS]:
        if found := [each for each in columns if each.key in usual]:
            return only_label_column(found)
    return None


def parse_batch_labels(column: pa.Array, classes: Classes, first: int | None) -> Indices:
    """Return each row's class, or NO_LABEL where the label has not come yet."""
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
