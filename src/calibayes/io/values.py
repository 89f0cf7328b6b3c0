"""Turning the cells of a table's score columns into validated scores, one batch at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from calibayes.data.arrays import MASKED_PROBABILITY, Floats, Indices, ScoreKind, two_columns
from calibayes.data.containers import short_list
from calibayes.data.multilabel import checked_label_scores
from calibayes.data.rows import TASKS, Reference
from calibayes.data.scores import checked_scores
from calibayes.data.tasks import Task
from calibayes.errors import InputError
from calibayes.io import ambiguity, cells, confidence, kinds, names
from calibayes.io.classes import Classes, parse_names
from calibayes.io.faults import CLASSES, COLUMNS, ReadFault
from calibayes.io.options import ReadOptions
from calibayes.io.plan import Plan
from calibayes.io.tables import Table

_MAX_BATCH_VALUES = 2**23  # A batch of sparse vectors can be small on disk but large as a matrix.


@dataclass(frozen=True)
class ScoreValues:
    """The parser of a table's score columns, which finds their classes and whether they are logits.

    In each method, `start` is the number of the first row given, so that errors can name the line.
    """

    table: Table
    plan: Plan
    options: ReadOptions
    like: Reference | None

    @property
    def task(self) -> Task:
        """The type of prediction problem, such as multi-label, that was inferred for the file."""
        return TASKS[self.plan.task]

    @cached_property
    def width(self) -> int:
        """The number of scores in the first row."""
        return int(self.raw(self.table.head[:1], 0, None).shape[1])

    @property
    def rows_at_once(self) -> int:
        """The most rows whose scores are parsed together."""
        return _MAX_BATCH_VALUES // self.width + 1

    @property
    def stated_class_count(self) -> int | None:
        """The number of classes, if a model, another file or the user has stated it."""
        return len(self.like.classes) if self.like else len(self.options.classes) or None

    def raw(self, batch: pa.RecordBatch, start: int, width: int | None) -> Floats:
        """Return the (n, width) scores as written, before they are validated.

        If `width` is None, the first row sets it.
        """
        with self.table.locating(self.plan.scores, start):
            columns = batch.select(self.plan.scores).columns
            return cells.scores(columns, width, self.table.trusts_points)

    def check_alike(self, raw: Floats) -> None:
        """Refuse columns on very different scales, unless they are known to be the scores."""
        plan, fitted = self.plan, self.like.kind if self.like else None
        is_known = self.options.columns or "logits" in (self.options.scores, plan.declared, fitted)
        if len(plan.scores) > 1 and self.task.is_exclusive and not is_known:
            ambiguity.check_scores_are_alike(raw, plan.scores)

    def kind(self, raw: Floats) -> ScoreKind:
        """Return whether the scores are logits or probabilities."""
        if stated := self.options.scores:
            return "logits" if stated == "logits" and not self.plan.predicted else "probabilities"
        if not self.task.is_exclusive:
            return kinds.multi_label_kind(raw, self.plan.declared, self.like)
        with self.table.locating(self.plan.scores):
            return kinds.kind_of(raw, self.plan.declared, self.table.of_arrays, self.like)

    def classes(self, labels: Sequence[Any] = ()) -> Classes:
        """Return the class of each score. The distinct `labels` help to interpret column names."""
        table, columns, width, like = self.table, self.plan.scores, self.width, self.like
        given = parse_names(self.options.classes)
        known = given or (like.classes.tolist() if like else labels)
        if not self.task.is_exclusive:
            classes = self._label_names(given)
        elif table.classes is not None:
            classes = Classes.in_order(table.classes)
        elif self.plan.predicted:
            classes = Classes.unnamed(2)
        elif width == 1:
            classes = Classes.of_one_column(columns[0], known, are_given=bool(given))
        elif len(columns) == 1 or not table.named:
            classes = Classes.unnamed(width)
        else:
            classes = Classes.of_columns(columns, [*known, *labels])
        if (count := len(classes.names)) != max(width, 1 + self.task.is_exclusive):
            raise InputError(f"The file names {count:,} classes, but has {width:,} scores per row.")
        if self.task.is_exclusive:
            classes = replace(classes, is_ordered=table.is_ordered or width == 1)
        if given:
            self._check_one_order(classes, given)
            classes = classes.renamed_to(given)
        elif self.options.first_label == 1 and classes.are_numbered and self.task.is_exclusive:
            classes = classes.renamed_to(range(1, count + 1))
        return classes.like(like.classes, like.name, like.columns) if like else classes

    def _label_names(self, given: list[Any]) -> Classes:
        """Return a multi-label file's label names, unless the user's `given` names replace them."""
        stored = self.table.list_names if self.table.classes is None else self.table.classes
        own = self.plan.label_names or ([] if stored is None else list(map(str, stored)))
        classes = Classes.in_order(parse_names(own) or range(self.width))
        is_shared = {names.key(x) for x in own if not names.is_whole(x)} & {*map(names.key, given)}
        is_replaced = given and not is_shared and classes.positions_of(np.array(given)) is None
        return Classes.unnamed(len(classes.names)) if is_replaced else classes

    def _check_one_order(self, classes: Classes, given: list[Any]) -> None:
        """Refuse numbered columns that the user lists in a different order than their numbers."""
        is_listed = list(self.options.columns) == self.plan.scores and self.width > 1
        are_named = set(given) == set(classes.names.tolist())
        if is_listed and not are_named and (np.diff(classes.order) < 0).any():
            in_order = short_list([self.plan.scores[place] for place in classes.order])
            raise ReadFault(
                f"{CLASSES} could follow the numbers in the column names, or the order of "
                f"{COLUMNS}. List the columns as {in_order}, and the classes in the same order."
            )

    def checked(
        self, raw: Floats, start: int, kind: ScoreKind, classes: Classes | None = None
    ) -> Floats:
        """Return the validated (n, C) scores, in the order of the `classes` if they are given."""
        stated, is_exclusive = self.options.scores, self.task.is_exclusive
        is_missing = raw == MASKED_PROBABILITY if self.table.is_masked else None
        raw = raw / 100 if stated == "percentages" else raw
        with self.table.locating(self.plan.scores, start):
            if is_exclusive and kind == "probabilities":
                if stated and raw.shape[1] > 1:
                    raw = kinds.normalise(raw, self.table.notes)
                elif raw.shape[1] == 1 and stated != "percentages":
                    kinds.refuse_percentages(raw)
            check = checked_scores if is_exclusive else checked_label_scores
            scores = check(raw, kind, None, is_sure=True)
        if is_missing is not None:  # Dividing the scores has changed the marks of missing options.
            scores = np.where(
                is_missing, -np.inf if kind == "logits" else MASKED_PROBABILITY, scores
            )
        if classes and (np.diff(classes.order) < 0).any():
            return scores[:, classes.order]
        return scores

    def described(self, classes: Classes, kind: ScoreKind, label: str | None) -> Plan:
        """Add a note on how the scores and any `label` were read, and return the completed plan."""
        first, *rest = self.plan.scores
        where = f"the columns {first!r} to {rest[-1]!r}" if rest else repr(first)
        what = f"{kind} of {self.width:,} classes"
        if not self.task.is_exclusive:
            what = f"multi-label {kind} of {self.width:,} labels"
        elif self.plan.predicted:
            what = f"the confidence in {self.plan.predicted!r}"
        elif self.width == 1:
            what = f"{kind} of the class {classes.names[classes.order.argmax()].item()!r}"
        labels = "" if label is None else f", and {label!r} as labels"
        self.table.notes.insert(0, f"Read {where} as {what}{labels}.")
        in_percent = self.options.scores == "percentages"
        found = {"score_order": classes.order.tolist(), "in_percent": in_percent}
        return self.plan.model_copy(update=found)

    def confidence(self, raw: Floats, start: int) -> Floats:
        """Return the (n,) validated confidences, for a table with one score per prediction."""
        return self.checked(raw, start, "probabilities")[:, 1]

    def predicted(self, rows: pa.RecordBatch, start: int, classes: Classes) -> Indices:
        """Return each row's predicted class, as a position in `classes`."""
        with self.table.locating([name := str(self.plan.predicted)], start):
            return classes.columns_of(cells.labels(rows[name]), self.options.first_label)[0]

    def of_both_classes(
        self, raw: Floats, rows: pa.RecordBatch, start: int, classes: Classes
    ) -> Floats:
        """Return (n, 2) probabilities from each row's predicted class and its confidence."""
        scores, predicted = self.confidence(raw, start), self.predicted(rows, start, classes)
        return two_columns(confidence.event_probabilities(scores, predicted), "probabilities")
