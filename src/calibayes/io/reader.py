"""The one reader of score files: from a table, by its columns' roles, to predictions."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from calibayes.data.arrays import Floats, Indices, ScoreKind
from calibayes.data.containers import short_list
from calibayes.data.rows import Reference, Rows, TopClass
from calibayes.errors import InputError
from calibayes.io import ambiguity, cells, confidence, events, kinds
from calibayes.io.classes import Classes, as_class_names, distinct_labels, parse_names, positions
from calibayes.io.columns import describe_columns, no_such_column
from calibayes.io.faults import (
    BY,
    CLASSES,
    COLUMNS,
    ENCODING,
    ReadFault,
    Setting,
    format_message,
    in_file,
)
from calibayes.io.labels import LabelFile, parse_labels
from calibayes.io.named_columns import with_class_columns
from calibayes.io.options import ReadOptions
from calibayes.io.roles import assign_roles, calibrated_twice
from calibayes.io.segments import Segments, read_segments, segment_columns
from calibayes.io.tables import Limit, Table, open_table
from calibayes.io.values import ScoreValues

_FEW_ROWS = 30


class ScoredBatch(NamedTuple):
    scores: Floats  # (n, C), checked, in the order of the classes
    raw: dict[str, Floats]  # each column of scores as it is in the file: (n,), or (n, C) for lists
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
            table = table or open_table(path, limit, options.encoding)
            self.table = table = with_class_columns(table, options.columns)
            self._columns = columns = describe_columns(table)
            own = options.model_copy(update={"label_column": None} if labels else {})
            self._by = segment_columns(by, table, columns)
            if not labels:
                self._require_segments(by, self._by)
            apart = {*self._by.values(), *segment_columns(skip, table, columns).values()}
            known = like.classes.tolist() if like else []
            self._roles = assign_roles(table, columns, own, known, apart, bool(labels))
            self._values = ScoreValues(table, self._roles, options, like)
            self._width = self._values.raw(table.head[:1], 0, None).shape[1]
        # A batch of sparse vectors may be small in the file, and large as a matrix.
        self._rows_at_once = 2**23 // self._width + 1
        elsewhere = [name for name in (*by, *skip) if name not in self._by]
        self._label_file = LabelFile(labels, table, options, limit, elsewhere) if labels else None
        if self._label_file:
            with in_file(path):
                self._require_segments(by, self._by | self._label_file.by)
        self.segments: Segments = {}
        self._notes = table.notes
        if others := self._roles.passed_over:
            self._notes.append((f"Not taken for scores: {short_list(others)}. See ", COLUMNS, "."))
        #: The columns that a calibrator of these scores takes: 1 means the second class's alone.
        self.features = self._width
        self._is_on_another_scale = False

    def notes(self, spell: Callable[[Setting], str] = str) -> str:
        return " ".join(format_message(note, spell) for note in dict.fromkeys(self._notes))

    def require_raw_scores(self) -> None:
        """Raise if the scores are a calibrator's output, which must not be calibrated again."""
        if self._roles.are_calibrated:
            with in_file(self.path):
                raise calibrated_twice(self.table)

    def read(self) -> Rows:
        """Read all rows, with their labels."""
        with in_file(self.path):
            data = self._read()
            if isinstance(data, TopClass):
                raise _only_top_classes()
        return data

    def read_any(self) -> Rows | TopClass:
        """Read rows that will be judged as they are, without a calibrator.

        Unlike in `read`, a predicted label and its confidence are enough among many classes, and
        scores on another scale than probabilities or log-odds are refused.
        """
        with in_file(self.path):
            data = self._read()
            if self._is_on_another_scale:
                raise kinds.not_log_odds()
        return data

    def _read(self) -> Rows | TopClass:
        found = self._read_cells()
        return self._top_class(found) if self._roles.predicted else self._predictions(found)

    def stream(self) -> tuple[ScoreKind, Iterator[ScoredBatch]]:
        """Rows as they come, labelled or not. The first batch decides their kind."""
        table, roles, head = self.table, self._roles, self.table.head[: self._rows_at_once]
        with in_file(self.path):
            if roles.predicted and self._count_of_classes() != 2:
                raise _only_top_classes()
            raw = self._values.raw(head, 0, self._width)
            self._values.check_alike(raw)
            classes, kind = self.classes(), self._values.kind(raw)
            if roles.predicted:
                guesses = self._values.predicted(head, 0, classes)
                if not confidence.could_be_confidence(self._values.confidence(raw, 0), guesses):
                    raise ambiguity.not_a_confidence(roles.scores[0])
            self._describe(classes, kind)
        scored = set(roles.scores)
        others = [name for name in table.names if name not in scored]

        def batches() -> Iterator[ScoredBatch]:
            with in_file(self.path):
                for start, batch in table.numbered(self._rows_at_once):
                    raw = self._values.raw(batch, start, self._width)
                    if roles.predicted:
                        scores = self._values.of_both_classes(raw, batch, start, classes)
                    else:
                        scores = self._values.checked(raw, start, kind, classes)
                    parts = raw.T if len(roles.scores) == self._width else [raw]
                    by_name = dict(zip(roles.scores, parts, strict=True))
                    yield ScoredBatch(scores, by_name, batch.select(others))

        return kind, batches()

    def classes(self, labels: Sequence[Any] = ()) -> Classes:
        """The class of each score. The distinct `labels` help to make sense of columns' names."""
        columns, width, given = self._roles.scores, self._width, parse_names(self._options.classes)
        known = given or (self._like.classes.tolist() if self._like else labels)
        if self.table.classes is not None:
            classes = Classes.in_order(self.table.classes)
            if len(classes.names) != max(width, 2):
                raise InputError(f"It names {len(classes.names)} classes, but scores {width}.")
        elif self._roles.predicted:
            classes = Classes.unnamed(2)
        elif width == 1:
            classes = Classes.of_one_column(columns[0], known, are_given=bool(given))
        elif len(columns) == 1 or not self.table.named:
            classes = Classes.unnamed(width)
        else:
            classes = Classes.of_columns(columns, [*known, *labels])
        classes = replace(classes, is_ordered=self.table.is_ordered or width == 1)
        if given:
            self._check_one_order(classes, given)
            classes = classes.renamed_to(given)
        elif self._options.first_label == 1 and classes.are_numbered:
            classes = classes.renamed_to(range(1, len(classes.names) + 1))
        like = self._like
        return classes.like(like.classes, like.name, like.columns) if like else classes

    def _check_one_order(self, classes: Classes, given: list[Any]) -> None:
        """Refuse numbered columns that the user lists in another order than their numbers'."""
        is_listed = list(self._options.columns) == self._roles.scores and self._width > 1
        are_named = set(given) == set(classes.names.tolist())
        if is_listed and not are_named and (np.diff(classes.order) < 0).any():
            in_order = short_list([self._roles.scores[place] for place in classes.order])
            raise ReadFault(
                CLASSES,
                " could follow the numbers of the columns, or their order in ",
                COLUMNS,
                f". List the columns as {in_order}, and the classes to match.",
            )

    def _require_segments(self, by: Sequence[str], found: dict[str, str]) -> None:
        if missing := [name for name in by if name not in found]:
            raise no_such_column(missing[0], self.table.names, BY)

    def _read_cells(self) -> _Cells:
        """The one pass over the rows."""
        table, roles, file = self.table, self._roles, self._label_file
        if not file and not roles.labels:
            others = [each for each in self._columns if each.name not in set(roles.scores)]
            raise ambiguity.no_labels(others, 100 if roles.predicted else max(self._width, 2))
        wanted = {*(file.join.in_scores if file else roles.labels), roles.predicted}
        wanted |= set(self._by.values())
        kept, parts = [name for name in table.names if name in wanted], []
        self._limit.check(table.rows * self._width)
        raw = np.empty((0, self._width))
        for start, batch in table.numbered(self._rows_at_once):
            self._limit.check((count := start + len(batch)) * self._width)
            scores = self._values.raw(batch, start, self._width)
            raw.resize(count, self._width, refcheck=False)  # joining parts would hold all twice
            raw[start:] = scores
            parts.append(batch.select(kept))
        pa.default_memory_pool().release_unused()  # a wide Parquet file leaves 300 MB of pages
        others = pa.Table.from_batches(parts)
        self.segments = read_segments(self._by, table, others)
        if not file:
            return _Cells(raw, others, parse_labels(table, others, roles.labels), slice(None))
        labels, order = file.read(others, len(raw))
        self._notes += [(f"{file.path}: ", *note) for note in file.table.notes if ENCODING in note]
        if order is not None:
            self._notes.append(("Matched the labels to the rows by their ids.",))
        rows = slice(None) if order is None else order
        self.segments |= {name: values[rows] for name, values in file.segments.items()}
        return _Cells(raw, others, labels, rows)

    def _predictions(self, found: _Cells) -> Rows:
        options, raw = self._options, found.scores
        self._values.check_alike(raw)
        distinct, index = distinct_labels(found.labels)
        classes, is_settled = self.classes(distinct), self.table.of_arrays or bool(options.classes)
        if pair := self._pair_of_labels(classes, distinct, index[found.order], raw):
            classes = self._with_event(classes, pair)
            is_settled = is_settled and classes.names.tolist() == [0, 1]
        elif not self._like and not options.classes and self._width == 2:
            as_given = classes.names.tolist()
            if events.by_convention(as_given) == as_given[::-1]:  # such as yes before no
                self._note_event(as_given)
        labels, are_numbers = self._labels(found, classes)
        if self._roles.guessed and len(self._roles.scores) > 1 and not self._like:
            ambiguity.check_all_are_scores(raw, classes.order[labels], self._roles.scores)
        kind = self._values.kind(raw)
        is_said = self._roles.declared or self._like or options.scores
        self._is_on_another_scale = (
            kind == "logits" and not is_said and kinds.is_on_another_scale(raw)
        )
        if self._is_on_another_scale:
            self._notes.append(
                ("They seem to be on another scale than log-odds, which a fit allows.",)
            )
        scores = self._values.checked(raw, 0, kind, classes)
        if are_numbers and options.first_label is None:
            ambiguity.check_labels_start_at_zero(scores, labels, classes.numbering)
        if are_numbers and not self.table.of_arrays and not options.classes:
            labels = ambiguity.choose_label_order(scores, labels, classes.numbering, self._notes)
        self._describe(classes, kind, f", and {self._label_column!r} as labels")
        self.features = 1 if self._width == 1 and classes.order[1] == 1 else len(classes.names)
        data = Rows(scores, kind, labels, classes.names, np.ones(len(scores)))
        order: ambiguity.LabelOrder = "known"
        if are_numbers and not (is_settled or classes.are_numbered):
            has_event = events.by_convention(classes.names.tolist()) == classes.names.tolist()
            order = "assumed" if classes.is_ordered or has_event else "unknown"
        ambiguity.check_scores_follow_labels(data, self._notes, is_settled=is_settled, order=order)
        return data

    @property
    def _label_column(self) -> str:
        return self._label_file.column if self._label_file else self._roles.labels[0]

    def _labels(self, found: _Cells, classes: Classes) -> tuple[Indices, bool]:
        """Each row's class, and whether the labels were numbers that name no class."""
        file = self._label_file
        source, path = (file.table, file.path) if file else (self.table, None)
        with source.locating([self._label_column], file=path):
            labels, are_numbers = classes.columns_of(found.labels, self._options.first_label)
        return labels[found.order], are_numbers

    def _may_name(self, classes: Classes) -> bool:
        """Whether there are two classes, and nothing but the labels can name them."""
        is_said = self._like or self._options.classes or self._options.first_label is not None
        return not is_said and self.table.classes is None and classes.names[:3].tolist() == [0, 1]

    def _pair_of_labels(
        self, classes: Classes, distinct: list[Any], index: Indices, raw: Floats
    ) -> list[Any] | None:
        """The two labels, with the event second, if it is for them to name the classes."""
        if not self._may_name(classes) or len(pair := events.without_respellings(distinct)) != 2:
            return None
        if found := events.by_convention(pair):
            return found
        if self._width > 1 or not classes.are_unnamed or classes.order[1] == 0:
            return None
        is_second = positions(distinct, np.array(pair, dtype=object))[index] == 1
        return events.by_scores(pair, is_second, raw[:, 0])

    def _with_event(self, classes: Classes, pair: list[Any]) -> Classes:
        if list(map(cells.label_key, pair)) != ["0", "1"] or not cells.is_number(str(pair[1])):
            self._note_event(pair)
        return classes.renamed_to(parse_names(as_class_names(pair)))

    def _note_event(self, pair: list[Any]) -> None:
        choice = f"The event is {str(pair[1])!r}, and not {str(pair[0])!r}: see "
        self._notes.append((choice, CLASSES, "."))

    def _top_class(self, found: _Cells) -> Rows | TopClass:
        """Between two classes, the predicted one's probability gives the other's."""
        name, [column] = str(self._roles.predicted), self._roles.scores
        predicted = parse_labels(self.table, found.others, [name])
        scores = self._values.confidence(found.scores, 0)
        top = confidence.top_class(found.labels[found.order], predicted, scores, self._notes)
        if not self._options.classes:
            ambiguity.check_spelled_alike(top)
        if not (told := self._count_of_classes()):
            ambiguity.check_not_misspelled(top)
        is_pair = (told or len(top.classes)) == 2
        if is_pair and len(top.classes) <= 2:
            is_pair = confidence.could_be_confidence(scores, top.predicted)
            if not is_pair and (told or len(scores) >= _FEW_ROWS):
                raise ambiguity.not_a_confidence(column)
        if not is_pair:
            self._notes.insert(0, (f"Read {column!r} as the confidence in {name!r}.",))
            return top

        if self._may_name(classes := self.classes()):
            pair, counts = top.classes.tolist(), np.bincount(top.labels, minlength=2)
            pair = events.by_convention(pair) or events.by_rarity(pair, counts)
            classes = self._with_event(classes, pair)
        kind, labels = self._values.kind(found.scores), self._labels(found, classes)[0]
        rows = pa.record_batch({name: found.others[name].combine_chunks()})
        both = self._values.of_both_classes(found.scores, rows, 0, classes)
        self._describe(classes, kind, f", and {self._label_column!r} as labels")
        return Rows(both, kind, labels, classes.names, np.ones(len(both)))

    def _count_of_classes(self) -> int | None:
        """If a model, another file or the user says so."""
        return len(self._like.classes) if self._like else len(self._options.classes) or None

    def _describe(self, classes: Classes, kind: ScoreKind, more: str = "") -> None:
        first, *rest = self._roles.scores
        where = f"the columns {first!r} to {rest[-1]!r}" if rest else repr(first)
        what = f"{kind} of {self._width:,} classes"
        if self._roles.predicted:
            what = f"the confidence in {self._roles.predicted!r}"
        elif self._width == 1:
            what = f"{kind} of the class {classes.names[classes.order.argmax()].item()!r}"
        self._notes.insert(0, (f"Read {where} as {what}{more}.",))


def _only_top_classes() -> InputError:
    return InputError(
        "It holds only each row's predicted class and its confidence. With more than two classes "
        "a calibrator needs the scores of all classes, so export the logits, or ask the model for "
        "all classes, as top_k=None does in transformers. `calibayes evaluate` can measure this "
        "file as it is."
    )
