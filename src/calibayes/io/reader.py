"""`ScoreFile`: the reader that turns any score file into `Rows`, for every task."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from calibayes.data import tasks
from calibayes.data.arrays import Floats, Indices, ScoreKind
from calibayes.data.confidence import Confidence
from calibayes.data.features import Features
from calibayes.data.multilabel import checked_label_rows
from calibayes.data.rows import Reference, Rows
from calibayes.data.sampling import Sampling
from calibayes.data.training_rows import refuse_training_rows
from calibayes.data.varying_options import refuse_missing_options
from calibayes.errors import InputError
from calibayes.io import ambiguity, answer_labels, cells, confidence, events, kinds
from calibayes.io.agreement import follow_plan
from calibayes.io.answer_values import ConfidenceValues, check_comparable
from calibayes.io.answers import assign_single_label, check_accepting_classes
from calibayes.io.candidates import calibrated_twice
from calibayes.io.classes import Classes, as_class_names, distinct_labels, parse_names, positions
from calibayes.io.columns import find_column, names_of, without
from calibayes.io.counts import expanded, is_aggregated
from calibayes.io.faults import BY, CLASSES, ENCODING, Setting, format_message, in_file
from calibayes.io.feature_values import (
    FeatureValues,
    batch_features,
    check_features,
    check_scores_remain,
    possible_features,
)
from calibayes.io.groups import NamedGroups
from calibayes.io.ignored_rows import is_ignored, leave_out
from calibayes.io.label_pairs import assign_pairs, is_multi_label
from calibayes.io.labels import LabelFile, parse_flags, parse_labels, read_segments
from calibayes.io.names import class_in
from calibayes.io.options import ReadOptions
from calibayes.io.plan import Plan
from calibayes.io.sampling_values import Chosen, Part, Sampled, SamplingValues
from calibayes.io.survey import Survey
from calibayes.io.tables import Limit, Table, open_table
from calibayes.io.values import ScoreValues

_MIN_ROWS_TO_REFUSE = 30
_MAX_BATCH_VALUES = 2**23  # A batch of sparse vectors can be small on disk but large as a matrix.
_ONLY_TOP_CLASSES = (
    "The file holds only each row's predicted class and its confidence, but {} has the scores of "
    "all classes. Export the logits, or request all classes, as top_k=None does in transformers. "
    "Otherwise use only files like this one, from which a calibrator learns when a prediction is "
    "right."
)


class ScoredBatch(NamedTuple):
    """A batch of rows from a score file, with the scores separated from the other columns."""

    scores: Floats  # (n, C), validated and in the order of the classes
    raw: dict[str, Floats]  # each score column, unvalidated: (n,), or (n, C) for lists
    others: pa.RecordBatch  # ids, labels and every other column
    features: Features  # the features that were named, or that the model needs


class _Cells(NamedTuple):
    """The scores and labels of all rows as they are written, before validation."""

    scores: Floats
    others: pa.Table  # the columns of labels, predicted labels, ids and segments
    labels: NDArray[Any]  # in the order of the file that holds them
    order: Indices | slice  # the position in `labels` for each row of scores
    sampling: SamplingValues
    features: FeatureValues
    weights: Chosen | None
    typical: Indices | slice  # all rows, or the rows of an aggregated table as often as they count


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
            is_multi = survey.task == tasks.MULTI_LABEL
            if options.scores != "confidence":
                is_multi |= not survey.task and not labels and is_multi_label(survey)
            elif survey.task and not isinstance(survey.task, Confidence):
                whose = f"{like.name} has" if like else "multi-label rows have"
                raise InputError(f"{Setting('scores')}: {whose} class scores, and no confidence.")
            if like and like.plan:
                survey = follow_plan(Plan(**like.plan), survey)
            self.plan = assign_pairs(survey) if is_multi else assign_single_label(survey)
            check_scores_remain(survey, self.plan)
        self.values = ScoreValues(table, self.plan, options, like)
        if isinstance(self.task, Confidence):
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
        self._is_on_another_scale = False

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
            data = self._read()
            refuse_training_rows(data, is_train_split or self._options.held_out)
        return data

    def read_any(self) -> Rows:
        """Read a score file's rows for evaluation as they are, without a calibrator.

        Unlike `read`, this refuses class scores that are neither probabilities nor log-odds.
        """
        with self._reading():
            data = self._read()
            if self._is_on_another_scale:
                raise InputError(kinds.NOT_LOG_ODDS)
            refuse_training_rows(data, self._options.held_out)
        return data

    def stream(self) -> tuple[ScoreKind, Iterator[ScoredBatch]]:
        """Return whether a file holds logits or probabilities, and its rows in batches.

        The file needs no labels.
        """
        table, plan, values = self.table, self.plan, self.values
        with self._reading():
            if plan.is_pair and self._class_count() != 2:
                raise self._only_top_classes()
            size = _MAX_BATCH_VALUES // values.width + 1
            raw = values.raw(head := table.head[:size], 0, values.width)
            if isinstance(values, ConfidenceValues):
                self.values = values = values.on_scale_of(raw)
            values.check_alike(raw)
            classes, kind = values.classes(), values.kind(raw)
            if plan.is_pair:
                guesses = values.predicted(head, 0, classes)
                if not confidence.could_be_confidence(values.confidence(raw, 0), guesses):
                    raise ambiguity.not_a_confidence(plan.scores[0])
            self._describe(classes, kind, has_labels=False)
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
        """Add the file's path to errors, and explain those caused by the file being multi-label."""
        with in_file(self.path):
            try:
                yield
            except InputError:
                if self._survey.task == tasks.CLASSES and is_multi_label(self._survey):
                    taker = self._like.name if self._like else "this command"
                    cause = f"The file has several labels a row, but {taker} takes one label a row."
                    raise InputError(cause) from None
                raise

    def _read(self) -> Rows:
        if not self.task.is_exclusive:
            return self._multi_label_rows()
        found = self._read_cells(None)
        if isinstance(self.values, ConfidenceValues):
            return self._answer_rows(found, self.values)
        return self._top_class(found) if self.plan.predicted else self._class_rows(found)

    def _with_sampling(self, data: Rows, found: _Cells) -> Rows:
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

    def _read_cells(self, flags_of: Sequence[Any] | None) -> _Cells:
        """Read a file's scores, labels and segment columns in one pass.

        For a multi-label file, `flags_of` names the labels whose 0/1 columns are read.
        """
        table, plan, file, width = self.table, self.plan, self._label_file, self.values.width
        if isinstance(self.task, Confidence):
            if not plan.labels:
                raise answer_labels.no_verdicts(self._survey)
        elif file:
            self._label_columns = file.label_columns(flags_of)
        elif not plan.labels and flags_of:
            raise InputError("There are no labels. Each label needs a column such as label_cat.")
        elif not plan.labels:
            unused = without(self._survey.columns, plan.scores)
            raise ambiguity.no_labels(unused, 100 if plan.predicted else max(width, 2))
        wanted = {*(file.id_in_scores if file else plan.labels), plan.predicted, *self._by.values()}
        features = names_of(without(possible_features(self._survey, plan), plan.scores))
        wanted.update(of_rows := [*self._survey.sampling.names, *features])
        kept, parts = [name for name in table.names if name in wanted], []
        self._limit.check(table.rows * width)
        raw = np.empty((0, width))
        for start, batch in table.numbered(_MAX_BATCH_VALUES // width + 1):
            self._limit.check((count := start + len(batch)) * width)
            scores = self.values.raw(batch, start, width)
            raw.resize(count, width, refcheck=False)  # Concatenating would need twice the memory.
            raw[start:] = scores
            parts.append(batch.select(kept))
        pa.default_memory_pool().release_unused()  # Arrow keeps 300 MB after a wide Parquet file.
        labelled = others = pa.Table.from_batches(parts)
        self.segments, columns = read_segments(self._by, table, others), self._label_columns
        order: Indices | slice = slice(None)
        if file:
            more = {*file.by.values(), *set(of_rows).intersection(file.table.names)}
            labelled = file.table.read(list({*columns, *file.id_in_labels, *more}))
            order = file.order(others, labelled, len(raw))
            for name, values in read_segments(file.by, file.table, labelled).items():
                self.segments[name] = values[order]
            table.notes += [f"{file.path}: {x}" for x in file.table.notes if str(ENCODING) in x]
        classes = chain(self._survey.classes, self._options.classes, map(class_in, plan.scores))
        if not flags_of and (ignored := is_ignored(labelled[columns[0]], classes)).any():
            is_kept, order = leave_out(ignored, order, table, file.table if file else table)
            raw, others, labelled = raw[is_kept], others.filter(is_kept), labelled.filter(~ignored)
            self.segments = {name: values[is_kept] for name, values in self.segments.items()}
        parse = parse_flags if flags_of else parse_labels
        source = Part(file.table if file else table, labelled, order)
        labels = parse(source.table, labelled, columns)
        read = self._survey, Part(table, others), source
        sampling = SamplingValues(*read)

        @cache
        def is_table() -> bool:
            guesses = [parse_labels(table, others, [plan.predicted])] if plan.predicted else []
            return is_aggregated(raw, labels[order], *guesses)

        weights = None if self._first_member else sampling.weights_or_counts(is_table)
        typical = expanded(weights.values, width) if weights and is_table() else slice(None)
        return _Cells(raw, others, labels, order, sampling, FeatureValues(*read), weights, typical)

    def _multi_label_rows(self) -> Rows:
        classes = self.values.classes()
        in_score_order = classes.names[np.argsort(classes.order)].tolist()
        found = self._read_cells(self.plan.label_names or in_score_order)
        kind, flags = self.values.kind(found.scores), found.labels[found.order]
        scores = self.values.checked(found.scores, 0, kind, classes)
        if flags.shape != scores.shape:
            raise InputError(f"The scores have the shape {scores.shape}, the labels {flags.shape}.")
        if (flags == -1).any() and (flags == 0).any():
            self.table.notes.append("A label of -1 is read as unknown.")
        self._describe(classes, kind, has_labels=False)
        flags = checked_label_rows(scores, flags[:, classes.order], kind, None, is_sure=True)[1]
        self.width = len(classes.names)
        data = Rows(scores, kind, flags, classes.names, Sampling.independent(len(flags)), self.task)
        return self._with_sampling(data, found)

    def _class_rows(self, found: _Cells) -> Rows:
        """Return the rows of a file with class scores, after checking for likely misreadings."""
        options, plan, values, raw = self._options, self.plan, self.values, found.scores
        notes, is_array = self.table.notes, self.table.of_arrays
        values.check_alike(raw)
        distinct, index = distinct_labels(found.labels)
        classes, is_certain = values.classes(distinct), is_array or bool(options.classes)
        typical = found.typical
        if pair := self._pair_of_labels(
            classes, distinct, index[found.order][typical], raw[typical]
        ):
            classes = self._with_event(classes, pair)
            is_certain = is_certain and classes.names.tolist() == [0, 1]
        elif not self._like and not options.classes and values.width == 2:
            as_given = classes.names.tolist()
            if events.by_convention(as_given) == as_given[::-1]:  # For example, yes is before no.
                self._note_event(as_given)
        labels, are_numbers = self._labels(found, classes)
        if plan.is_guessed and len(plan.scores) > 1 and not self._like:
            ambiguity.check_all_are_scores(raw, classes.order[labels], plan.scores)
        kind, is_stated = values.kind(raw), plan.declared or self._like or options.scores
        if kind == "logits" and not is_stated and kinds.is_on_another_scale(raw):
            self._is_on_another_scale = True
            notes.append("The scores do not seem to be log-odds, but a fit accepts any scale.")
        scores = values.checked(raw, 0, kind, classes)
        if are_numbers and options.first_label is None:
            ambiguity.check_labels_start_at_zero(
                scores[typical], labels[typical], classes.numbering
            )
        if are_numbers and not is_array and not options.classes:
            labels = ambiguity.choose_label_order(scores, labels, classes.numbering, typical, notes)
        if self.table.is_masked:
            with self.table.locating(plan.labels):
                refuse_missing_options(scores, labels)
        self._describe(classes, kind)
        self.width = 1 if values.width == 1 and classes.order[1] == 1 else len(classes.names)
        data = Rows(scores, kind, labels, classes.names, Sampling.independent(len(scores)))
        data = self._with_sampling(data, found)
        order: ambiguity.LabelOrder = "known"
        if are_numbers and not (is_certain or classes.are_numbered):
            has_event = events.by_convention(classes.names.tolist()) == classes.names.tolist()
            order = "assumed" if classes.is_ordered or has_event else "unknown"
        ambiguity.check_scores_follow_labels(data, notes, is_certain=is_certain, order=order)
        return data

    def _labels(self, found: _Cells, classes: Classes) -> tuple[Indices, bool]:
        """Return each row's class index, and whether the labels were class numbers, not names."""
        source = self._label_file.table if self._label_file else self.table
        with source.locating(self._label_columns[:1]):
            labels, are_numbers = classes.columns_of(found.labels, self._options.first_label)
        return labels[found.order], are_numbers

    def _labels_name_classes(self, classes: Classes) -> bool:
        """Return whether there are two classes whose names can come only from the labels."""
        is_stated = self._like or self._options.classes or self._options.first_label is not None
        return not is_stated and self.table.classes is None and classes.names[:3].tolist() == [0, 1]

    def _pair_of_labels(
        self, classes: Classes, distinct: list[Any], index: Indices, raw: Floats
    ) -> list[Any] | None:
        """Return a file's two labels, positive class second, if they supply the class names."""
        pair = events.without_respellings(distinct) if self._labels_name_classes(classes) else []
        if len(pair) != 2:
            return None
        if found := events.by_convention(pair):
            return found
        if self.values.width > 1 or not classes.are_unnamed or classes.order[1] == 0:
            return None
        is_second = positions(distinct, np.array(pair, dtype=object))[index] == 1
        return events.by_scores(pair, is_second, raw[:, 0])

    def _with_event(self, classes: Classes, pair: list[Any]) -> Classes:
        if list(map(cells.label_key, pair)) != ["0", "1"] or not cells.is_number(str(pair[1])):
            self._note_event(pair)
        return classes.renamed_to(parse_names(as_class_names(pair)))

    def _note_event(self, pair: list[Any]) -> None:
        choice = f"The event is {str(pair[1])!r}, and not {str(pair[0])!r}."
        self.table.notes.append(f"{choice} To change that, use {CLASSES}.")

    def _top_class(self, found: _Cells) -> Rows:
        """Read predicted classes and confidences. With two classes they give both probabilities."""
        name, [column], notes = str(self.plan.predicted), self.plan.scores, self.table.notes
        predicted, stated = parse_labels(self.table, found.others, [name]), self._class_count()
        top = confidence.top_class(found.labels[found.order], predicted, notes)
        is_pair = (stated or len(top.classes)) == 2
        if is_pair and len(top.classes) <= 2:
            scores = self.values.confidence(found.scores, 0)
            is_pair = confidence.could_be_confidence(scores, top.predicted)
            if not is_pair and (stated or len(scores) >= _MIN_ROWS_TO_REFUSE):
                raise ambiguity.not_a_confidence(column)
        if not is_pair and self._survey.task:
            raise self._only_top_classes()
        if not is_pair:
            plan = self.plan.model_copy(update={"task": Confidence().name})
            return self._answer_rows(found, ConfidenceValues(self.table, plan, self._options, None))
        if not self._options.classes:
            typical = top.take(found.typical)
            ambiguity.check_spelled_alike(typical, Sampling.independent(len(typical.labels)))

        if self._labels_name_classes(classes := self.values.classes()):
            pair, counts = top.classes.tolist(), np.bincount(top.labels[found.typical], minlength=2)
            pair = events.by_convention(pair) or events.by_rarity(pair, counts)
            classes = self._with_event(classes, pair)
        kind, labels = self.values.kind(found.scores), self._labels(found, classes)[0]
        rows = pa.record_batch({name: found.others[name].combine_chunks()})
        both = self.values.of_both_classes(found.scores, rows, 0, classes)
        self._describe(classes, kind)
        data = Rows(both, kind, labels, classes.names, Sampling.independent(len(both)))
        return self._with_sampling(data, found)

    def _answer_rows(self, found: _Cells, values: ConfidenceValues) -> Rows:
        """Return the rows of a file with a confidence for each answer."""
        self.values = values = values.on_scale_of(found.scores)
        self.plan, [label], top = values.plan, self._label_columns, None
        kind, classes = values.kind(found.scores), values.classes()
        scores = values.checked(found.scores, 0, kind)
        if name := self.plan.predicted:
            with self.table.locating([name]):
                truth, given = found.labels[found.order], found.others[name].combine_chunks()
                top = answer_labels.compare_answers(truth, given, self.table.notes)
            right = (top.labels == top.predicted).astype(np.int64)
            self.top_classes = len(top.classes)
        else:
            with (self._label_file or self).table.locating([label]):
                right = answer_labels.parse_verdicts(found.labels, label)[found.order]
        self.plan = self.plan.model_copy(update={"labels": [label]})
        self._describe(classes, kind)
        data = Rows(scores, kind, right, classes.names, Sampling.independent(len(right)), self.task)
        data = self._with_sampling(data, found)
        if name and top and not self._options.classes:
            ambiguity.check_not_misspelled(top)
            if sampled := self._sampled:  # An ensemble's first file has been checked already.
                ambiguity.check_spelled_alike(top.take(sampled.kept), data.sampling)
            check_comparable(top, name, label)
        values.check_direction(data, label)
        return data

    def _only_top_classes(self) -> InputError:
        return InputError(_ONLY_TOP_CLASSES.format(self._like.name if self._like else "the model"))

    def _class_count(self) -> int | None:
        """Return the number of classes, if a model, another file or the user has stated it."""
        return len(self._like.classes) if self._like else len(self._options.classes) or None

    def _describe(self, classes: Classes, kind: ScoreKind, has_labels: bool = True) -> None:
        """Record how the file's score columns were interpreted, and tell the user in a note."""
        if isinstance(self.values, ConfidenceValues):
            label = self._label_columns[0] if has_labels else None
            self.table.notes.insert(0, self.values.describe(label))
            return
        first, *rest = self.plan.scores
        in_percent = self._options.scores == "percentages"
        found = {"score_order": classes.order.tolist(), "in_percent": in_percent}
        self.plan = self.plan.model_copy(update=found)
        where = f"the columns {first!r} to {rest[-1]!r}" if rest else repr(first)
        what = f"{kind} of {self.values.width:,} classes"
        if not self.task.is_exclusive:
            what = f"multi-label {kind} of {self.values.width:,} labels"
        elif self.plan.predicted:
            what = f"the confidence in {self.plan.predicted!r}"
        elif self.values.width == 1:
            what = f"{kind} of the class {classes.names[classes.order.argmax()].item()!r}"
        labels = f", and {self._label_columns[0]!r} as labels" if has_labels else ""
        self.table.notes.insert(0, f"Read {where} as {what}{labels}.")
