"""From the cells of a table's score columns to checked scores, for any run of rows."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from calibayes.data.arrays import Floats, Indices, ScoreKind, two_columns
from calibayes.data.rows import Reference
from calibayes.data.scores import checked_scores
from calibayes.io import ambiguity, cells, confidence, kinds
from calibayes.io.classes import Classes
from calibayes.io.options import ReadOptions
from calibayes.io.roles import Roles
from calibayes.io.tables import Table


@dataclass(frozen=True)
class ScoreValues:
    """`start` is the number of the first row given, so that a fault can name its line."""

    table: Table
    roles: Roles
    options: ReadOptions
    like: Reference | None

    def raw(self, batch: pa.RecordBatch, start: int, width: int | None) -> Floats:
        """(n, width), as they are written."""
        with self.table.locating(self.roles.scores, start):
            columns = batch.select(self.roles.scores).columns
            return cells.scores(columns, width, self.table.trusts_points)

    def check_alike(self, raw: Floats) -> None:
        """Unless the user, the columns' names or the model vouch for them."""
        roles, fitted = self.roles, self.like.kind if self.like else None
        is_chosen = self.options.columns or self.options.scores == "logits"
        if len(roles.scores) > 1 and not is_chosen and "logits" not in (roles.declared, fitted):
            ambiguity.check_scores_are_alike(raw, roles.scores)

    def kind(self, raw: Floats) -> ScoreKind:
        table, roles = self.table, self.roles
        if said := self.options.scores:
            return "logits" if said == "logits" and not roles.predicted else "probabilities"
        with table.locating(roles.scores):
            return kinds.kind_of(raw, roles.declared, table.of_arrays, self.like)

    def checked(self, raw: Floats, start: int, kind: ScoreKind, classes: Classes) -> Floats:
        """(n, C), in the order of the classes."""
        said = self.options.scores
        raw = raw / 100 if said == "percentages" else raw
        if said and kind == "probabilities" and raw.shape[1] > 1:
            raw = kinds.normalise(raw, self.table.notes)
        with self.table.locating(self.roles.scores, start):
            if kind == "probabilities" and raw.shape[1] == 1 and said != "percentages":
                kinds.refuse_percentages(raw)
            scores = checked_scores(raw, kind, is_sure=True)
        in_order = np.array_equal(classes.order, np.arange(len(classes.order)))
        return scores if in_order else scores[:, classes.order]

    def confidence(self, raw: Floats, start: int) -> Floats:
        """(n,), where the one column is the predicted class's score."""
        return self.checked(raw, start, "probabilities", Classes.unnamed(2))[:, 1]

    def predicted(self, rows: pa.RecordBatch, start: int, classes: Classes) -> Indices:
        name = str(self.roles.predicted)
        with self.table.locating([name], start):
            return classes.columns_of(cells.labels(rows[name]), self.options.first_label)[0]

    def of_both_classes(
        self, raw: Floats, rows: pa.RecordBatch, start: int, classes: Classes
    ) -> Floats:
        """(n, 2) probabilities, from the confidence and the predicted labels among the `rows`."""
        scores, predicted = self.confidence(raw, start), self.predicted(rows, start, classes)
        return two_columns(confidence.event_probabilities(scores, predicted), "probabilities")
