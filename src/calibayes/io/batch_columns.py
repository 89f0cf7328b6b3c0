"""The columns of a monitor's batch that give each row's id, weight, group and time.

A batch may be small and may lack labels, so it cannot show whether its rows are dependent. The
user's options and the reference file therefore decide, and otherwise the names of the columns.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from calibayes.data.containers import refuse_rows, short_list
from calibayes.errors import BadRow, InputError
from calibayes.io import cells, names
from calibayes.io.columns import Column, find_column, names_of, without
from calibayes.io.faults import (
    GROUP_COLUMN,
    ID_COLUMNS,
    TIME_COLUMN,
    WEIGHT_COLUMN,
    ReadFault,
    Setting,
)
from calibayes.io.ids import parse_group_ids
from calibayes.io.sampling_columns import NONE, is_none, names_a_date, names_a_subject
from calibayes.io.survey import Survey
from calibayes.io.tables import Table
from calibayes.io.times import parse_times

_OF_ONE_ROW = re.compile(r"(row|sample|record|example|instance|prediction)_id|.*_(idx|index)")
_MANY_GROUPS = 30  # A column with fewer values in a large batch holds a category, such as a site.
_MAX_ROWS_OF_A_SUBJECT = 50
_MIN_UNLABELLED = 0.05  # If fewer rows lack both a label and a weight, their weights were lost.


class Origin(NamedTuple):
    """What a batch states about how one row was sampled."""

    weight: float | None = None
    label_weight: float | None = None  # The weight of the row among the rows that were labelled.
    group: str | None = None
    time: float | None = None

    @property
    def has_weight(self) -> bool:
        """Whether the row or its label has a weight."""
        return self.weight is not None or self.label_weight is not None


class BatchColumns(NamedTuple):
    """The names of a batch's columns of ids, weights, groups and times."""

    id: str = ""
    weight: str | None = None
    group: str | None = None
    time: str | None = None
    is_id_shared: bool = False  # Whether different rows may have the same id, as with patient_id.
    is_group_known: bool = False  # Whether the user or the reference file named the group column.
    needed_weight: str | None = None  # The weight column that the user or the reference file named.

    @classmethod
    def of(
        cls, survey: Survey, id_column: Column, labels: Sequence[str | None], is_scored: bool
    ) -> "BatchColumns":
        """Choose the columns. Beside only labels, an id such as annotator_id names no group."""
        given, options = survey.sampling.given, survey.options
        group, time = given.get(GROUP_COLUMN.name), given.get(TIME_COLUMN.name)
        is_row_id = id_column.key in names.IDS or bool(_OF_ONE_ROW.fullmatch(id_column.key))
        is_off = is_none(_setting(survey, GROUP_COLUMN))
        is_shared = group is id_column or not (is_row_id or options.id_columns or is_off)
        # The id of a reference file's rows may have repeated only because a join copied the rows.
        is_known = bool(group and (options.group_column or not is_row_id or group is not id_column))
        if not group and not is_off and survey.table.sequences:
            group = find_column(survey.table.sequences, survey.columns, GROUP_COLUMN)
        if not group and not is_off:
            others = without(survey.sampling.groups, [*labels, id_column.name])
            others = [each for each in others if is_scored or names_a_subject(each.name)]
            group = _likely_group(survey, others, id_column if is_shared else None)
        if not time and not is_none(_setting(survey, TIME_COLUMN)):
            time = next(iter(survey.sampling.times), None)
        weights, groups, times = (
            x.name if x else None for x in (_weight_column(survey), group, time)
        )
        needed = _named(survey, WEIGHT_COLUMN)
        return cls(id_column.name, weights, groups, times, is_shared, is_known, needed)

    @property
    def names(self) -> list[str]:
        """The names of the columns of weights, groups and times that the batch has."""
        return list(dict.fromkeys(filter(None, [self.weight, self.group, self.time])))


def find_id_column(survey: Survey) -> Column:
    """Return the column that identifies each row best: the user's first choice, or a usual name."""
    if given := survey.options.id_columns:
        return find_column(given[0], survey.columns, ID_COLUMNS)
    # A pandas index cannot serve as the id, because it restarts at 0 in every file.
    found = [each for each in survey.columns if each.is_id and not names.is_index(each.name)]
    found = [each for each in found if each.key not in names.LABELS | names.MAYBE_LABELS]
    named = survey.sampling.given.get(GROUP_COLUMN.name)
    groups = [named] if named else [x for x in survey.sampling.groups if names_a_subject(x.name)]
    found = [each for each in found if each.key in ("id", "ids")] or found or groups
    if len(found) > 1 and groups:  # A visit_id beside a patient_id has at least as many values.
        most = max(cells.count_distinct(each.head) for each in found)
        found = [each for each in found if cells.count_distinct(each.head) == most]
        found = without(found, names_of(groups)) or found
    if len(found) != 1:
        listed = short_list(survey.table.names)
        lack = f"The batch needs one id column, so that no row counts twice. It has: {listed}."
        raise ReadFault(f"{lack} Call the column id, or give its name with {ID_COLUMNS}.")
    return found[0]


def _setting(survey: Survey, setting: Setting) -> str | None:
    return getattr(survey.options, setting.name) or getattr(survey.earlier, setting.name) or None


def _named(survey: Survey, setting: Setting) -> str | None:
    """Return the name that the user or the reference file gives for a role, if there is one."""
    return None if is_none(name := _setting(survey, setting)) else name


