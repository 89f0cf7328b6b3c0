"""Converting a table with a row for each sequence or image into a row for each token or pixel."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calibayes.data.arrays import Indices
from calibayes.data.containers import refuse_rows
from calibayes.data.layout import IGNORED, Layout
from calibayes.data.misalignment import refuse_misaligned_labels
from calibayes.errors import BadRow, InputError
from calibayes.io import cells, names
from calibayes.io.tables.table import Table

SEQUENCE, POSITION = "sequence", "position"

_NESTED_NUMBERS = r"^\s*\[\s*\[\s*[-\d]"
_OUTPUTS = {*names.SCORES, *names.PREDICTED}
_LABELS = names.LABELS | names.MAYBE_LABELS | {"ner_tags", "tags"}
_SAMPLE_ROWS = 20
_MUST_BE_A_LIST = "Each cell must hold a list of values of one type"


def with_token_rows(table: Table) -> Table:
    """Return a table with a row for each token, if each of its rows holds a list of score lists.

    Lists with an item for each token are split too, and single values are repeated. The columns
    `SEQUENCE` and `POSITION` say where a token came from. Any other table is returned as it is.
    """
    head = table.head
    scores = [x for x in table.names if names.key(x) in _OUTPUTS and _is_nested(head[x])]
    if not scores:
        is_output = {SEQUENCE, POSITION, "predicted", "uncertainty"} <= set(table.names)
        return replace(table, sequences=SEQUENCE) if is_output else table
    with table.locating(scores[:1]):
        counts = _lengths(_as_lists(head[scores[0]][:_SAMPLE_ROWS]))
    split = [x for x in table.names if x in scores or _has_lengths(head[x], counts)]
    labels = [x for x in table.names if names.key(x) in _LABELS and x not in scores]
    lists = [x for x in labels if _holds_lists(head[x])]
    if labels and not lists and counts.max() > 1 and head[labels[0]].null_count < len(head):
        raise InputError(
            f"Each row of {scores[0]!r} holds several lists of scores, as for the tokens of a "
            f"text, so each row of {labels[0]!r} needs a list with a label for each. For one label "
            "per row, the scores must have the shape (rows, classes)."
        )
    tokens = _split(table, list(dict.fromkeys([*scores, *split, *lists])), is_scored=True)
    if len(lists) == 1:
        _check_alignment(tokens.head, scores[0], lists[0])
    tokens.notes.append("Read each token or pixel as a row.")
    return replace(tokens, sequences=SEQUENCE)


def with_token_labels(table: Table, scores: Table) -> Table:
    """Return a table of labels with a row for each token, if the table of `scores` has too."""
    lists = [name for name in table.names if _holds_lists(table.head[name])]
    lists = [name for name in lists if names.key(name) in _LABELS] or lists
    if not scores.sequences or not lists:
        return table
    return _split(table, lists[:1], is_scored=False)


def _split(table: Table, lists: Sequence[str], is_scored: bool) -> Table:
    """Return a table with a row for each item in the first of the `lists`."""
    single = [name for name in table.names if not _holds_lists(table.head[name])]
    kept = [name for name in table.names if name in lists or name in single]
    ids = [x for x in single if names.key(x) in names.IDS and not names.is_index(x)]
    ids = [x for x in ids if not pa.types.is_nested(table.head[x].type)]
    ids.sort(key=lambda name: names.key(name) != "id")

    def batches() -> Iterator[pa.RecordBatch]:
        for start, batch in table.numbered():
            columns, counts = {}, None
            for name in lists:
                with table.locating([name], start):
                    found = _lengths(column := _as_lists(batch[name]))
                    counts = found if counts is None else counts
                    rule = f"A list must have as many items as the list in {lists[0]!r}"
                    refuse_rows(found != counts, found, rule, f" Pad the labels with {IGNORED}.")
                columns[name] = column.flatten()
            rows = np.repeat(np.arange(len(batch)), found)
            positions = pa.array(np.arange(len(rows)) - (found.cumsum() - found)[rows])
            columns = {x: columns[x] if x in lists else batch[x].take(rows) for x in kept}
            where = {SEQUENCE: pa.array(start + rows), POSITION: positions}
            if ids and not {SEQUENCE, POSITION} <= set(lists):  # Each token needs an id of its own.
                where[SEQUENCE] = cells.text(columns[ids[0]])
                parts = where[SEQUENCE], cells.text(positions), ":"
                columns[ids[0]] = pc.binary_join_element_wise(*parts)
            if is_scored and not {SEQUENCE, POSITION} <= set(lists):
                columns = where | {f"input_{x}" if x in where else x: columns[x] for x in kept}
            yield from filter(len, [pa.record_batch(columns)])

    def place(row: int) -> str:
        counts = (x for batch in table.batches() for x in _lengths(_as_lists(batch[lists[0]])))
        places = ((at, position) for at, count in enumerate(counts) for position in range(count))
        at, position = next(islice(places, row, None))
        return f"position {position} of {table.place(at)}"

    mean = _lengths(_as_lists(table.head[lists[0]][:_SAMPLE_ROWS])).mean()
    return replace(table, batches=batches, rows=round(table.rows * mean), place=place)


def _check_alignment(head: pa.RecordBatch, scores: str, labels: str) -> None:
    """Refuse labels that belong to the next position, as those of a causal language model do."""
    if not pa.types.is_integer(head[labels].type) or head[labels].null_count:
        return
    try:
        matrix = cells.numbers(head[scores])
    except InputError:  # Reading the rows reports the bad cell with its position.
        return
    starts = np.flatnonzero(head[POSITION].to_numpy() == 0)
    layout = Layout([(count,) for count in np.diff(starts, append=len(head)).tolist()])
    if ((given := head[labels].to_numpy()) != IGNORED).any():
        refuse_misaligned_labels(layout, matrix, given, None)


def _is_nested(column: pa.Array) -> bool:
    """Return whether a column holds lists of lists of numbers, which may be written as JSON."""
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        return bool(pc.any(pc.match_substring_regex(column[:3], _NESTED_NUMBERS)).as_py())
    inner = getattr(getattr(column.type, "value_type", None), "value_type", None)
    return inner is not None and bool(pa.types.is_floating(inner) or pa.types.is_integer(inner))


def _holds_lists(column: pa.Array) -> bool:
    try:
        return bool(_lengths(_as_lists(column[:_SAMPLE_ROWS])).any())
    except BadRow:
        return False


def _has_lengths(column: pa.Array, counts: Indices) -> bool:
    return _holds_lists(column) and np.array_equal(
        _lengths(_as_lists(column[:_SAMPLE_ROWS])), counts
    )


def _lengths(lists: pa.Array) -> Indices:
    return np.asarray(pc.list_value_length(lists).fill_null(0).to_numpy(), np.int64)


def _as_lists(column: pa.Array) -> pa.Array:
    """Return a column of lists, which is parsed from JSON if it holds text."""
    if cells.is_list(column):
        return column
    rows = [_parse_list(cell, row) for row, cell in enumerate(cells.in_python(column))]
    try:
        kinds = [pa.schema({"list": kind}) for kind in {each.type for each in rows}]
        kind = pa.unify_schemas(kinds, promote_options="permissive").types[0]
        return pa.concat_arrays([pa.array([each]).cast(kind) for each in rows])
    except pa.ArrowException:
        row = next((row for row, each in enumerate(rows) if each.type != rows[0].type), 0)
        raise BadRow(_MUST_BE_A_LIST, row, column[row].as_py()) from None


def _parse_list(cell: object, row: int) -> pa.Scalar:
    if isinstance(cell, str) and cell.lstrip().startswith("["):
        with suppress(ValueError, TypeError, OverflowError, RecursionError):
            return pa.scalar(json.loads(cell))
    raise BadRow(_MUST_BE_A_LIST, row, cell)
