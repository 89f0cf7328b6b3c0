"""The one reader of score files, for the commands and the pipeline."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from calibayes._errors import BadRow, InputError
from calibayes.files import cells, doubts, names
from calibayes.files.classes import Classes, typed
from calibayes.files.columns import find_columns
from calibayes.files.kinds import kind_of
from calibayes.files.options import ReadOptions
from calibayes.files.tables import Limit, Table, open_table
from calibayes.predictions import (
    Floats,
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
        self._labels_path, self._limit = labels, limit or Limit()
        with _naming(path):
            self._table = open_table(path, self._limit)
            known = like.classes.tolist() if like else []
            self._columns = find_columns(self._table, self._options, known)
        self.notes = list(self._table.notes)
        if others := self._columns.passed_over:
            self.notes.append(f"Not taken for scores: {brief(others)}. See --columns.")

    @property
    def rows(self) -> int:
        """An estimate."""
        return self._table.rows

    @property
    def features(self) -> int:
        """The number of scores in a row, as it is written."""
        with _naming(self.path):
            return int(self._raw_scores(self._table.head[:1], 0).shape[1])

    def read(self) -> Predictions:
        """All rows, with their labels."""
        with _naming(self.path):
            self._need_all_scores()
        data = self.read_any()
        assert isinstance(data, Predictions)
        return data

    def read_any(self) -> Predictions | TopClass:
        with _naming(self.path):
            return self._read_top_class() if self._columns.predicted else self._read_scores()

    def stream(self) -> tuple[ScoreKind, Iterator[Batch]]:
        """Rows as they come, labelled or not. The first batch decides their kind."""
        with _naming(self.path):
            self._need_all_scores()
            first = self._raw_scores(self._table.head, 0)
            classes, kind = self._classes(first.shape[1], []), self._kind(first)
            self._describe(first.shape[1], kind)

        def batches() -> Iterator[Batch]:
            with _naming(self.path):
                for start, batch in _numbered(self._table):
                    raw = self._raw_scores(batch, start, first.shape[1])
                    others = batch.drop_columns(self._columns.scores)
                    yield Batch(self._checked(raw, start, kind, classes), others)

        return kind, batches()

    def _read_scores(self) -> Predictions:
        raw, labels = self._read_whole()
        seen = list(dict.fromkeys(labels.tolist()))
        classes = self._classes(raw.shape[1], seen)
        with self._labels_place():
            columns, are_numbers = classes.columns_of(labels, self._options.first_label)
        if self._columns.guessed and raw.shape[1] > 1 and not self._like:
            doubts.all_are_scores(raw, classes.order[columns], self._columns.scores)
        kind = self._kind(raw)
        scores = self._checked(raw, 0, kind, classes)
        if are_numbers and self._options.first_label is None:
            doubts.labels_start_at_zero(scores, columns, classes.numbering)
        if are_numbers and not self._table.of_arrays and not self._options.classes:
            columns = doubts.in_the_likelier_order(scores, columns, classes.numbering, self.notes)
        self._describe(raw.shape[1], kind)
        return Predictions(scores, kind, columns, classes.names, np.ones(len(scores)))

    def _read_top_class(self) -> TopClass:
        raw, labels = self._read_whole()
        name = str(self._columns.predicted)
        predicted = _read_labels(self._table, [name])
        with _placing(self._table, 0, self._columns.scores):
            confidence = checked_scores(raw, "probabilities")[:, 1]
        both = [*labels.tolist(), *predicted.tolist()]
        spelled = {each: cells.as_number(each) for each in set(both)}
        as_text = {k: str(k) if n is None else f"{n:.15g}" for k, n in spelled.items()}
        classes, index = np.unique([as_text[each] for each in both], return_inverse=True)
        truth, guesses = np.split(index, 2)
        if len(truth) > 20 and not set(truth) & set(guesses):
            raise InputError(f"The column {name!r} and the labels have no class in common.")
        self.notes.append(f"Read {self._columns.scores[0]!r} as the confidence in {name!r}.")
        return TopClass(truth, guesses, confidence, classes)

    def _read_whole(self) -> tuple[Floats, NDArray[Any]]:
        width = self._raw_scores(self._table.head[:1], 0).shape[1]
        if not self._columns.labels and not self._labels_path:
            raise InputError(
                f"There are no labels, among {brief(self._table.head.schema.names)}. Name their "
                "column with --label-column, or their file with --labels."
            )
        self._limit.check(self._table.rows * width)
        scores, labels = [], []
        for start, batch in _numbered(self._table):
            self._limit.check((start + len(batch)) * width)
            scores.append(self._raw_scores(batch, start, width))
            if not self._labels_path:
                labels.append(_batch_labels(self._table, batch, start, self._columns.labels))
        raw = np.concatenate(scores)
        if not self._labels_path:
            self._labels_in = self._table, self._columns.labels
            return raw, np.concatenate(labels)
        with _naming(self._labels_path):
            self._labels_in = _label_file(self._labels_path, self._limit)
            given = _read_labels(*self._labels_in)
        if len(given) != len(raw):
            raise InputError(f"It has {len(raw)} rows, but {self._labels_path} has {len(given)}.")
        return raw, given

    def _labels_place(self) -> Any:
        table, columns = self._labels_in
        return _placing(table, 0, columns[:1], self._labels_path)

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
            with _placing(self._table, start, [name]):
                parts.append(cells.numbers(batch[name]))
                if width and parts[-1].shape[1] * len(self._columns.scores) != width:
                    raise BadRow(f"Every list must have {width} values", 0, parts[-1].shape[1])
        return np.hstack(parts)

    def _classes(self, width: int, labels: Sequence[Any]) -> Classes:
        columns, given = self._columns.scores, typed(self._options.classes)
        known = given or (self._like.classes.tolist() if self._like else labels)
        if self._table.classes is not None:
            classes = Classes.in_order(self._table.classes)
            if len(classes.names) != max(width, 2):
                raise InputError(f"It names {len(classes.names)} classes, but scores {width}.")
        elif width == 1:
            classes = Classes.of_one_column(columns[0], known)
        elif len(columns) == 1 or not self._table.named:
            classes = Classes.in_order(range(width))
        else:
            classes = Classes.of_columns(columns, [*known, *labels])
        if given:
            classes = classes.like(Classes.in_order(given).names, "--classes")
            classes = replace(classes, numbering=np.arange(len(given)))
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
            raw = doubts.normalised(raw, self.notes)
        with _placing(self._table, start, self._columns.scores):
            scores = checked_scores(raw, kind, is_sure=True)
        in_order = np.array_equal(classes.order, np.arange(len(classes.order)))
        return scores if in_order else scores[:, classes.order]

    def _describe(self, width: int, kind: ScoreKind) -> None:
        first, *rest = self._columns.scores
        where = f"the columns {first!r} to {rest[-1]!r}" if rest else repr(first)
        what = "the second of two classes" if width == 1 else f"{width:,} classes"
        self.notes.insert(0, f"Read {where} as {kind} of {what}.")


def _numbered(table: Table) -> Iterator[tuple[int, pa.RecordBatch]]:
    start = 0
    for batch in table.batches():
        yield start, batch
        start += len(batch)


def _label_file(path: Path, limit: Limit) -> tuple[Table, list[str]]:
    table = open_table(path, limit)
    columns = table.head.schema.names
    usual = [name for name in columns if names.key(name) in names.LABELS | names.MAYBE_LABELS]
    found = usual or [name for name in columns if not names.is_id(name)]
    if len(found) != 1:
        raise InputError(f"It must have one column of labels, not {brief(found)}.")
    return table, found


def _read_labels(table: Table, columns: list[str]) -> NDArray[Any]:
    return np.concatenate(
        [_batch_labels(table, b, start, columns) for start, b in _numbered(table)]
    )


def _batch_labels(
    table: Table, batch: pa.RecordBatch, start: int, columns: list[str]
) -> NDArray[Any]:
    with _placing(table, start, columns[:1]):
        if len(columns) == 1:
            return cells.labels(batch[columns[0]])
        hot = cells.hot_columns(np.hstack([cells.flags(batch[name]) for name in columns]))
    return np.array(names.without_affixes(columns), dtype=object).take(hot)


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


@contextmanager
def _placing(
    table: Table, start: int, columns: Sequence[str], file: Path | None = None
) -> Iterator[None]:
    """Say where in the file a bad row of a batch is."""
    try:
        yield
    except BadRow as bad:
        place = table.place(start + bad.row) + (f" of {file}" if file else "")
        if len(columns) == 1 or bad.column is not None:
            name = columns[bad.column or 0] if len(columns) > 1 else columns[0]
            place += f", column {name!r}," if table.named else f", column {name},"
        raise InputError(bad.at(place)) from None
