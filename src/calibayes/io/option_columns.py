"""Finding and parsing the score columns of a table whose rows may differ in their options.

Options are identified by their position, so their scores are one list in each row, or a series of
columns with numbers or letters, such as logit_0 and logit_1, or A and B.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from fnmatch import fnmatchcase

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calibayes.data.arrays import Floats, Indices
from calibayes.data.containers import refuse_rows
from calibayes.errors import BadRow, InputError
from calibayes.io import cells, names, vectors
from calibayes.io.faults import CLASSES
from calibayes.io.tables import Table

OPTION_WORDS = re.compile("(option|choice)s?", re.IGNORECASE)

_MARKED = re.compile(r"(.*)((?<!\d)\d{1,6}|(?<![a-z])[a-z])([\W_].*)?", re.IGNORECASE)
_FIRST_MARKS = 0, 1, ord("a"), ord("A")
_STEMS = {"", *names.SCORES, "ll", "lls", "loglik", "loglikelihood", "log_likelihood"}
_STEMS |= {"loglikelihoods", "log_likelihoods"}
_MAX_PADDING, _MIN_CELLS = 100, 2**24  # Padding may multiply the size of a batch by this factor.


def find_option_columns(table: Table, chosen: Sequence[str]) -> list[str]:
    """Return a table's only list of scores or only series of score columns, or else nothing.

    `chosen` are the user's names or patterns of the score columns.
    """
    given, head = table.scores or chosen, table.head
    exact, wild = set(given), set(given).difference(table.names)
    free = [x for x in table.names if x in exact or any(fnmatchcase(x, each) for each in wild)]
    free = free if given else table.names
    series: dict[tuple[str, str], dict[int, str]] = defaultdict(dict)
    for name in free:
        if parts := _parts(name):
            series[parts[0], parts[2]][parts[1]] = name
    found = []
    for stem, members in series.items():
        marks = sorted(members)
        is_series = marks[0] in _FIRST_MARKS and 1 < len(marks) == marks[-1] - marks[0] + 1
        is_scored = is_series and (given or _names_scores("".join(stem)))
        if is_scored and _holds_numbers(head[members[marks[0]]]):
            found.append([members[mark] for mark in marks])
    taken = {name for each in found for name in each}
    others = [x for x in free if x not in taken]
    others = [x for x in others if given or _names_scores(x) or names.prefix_among(x)]
    if lists := [x for x in others if _holds_lists(head[x])]:
        return lists if len(lists) == 1 and not found else []
    has_rivals = any(given or cells.content_of(head[x]) == "numbers" for x in others)
    return found[0] if len(found) == 1 and not has_rivals else []


def continued(scores: Sequence[str], width: int) -> list[str]:
    """Return the names of a series of columns, continued until there are `width` of them."""
    start, first, end = _parts(scores[0]) or ("", 0, "")
    marks = range(first + len(scores), first + width)
    return [*scores, *(f"{start}{x if first <= 1 else chr(x)}{end}" for x in marks)]


def count_cells(batch: pa.RecordBatch, scores: Sequence[str]) -> Indices:
    """Return the number of cells, empty or not, that each row has for its scores."""
    if len(scores) > 1:
        return np.full(len(batch), len(scores))
    return np.asarray(pc.list_value_length(_as_lists(batch[scores[0]])).fill_null(0), np.int64)


def read_padded(batch: pa.RecordBatch, scores: Sequence[str], width: int | None) -> Floats:
    """Return the (n, width) scores, with NaN for each cell that is empty or absent."""
    lengths = count_cells(batch, scores)
    width = width or int(lengths.max())
    hint = f" To allow for more options, list all their numbers with {CLASSES} for the fit."
    refuse_rows(lengths > width, lengths, f"A row can have at most {width} scores", hint)
    if len(batch) * width > max(_MIN_CELLS, _MAX_PADDING * lengths.sum()):
        raise InputError(f"Most rows have far fewer scores than the longest, which has {width:,}.")
    is_given, matrix = np.arange(width) < lengths[:, None], np.full((len(batch), width), np.nan)
    if len(scores) > 1:
        matrix[:, : len(scores)] = cells.matrix([with_nan(batch[name]) for name in scores])
        return matrix
    try:
        matrix[is_given] = cells.numbers(with_nan(_as_lists(batch[scores[0]]).flatten()), 1)[:, 0]
    except BadRow as bad:
        raise BadRow(bad.rule, int(is_given.nonzero()[0][bad.row]), bad.found) from None
    return matrix


def with_nan(column: pa.Array) -> pa.Array:
    """Return a column of scores with NaN in each empty cell."""
    kind = column.type
    if pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_null(kind):
        return column.cast(pa.float64(), safe=False).fill_null(np.nan)
    return pc.if_else(cells.gaps(text := cells.text(column)), "nan", text)


def _parts(name: str) -> tuple[str, int, str] | None:
    """Split a name around its last number or single letter. A letter is given by its code."""
    if not (found := _MARKED.fullmatch(name)):
        return None
    return found[1], int(found[2]) if found[2].isdigit() else ord(found[2]), found[3] or ""


def _names_scores(name: str) -> bool:
    key = names.key(OPTION_WORDS.sub("", name)).strip("_()[]")
    return key in _STEMS or key in names.PREDICTED


def _holds_numbers(column: pa.Array) -> bool:
    content = cells.content_of(column)
    return "numbers" in (cells.hidden_content(column) if content == "text" else content)


def _holds_lists(column: pa.Array) -> bool:
    """Return whether a column holds flat lists of numbers, which may be written as text."""
    if cells.is_list(column):
        return _holds_numbers(column[:20].flatten())
    texts = (x for x in cells.in_python(column[:20]) if isinstance(x, str) and x.startswith("["))
    return any(vectors.is_written(re.sub("null|None", "nan", x)) for x in texts)


def _as_lists(column: pa.Array) -> pa.Array:
    """Return a column of lists. Text such as [0.1, 0.9] is split into its items."""
    if cells.is_list(column):
        return column
    text = cells.text(column)
    is_list = np.asarray(pc.match_substring_regex(text, r"(?s)^\[.*\]$").fill_null(False))
    if not is_list.all():
        row = int(is_list.argmin())
        raise BadRow("A list of scores must hold numbers", row, text[row].as_py())
    return pc.utf8_split_whitespace(pc.utf8_trim(pc.replace_substring(text, ",", " "), "[] \r\n"))
