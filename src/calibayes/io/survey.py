"""`Survey`: what is known about an open table before its score and label columns are chosen."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import pyarrow as pa

from calibayes.data.rows import Reference
from calibayes.data.tasks import MULTI_LABEL, Task
from calibayes.io.columns import (
    Column,
    describe_columns,
    find_column,
    matching_column,
    matching_columns,
    names_of,
    without,
)
from calibayes.io.faults import BY, ID_COLUMNS, ReadFault
from calibayes.io.feature_columns import match_features
from calibayes.io.options import ReadOptions
from calibayes.io.plan import Plan
from calibayes.io.sampling_columns import SamplingColumns
from calibayes.io.score_forms import with_score_columns
from calibayes.io.tables import Table


@dataclass(frozen=True)
class Survey:
    """A table, its described columns, and what the user or a fitted model has stated about it."""

    table: Table
    columns: list[Column]
    options: ReadOptions
    task: Task | None = None  # The task that the rows must have, or None to infer the task.
    classes: Sequence[Any] = ()  # The classes of a fitted model or of another file, if any.
    segments: Collection[str] = ()  # The names of the columns that hold segments.
    has_label_file: bool = False  # True if the labels are in a separate file.
    in_label_file: Sequence[Column] = ()  # The columns of that file that may hold the labels.
    beside: Sequence[Column] = ()  # The label file's columns, except those that this table has.
    earlier: Plan = field(default_factory=Plan)  # How a model's or a reference's file was read.
    asked_features: Sequence[str] = ()  # The names and patterns of the features that the user gave.
    #: The features that a model or another file has, and whether each one holds numbers.
    needed_features: Mapping[str, bool] = field(default_factory=dict)

    @classmethod
    def of(
        cls, table: Table, options: ReadOptions, like: Reference | None, task: Task | None = None
    ) -> Self:
        """Describe a table's columns. Lists of classes with scores become one column per class."""
        task = task or (like.task if like else MULTI_LABEL if options.multi_label else None)
        table = with_score_columns(table, options, like, task)
        classes = like.classes.tolist() if like else []
        earlier = Plan(**like.plan or {}) if like else Plan()
        columns, needed = describe_columns(table), (like and like.features) or {}
        return cls(table, columns, options, task, classes, earlier=earlier, needed_features=needed)

    def with_options(self, **changes: Any) -> Self:
        """Return a copy of this table description with the given reading options changed."""
        return replace(self, options=self.options.model_copy(update=changes))

    @cached_property
    def ids(self) -> list[str]:
        """The names of the columns that the user declared as ids."""
        return [find_column(x, self.columns, ID_COLUMNS).name for x in self.options.id_columns]

    @cached_property
    def features(self) -> dict[str, Column]:
        """The column, here or in the label file, of each feature that is named and present."""
        columns, of_arrays = [*self.columns, *self.beside], self.table.of_arrays
        return match_features(self.asked_features, self.needed_features, columns, of_arrays)

    @cached_property
    def feature_columns(self) -> list[str]:
        """The names of the columns that hold those features, or an earlier file's features."""
        earlier = self.earlier.features if self.table.named else []
        found = matching_columns(earlier, [*self.columns, *self.beside])
        return names_of([*self.features.values(), *filter(None, found)])

    @cached_property
    def sampling(self) -> SamplingColumns:
        """The columns, here or in the label file, that may hold weights, groups or times."""
        # Without a header, a column's position may differ from that in the earlier file.
        earlier = self.earlier if self.table.named else Plan()
        columns = [*self.columns, *self.beside]
        found = SamplingColumns.of(columns, self.options, earlier, self.classes)
        sequences = [each for each in self.columns if each.name == self.table.sequences]
        found = replace(found, groups=list(dict.fromkeys([*sequences, *found.groups])))
        return found.beside([*self.feature_columns, *self.table.categories])

    @cached_property
    def free(self) -> list[Column]:
        """The columns that may hold scores or labels, unlike ids, features, weights and times."""
        taken = [*self.ids, *self.segments, *self.feature_columns, *self.sampling.apart]
        return without(self.columns, taken)

    @property
    def label_candidates(self) -> Sequence[Column]:
        """The columns, here or else in the label file, that may hold the labels."""
        return self.in_label_file if self.has_label_file else self.free

    def segment_columns(self, by: Sequence[str]) -> dict[str, str]:
        """Map each grouping name in `by` to its column, if any. A column by_sex matches sex."""
        found, columns = {}, self.columns
        for name in by:
            column = matching_column(name, columns) or matching_column(f"by_{name}", columns)
            if column and pa.types.is_nested(column.head.type):
                raise ReadFault(f"{BY}: the column {column.name!r} must hold one value per row.")
            if column:
                found[name] = column.name
        return found

    def plan(self, scores: Sequence[Column], labels: Sequence[Column], **fields: Any) -> Plan:
        """Return a `Plan` of the table's column roles, with the given score and label columns."""
        is_vector = any(each.is_vector for each in scores)
        is_array = self.table.of_arrays or is_vector
        fields = {"declared": scores[0].declared, "predicted": "", **fields}
        return Plan(
            scores=names_of(scores),
            layout="positions" if not self.table.named else "arrays" if is_array else "columns",
            labels=names_of(labels),
            ids=self.ids,
            others=names_of(without(self.columns, [*names_of([*scores, *labels]), *self.ids])),
            has_each_class=len(scores) > 1 or is_vector,
            **fields,
        )
