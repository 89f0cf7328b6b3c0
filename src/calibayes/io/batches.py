"""Reading a monitor's batch file, which has an id for each row, with scores, labels or both."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from calibayes.data.arrays import Floats, Indices
from calibayes.data.confidence import Confidence
from calibayes.data.containers import short_list
from calibayes.data.features import Features
from calibayes.data.rows import Reference
from calibayes.data.tasks import MULTI_LABEL
from calibayes.errors import BadRow, InputError
from calibayes.io import answer_labels, cells, names
from calibayes.io.agreement import agreeing_options, has_scores, may_have_lost_scores
from calibayes.io.batch_columns import BatchColumns, Origin, OriginReader, find_id_column
from calibayes.io.classes import Classes, parse_names
from calibayes.io.columns import Column, matching_column, names_of, without
from calibayes.io.faults import in_file
from calibayes.io.feature_values import check_features
from calibayes.io.forecast_values import parse_outcomes
from calibayes.io.forecasts import outcome_column
from calibayes.io.ids import parse_ids, refuse_rounded_ids
from calibayes.io.ignored_rows import without_ignored_rows
from calibayes.io.label_pairs import flag_columns
from calibayes.io.labels import check_label_count, only_label_column, parse_flags
from calibayes.io.options import ReadOptions
from calibayes.io.plan import Plan
from calibayes.io.reader import ScoreFile
from calibayes.io.sampling_columns import SETTINGS, is_none
from calibayes.io.survey import Survey
from calibayes.io.tables import Limit, Table, open_table

NO_LABEL = -1
GIVEN_ANSWER = "\x1fanswer"  # The key of the model's own answer among a row's stored features.

#: Whether a file's last row may be truncated. It is "unterminated" if no newline follows its last
#: score, and "doubtful" if the newline is missing and its last cell is also unusually short.
Ending: TypeAlias = Literal["whole", "unterminated", "doubtful"]

LIMIT = Limit(200_000_000, "Split the batch into smaller files.")
_NO_LABEL_YET = ("", "nan", "na", "n/a", "<na>", "null", "none", "-1", "-1.0")


class ProductionBatch(NamedTuple):
    """The ids, logits, labels, weights, groups and times of the rows in a monitor's batch file."""

    ids: list[str]
    logits: Floats | None  # A file that contains only labels has no logits.
    #: Each row's class index, or NO_LABEL if its label is not known yet. A multi-label batch has
    #: an (n, L) array of 1, 0 and NaN instead, and forecasts have their outcomes or NaN.
    labels: NDArray[Any]
    may_lack_scores: bool = False  # True if the score columns may have been lost in the export.
    ending: Ending = "whole"
    origins: Sequence[Origin] = ()  # This is empty if the file has no weights, groups or times.
    columns: BatchColumns = BatchColumns()
    #: Each row's features and segments, as a JSON object. This is empty if the file has none.
    features: Sequence[str] = ()
    #: Each row's true answer or None, in a file of labels that lacks the model's own answers.
    truths: Sequence[str | None] = ()

    def origin(self, row: int) -> Origin:
        """Return the weight, group and time of a row."""
        return self.origins[row] if self.origins else Origin()


def read_batch(
    path: Path, options: ReadOptions, like: Reference, expected: Plan | None = None
) -> ProductionBatch:
    """Read all rows of a batch file, or raise InputError for the first invalid row."""
    return BatchFile(path, options, like, expected).read()


