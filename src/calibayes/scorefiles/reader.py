"""The one reader of score files: from a table, by its columns' roles, to predictions."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from calibayes.errors import BadRow, InputError
from calibayes.predictions import (
    Floats,
    Indices,
    Predictions,
    Reference,
    ScoreKind,
    TopClass,
    checked_scores,
    short_list,
)
from calibayes.scorefiles import ambiguity, cells, kinds
from calibayes.scorefiles.classes import Classes, parse_names
from calibayes.scorefiles.columns import describe_columns, no_such_column
from calibayes.scorefiles.faults import (
    BY,
    COLUMNS,
    ENCODING,
    LABEL_COLUMN,
    ReadFault,
    Setting,
    format_message,
    in_file,
)
from calibayes.scorefiles.labels import LabelFile, parse_labels
from calibayes.scorefiles.options import ReadOptions
from calibayes.scorefiles.roles import assign_roles
from calibayes.scorefiles.segments import Segments, read_segments, segment_columns
from calibayes.scorefiles.tables import Limit, Table, open_table


class ScoredBatch(NamedTuple):
    scores: Floats  # (n, C), checked, in the order of the classes
    others: pa.RecordBatch  # ids, labels and every other column


class _Cells(NamedTuple):
    """All rows, as they are written."""

    scores: Floats
    others: pa.Table  # the columns of labels, predicted labels and ids
    labels: NDArray[Any]
    order: Indices | slice  # which label belongs to each row of scores


class ScoreFile:
    """An open score file. Every fault names it, and `notes` says how it is being read.

    `like` is what it must agree with, and `labels` the file of its labels, if they are not in it.
    `by` are columns of segments, in either file: reading the rows puts them in `segments`. Those
    in `skip` need not be there. Neither are taken for scores or labels.
    """

    def __init__(
        self,
        path: Path,
        options: ReadOptions = ReadOptions(),
        *,
        like: Reference | None = None,
        labels: Path | None = None,
        limit: Limit = Limit(),
        table: Table | None = None,  # if it is open already
        by: Sequence[str] = (),
        skip: Sequence[str] = (),
    ) -> None:
        self.path, self._options, self._like, self._limit = path, options, like, limit
        with in_file(path):
            self.table = table = table or open_table(path, limit, options.encoding)
            columns = describe_columns(table)
            own = options.model_copy(update={"label_column": None} if labels else {})
            self._by = segment_columns(by, table, columns)
            if not labels:
                self._require_segments(by, self._by)
            apart = {*self._by.values(), *segment_columns(skip, table, columns).values()}
            known = like.classes.tolist() if like else []
            self._roles = assign_roles(table, columns, own, known, apart)
            self._width = self._raw_scores(table.head[:1], 0).shape[1]
        ids = [c.name for c in columns if table.named and (c.is_id or c.name in options.id_columns)]
        elsewhere = [name for name in (*by, *skip) if name not in self._by]
        self._label_file = LabelFile(labels, ids, options, limit, elsewhere) if labels else None
        if self._label_file:
            with in_file(path):
                self._require_segments(by, self._by | self._label_file.by)
        self.segments: Segments = {}
        self._notes = table.notes
        if others := self._roles.passed_over:
            self._notes.append((f"Not taken for scores: {short_list(others)}. See ", COLUMNS, "."))
        #: The columns that a calibrator of these scores takes: 1 means the second class's alone.
        self.features = self._width

    def notes(self, spell: Callable[[Setting], str] = str) -> str:
        return " ".join(format_message(note, spell) for note in dict.fromkeys(self._notes))

    def read(self) -> Predictions:
        """All rows, with their labels."""
        with in_file(self.path):
            self._require_all_scores()
            return self._predictions(self._read_cells())

    def read_any(self) -> Predictions | TopClass:
        """As `read`, but a predicted label and its confidence will do."""
        with in_file(self.path):
            found = self._read_cells()
            return self._top_class(found) if self._roles.predicted else self._predictions(found)

    def stream(self) -> tuple[ScoreKind, Iterator[ScoredBatch]]:
        """Rows as they come, labelled or not. The first batch decides their kind."""
        with in_file(self.path):
            self._require_all_scores()
            classes, kind = self.classes(), self._kind(self._raw_scores(self.table.head, 0))
            self._describe(classes, kind)

        def batches() -> Iterator[ScoredBatch]:
            with in_file(self.path):
                for start, batch in self.table.numbered():
                    raw = self._raw_scores(batch, start, self._width)
                    scores = self._checked_scores(raw, start, kind, classes)
                    yield ScoredBatch(scores, batch.drop_columns(self._roles.scores))

        return kind, batches()

    def classes(self, labels: Sequence[Any] = ()) -> Classes:
        """The class of each score. The distinct `labels` help to make sense of columns' names."""
        columns, width, given = self._roles.scores, self._width, parse_names(self._options.classes)
        known = given or (self._like.classes.tolist() if self._like else labels)
        if self.table.classes is not None:
            classes = Classes.in_order(self.table.classes)
            if len(classes.names) != max(width, 2):
                raise InputError(f"It names {len(classes.names)} classes, but scores {width}.")
        elif width == 1:
            classes = Classes.of_one_column(columns[0], known)
        elif len(columns) == 1 or not self.table.named:
            classes = Classes.unnamed(width)
        else:
            classes = Classes.of_columns(columns, [*known, *labels])
        if given:
            classes = classes.renamed_to(given)
        elif self._options.first_label == 1 and classes.are_numbered:
            classes = classes.renamed_to(range(1, len(classes.names) + 1))
        return classes.like(self._like.classes, self._like.name) if self._like else classes

    def _require_segments(self, by: Sequence[str], found: dict[str, str]) -> None:
        if missing := [name for name in by if name not in found]:
            raise no_such_column(missing[0], self.table.names, BY)

    def _read_cells(self) -> _Cells:
        """The one pass over the rows."""
        table, roles, file = self.table, self._roles, self._label_file
        if not file and not roles.labels:
            lack = f"There are no labels, among {short_list(table.names)}. Name their column with "
            raise ReadFault(lack, LABEL_COLUMN, ", or their file with ", Setting("labels"), ".")
        wanted = {*(file.shared_id if file else roles.labels), roles.predicted, *self._by.values()}
        kept, scores, parts = [name for name in table.names if name in wanted], [], []
        self._limit.check(table.rows * self._width)
        for start, batch in table.numbered():
            self._limit.check((start + len(batch)) * self._width)
            scores.append(self._raw_scores(batch, start, self._width))
            parts.append(batch.select(kept))
        raw, others = np.concatenate(scores), pa.Table.from_batches(parts)
        self.segments = read_segments(self._by, table, others)
        if not file:
            return _Cells(raw, others, parse_labels(table, others, roles.labels), slice(None))
        ids = parse_labels(table, others, file.shared_id) if file.shared_id else None
        labels, order = file.read(len(raw), ids)
        self._notes += [(f"{file.path}: ", *note) for note in file.table.notes if ENCODING in note]
        if order is not None:
            self._notes.append(("Matched the labels to the rows by their ids.",))
        rows = slice(None) if order is None else order
        self.segments |= {name: values[rows] for name, values in file.segments.items()}
        return _Cells(raw, others, labels, rows)

    def _predictions(self, found: _Cells) -> Predictions:
        options, file, raw = self._options, self._label_file, found.scores
        classes = self.classes(list(dict.fromkeys(found.labels.tolist())))
        source, column = (file.table, file.column) if file else (self.table, self._roles.labels[0])
        with source.locating([column], file=file.path if file else None):
            labels, are_numbers = classes.columns_of(found.labels, options.first_label)
        labels = labels[found.order]
        if self._roles.guessed and self._width > 1 and not self._like:
            ambiguity.check_all_are_scores(raw, classes.order[labels], self._roles.scores)
        kind = self._kind(raw)
        scores = self._checked_scores(raw, 0, kind, classes)
        if are_numbers and options.first_label is None:
            ambiguity.check_labels_start_at_zero(scores, labels, classes.numbering)
        if are_numbers and not self.table.of_arrays and not options.classes:
            labels = ambiguity.choose_label_order(scores, labels, classes.numbering, self._notes)
        self._describe(classes, kind, f", and {column!r} as labels")
        self.features = 1 if self._width == 1 and classes.order[1] == 1 else len(classes.names)
        data = Predictions(scores, kind, labels, classes.names, np.ones(len(scores)))
        is_settled = self.table.of_arrays or bool(options.classes)
        ambiguity.check_scores_follow_labels(data, is_settled, self._notes)
        return data

    def _top_class(self, found: _Cells) -> TopClass:
        name, [column] = str(self._roles.predicted), self._roles.scores
        with self.table.locating([column]):
            confidence = checked_scores(found.scores, "probabilities")[:, 1]
        predicted = parse_labels(self.table, found.others, [name])
        both = [*found.labels[found.order].tolist(), *predicted.tolist()]
        numbers = {each: cells.as_number(each) for each in set(both)}
        as_text = {k: str(k) if n is None else f"{n:.15g}" for k, n in numbers.items()}
        classes, index = np.unique([as_text[each] for each in both], return_inverse=True)
        truth, guesses = np.split(index, 2)
        data = TopClass(truth, guesses, confidence, classes)
        self._notes.insert(0, (f"Read {column!r} as the confidence in {name!r}.",))
        ambiguity.check_is_of_the_top_class(data, column, self._notes)
        return data

    def _require_all_scores(self) -> None:
        if self._roles.predicted:
            raise InputError(
                "It holds only each row's predicted class and its confidence. A calibrator needs "
                "the scores of all classes, so export the logits. `calibayes evaluate` can "
                "measure this file as it is."
            )

    def _raw_scores(self, batch: pa.RecordBatch, start: int, width: int | None = None) -> Floats:
        parts = []
        for name in self._roles.scores:
            with self.table.locating([name], start):
                parts.append(cells.numbers(batch[name]))
                if width and parts[-1].shape[1] * len(self._roles.scores) != width:
                    raise BadRow(f"Every list must have {width} values", 0, parts[-1].shape[1])
        return np.hstack(parts)

    def _kind(self, raw: Floats) -> ScoreKind:
        declared, is_array = self._roles.declared, self.table.of_arrays
        return self._options.scores or kinds.kind_of(raw, declared, is_array, self._like)

    def _checked_scores(self, raw: Floats, start: int, kind: ScoreKind, classes: Classes) -> Floats:
        if self._options.scores == "probabilities" and raw.shape[1] > 1:
            raw = kinds.normalise(raw, self._notes)
        with self.table.locating(self._roles.scores, start):
            scores = checked_scores(raw, kind, is_sure=True)
        in_order = np.array_equal(classes.order, np.arange(len(classes.order)))
        return scores if in_order else scores[:, classes.order]

    def _describe(self, classes: Classes, kind: ScoreKind, more: str = "") -> None:
        first, *rest = self._roles.scores
        where = f"the columns {first!r} to {rest[-1]!r}" if rest else repr(first)
        what = f"{self._width:,} classes"
        if self._width == 1:
            what = f"the class {classes.names[classes.order.argmax()].item()!r}"
        self._notes.insert(0, (f"Read {where} as {kind} of {what}{more}.",))
