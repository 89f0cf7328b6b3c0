"""The one reader of score files, for the commands and the pipeline."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from calibayes._errors import BadRow, InputError
from calibayes.files import cells, doubts
from calibayes.files.classes import Classes, typed
from calibayes.files.columns import find_columns
from calibayes.files.kinds import kind_of
from calibayes.files.labels import Labels
from calibayes.files.options import ReadOptions
from calibayes.files.places import naming, placing
from calibayes.files.tables import Limit, open_table
from calibayes.predictions import (
    Floats,
    Indices,
    Predictions,
    Reference,
    ScoreKind,
    TopClass,
    brief,
    checked_scores,
)


class Batch(NamedTuple):
    scores: Floats  # (n, C), checked, in the order of the classes
    others: pa.RecordBatch  # ids, labels and every other column


class ScoreFile:
    """An open score file. Every error names it, and `notes` say how it is being read."""

    def __init__(
        self,
        path: Path,
        options: ReadOptions | None = None,
        *,
        like: Reference | None = None,
        labels: Path | None = None,
        limit: Limit | None = None,
    ) -> None:
        self.path, self._options, self._like = path, options or ReadOptions(), like
        self._limit, self._notes = limit or Limit(), list[str]()
        with naming(path):
            self._table = open_table(path, self._limit)
            own = self._options.model_copy(update={"label_column": None} if labels else {})
            self._columns = find_columns(self._table, own, like.classes.tolist() if like else [])
            self._width = self._raw_scores(self._table.head[:1], 0).shape[1]
        self._labels = Labels(self._table, self._columns.labels)
        if labels:
            self._labels = Labels.in_file(labels, self._options.label_column, self._limit)
        if others := self._columns.passed_over:
            self._notes.append(f"Not taken for scores: {brief(others)}. See --columns.")
        #: The columns that a calibrator of these scores takes: 1 means the second class's alone.
        self.features = self._width

    @property
    def notes(self) -> list[str]:
        return [*self._notes, *self._table.notes]

    @property
    def rows(self) -> int:
        """An estimate."""
        return self._table.rows

    def read(self) -> Predictions:
        """All rows, with their labels."""
        with naming(self.path):
            self._need_all_scores()
        data = self.read_any()
        assert isinstance(data, Predictions)
        return data

    def read_any(self) -> Predictions | TopClass:
        with naming(self.path):
            return self._read_top_class() if self._columns.predicted else self._read_scores()

    def stream(self) -> tuple[ScoreKind, Iterator[Batch]]:
        """Rows as they come, labelled or not. The first batch decides their kind."""
        with naming(self.path):
            self._need_all_scores()
            classes, kind = self.classes(), self._kind(self._raw_scores(self._table.head, 0))
            self._describe(classes, kind)

        def batches() -> Iterator[Batch]:
            with naming(self.path):
                for start, batch in self._table.numbered():
                    raw = self._raw_scores(batch, start, self._width)
                    scores = self._checked(raw, start, kind, classes)
                    yield Batch(scores, batch.drop_columns(self._columns.scores))

        return kind, batches()

    def classes(self) -> Classes:
        """Those of `stream`."""
        return self._classes([])

    def _read_scores(self) -> Predictions:
        raw, labels, rows = self._read_whole()
        options, classes = self._options, self._classes(list(dict.fromkeys(labels.tolist())))
        with self._labels.placing():
            columns, are_numbers = classes.columns_of(labels, options.first_label)
        columns = columns[rows]
        if self._columns.guessed and self._width > 1 and not self._like:
            doubts.all_are_scores(raw, classes.order[columns], self._columns.scores)
        kind = self._kind(raw)
        scores = self._checked(raw, 0, kind, classes)
        if are_numbers and options.first_label is None:
            doubts.labels_start_at_zero(scores, columns, classes.numbering)
        if are_numbers and not self._table.of_arrays and not options.classes:
            columns = doubts.in_the_likelier_order(scores, columns, classes.numbering, self._notes)
        self._describe(classes, kind, f", and {self._labels.columns[0]!r} as labels")
        self.features = 1 if self._width == 1 and classes.order[1] == 1 else len(classes.names)
        data = Predictions(scores, kind, columns, classes.names, np.ones(len(scores)))
        is_settled = self._table.of_arrays or bool(options.classes)
        doubts.scores_follow_labels(data, is_settled, self._notes)
        return data

    def _read_top_class(self) -> TopClass:
        raw, labels, rows = self._read_whole()
        name, [column] = str(self._columns.predicted), self._columns.scores
        with placing(self._table, 0, [column]):
            confidence = checked_scores(raw, "probabilities")[:, 1]
        both = [*labels[rows].tolist(), *Labels(self._table, [name]).read().tolist()]
        spelled = {each: cells.as_number(each) for each in set(both)}
        as_text = {k: str(k) if n is None else f"{n:.15g}" for k, n in spelled.items()}
        classes, index = np.unique([as_text[each] for each in both], return_inverse=True)
        truth, guesses = np.split(index, 2)
        data = TopClass(truth, guesses, confidence, classes)
        self._notes.insert(0, f"Read {column!r} as the confidence in {name!r}.")
        doubts.is_of_the_top_class(data, column, self._notes)
        return data

    def _read_whole(self) -> tuple[Floats, NDArray[Any], Indices | slice]:
        """The scores, the labels, and which of those belongs to each row of scores."""
        if not self._labels.columns:
            raise InputError(
                f"There are no labels, among {brief(self._table.head.schema.names)}. Name their "
                "column with --label-column, or their file with --labels."
            )
        self._limit.check(self._table.rows * self._width)
        scores, labels = [], []
        for start, batch in self._table.numbered():
            self._limit.check((start + len(batch)) * self._width)
            scores.append(self._raw_scores(batch, start, self._width))
            if not self._labels.path:
                labels.append(self._labels.of_batch(batch, start))
        raw = np.concatenate(scores)
        if not self._labels.path:
            return raw, np.concatenate(labels), slice(None)
        given = self._labels.read()
        if (rows := self._labels.rows_for(self._table, self._options.id_columns)) is not None:
            self._notes.append("Matched the labels to the rows by their ids.")
            return raw, given, rows
        if len(given) != len(raw):
            raise InputError(
                f"It has {len(raw)} rows, but {self._labels.path} has {len(given)}."
                + " If that has a header, call it label." * (len(given) == len(raw) + 1)
            )
        return raw, given, slice(None)

    def _need_all_scores(self) -> None:
        if self._columns.predicted:
            raise InputError(
                "It holds only each row's predicted class and its confidence. A calibrator needs "
                "the scores of all classes, so export the logits. `calibayes evaluate` can "
                "measure this file as it is."
            )

    def _raw_scores(self, batch: pa.RecordBatch, start: int, width: int | None = None) -> Floats:
        parts = []
        for name in self._columns.scores:
            with placing(self._table, start, [name]):
                parts.append(cells.numbers(batch[name]))
                if width and parts[-1].shape[1] * len(self._columns.scores) != width:
                    raise BadRow(f"Every list must have {width} values", 0, parts[-1].shape[1])
        return np.hstack(parts)

    def _classes(self, labels: Sequence[Any]) -> Classes:
        columns, width, given = self._columns.scores, self._width, typed(self._options.classes)
        known = given or (self._like.classes.tolist() if self._like else labels)
        if self._table.classes is not None:
            classes = Classes.in_order(self._table.classes)
            if len(classes.names) != max(width, 2):
                raise InputError(f"It names {len(classes.names)} classes, but scores {width}.")
        elif width == 1:
            classes = Classes.of_one_column(columns[0], known)
        elif len(columns) == 1 or not self._table.named:
            classes = Classes.unnamed(width)
        else:
            classes = Classes.of_columns(columns, [*known, *labels])
        if given:
            classes = classes.called(given)
        elif self._options.first_label == 1 and classes.are_numbered:
            classes = classes.called(range(1, len(classes.names) + 1))
        return classes.like(self._like.classes, self._like.name) if self._like else classes

    def _kind(self, raw: Floats) -> ScoreKind:
        fitted = self._like.kind if self._like else None
        if self._options.scores:
            return self._options.scores
        declared = self._columns.declared
        kind = declared if declared and self._table.of_arrays else kind_of(raw, declared, fitted)
        if self._like and kind != fitted:
            raise InputError(
                f"It holds {kind}, and must hold the same kind of scores as {self._like.name}: "
                f"{fitted}. If one is the softmax of the other, pass --scores {kind}."
            )
        if kind == "logits":
            doubts.are_no_probabilities(raw)
        return kind

    def _checked(self, raw: Floats, start: int, kind: ScoreKind, classes: Classes) -> Floats:
        if self._options.scores == "probabilities" and raw.shape[1] > 1:
            raw = doubts.normalised(raw, self._notes)
        with placing(self._table, start, self._columns.scores):
            scores = checked_scores(raw, kind, is_sure=True)
        in_order = np.array_equal(classes.order, np.arange(len(classes.order)))
        return scores if in_order else scores[:, classes.order]

    def _describe(self, classes: Classes, kind: ScoreKind, more: str = "") -> None:
        first, *rest = self._columns.scores
        where = f"the columns {first!r} to {rest[-1]!r}" if rest else repr(first)
        what = f"{self._width:,} classes"
        if self._width == 1:
            what = f"the class {classes.names[classes.order.argmax()].item()!r}"
        if (note := f"Read {where} as {kind} of {what}{more}.") not in self._notes:
            self._notes.insert(0, note)