def _weight_column(survey: Survey) -> Column | None:
    """Return the column of weights, but never a column that the reference file left unused."""
    found = survey.sampling
    if is_none(_setting(survey, WEIGHT_COLUMN)) or WEIGHT_COLUMN.name in found.given:
        return found.given.get(WEIGHT_COLUMN.name)
    evident, maybe = (
        without(x, survey.earlier.others) for x in (found.weights, found.maybe_weights)
    )
    if len(evident) == 1:
        return evident[0]
    if unclear := evident or [each for each in maybe if cells.count_distinct(each.head) > 1]:
        used, unused = (Setting(WEIGHT_COLUMN.name, each) for each in (unclear[0].name, NONE))
        raise ReadFault(
            f"The column {unclear[0].name!r} is ambiguous. If it says how much each row counts, "
            f"{used}. If the rows have no weights, {unused}."
        )
    return None


def _likely_group(survey: Survey, others: list[Column], shared_id: Column | None) -> Column | None:
    """Return the column that most likely names groups, even if it does not repeat yet."""
    rows, many = len(survey.table.head), max(_MANY_GROUPS, len(survey.classes) + 1)
    counts = {x: cells.count_distinct(x.head) for x in others if not names.is_index(x.name)}
    subjects = [shared_id] if shared_id and names_a_subject(shared_id.name) else []
    few = min(_MANY_GROUPS, rows / _MAX_ROWS_OF_A_SUBJECT)
    subjects += [x for x, count in counts.items() if names_a_subject(x.name) and count >= few]
    repeated = [x for x, count in counts.items() if many <= count < rows]
    unique = [x for x, count in counts.items() if count == rows >= many]
    return next(filter(None, [*subjects, *repeated, shared_id, *unique]), None)


class OriginReader:
    """The parser of a batch's weights, groups and times. Its errors name the file's line."""

    def __init__(self, survey: Survey, columns: BatchColumns, is_scored: bool) -> None:
        self._survey, self._columns, self._is_scored = survey, columns, is_scored
        self._table: Table = survey.table

    def read(self, rows: pa.Table, is_labelled: NDArray[np.bool_]) -> list[Origin]:
        """Return each row's origin, or an empty list if the batch has none of the columns."""
        self._require_columns(has_labels=bool(is_labelled.any()))
        if not self._columns.names:
            return []
        weights, groups, times = self.parse(rows, 0)
        is_blank = np.array([each is None for each in weights])
        # If only the labelled rows have weights, they are a sample of the rows in the batch.
        is_sample = is_blank[~is_labelled].all() and np.mean(~is_labelled) >= _MIN_UNLABELLED
        none = [None] * len(rows)
        both = (none, weights) if is_sample or not self._is_scored else (weights, none)
        return list(map(Origin, *both, groups, times))

    def parse(
        self, rows: pa.Table, start: int
    ) -> tuple[list[float | None], list[str | None], list[float | None]]:
        """Return the weights, groups and times of the rows from `start` on. A blank gives None."""
        weights: list[float | None] = [None] * len(rows)
        groups: list[str | None] = [None] * len(rows)
        times: list[float | None] = [None] * len(rows)
        columns, table = self._columns, self._table
        if name := columns.weight:
            with table.locating([name], start):
                weights = _parse_weights(rows[name].combine_chunks(), table.trusts_points)
        if name := columns.group:
            is_required = bool(self._survey.options.group_column) and self._is_scored
            with table.locating([name], start):
                ids = parse_group_ids(is_required, rows[name].combine_chunks())
            groups = [each or None for each in ids.tolist()]
        if name := columns.time:
            with table.locating([name], start):
                times = self._times(rows[name].combine_chunks(), name) or times
        return weights, groups, times

    def _times(self, column: pa.Array, name: str) -> list[float | None] | None:
        """Return times as numbers, or None if the order of the rows has to stand in for them."""
        try:
            times = parse_times(column, names_a_date(name))
        except InputError as error:
            # Advice comes with dates such as 03/04/2024, as one day's batch has no other date.
            is_ambiguous = isinstance(error, BadRow) and error.advice
            if self._is_scored and _named(self._survey, TIME_COLUMN) and not is_ambiguous:
                raise
            return None
        return list(times.astype(np.float64).tolist())

    def _require_columns(self, has_labels: bool) -> None:
        """Refuse scores that lack a column which the user or the reference file has named."""
        columns, survey = self._columns, self._survey
        group = _named(survey, GROUP_COLUMN)
        needs = {
            WEIGHT_COLUMN: has_labels and not columns.weight and columns.needed_weight,
            GROUP_COLUMN: names.key(group) not in names.IDS and group,
            TIME_COLUMN: survey.options.time_column and _named(survey, TIME_COLUMN),
        }
        for setting, name in needs.items() if self._is_scored else ():
            if name and setting.name not in survey.sampling.given:
                role = setting.name.removesuffix("_column")
                raise ReadFault(
                    f"The batch lacks the column {name!r}, which gives the {role} of each row. Add "
                    f"the column, or if the batches have no {role}s, {Setting(setting.name, NONE)}."
                )


def _parse_weights(column: pa.Array, trusts_points: bool) -> list[float | None]:
    """Return each row's weight, or None for a blank cell, as a weight may come with the label."""
    filled, weights = np.flatnonzero(~cells.gaps(cells.text(column))), np.full(len(column), None)
    try:
        if len(filled):
            numbers = cells.quantities(column.take(filled), "weight", trusts_points)
            is_bad = ~np.isfinite(numbers) | (numbers < 0)
            refuse_rows(is_bad, numbers, "Weights must be finite and not negative")
            weights[filled] = numbers.tolist()
    except BadRow as bad:
        raise BadRow(bad.rule, int(filled[bad.row]), *bad.args[2:]) from None
    return list(weights.tolist())
