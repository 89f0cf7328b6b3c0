"""Masking the options that a row lacks, in a table whose rows differ in their number of options.

A short list, or empty cells at the end of a row, may also be a lost score. Such rows are therefore
accepted only if they are common, or if the file or the fitted model says that the options vary.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa

from calibayes.data.arrays import MASKED_PROBABILITY, Floats, Indices
from calibayes.data.containers import refuse_rows
from calibayes.data.rows import Reference
from calibayes.data.score_kinds import MAX_PROBABILITY, sums_to_one
from calibayes.errors import InputError
from calibayes.io import cells, names
from calibayes.io.answer_names import says_how_sure, says_right
from calibayes.io.limits import Maximum
from calibayes.io.option_columns import (
    OPTION_WORDS,
    continued,
    count_cells,
    find_option_columns,
    read_padded,
    with_nan,
)
from calibayes.io.options import ReadOptions
from calibayes.io.tables import Table

_MIN_OPTIONS = 2
_MIN_SHORT_ROWS, _MIN_SHORT_SHARE = 3, 0.02
_SHORT_ROWS_PER_GAP = 5  # Lost scores would leave at least as many gaps inside the rows.
_COUNTS = re.compile(r"(n|num|number_of)_?(options|choices)")


def with_masked_options(table: Table, options: ReadOptions, like: Reference | None) -> Table:
    """Return the table with equally many scores in each row, if its rows differ in their options.

    Any other table is returned as it is.
    """
    if table.is_masked or table.predicted or table.sequences or not table.named:
        return table
    if not (scores := find_option_columns(table, options.columns)):
        return table
    if not (like or options.columns or table.scores) and _holds_answers(table, scores, options):
        return table
    counts = _column_of_counts(table, scores)
    is_stated = table.has_options or counts or OPTION_WORDS.search(scores[0])
    is_expected = is_stated or (like and like.has_varying_options)
    # If the model was fitted on full rows, a short list lacks options, but an empty cell is damage.
    is_possible = not like or len(scores) == 1
    if not (is_expected or (is_possible and _options_vary(table.head, scores))):
        return table
    if not (width := len(like.classes) if like else len(options.classes)):
        for start, batch in table.numbered() if len(scores) == 1 else [(0, table.head)]:
            with table.locating(scores, start):
                width = max(width, int(count_cells(batch, scores).max()))
    Maximum.CLASSES.check(width)
    if len(scores) > width or (width <= _MIN_OPTIONS and not table.has_options):
        return table
    return _masked(table, scores, counts, width, options)


def _masked(
    table: Table, scores: list[str], counts: str | None, width: int, options: ReadOptions
) -> Table:
    padded = scores if len(scores) == 1 else continued(scores, width)

    def batches() -> Iterator[pa.RecordBatch]:
        for start, batch in table.numbered():
            with table.locating(scores, start):
                lengths = _lengths(matrix := read_padded(batch, scores, width))
            if counts:
                with table.locating([counts], start):
                    lengths = _checked_counts(batch[counts], width)
            if not table.has_options:  # Validation refuses the NaN of a row with a single score.
                lengths = np.maximum(lengths, _MIN_OPTIONS)
            if (is_missing := np.arange(width) >= lengths[:, None]).any():
                table.notes.append("Masked the missing options of the rows that have fewer.")
            matrix[is_missing] = 0
            are_shares = options.scores != "logits" and _are_shares(matrix)
            matrix[is_missing] = MASKED_PROBABILITY if are_shares else -np.inf
            new = [pa.FixedSizeListArray.from_arrays(matrix.ravel(), width)]
            new = new if len(scores) == 1 else list(map(pa.array, matrix.T.copy()))
            columns = dict(zip(table.names, batch.columns, strict=True))
            yield pa.record_batch(columns | dict(zip(padded, new, strict=True)))

    return replace(table, batches=batches, scores=padded, is_masked=True)


def _holds_answers(table: Table, scores: list[str], options: ReadOptions) -> bool:
    """Return whether a table has a confidence per answer, beside lists that may be its tokens'."""
    others = set(table.names).difference(scores)
    labels = {*names.LABELS, *names.MAYBE_LABELS, names.key(options.label_column)}
    has_classes = any(names.key(x) in labels and not says_right(x) for x in others)
    are_tokens = len(scores) == 1 and says_how_sure(scores[0])
    return any(map(says_how_sure, others)) and (are_tokens or not has_classes)


def _lengths(matrix: Floats) -> Indices:
    """Return the number of cells in each row, up to and including its last score."""
    return np.asarray((~np.isnan(matrix) * np.arange(1, matrix.shape[1] + 1)).max(1, initial=0))


def _options_vary(head: pa.RecordBatch, scores: list[str]) -> bool:
    """Return whether too many rows end early, and too few have gaps, for scores to be lost."""
    try:
        if len(scores) > 1 and not np.isnan(cells.numbers(with_nan(head[scores[-1]]), 1)).any():
            return False
        lengths = _lengths(matrix := read_padded(head, scores, None))
    except InputError:  # Reading the rows reports the bad cell with its line number.
        return False
    has_gap = (np.isnan(matrix).sum(axis=1) > matrix.shape[1] - lengths) | (lengths < _MIN_OPTIONS)
    needed = _MIN_SHORT_ROWS, _MIN_SHORT_SHARE * len(head), _SHORT_ROWS_PER_GAP * has_gap.sum()
    return bool(np.sum((lengths < matrix.shape[1]) & ~has_gap) >= max(needed))


def _column_of_counts(table: Table, scores: list[str]) -> str | None:
    """Return a column such as n_options, if the cells beyond its counts all hold one filler."""
    for name in (each for each in table.names if _COUNTS.fullmatch(names.key(each))):
        with suppress(InputError):
            width = (matrix := read_padded(table.head, scores, None)).shape[1]
            is_beyond = np.arange(width) >= _checked_counts(table.head[name], width)[:, None]
            if len(np.unique(matrix[is_beyond])) <= 1:
                return name
    return None


def _checked_counts(column: pa.Array, width: int) -> Indices:
    counts = cells.quantities(column, "number of options")
    rule = f"A number of options must be a whole number from {_MIN_OPTIONS} to {width}"
    refuse_rows(~np.isin(counts, np.arange(_MIN_OPTIONS, width + 1)), counts, rule)
    return counts.astype(np.int64)


def _are_shares(matrix: Floats) -> bool:
    """Return whether most rows could be probabilities or percentages."""
    with np.errstate(invalid="ignore"):
        is_small = (matrix.max(axis=1) <= MAX_PROBABILITY) | sums_to_one(matrix, 100)
    return bool(np.mean(is_small & (matrix.min(axis=1) >= 0)) > 0.5)
