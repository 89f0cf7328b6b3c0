"""A batch from production: ids, with scores, with labels, or with both."""

from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from calibayes._errors import BadRow, InputError
from calibayes.files import cells, names
from calibayes.files.classes import Classes, typed
from calibayes.files.columns import resolve
from calibayes.files.options import ReadOptions
from calibayes.files.places import naming, placing
from calibayes.files.scores import ScoreFile
from calibayes.files.tables import Limit, Table, open_table
from calibayes.predictions import Floats, Indices, Reference, brief, to_logits

NO_LABEL = -1

_LIMIT = Limit(200_000_000)
_NO_LABEL_YET = ("", "nan", "na", "n/a", "<na>", "null", "none", "-1", "-1.0")


class Batch(NamedTuple):
    ids: list[str]
    logits: Floats | None  # None for a file of labels alone
    labels: Indices  # column numbers, or NO_LABEL


def read_batch(path: Path, options: ReadOptions, like: Reference) -> Batch:
    with naming(path):
        table = open_table(path, _LIMIT)
        columns = table.head.schema.names
        id_column, label_column = _id_column(table, options), _label_column(columns, options)
        others = [name for name in columns if name not in (id_column, label_column)]
        has_scores = _has_scores(table, others, options, like, bool(label_column))
        if not has_scores and not label_column:
            raise InputError(f"It has neither scores nor labels, among {brief(columns)}.")
        _LIMIT.check(table.rows * len(like.classes))
        with placing(table, 0, [id_column]):
            ids = _ids(_column(table, id_column))

    logits, classes = None, Classes.in_order(like.classes)
    if has_scores:
        own = {"id_columns": (*options.id_columns, id_column), "label_column": label_column}
        file = ScoreFile(path, options.model_copy(update=own), like=like, limit=_LIMIT)
        kind, batches = file.stream()
        logits = to_logits(np.concatenate([each.scores for each in batches]), kind)
        classes = file.classes()
    elif options.classes:
        classes = Classes.unnamed(len(like.classes)).called(typed(options.classes))
        classes = classes.like(like.classes, like.name)
    labels = np.full(len(ids), NO_LABEL)
    if label_column:
        with naming(path), placing(table, 0, [label_column]):
            labels = _labels(_column(table, label_column), classes, options.first_label)
    return Batch(ids, logits, labels)


def _has_scores(
    table: Table, columns: list[str], options: ReadOptions, like: Reference, has_labels: bool
) -> bool:
    """Beside labels, a number or two may be weights or times, unless their names say otherwise."""
    held = {name: cells.content_of(table.head[name]) for name in columns}
    numeric = [name for name in held if held[name] not in ("text", "nothing")]
    known = {*names.SCORES, *map(names.key, like.classes)}
    return any(
        not has_labels
        or len(numeric) > 2
        or held[name] == "lists"
        or names.key(name) in known
        or names.class_in(name) != name
        or any(fnmatchcase(name, pattern) for pattern in options.columns)
        for name in numeric
    )


def _id_column(table: Table, options: ReadOptions) -> str:
    columns = table.head.schema.names
    if options.id_columns:
        return resolve(options.id_columns[0], columns, "--id-column")
    # An index that pandas wrote starts again in every file.
    found = [name for name in columns if names.is_id(name) and not names.is_index(name)]
    found = [name for name in found if names.key(name) not in names.LABELS | names.MAYBE_LABELS]
    found = [name for name in found if names.key(name) in ("id", "ids")] or found
    if len(found) != 1:
        raise InputError(
            f"It needs one column of ids, so that each row counts once, and has {brief(columns)}. "
            "Call it id, or name it with --id-column."
        )
    return str(found[0])


def _label_column(columns: list[str], options: ReadOptions) -> str | None:
    given = {names.key(options.label_column)} if options.label_column else None
    for usual in [given] if given else [names.LABELS, names.MAYBE_LABELS]:
        if len(found := [name for name in columns if names.key(name) in usual]) > 1:
            raise InputError(f"Say with --label-column which of {brief(found)} has the labels.")
        if found:
            return found[0]
    return None


def _column(table: Table, name: str) -> pa.Array:
    return pa.concat_arrays([batch[name] for batch in table.batches()])


def _ids(column: pa.Array) -> list[str]:
    """As text, so that 7, 7.0 and "7" are one id in files of any format."""
    ids = []
    for row, cell in enumerate(column.to_pylist()):
        text = (cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)).strip()
        if cell is None or text in ("", "nan"):
            raise BadRow("An id cannot be missing", row, None)
        ids.append(text.removesuffix(".0") if names.is_whole(text) else text)
    return ids


def _labels(column: pa.Array, classes: Classes, first: int | None) -> Indices:
    gaps = set(_NO_LABEL_YET) - {str(name).lower() for name in classes.names}
    is_there = [x is not None and str(x).strip().lower() not in gaps for x in column.to_pylist()]
    rows, labels = np.flatnonzero(is_there), np.full(len(column), NO_LABEL)
    try:
        if len(rows):
            labels[rows] = classes.columns_of(cells.labels(column.take(rows)), first)[0]
    except BadRow as error:
        rule, row, *rest = error.args
        raise BadRow(rule, int(rows[row]), *rest) from None
    return labels