class BatchFile:
    """An open batch file whose columns have been checked against the monitor's reference file.

    `expected` is the plan of the reference file, or by default the plan of the model's fit. If a
    `table` is given, its rows are read instead of the file at `path`. Scores need the features of
    `like` beside them. Those of the segment columns `by` that the file has are read too.
    """

    def __init__(
        self,
        path: Path,
        options: ReadOptions,
        like: Reference,
        expected: Plan | None = None,
        table: Table | None = None,
        by: Sequence[str] = (),
    ) -> None:
        expected, has_flags = expected or Plan(**like.plan or {}), like.task == MULTI_LABEL
        self.task, self.like, self._path = like.task, like, path
        with in_file(path):
            table = table or open_table(path, LIMIT, options.encoding)
            survey = Survey.of(without_ignored_rows(table, options, like), options, like)
            # A role that the user switched off for the fit stays off.
            off = {x: y for x in SETTINGS if is_none(y := getattr(survey.earlier, x))}
            off = {x: y for x, y in off.items() if not getattr(expected, x)}
            needed = dict.fromkeys(survey.segment_columns(by), False) | (like.features or {})
            like, earlier = like._replace(features=needed), expected.model_copy(update=off)
            self.survey = survey = replace(survey, earlier=earlier, needed_features=needed)
            self.table, self.id_column = survey.table, (ids := find_id_column(survey)).name
            #: The label column of a single-label batch, if it has one. If its labels are true
            #: answers, `answer_column` holds the model's answers, which are compared with them.
            self.label_column, self.answer_column = _label_columns(survey, expected)
            self._has_late_truths = bool(_late_truths(survey, expected))
            #: The model's answers are kept, to be compared with true answers that arrive later.
            given = isinstance(like.task, Confidence) and expected.predicted
            self._given = matching_column(given, survey.columns) if given else None
            self._labels = _flag_columns(survey, expected) if has_flags else [self.label_column]
            others = without(survey.columns, [self.id_column, *self._labels, self.answer_column])
            unused = without(others, names_of([*survey.features.values()]))
            is_scored = has_scores(survey, unused, expected, has_labels=any(self._labels))
            if not is_scored and not any(self._labels):
                given = short_list(self.table.names)
                if like.task.is_forecast:
                    wanted = short_list(expected.named_scores or like.classes.tolist())
                    raise InputError(
                        f"The batch has neither forecasts nor outcomes. It has: {given}. Name the "
                        f"forecasts {wanted}, or the outcomes {expected.label_column or 'y'!r}."
                    )
                raise InputError(f"The batch has neither scores nor labels. It has: {given}.")
            LIMIT.check(self.table.rows * len(like.classes))
            self.columns = columns = BatchColumns.of(survey, ids, self._labels, is_scored)
            self.origins = OriginReader(survey, columns, is_scored)
            if is_scored:
                check_features(survey, like.name)
                apart = (*options.id_columns, self.id_column, *columns.names)
                survey = survey.with_options(id_columns=apart, label_column=self.label_column)
                options = agreeing_options(survey, like, expected)
        self.options = options
        self._may_lack_scores = not is_scored and _may_lack_scores(others, columns, expected)
        #: The reader of the score columns, or None if the file has only labels.
        self.scores = ScoreFile(path, options, like=like, table=self.table) if is_scored else None

    def classes(self) -> Classes:
        """Return a batch file's classes, matched to those of the monitor's reference file."""
        if self.scores:
            return self.scores.values.classes()
        if not (given := self.options.classes) or isinstance(self.task, Confidence):
            return Classes.in_order(self.like.classes)
        classes = Classes.unnamed(len(self.like.classes)).renamed_to(parse_names(given))
        return classes.like(self.like.classes, self.like.name)

    def ids(self) -> list[str]:
        """Read only the ids of the rows."""
        with in_file(self._path), self.table.locating([self.id_column]):
            return parse_ids(self.table.read([self.id_column])[self.id_column])

    def read(self) -> ProductionBatch:
        """Read all rows of the batch file, or raise for the first invalid row."""
        table, name, logits, rows = self.table, self.label_column, None, None
        kept = list({self.id_column, *filter(None, self._labels), *self.columns.names})
        given = self._given.name if self._given else None
        kept = list({*kept, *filter(None, [self.answer_column, given])})
        features: list[str] = []
        if self.scores:
            kind, batches = self.scores.stream()
            found = (
                (b.scores, b.others.select(kept), _as_json(b.features, b.others, given))
                for b in batches
            )
            scores, parts, values = zip(*found, strict=True)
            features = list(chain.from_iterable(values))
            logits, rows = self.task.logits(np.concat(scores), kind), pa.Table.from_batches(parts)
        with in_file(self._path):
            rows = table.read(kept) if rows is None else rows
            with table.locating([self.id_column]):
                refuse_rounded_ids(ids := parse_ids(rows[self.id_column]))
            labels: NDArray[Any] = np.full(len(ids), NO_LABEL)
            if self.task.is_forecast:
                labels = self.outcomes(rows, 0)
            elif not self.task.is_exclusive:
                labels = self.flags(rows, 0)
            elif isinstance(self.task, Confidence):
                labels = self.verdicts(rows, 0)
            elif name:
                check_label_count(cells.count_distinct(rows[name]), name)
                with table.locating([name]):
                    column, classes = rows[name].combine_chunks(), self.classes()
                    labels = parse_batch_labels(column, classes, self.options.first_label)
            is_known = labels != NO_LABEL if self.task.is_exclusive else ~np.isnan(labels)
            is_labelled = is_known.reshape(len(ids), -1).any(axis=1)
            origins = self.origins.read(rows, np.asarray(is_labelled))
            truths = _texts(rows[name].combine_chunks()) if self._has_late_truths else []
        others = origins, self.columns, features, truths
        return ProductionBatch(ids, logits, labels, self._may_lack_scores, "whole", *others)

    def outcomes(self, rows: pa.Table, start: int) -> Floats:
        """Return the outcome of each forecast, or NaN if it has not arrived."""
        if not self.label_column:
            return np.full(len(rows), np.nan)
        return parse_outcomes(self.table, rows, [self.label_column], start, may_lack=True)

    def verdicts(self, rows: pa.Table, start: int) -> Indices:
        """Return 1 for each right answer, 0 for each wrong one, and NO_LABEL if that is unknown."""
        if not (name := self.label_column) or self._has_late_truths:
            return np.full(len(rows), NO_LABEL)
        column = rows[name].combine_chunks()
        with self.table.locating([name], start):
            if not self.answer_column:
                parse = partial(answer_labels.parse_verdicts, column=name)
                return _parse_arrived(column, (), lambda _, labels: parse(labels))
            return grades(column, rows[self.answer_column].combine_chunks())

    def flags(self, rows: pa.Table, start: int) -> Floats:
        """Return a multi-label batch's (n, L) labels as 1, 0, or NaN if they have not arrived.

        A -1 means "no" in a batch that has ones and no zeros, and otherwise "not known yet".
        """
        flags = np.full((len(rows), count := len(self.like.classes)), np.nan)
        if not (present := list(filter(None, self._labels))):
            return flags
        found = parse_flags(self.table, rows, present, start)
        if len(self._labels) == count and found.shape[1] == len(present):
            flags[:, list(map(bool, self._labels))] = found
        elif found.shape[1] == count:  # One column of lists has the same order as the scores.
            flags = found[:, self.classes().order]
        else:
            raise InputError(f"Each row needs {count} labels, but has {found.shape[1]}.")
        is_signed = (flags == 1).any() and not (flags == 0).any()
        return np.where(flags == -1, 0 if is_signed else np.nan, flags)


