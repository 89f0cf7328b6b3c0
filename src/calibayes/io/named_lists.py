"""Finding the cells of a table that list class names with scores, as text classifiers write.

Text classifiers and prediction services return each row's classes best first. One rule covers their
formats: a row holds, at any depth, either a list of records with a name and a score, or a list of
names beside a list of scores of the same length. A list may be nested data, JSON or Python text, or
numbered columns such as label_1, score_1, label_2, score_2.
"""

import ast
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

import pyarrow as pa

from calibayes.data.named_rows import name_and_score_keys, named_scores
from calibayes.io import cells, names

_SAMPLE_ROWS = 20
_RANKED = {"indices", "indexes", "idx", "tags"}  # the keys of class indices, as in torch.topk
_OF_TRUTH = re.compile(r"(^|_)(true|truth|actual|gold|target)(_|$)")

#: Maps each field of a row to its columns. Numbered columns such as label_1 form a single field.
Fields: TypeAlias = dict[str, list[str]]


class NamedList(NamedTuple):
    """The location of the class names and their scores within each row of a table."""

    path: tuple[str, ...]  # the keys that lead to the records, or to the object with both lists
    keys: tuple[str, ...] = ()  # The keys of the name list and the score list; empty for records.

    @property
    def fields(self) -> tuple[str, ...]:
        """The top-level fields of a row that contain the names and the scores."""
        return self.path[:1] or self.keys

    @property
    def title(self) -> str:
        """The innermost key of a nested row, under which the row's scores are stored."""
        return (*self.path, *self.keys)[-1]

    @property
    def is_nested(self) -> bool:
        """Whether the names and scores lie inside an object that may hold other data too."""
        return len(self.path) + bool(self.keys) > 1

    @property
    def word(self) -> str:
        """The prefix, logit, prob or score, of the column that is created for each listed class."""
        kind = names.SCORES.get(_split(self.title)[1])
        return {"logits": "logit", "probabilities": "prob", None: "score"}[kind]

    def in_row(self, row: Mapping[str, Any]) -> Any:
        """Return one row's class names and scores in a form that `named_scores` reads, or None."""
        value: Any = row
        for key in self.path:
            value = _decoded(value.get(key)) if isinstance(value, Mapping) else None
        if not self.keys or not isinstance(value, Mapping):
            return value
        labels, scores = (_decoded(value.get(key)) for key in self.keys)
        return {"labels": labels, "scores": scores}


def nested_fields(head: pa.RecordBatch) -> Fields:
    """Return the fields of a table that may hold lists, judging by its first rows."""
    fields, numbered = {}, defaultdict(list)
    for name, column in zip(head.schema.names, head.columns, strict=True):
        is_text = pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
        first = (column[:_SAMPLE_ROWS].drop_null()[:1].to_pylist() if is_text else []) or [""]
        if pa.types.is_nested(column.type) or first[0].lstrip().startswith(("[", "{")):
            fields[name] = [name]
        elif (stem := re.sub(r"\d+", "", name).strip("_. ")) != name:
            numbered[f"{stem}_"].append(name)
    groups = {stem: group for stem, group in numbered.items() if len(group) > 1}
    if any(_holds_names(stem) for stem in groups):
        fields |= {stem: sorted(group) for stem, group in groups.items()}
    return fields


def rows_of(batch: pa.RecordBatch, fields: Fields) -> list[dict[str, Any]]:
    """Return the rows of a batch as dicts that map each of the fields to its value."""
    values = []
    for group in fields.values():
        columns = [cells.in_python(batch[name]) for name in group]
        values.append(list(map(list, zip(*columns, strict=True))) if group[1:] else columns[0])
    return [dict(zip(fields, row, strict=True)) for row in zip(*values, strict=True)]


def find_named_lists(head: pa.RecordBatch, fields: Fields) -> list[NamedList]:
    """Return the locations at which most of the first rows list class names with scores."""
    rows = rows_of(head[:_SAMPLE_ROWS], fields)
    has_labels = any(names.key(x) in names.LABELS and x not in fields for x in head.schema.names)
    counts = Counter(each for row in rows for each in _search(row, (), has_labels))
    found = [each for each, count in counts.items() if 2 * count > len(rows)]
    return found or _find_rankings(rows)


def _find_rankings(rows: Sequence[Mapping[str, Any]]) -> list[NamedList]:
    """Find a field with descending scores, paired with a field that lists the ranked classes."""
    columns = {key: [_decoded(row[key]) for row in rows] for key in rows[0]}
    lists = {key: each for key, each in columns.items() if all(map(_is_flat_list, each))}
    return [
        NamedList((), (other, key))
        for key, scores in lists.items()
        if _holds_scores(key) and all(map(_is_descending, scores))
        for other, values in lists.items()
        if other != key and _is_ranking(other, values, scores)
    ][:1]


def _is_descending(scores: list[Any]) -> bool:
    numbers = [number for each in scores if (number := cells.as_number(each)) is not None]
    return len(numbers) == len(scores) > 1 and numbers == sorted(numbers, reverse=True)


