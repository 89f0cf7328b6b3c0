"""Descriptions of a table's columns, based on the header and the first rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa

from calibayes.data.arrays import ScoreKind
from calibayes.errors import InputError, suggest
from calibayes.io import cells, names
from calibayes.io.faults import ReadFault, Setting
from calibayes.io.tables import Table


@dataclass(frozen=True, eq=False)
class Column:
    """What the name and first cells of a table's column reveal about the column's content."""

    name: str
    key: str  # the name as `names.key` normalises it
    is_id: bool  # whether the name is a usual one for row ids
    prefix: str | None  # the word for scores that starts the name, such as logit in logit_cat
    score_word: str | None  # the word for scores that starts or ends the name
    class_name: str  # the column's name without a word such as prob or logit
    content: cells.Content
    head: pa.Array  # the cells of the table's first batch

    @property
    def is_numeric(self) -> bool:
        """Whether most of the column's first cells hold one number each."""
        return self.content in ("numbers", "whole numbers")

    @property
    def is_discrete(self) -> bool:
        """Whether the column holds text or whole numbers, as labels and ids do."""
        return self.content in ("whole numbers", "text")

    @property
    def is_vector(self) -> bool:
        """Whether each cell holds several scores, as a list or as text such as [0.1, 0.9]."""
        if (cells.hidden_content(self.head) if self.content == "text" else self.content) != "lists":
            return False
        return not isinstance(first := self.head[0].as_py(), list) or len(first) > 1

    @property
    def declared(self) -> ScoreKind | None:
        """The kind of scores, logits or probabilities, that the column's name states, if any."""
        return names.SCORES.get(self.key, names.SCORES.get(self.score_word or ""))

    @property
    def stem(self) -> str | None:
        """The part of the name that related score columns share, such as z in z0 and z1."""
        numbered = self.name.rstrip("0123456789").removesuffix("-")
        return self.score_word or (numbered if self.name[-1:].isdigit() else None)

    @cached_property
    def distinct(self) -> set[Any]:
        """The distinct values of the column's first rows, read as labels."""
        try:
            return set(cells.labels(self.head).tolist())
        except InputError:  # Reading the rows reports the bad cell with its line number.
            return set()


def describe_columns(table: Table) -> list[Column]:
    """Return a description of each column of the table."""
    columns = []
    for name, head in zip(table.names, table.head.columns, strict=True):
        prefix = names.prefix_among(name)
        words = prefix, prefix or names.suffix_of(name), names.class_in(name)
        content = cells.content_of(head)
        columns.append(Column(name, names.key(name), names.is_id(name), *words, content, head))
    return columns


def matching_column(name: str, columns: Sequence[Column]) -> Column | None:
    """Return the column with this name, ignoring case and separators unless one matches exactly."""
    return matching_columns([name], columns)[0]


def matching_columns(wanted: Sequence[str], columns: Sequence[Column]) -> list[Column | None]:
    """Return the column for each wanted name, or None where the table has no such column."""
    exact, loose = {x.name: x for x in columns}, {x.key: x for x in reversed(columns)}
    return [exact.get(name) or loose.get(names.key(name)) for name in wanted]


def find_column(name: str, columns: Sequence[Column], setting: Setting) -> Column:
    """Return the column that a setting names, or raise an error that suggests similar names."""
    if found := matching_column(name, columns):
        return found
    hint = suggest(name, names_of(columns[:30]))
    raise ReadFault(f"{setting}: there is no column {name!r}. {hint}")


def without(columns: Sequence[Column], taken: Iterable[str | None]) -> list[Column]:
    """Return the columns whose names are not among the `taken` ones."""
    taken = set(taken)
    return [each for each in columns if each.name not in taken]


def names_of(columns: Sequence[Column]) -> list[str]:
    """Return the name of each column."""
    return [each.name for each in columns]
