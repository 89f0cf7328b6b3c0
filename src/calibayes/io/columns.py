"""What a table's header and first rows show of each column, before any has a role."""

from collections.abc import Sequence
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
    name: str
    key: str  # the name, in one letter case and one style of joining words
    is_id: bool  # by its name
    prefix: str | None  # the word for scores that starts the name, as in logit_cat
    score_word: str | None  # that, or the one that ends it
    class_name: str  # the name without that word
    content: cells.Content
    head: pa.Array

    @property
    def is_numeric(self) -> bool:
        return self.content in ("numbers", "whole numbers")

    @property
    def declared(self) -> ScoreKind | None:
        """The kind of scores that its name says."""
        return names.SCORES.get(self.key, names.SCORES.get(self.score_word or ""))

    @cached_property
    def distinct(self) -> set[Any]:
        """The labels in its first rows."""
        try:
            return set(cells.labels(self.head).tolist())
        except InputError:  # reported, with its place, when the rows are read
            return set()


def describe_columns(table: Table) -> list[Column]:
    columns = []
    for name, head in zip(table.names, table.head.columns, strict=True):
        prefix = names.prefix_among(name)
        words = prefix, prefix or names.suffix_of(name), names.class_in(name)
        content = cells.content_of(head)
        columns.append(Column(name, names.key(name), names.is_id(name), *words, content, head))
    return columns


def matching_column(name: str, columns: Sequence[Column]) -> Column | None:
    """The column that a user means by `name`, if there is one."""
    key = names.key(name)
    found = [each for each in columns if each.name == name] or [c for c in columns if c.key == key]
    return found[0] if found else None


def find_column(name: str, columns: Sequence[Column], setting: Setting) -> Column:
    if found := matching_column(name, columns):
        return found
    raise no_such_column(name, names_of(columns), setting)


def no_such_column(name: str, among: Sequence[str], setting: Setting) -> ReadFault:
    return ReadFault(setting, f": there is no column {name!r}. {suggest(name, among[:30])}")


def names_of(columns: Sequence[Column]) -> list[str]:
    return [each.name for each in columns]