def grades(truths: pa.Array, given: pa.Array) -> Indices:
    """Return 1 where the given answer is the true one, 0 where not, and NO_LABEL if unknown."""

    def compare(filled: Indices, truth: NDArray[Any]) -> Indices:
        top = answer_labels.compare_answers(truth, given.take(filled), [])
        return np.asarray(top.labels == top.predicted, np.int64)

    # A word such as None is a true answer wherever the model gives that answer too.
    return _parse_arrived(truths, cells.in_python(given.drop_null().unique()), compare)


def _as_json(features: Features, others: pa.RecordBatch, given: str | None) -> list[str]:
    """Return each row's feature values, and its answer in any column `given`, as a JSON object."""
    columns = {name: each.tolist() for name, each in features.items()}
    columns |= {GIVEN_ANSWER: _texts(others[given])} if given else {}
    rows = zip(*columns.values(), strict=True)
    return [json.dumps(dict(zip(columns, row, strict=True))) for row in rows]


def _texts(column: pa.Array) -> list[str | None]:
    return [each or None for each in cells.text(column).to_pylist()]


def _may_lack_scores(others: list[Column], columns: BatchColumns, expected: Plan) -> bool:
    """Return whether a batch with only labels may have lost its scores, apart from its weights."""
    features = [name for name in expected.others if name not in columns.names]
    plan = expected.model_copy(update={"others": features})
    return may_have_lost_scores(without(others, columns.names), plan)