def _is_ranking(key: str, rows: Sequence[list[Any]], scores: Sequence[list[Any]]) -> bool:
    """Return whether lists rank the classes: they hold class indices, or names in varying order."""
    orders = [tuple(map(str, row)) for row in rows]
    if any(not len(set(x)) == len(x) == len(y) for x, y in zip(orders, scores, strict=True)):
        return False
    if _split(key)[1] in _RANKED:
        return True
    may_be_one_hot = set(map(cells.as_number, orders[0])) <= {-1, 0, 1}
    return len(set(orders)) > len(set(map(frozenset, orders))) == 1 and not may_be_one_hot


def _search(
    record: Mapping[str, Any], path: tuple[str, ...], has_labels: bool
) -> Iterator[NamedList]:
    values = {key: _decoded(value) for key, value in record.items() if isinstance(key, str)}
    lists = {key: value for key, value in values.items() if _is_flat_list(value)}
    scored = [key for key in lists if _holds_scores(key) and _are_numbers(lists[key])]
    named = [key for key in lists if _are_class_names(key, lists[key], has_labels)]
    named.sort(key=lambda key: _are_numbers(lists[key]))  # Prefer names to numeric ids.
    for key in scored:
        fitting = [each for each in named if len(lists[each]) == len(lists[key])]
        fitting.sort(key=lambda each: _split(each)[0] != _split(key)[0])
        if fitting:
            yield NamedList(path, (fitting[0], key))
    for key, value in values.items():
        if _is_scored(key, value):
            yield NamedList((*path, key))
        elif isinstance(value, Mapping) and len(path) < 5:
            yield from _search(value, (*path, key), has_labels)


def _is_scored(key: str, value: Any) -> bool:
    """Return whether a value pairs class names with scores, rather than, say, with features."""
    found = named_scores(value)
    if not found or not _are_numbers(found[1]):
        return False
    first = value[0] if isinstance(value, list) else value
    if isinstance(first, Mapping) and (keys := name_and_score_keys(tuple(first))):
        if isinstance(first[keys[0]], list):
            return False  # The value holds two lists, which `_search` checks one level down.
        if _holds_scores(keys[1]) and found[0] != list(first):
            return True
    if any(_holds_scores(str(name)) for name in found[0]):
        return False  # The names are fields such as "score", and not classes.
    return _holds_scores(key) or names.key(key) in names.PREDICTED


def _are_class_names(key: str, values: list[Any], has_labels: bool) -> bool:
    """Return whether a list names classes. A list of 0s and 1s may be one-hot labels instead."""
    if not _holds_names(key) or len(set(map(str, values))) < len(values):
        return False
    numbers = set(map(cells.as_number, values))
    if None in numbers:
        return True
    is_numbered = key.endswith("_")  # The field comes from columns such as label_0 and label_1.
    may_be_labels = is_numbered or (names.key(key) in names.LABELS and not has_labels)
    return len(values) > 1 and not (may_be_labels and numbers <= {-1, 0, 1})


def _holds_names(key: str) -> bool:
    key = re.sub(r"(?<=class)_ids$|(?<=label)_names$", "", names.key(key))
    return bool(name_and_score_keys((_split(key)[1], "score"))) and not _OF_TRUTH.search(key)


def _holds_scores(key: str) -> bool:
    word = _split(key)[1]
    return word in names.CONFIDENCE or (word in names.SCORES and word not in ("output", "outputs"))


def _split(key: str) -> tuple[str, str]:
    """Split a key into its leading words and its last word."""
    start, _, last = names.key(key).rstrip("_").rpartition("_")
    return start, last


def _is_flat_list(value: Any) -> bool:
    is_list = isinstance(value, list) and len(value) > 0
    return is_list and not isinstance(value[0], list | tuple | Mapping)


def _are_numbers(values: Sequence[Any]) -> bool:
    return all(cells.is_number(str(each).strip()) for each in values[:3] if each is not None)


def _decoded(value: Any) -> Any:
    """Parse text that spells a list or an object, and unwrap a list of a single response."""
    if isinstance(value, str) and (text := value.strip()).startswith(("[", "{")):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            value = _parse(text)
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], list | Mapping):
        record = value[0] if isinstance(value[0], Mapping) else {}
        has_lists = any(str(each).startswith("[") for each in record.values())
        is_plain = name_and_score_keys(tuple(record)) and not has_lists
        return value if is_plain else value[0]
    return value


def _parse(text: str) -> Any:
    """Parse JSON, or a list or dict as Python or NumPy prints it."""
    with suppress(ValueError):
        return json.loads(text)
    if not re.search("['\"]", text):
        return list(map(float, text.strip("[]").replace(",", " ").split()))
    text = re.sub(r"np\.\w+\(([^()]*)\)", r"\1", text)
    return ast.literal_eval(re.sub(r"(?<=['\"}])\s+(?=['\"{])", ",", text))
