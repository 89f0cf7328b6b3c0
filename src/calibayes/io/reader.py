"""`ScoreFile`: the reader that turns any score file into `Rows`, for every task."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from calibayes.data import tasks
from calibayes.data.arrays import Floats, ScoreKind
from calibayes.data.confidence import Confidence
from calibayes.data.features import Features
from calibayes.data.rows import Reference, Rows
from calibayes.data.training_rows import refuse_training_rows
from calibayes.errors import InputError
from calibayes.io import ambiguity, confidence, kinds
from calibayes.io.agreement import follow_plan
from calibayes.io.answer_values import ConfidenceValues
from calibayes.io.answers import assign_single_label, check_accepting_classes
from calibayes.io.candidates import calibrated_twice
from calibayes.io.classes import Classes
from calibayes.io.columns import find_column, names_of, without
from calibayes.io.faults import BY, Setting, format_message, in_file
from calibayes.io.feature_values import batch_features, check_features, check_scores_remain
from calibayes.io.forecast_detection import forecast_advice, holds_forecasts
from calibayes.io.forecast_values import ForecastValues
from calibayes.io.forecasts import assign_forecast, has_forecasts
from calibayes.io.groups import NamedGroups
from calibayes.io.label_pairs import assign_pairs, is_multi_label
from calibayes.io.labelled_cells import LabelledCells, read_cells
from calibayes.io.labels import LabelFile
from calibayes.io.options import ReadOptions
from calibayes.io.plan import Plan
from calibayes.io.sampling_values import Sampled
from calibayes.io.survey import Survey
from calibayes.io.tables import Limit, Table, open_table
from calibayes.io.task_rows import TaskRows, interpret, only_top_classes
from calibayes.io.values import ScoreValues


class ScoredBatch(NamedTuple):
    """A batch of rows from a score file, with the scores separated from the other columns."""

    scores: Floats  # (n, C), validated and in the order of the classes
    raw: dict[str, Floats]  # each score column, unvalidated: (n,), or (n, C) for lists
    others: pa.RecordBatch  # ids, labels and every other column
    features: Features  # the features that were named, or that the model needs


def _infer_plan(survey: Survey, like: Reference | None) -> Plan:
    """Infer the task, unless it is known, and the role of each column."""
    task, stated = survey.task, survey.options.scores
    if task and stated:
        own = task.declared("logits")
        if own != stated and (stated in ("confidence", "forecast") or task.is_forecast):
            whose = f"{like.name} has" if like else "multi-label rows have"
            what = {"logits": "class scores", "confidence": "confidences"}.get(own, "forecasts")
            raise InputError(f"{Setting('scores')}: {whose} {what}, and no {stated}.")
    is_open = not (task or survey.has_label_file or stated in ("confidence", "forecast"))
    is_multi = task == tasks.MULTI_LABEL or (is_open and is_multi_label(survey))
    if not is_multi and holds_forecasts(survey):
        return assign_forecast(survey, like.name if like else "")
    if like and like.plan:
        survey = follow_plan(Plan(**like.plan), survey)
    return assign_pairs(survey) if is_multi else assign_single_label(survey)


class ScoreFile:
    """An open score file, whose column roles are inferred on opening. Its errors name its path.

    Parameters
    ----------
    path : Path
        The file, or a folder of Parquet parts.
    options : ReadOptions
        What the user has stated about the file.
    like : Reference, optional
        The model or other file whose task, classes and kind of scores this file must have. If it
        has a plan, the plan's columns are used wherever this file has them.
    task : Task, optional
        The task of the rows. By default, it comes from `like` or is inferred from the file.
    labels : Path, optional
        A separate file that holds the labels.
    limit : Limit
        The maximum number of scores to hold in memory.
    table : Table, optional
        The file's table, if it is already open.
    by : sequence of str
        Segment columns, in either file. Their values become the `segments` of the rows.
    features : sequence of str
        Names or patterns of columns, in either file, that become the `features` of the rows, as do
        the features of `like`. The pattern * selects every column that has no other role.
    skip : sequence of str
        Columns that are neither scores nor labels, and that may be absent.
    first_member : ScoreFile, optional
        An ensemble's first file, already read, whose weights, groups and times these rows share.
    """

    def __init__(
        self,
        path: Path,
        options: ReadOptions = ReadOptions(),
        *,
        like: Reference | None = None,
        task: tasks.Task | None = None,
        labels: Path | None = None,
        limit: Limit = Limit(),
        table: Table | None = None,
        by: Sequence[str] = (),
        features: Sequence[str] = (),
        skip: Sequence[str] = (),
        first_member: "ScoreFile | None" = None,
    ) -> None:
        self._first_member = first_member
        self.top_classes = 0  # The number of classes of a file of top classes, once it is read.
        self.path, self._options, self._like, self._limit = path, options, like, limit
        with in_file(path):
            table = table or open_table(path, limit, options.encoding)
            survey = Survey.of(table, options, like, task)
            self.table = table = survey.table
            self._by = survey.segment_columns(by)
            apart = survey.segment_columns([*by, *skip]).values()
        survey = replace(survey, segments=apart, asked_features=features)
        self._survey = survey = replace(survey, has_label_file=bool(labels))
        elsewhere = [name for name in (*by, *skip) if name not in self._by]
        file = LabelFile(labels, survey, limit, elsewhere) if labels else None
        if file:
            self._survey = survey = replace(survey, beside=file.others)
            if survey.task != tasks.MULTI_LABEL:
                self._survey = survey = replace(survey, in_label_file=file.candidates())
            survey = survey.with_options(label_column=None)
        with self._reading():
            for name in by:
                if name not in self._by and not (file and name in file.by):
                    find_column(name, survey.columns, BY)
            check_features(self._survey, like.name if like else None)
            self.plan = _infer_plan(survey, like)
            check_scores_remain(survey, self.plan)
        self.values = ScoreValues(table, self.plan, options, like)
        if self.plan.form:
            self.values = ForecastValues(table, self.plan, options, like)
        elif isinstance(self.task, Confidence):
            self.values = ConfidenceValues(table, self.plan, options, like, bool(survey.task))
        self._label_file, self._label_columns = file, self.plan.labels
        #: After `read`, the (n,) text values of each column that `by` names.
        self.segments: dict[str, NDArray[Any]] = {}
        #: After `read`, the number of score columns that a calibrator of these rows takes.
        #: It is 1 if the file holds only the score of the second of two classes.
        self.width = 1
        #: After `read`, the user's names of the rows' groups, if a column holds them.
        self.groups: NamedGroups | None = None
        #: After `read`, those groups, or else unique ids of people, which another file may share.
        self.subjects: NamedGroups | None = None
        #: After `read(with_ids=True)`, the (n,) text values of each column that looks like an id.
        self.ids: list[NDArray[Any]] = []
        self._wants_ids = False
        self._sampled: Sampled | None = None

    @property
    def task(self) -> tasks.Task:
        """The task of the rows. Reading them may refine it, as with the scale of a confidence."""
        return self.values.task

    def notes(self, spell: Callable[[Setting], str] = str) -> str:
        """Return the sentences that tell the user how the file was read."""
        return " ".join(format_message(note, spell) for note in dict.fromkeys(self.table.notes))

    def require_raw_scores(self) -> None:
        """Raise if the scores are a calibrator's output, which must not be calibrated again."""
        if self.plan.is_calibrated:
            with in_file(self.path):
                raise calibrated_twice(self.table)

    def require_clear_task(self, rows: Rows) -> None:
        """Raise if auto-accept on the rows that were read might take surely wrong answers."""
        if rows.task == tasks.CLASSES and not self._like:
            with in_file(self.path):
                label, classes = self._label_columns[0], rows.classes.tolist()
                check_accepting_classes(self._survey, self.plan, label, classes)

    def read(self, *, is_train_split: bool = False, with_ids: bool = False) -> Rows:
        """Read all rows with their labels. The result's `task` says what the labels mean.

        Only a project's train split may look like the model's own training rows.
        """
        self._wants_ids = with_ids
        with self._reading():
            data = self._read().rows
            refuse_training_rows(data, is_train_split or self._options.held_out)
        return data

    def read_any(self) -> Rows:
        """Read a score file's rows for evaluation as they are, without a calibrator.

        Unlike `read`, this refuses class scores that are neither probabilities nor log-odds.
        """
        with self._reading():
            found = self._read()
            if found.is_on_another_scale:
                raise InputError(kinds.NOT_LOG_ODDS)
            refuse_training_rows(found.rows, self._options.held_out)
        return found.rows

    def stream(self) -> tuple[ScoreKind, Iterator[ScoredBatch]]:
        """Return whether a file holds logits or probabilities, and its rows in batches.

        The file needs no labels.
        """
        table, plan, values = self.table, self.plan, self.values
        with self._reading():
            if plan.is_pair and values.stated_class_count != 2:
                raise only_top_classes(self._like)
            size = values.rows_at_once
            raw = values.raw(head := table.head[:size], 0, values.width)
            if isinstance(values, ConfidenceValues):
                self.values = values = values.on_scale_of(raw)
            values.check_alike(raw)
            classes, kind = values.classes(), values.kind(raw)
            if plan.is_pair:
                guesses = values.predicted(head, 0, classes)
                if not confidence.could_be_confidence(values.confidence(raw, 0), guesses):
                    raise ambiguity.not_a_confidence(plan.scores[0])
            self.plan = values.described(classes, kind, None)
        others = names_of(without(self._survey.columns, plan.scores))

        def batches() -> Iterator[ScoredBatch]:
            with self._reading():
                for start, batch in table.numbered(size):
                    raw = values.raw(batch, start, values.width)
                    if plan.is_pair:
                        scores = values.of_both_classes(raw, batch, start, classes)
                    else:
                        scores = values.checked(raw, start, kind, classes)
                    if table.of_arrays and (np.diff(classes.order) < 0).any() and values.width > 1:
                        raw, batch = raw[:, classes.order], self._in_class_order(batch, classes)
                    parts = raw.T if len(plan.scores) == values.width else [raw]
                    by_name = dict(zip(plan.scores, parts, strict=True))
                    features = batch_features(self._survey, batch, start)
                    yield ScoredBatch(scores, by_name, batch.select(others), features)

        return kind, batches()

    def _in_class_order(self, batch: pa.RecordBatch, classes: Classes) -> pa.RecordBatch:
        """Renumber the labels in an array file from the file's column order to the model's."""
        for name in self.plan.labels:
            column, count = batch[name], len(classes.order)
            if pa.types.is_fixed_size_list(column.type) and column.type.list_size == count:
                places = np.arange(len(column))[:, None] * count + classes.order
                flags = column.flatten().take(places.ravel())
                column = pa.FixedSizeListArray.from_arrays(flags, count)
            elif pa.types.is_primitive(column.type) and classes.names.dtype.kind == "U":
                first, old = self._options.first_label or 0, column.to_numpy(zero_copy_only=False)
                is_label, new = np.isin(old, first + np.arange(count)), old.copy()
                new[is_label] = first + np.argsort(classes.order)[old[is_label].astype(int) - first]
                column = pa.array(new)
            batch = batch.set_column(batch.schema.get_field_index(name), name, column)
        return batch

    @contextmanager
    def _reading(self) -> Iterator[None]:
        """Add the file's path to errors, and explain those caused by a file of another task."""
        with in_file(self.path):
            try:
                yield
            except InputError as error:
                survey, like = self._survey, self._like
                if survey.task == tasks.CLASSES and is_multi_label(survey):
                    taker = like.name if like else "this command"
                    cause = f"The file has several labels a row, but {taker} takes one label a row."
                    raise InputError(cause) from None
                is_open = survey.task and not (survey.task.is_forecast or survey.options.columns)
                alone = replace(survey, task=None, classes=(), earlier=Plan())
                if is_open and holds_forecasts(alone) and has_forecasts(alone):
                    taker = like.name if like else str(Setting("multi_label"))
                    cause = f"The file holds forecasts of a number, but {taker} needs classes."
                    raise InputError(cause) from None
                if advice := forecast_advice(survey):
                    raise InputError(f"{error} {advice}") from None
                raise

    def _read(self) -> TaskRows:
        """Read the labelled rows with their `Sampling`, and record how the file was understood."""
        source = self._survey, self.values, self._label_file, self._by, self._limit
        found = read_cells(*source, is_weighted=not self._first_member)
        self.segments, self._label_columns = found.segments, found.label_columns
        read = interpret(found, self.values, is_task_known=bool(self._survey.task))
        self.values, self.plan = read.values, read.plan
        self.width, self.top_classes = read.width, read.top_classes
        rows = self._with_sampling(read.rows, found)
        read.check(rows, self._sampled.kept if self._sampled else None)
        return read._replace(rows=rows)

    def _with_sampling(self, data: Rows, found: LabelledCells) -> Rows:
        """Return the rows with their segments, features and `Sampling`, and record the columns."""
        data = replace(data, segments=self.segments)
        if (first := self._first_member) and (sampled := first._sampled):
            if len(data) != len(sampled.kept):
                raise InputError(
                    f"The file has {len(data):,} rows, but {first.path} has {len(sampled.kept):,}. "
                    "An ensemble's files must hold the same rows, in the same order."
                )
            return replace(data.take(sampled.kept), sampling=sampled.rows.sampling)
        self._sampled = sampled = found.sampling.sampled(data, found.weights)
        self.segments, self.groups = dict(sampled.rows.segments), sampled.groups
        self.subjects = self.groups or found.sampling.subjects(sampled.kept)
        self.ids = found.sampling.ids(sampled.kept) if self._wants_ids else []
        plan, file = self.plan, self._label_file
        taken = [*plan.scores, *self._label_columns, *plan.labels, *plan.ids, plan.predicted]
        taken += [*sampled.columns.values(), *(file.id_in_scores if file else ())]
        columns = found.features.columns(plan, taken)
        features = {
            name: found.features.values(name, x)[sampled.kept] for name, x in columns.items()
        }
        named = {"features": names_of(list(columns.values()))}
        self.plan = plan.model_copy(update=sampled.columns | named)
        return replace(sampled.rows, features=features)