def _label_columns(survey: Survey, expected: Plan) -> tuple[str | None, str | None]:
    """Return a batch's label column, and any column of answers to compare with its labels."""
    if survey.task and survey.task.is_forecast:
        return column.name if (column := outcome_column(survey)) else None, None
    if not isinstance(survey.task, Confidence):
        is_exclusive = survey.task and survey.task.is_exclusive
        return _label_column(survey, expected) if is_exclusive else None, None
    if truths := _late_truths(survey, expected):
        return truths, None
    if not matching_column(survey.options.label_column or "", survey.columns):
        survey = survey.with_options(label_column=None)
    grading, name = answer_labels.find_grading(survey), _label_column(survey, expected)
    label = matching_column(name, survey.columns) if name else None
    if label and not grading:
        grading = answer_labels.as_verdicts(survey, label)
        is_unused = label.name in expected.others and any(
            x in survey.table.names for x in expected.scores
        )
        if not grading and not is_unused and label.content != "nothing":
            raise answer_labels.no_verdicts(survey)
    if not grading:
        return None, None
    return grading.label.name, grading.given.name if grading.given else None


def _late_truths(survey: Survey, expected: Plan) -> str | None:
    """Return the column of true answers in a file of labels that lacks the model's answers."""
    if not (isinstance(survey.task, Confidence) and expected.predicted):
        return None
    if any(matching_column(each, survey.columns) for each in expected.scores):
        return None
    is_graded = answer_labels.find_grading(survey.with_options(label_column=None))
    return None if is_graded else _label_column(survey, expected)


def _label_column(survey: Survey, expected: Plan) -> str | None:
    """Return a batch's label column, named by the user, by the reference file or by convention."""
    columns = without(survey.columns, names_of([*survey.features.values()]))
    given = survey.options.label_column
    if set(expected.scores) <= set(names_of(columns)):  # transformers calls its prediction "label".
        columns = without(columns, [expected.predicted])
    name = given or expected.label_column
    usual = [] if given else [names.LABELS, names.MAYBE_LABELS]
    for keys in ([names.key(name)] if name else [], *usual):
        if found := [each for each in columns if each.key in keys]:
            return only_label_column(found)
    return None


def _flag_columns(survey: Survey, expected: Plan) -> list[str | None]:
    """Return each label's 0/1 column in a multi-label batch, or None where the batch lacks it."""
    found = flag_columns(survey.columns, survey.classes, survey.options)
    if Classes.in_order(survey.classes).are_numbered and expected.label_names and not any(found):
        return flag_columns(survey.columns, expected.label_names, survey.options)
    return found


def parse_batch_labels(column: pa.Array, classes: Classes, first: int | None) -> Indices:
    """Return each row's class index, or NO_LABEL if its label has not arrived yet."""
    known = classes.names.tolist()
    return _parse_arrived(column, known, lambda _, labels: classes.columns_of(labels, first)[0])


def _parse_arrived(
    column: pa.Array, known: Sequence[Any], parse: Callable[[Indices, NDArray[Any]], Indices]
) -> Indices:
    """Return `parse(rows, labels)` for the labels that have arrived, and NO_LABEL for the others.

    A word for a missing label counts as a label if it is among the `known` ones.
    """
    keys = set(map(cells.label_key, known)) - {""}
    gaps = {each for each in _NO_LABEL_YET if cells.label_key(each) not in keys}
    is_there = [
        x is not None and str(x).strip().lower() not in gaps for x in cells.in_python(column)
    ]
    rows, labels = np.flatnonzero(is_there), np.full(len(column), NO_LABEL)
    try:
        if len(rows):
            labels[rows] = parse(rows, cells.labels(column.take(rows)))
    except BadRow as error:
        rule, row, *rest = error.args
        raise BadRow(rule, int(rows[row]), *rest) from None
    return labels
