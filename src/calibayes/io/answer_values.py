"""Turning a column of confidences into validated scores, and checking how a file was understood."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calibayes.data.arrays import Floats, ScoreKind
from calibayes.data.confidence import MISSING_ADVICE, Confidence, Scale
from calibayes.data.rows import Rows
from calibayes.errors import BadRow
from calibayes.io import ambiguity, answer_names, cells, names
from calibayes.io.classes import Classes
from calibayes.io.confidence import TopClasses
from calibayes.io.faults import CLASSES, ReadFault
from calibayes.io.plan import Plan
from calibayes.io.values import ScoreValues

_STATED: dict[str | None, Scale] = {"probabilities": "probability", "percentages": "percentage"}
_MIN_ROWS, _MAX_ROWS = 20, 2000
_MAX_CONTAINED = 0.1  # If more answers only contain the true one, they need a grader.
_DESCRIPTIONS = {"reversed rating": "a rating in which higher means less sure"}


@dataclass(frozen=True)
class ConfidenceValues(ScoreValues):
    """The parser of a column of confidences. A fitted model's scale is never inferred again."""

    is_scale_known: bool = False

    @property
    def task(self) -> Confidence:
        """The task, which carries the scale of the numbers."""
        task = super().task
        assert isinstance(task, Confidence)
        return task

    def on_scale_of(self, raw: Floats) -> Self:
        """Return a parser whose scale comes from the options, the column's name or its numbers."""
        if self.is_scale_known:
            return self
        stated, [name] = self.options.scores, self.plan.scores
        is_logit = stated == "logits" or bool(re.search("logit|log_odds", names.key(name)))
        if answer_names.is_reversed(name):
            with self.table.locating([name]):
                (task := Confidence("reversed rating")).refuse_markers(raw[:, 0])
        elif stated in _STATED:
            task = Confidence(_STATED[stated])
        elif is_logit and raw.max() > 0:
            task = Confidence("logit")
        else:
            with self.table.locating([name]):
                task = Confidence.of(raw)
        plan = self.plan.model_copy(update={"task": task.name})
        return replace(self, plan=plan, is_scale_known=True)

    def raw(self, batch: pa.RecordBatch, start: int, width: int | None) -> Floats:
        """Return the (n, 1) confidences. The cell 85% is 85 among percentages, and else 0.85."""
        column = batch[self.plan.scores[0]]
        with self.table.locating(self.plan.scores, start):
            numbers = _numbers(column, self.table.trusts_points)
        scale = _STATED.get(self.options.scores, self.task.scale)
        if scale != "percentage" or pa.types.is_primitive(column.type):
            return numbers
        has_sign = np.asarray(pc.ends_with(cells.text(column), "%"))[:, None]
        return np.where(has_sign, (100 * numbers).round(10), numbers)

    def kind(self, raw: Floats) -> ScoreKind:
        """Return the kind of the converted scores, or raise if the numbers are on another scale."""
        if self.like and self._written == self.task:
            with self.table.locating(self.plan.scores):
                self.task.converted(raw)
            self.task.refuse_another_scale(raw[:, 0], self.like.span)
        return self.task.kind

    def classes(self, labels: Sequence[Any] = ()) -> Classes:
        """Return the classes 0 and 1, for a wrong and a right answer."""
        return Classes.in_order(range(2))

    def checked(
        self, raw: Floats, start: int, kind: ScoreKind, classes: Classes | None = None
    ) -> Floats:
        """Return the validated (n, 2) scores of a wrong and a right answer."""
        with self.table.locating(self.plan.scores, start):
            self.task.refuse_strays(raw[:, 0], self.like.span if self.like else None)
            return self._written.converted(raw)

    def described(self, classes: Classes, kind: ScoreKind, label: str | None) -> Plan:
        """Add a note on how the confidences and any `label` were read, and return the plan."""
        scale = _DESCRIPTIONS.get(self._written.scale, f"a {self._written.scale}")
        note = f"Read {self.plan.scores[0]!r} as each answer's confidence ({scale})"
        if label and self.plan.predicted:
            note += f". An answer is right if {self.plan.predicted!r} equals {label!r}"
        elif label:
            sense = "wrong" if answer_names.says_wrong(label) else "right"
            note += f", and {label!r} as whether the answer was {sense}"
        self.table.notes.insert(0, f"{note}.")
        return self.plan

    def check_direction(self, rows: Rows, label: str) -> None:
        """Refuse confidences that go against the verdicts, unless their names leave no doubt."""
        if len(rows := ambiguity.as_single_rows(rows)) < _MIN_ROWS or not np.ptp(rows.labels):
            return
        _, index, counts = np.unique(rows.scores[:, 1], return_inverse=True, return_counts=True)
        ranks = (counts.cumsum() - (counts + len(rows)) / 2)[index]
        terms = ranks * (rows.labels - rows.labels.mean())
        if ambiguity.standard_errors(terms) > -3 * ambiguity.dependence(terms, rows.sampling):
            return
        [name] = self.plan.scores
        cause = f"As {name!r} is read, the surer answers are wrong more often than the others."
        is_graded = self.plan.predicted or answer_names.says_right(label)
        if self.like or (is_graded and answer_names.says_how_sure(name)):
            self.table.notes.append(f"Warning: {cause[0].lower()}{cause[1:]} Check the columns.")
            return
        advice = (
            "Rename that column to confidence if higher means surer, or to uncertainty if higher "
            "means less sure."
        )
        if not is_graded:
            advice += f" Rename {label!r} to correct if 1 marks a right answer, or else to wrong."
        if answer_names.says_wrong(label):
            advice += f" If {name!r} is a classifier's score for {label!r}, list its {CLASSES}."
        raise ReadFault(f"{cause} {advice}")

    @property
    def _written(self) -> Confidence:
        """The scale of this file, which the user may state to differ from that of the fit."""
        stated = _STATED.get(self.options.scores)
        return Confidence(stated) if stated and self.task.kind == "probabilities" else self.task


