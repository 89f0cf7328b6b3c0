"""A batch from production: ids, with scores, with labels, or with both."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from calibayes.errors import BadRow, InputError
from calibayes.predictions import Floats, Indices, Reference, short_list, to_logits
from calibayes.scorefiles import cells, names
from calibayes.scorefiles.agreement import (
    ReferenceColumns,
    agreeing_options,
    has_scores,
    may_have_lost_scores,
)
from calibayes.scorefiles.classes import Classes, parse_names
from calibayes.scorefiles.columns import Column, describe_columns, find_column, names_of
from calibayes.scorefiles.faults import ID_COLUMNS, ReadFault, in_file
from calibayes.scorefiles.ids import parse_ids, refuse_rounded_ids
from calibayes.scorefiles.labels import check_label_count, only_label_column
from calibayes.scorefiles.named_columns import with_class_columns
from calibayes.scorefiles.options import ReadOptions
from calibayes.scorefiles.reader import ScoreFile
from calibayes.scorefiles.tables import Limit, open_table

NO_LABEL = -1

_LIMIT = Limit(200_000_000, "Split it into smaller files.")
_NO_LABEL_YET = ("", "nan", "na", "n/a", "<na>", "null", "none", "-1", "-1.0")


class ProductionBatch(NamedTuple):
    ids: list[str]
    logits: Floats | None  # None for a file of labels alone
    labels: Indices  # column numbers, or NO_LABEL
    may_lack_scores: bool = False  # it may be no file of labels, but a batch that lost its scores


def read_batch(
    path: Path, options: ReadOptions, like: Reference, expected: ReferenceColumns | None = None
) -> ProductionBatch:
    expected = expected or ReferenceColumns()
    with in_file(path):
        table = with_class_columns(open_table(path, _LIMIT, options.encoding), options.columns)
        columns = describe_columns(table)
        id_column, label_column = _id_column(columns, options), _label_column(columns, options)
        kept = [name for name in table.names if name in (id_column, label_column)]
        others = [each for each in columns if each.name not in kept]
        is_scored = has_scores(others, options, like, expected, has_labels=bool(label_column))
        if not is_scored and not label_column:
            raise InputError(f"It has neither scores nor labels, among {short_list(table.names)}.")
        _LIMIT.check(table.rows * len(like.classes))
        if is_scored:
            own = {"id_columns": (*options.id_columns, id_column), "label_column": label_column}
            options = options.model_copy(update=own)
            options = agreeing_options(table, columns, options, like, expected)

    logits, classes, rows = None, Classes.in_order(like.classes), None
    if is_scored:
        file = ScoreFile(path, options, like=like, table=table)
        kind, batches = file.stream()
        scores, parts = zip(*((b.scores, b.others.select(kept)) for b in batches), strict=True)
        logits, rows = to_logits(np.concatenate(scores), kind), pa.Table.from_batches(parts)
        classes = file.classes()
    elif options.classes:
        classes = Classes.unnamed(len(like.classes)).renamed_to(parse_names(options.classes))
        classes = classes.like(like.classes, like.name)
    with in_file(path):
        rows = table.read(kept) if rows is None else rows
        with table.locating([id_column]):
            refuse_rounded_ids(ids := parse_ids(rows[id_column]))
        if not label_column:
            return ProductionBatch(ids, logits, np.full(len(ids), NO_LABEL))
        check_label_count(cells.count_distinct(rows[label_column]), label_column)
        with table.locating([label_column]):
            labels = _labels(rows[label_column].combine_chunks(), classes, options.first_label)
    is_doubtful = not is_scored and may_have_lost_scores(others, expected)
    return ProductionBatch(ids, logits, labels, is_doubtful)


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


def _labels(column: pa.Array, classes: Classes, first: int | None) -> Indices:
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
