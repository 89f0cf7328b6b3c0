"""Turning the cells of forecasts and of their outcomes into validated numbers."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calibayes.data.arrays import Floats, ScoreKind
from calibayes.data.containers import refuse_rows
from calibayes.data.forecasts import MAX_NUMBER, Forecasting
from calibayes.errors import BadRow
from calibayes.io import cells, forecast_names
from calibayes.io.classes import Classes
from calibayes.io.feature_values import without_thousands
from calibayes.io.plan import Plan
from calibayes.io.tables import Table
from calibayes.io.values import ScoreValues

_CROSSING = "Sorted the quantiles that cross, in"


@dataclass(frozen=True)
class ForecastValues(ScoreValues):
    """The parser of a forecast's columns, which take the place of both classes and logits."""

    _crossing: dict[int, int] = field(default_factory=dict)  # The count for each batch's start.

    @property
    def task(self) -> Forecasting:
        """The task, which carries the form of the forecasts."""
        return Forecasting(tuple(self.plan.form))

    @property
    def width(self) -> int:
        """The number of values in a forecast."""
        return len(self.plan.form)

    def raw(self, batch: pa.RecordBatch, start: int, width: int | None) -> Floats:
        """Return the (n, C) numbers as written, before they are validated."""
        with self.table.locating(self.plan.scores, start), _calling("A forecast"):
            return _numbers(batch.select(self.plan.scores).columns, self.width, self.table)

    def kind(self, raw: Floats) -> ScoreKind:
        """Return the kind of scores that all raw forecasts have."""
        return "logits"

    def classes(self, labels: Sequence[Any] = ()) -> Classes:
        """Return the task's own names for the columns."""
        return Classes(np.array(self.plan.form), np.arange(self.width), np.arange(self.width))

    def checked(
        self, raw: Floats, start: int, kind: ScoreKind, classes: Classes | None = None
    ) -> Floats:
        """Return the validated forecasts, with quantiles in order and a spread as a deviation."""
        scores, spread, notes = raw.copy(), self.plan.scores[-1], self.table.notes
        with self.table.locating(self.plan.scores, start):
            if self.task.form == "normal":
                with np.errstate(over="ignore"):
                    scores[:, 1] = np.exp(raw[:, 1]) if self._is_logarithm else raw[:, 1]
                hint = " If the column holds logarithms, call it log_var or log_std."
                refuse_rows(scores < [-np.inf, 0], raw, "A spread cannot be negative", hint)
                scores[:, 1] **= 0.5 if forecast_names.spread_in(spread) == "variance" else 1
            scores = self.task.validated(scores)
        if self.task.form == "quantiles" and (count := (scores != raw).any(axis=1).sum()):
            self._crossing[start] = count
            notes[:] = [each for each in notes if not each.startswith(_CROSSING)]
            notes.append(f"{_CROSSING} {sum(self._crossing.values()):,} row(s).")
        return scores

    def described(self, classes: Classes, kind: ScoreKind, label: str | None) -> Plan:
        """Add a note on how the forecasts and any outcomes were read, and return the plan."""
        first, *rest = self.plan.scores
        where = f"{first!r} {'to' if rest[1:] else 'and'} {rest[-1]!r}" if rest else repr(first)
        note = f"Read {where} as {self.task.description}"
        if label:
            note += f", and {label!r} as the outcomes"
        if self.task.form == "normal" and rest:
            steps = ["exponential"] if self._is_logarithm else []
            if forecast_names.spread_in(rest[0]) == "variance":
                steps.append("square root")
            if steps:
                note += f". Took the {' and then the '.join(steps)} of {rest[0]!r}"
        self.table.notes.insert(0, note if note.endswith(".") else f"{note}.")
        return self.plan

    @property
    def _is_logarithm(self) -> bool:
        return forecast_names.is_logarithm(self.plan.scores[-1])


def parse_outcomes(
    table: Table, rows: pa.Table, columns: Sequence[str], start: int = 0, may_lack: bool = False
) -> Floats:
    """Return the (n,) outcomes. If the rows `may_lack` them, an empty cell gives NaN."""
    column, outcomes = rows[columns[0]].combine_chunks(), np.full(len(rows), np.nan)
    with table.locating(columns, start):
        is_plain = may_lack and not cells.is_list(column)
        known = np.flatnonzero(~cells.gaps(cells.text(column)) if is_plain else np.ones(len(rows)))
        try:
            with _calling("An outcome"):
                found = _numbers([column.take(known)], 1, table)[:, 0]
            refuse_rows(~(np.abs(found) <= MAX_NUMBER), found, "An outcome must be a finite number")
        except BadRow as bad:
            advice = [" Leave out the rows that lack one."] if cells.is_gap(bad.found) else []
            raise BadRow(
                bad.rule, int(known[bad.row]), bad.found, None, *bad.advice, *advice
            ) from None
    outcomes[known] = found
    return outcomes


def _numbers(columns: Sequence[pa.Array], width: int, table: Table) -> Floats:
    """Parse numbers, which may have thousands separators if a cell such as 1,250.5 shows that."""

    def parse(columns: Sequence[pa.Array]) -> Floats:
        texts = (x for x in columns if pa.types.is_string(x.type) and table.trusts_points)
        if any(pc.any(pc.match_substring(each, ",")).as_py() for each in texts):
            cells.refuse_thousands(columns, trusts_points=True, min_whole_digits=0)
        return cells.scores(columns, width, table.trusts_points)

    try:
        return parse(columns)
    except BadRow:
        return parse([without_thousands(x) if pa.types.is_string(x.type) else x for x in columns])


@contextmanager
def _calling(what: str) -> Iterator[None]:
    """Use another noun in the errors that the parser of scores raises."""
    try:
        yield
    except BadRow as bad:
        raise BadRow(bad.rule.replace("A score", what), *bad.args[1:]) from None