def _numbers(column: pa.Array, trusts_points: bool) -> Floats:
    """Return (n, 1) confidences, or raise with the remedy for a cell that is no number."""
    try:
        return cells.quantities(column, "confidence", trusts_points)[:, None]
    except BadRow as bad:
        plain = " Write a plain number, such as 8 for 8/10, or 3 for the highest of three levels."
        advice = bad.advice or [MISSING_ADVICE if cells.is_gap(bad.found) else plain]
        raise BadRow(bad.rule, bad.row, bad.found, bad.column, *advice) from None


def check_comparable(top: TopClasses, given: str, truth: str) -> None:
    """Refuse answers in free text that cannot be graded by comparing them with the true ones."""
    if len(top.labels) < _MIN_ROWS:
        return
    keys = [re.sub(r"[\W_]+", " ", f" {each.casefold()} ") for each in top.classes.tolist()]
    rows = np.linspace(0, len(top.labels) - 1, min(len(top.labels), _MAX_ROWS)).astype(int)
    pairs = list(zip(top.labels[rows].tolist(), top.predicted[rows].tolist(), strict=True))
    # Class names such as "very good" contain each other too, but they also occur as true answers.
    known = set(top.labels.tolist())
    contained = [(a, b) for a, b in pairs if b not in known and keys[a] in keys[b]]
    if len(contained) > _MAX_CONTAINED * len(pairs) or known.isdisjoint(top.predicted.tolist()):
        true, own = top.classes[list((contained or pairs)[0])].tolist()
        raise ReadFault(
            f"The answers in {given!r} are not written like those in {truth!r}, such as "
            f"{own[:60]!r} for {true[:60]!r}, so comparing them would count right answers as "
            "wrong. Grade the answers, and add a column called correct, with 1 or 0."
        )
