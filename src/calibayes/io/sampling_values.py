"""Reading the weights, groups and times of a file's rows, and telling the user what was chosen."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from calibayes.data.arrays import Floats, Indices
from calibayes.data.containers import short_list
from calibayes.data.dependence import with_sampling
from calibayes.data.repeats import row_keys
from calibayes.data.row_columns import checked_weights
from calibayes.data.rows import Rows
from calibayes.data.topics import sorting_topic
from calibayes.errors import InputError
from calibayes.io import cells
from calibayes.io.columns import Column, find_column, names_of
from calibayes.io.faults import GROUP_COLUMN, TIME_COLUMN, WEIGHT_COLUMN, ReadFault, Setting
from calibayes.io.groups import NamedGroups, choose_groups, numbers_of
from calibayes.io.ids import parse_group_ids
from calibayes.io.sampling_columns import NONE, SETTINGS, is_none, names_a_date, names_a_subject
from calibayes.io.survey import Survey
from calibayes.io.tables import Table
from calibayes.io.times import parse_times

_MAX_LINES_PER_SCORE = 100  # A file that repeats its scores more often has a line for each row.


class Part(NamedTuple):
    """The cells that were read from a score file, or from its label file."""

    table: Table
    rows: pa.Table
    order: Indices | slice = slice(None)  # the position in `rows` for each row of scores


class Chosen(NamedTuple):
    """A column that has a role, and its parsed value for each row."""

    column: str
    values: NDArray[Any]


class Sampled(NamedTuple):
    """A file's rows with their `Sampling`, and the origin of that sampling."""

    rows: Rows
    kept: NDArray[np.bool_]  # False for each row of the file that has the weight 0
    groups: NamedGroups | None  # for the rows that are kept
    columns: dict[str, str | None]  # the value of each setting, as a `Plan` records it


@dataclass(frozen=True)
class SamplingValues:
    """The parser of the columns in `survey.sampling`. Its errors name the file's line."""

    survey: Survey
    scored: Part
    labelled: Part | None = None

    def weights(self) -> Chosen | None:
        """Return the weights from the column that was named or is evident, if there is one."""
        found = self._columns(WEIGHT_COLUMN, self.survey.sampling.weights)
        if len(found) > 1:
            cause = f"The columns {short_list(names_of(found))} could each hold the weights."
            raise ReadFault(f"{cause} Name the right one with {WEIGHT_COLUMN}.")
        return self._weights_in(found[0]) if found else None

    def groups(self, is_wanted: Callable[[Column], bool] = bool) -> dict[str, NDArray[Any]]:
        """Return the ids, as text, in the column that was named, or else in each possible column.

        A missing id is empty, and is an error only in a column that the user has named.
        """
        found, is_stated = {}, bool(self.survey.options.group_column)
        possible = list(filter(is_wanted, self.survey.sampling.groups))
        for column in self._columns(GROUP_COLUMN, possible):
            try:
                found[column.name] = self._parse(column, partial(parse_group_ids, is_stated))
            except InputError:
                if is_stated:
                    raise
        return found

    def times(self) -> Chosen | None:
        """Return the times. A column that the user did not name is skipped if it is unreadable."""
        for column in self._columns(TIME_COLUMN, self.survey.sampling.times):
            try:
                times = self._parse(column, partial(parse_times, is_date=names_a_date(column.name)))
            except InputError as error:
                if self.survey.options.time_column:
                    raise
                self._note(f"The column {column.name!r} is not used as the time. {error}")
                continue
            if self.survey.options.time_column or times.min() < times.max():
                return Chosen(column.name, times)
        return None

    def weights_or_counts(self, is_table: Callable[[], bool]) -> Chosen | None:
        """Return the weights, or an aggregated table's counts. Raise for an ambiguous column."""
        found, options = self.survey.sampling, self.survey.options
        if (weights := self.weights()) or options.weight_column:
            return weights
        if not is_none(self.survey.earlier.weight_column):
            for column in found.maybe_weights:
                is_constant = cells.count_distinct(self._part(column).rows[column.name]) == 1
                if not is_constant and column.name not in self.survey.segments:
                    raise _unclear(
                        column, "how much each row counts", "a measurement, such as body weight"
                    )
        return self._weights_in(found.counts[0]) if len(found.counts) == 1 and is_table() else None

    def sampled(self, rows: Rows, weights: Chosen | None) -> Sampled:
        """Return the rows with their `Sampling`, and add a note for each inferred column."""
        options = self.survey.options
        for setting in SETTINGS:
            if (name := getattr(options, setting)) and not is_none(name):
                find_column(name, [*self.survey.columns, *self.survey.beside], Setting(setting))
        if not weights and not options.weight_column:
            self._check_counts(rows)
        times = self.times()
        given: dict[str, Any] = {
            "weights": weights and weights.values,
            "times": times and times.values,
        }
        given["weights_name"] = weights and weights.column
        topic = None if times else self._sorting_topic(rows)
        given["is_sorted"] = bool(topic)
        kept = weights.values > 0 if weights else np.ones(len(rows), bool)
        group, result = self._grouped(kept, partial(with_sampling, rows, **given))
        columns = {}
        roles = "the weights of the rows", "the groups of dependent rows", "the time of each row"
        for setting, role, chosen in zip(SETTINGS, roles, (weights, group, times), strict=True):
            stated = getattr(options, setting)
            columns[setting] = chosen.column if chosen else stated
            if chosen and not stated:
                change = f"To change that, give {Setting(setting)} another column, or {NONE}."
                self._note(f"Read {chosen.column!r} as {role}. {change}")
        if topic and not group:
            self._note(
                f"The rows are sorted by {topic!r}, so their order is not taken as time order. The "
                "results hold for new rows with the same mix."
            )
        if not kept.all():
            self._note(f"Left out {np.sum(~kept):,} row(s) with the weight 0.")
        return Sampled(result, kept, group, columns)

    def subjects(self, kept: NDArray[np.bool_]) -> NamedGroups | None:
        """Return the kept rows' ids in a column such as patient_id, even if no id repeats."""
        found = self.groups(lambda column: names_a_subject(column.name))
        return next((NamedGroups(name, ids[kept]) for name, ids in found.items()), None)

    def ids(self, kept: NDArray[np.bool_]) -> list[NDArray[Any]]:
        """Return the kept rows' values, as text, in each readable column that looks like an id."""
        found = []
        for column in self.survey.sampling.groups:
            with suppress(InputError):
                found.append(self._parse(column, partial(parse_group_ids, False))[kept])
        return found

    def _sorting_topic(self, rows: Rows) -> str | None:
        """Return the column by which questions are sorted. Elsewhere a subject may be a person."""
        if rows.declared != "confidence" and not self.survey.table.has_options:
            return None
        topics = self.survey.sampling.topics
        return sorting_topic({each.name: self._parse(each, _as_text) for each in topics})

    def _may_repeat(self, column: Column) -> bool:
        """Return False for unique ids, which are common and take long to parse."""
        _, rows, order = self._part(column)
        return not isinstance(order, slice) or cells.count_distinct(rows[column.name]) < len(rows)

    def _grouped(
        self, kept: NDArray[np.bool_], sample: Callable[..., Rows]
    ) -> tuple[NamedGroups | None, Rows]:
        """Choose the column of groups, and return it with the rows that `sample` then gives."""
        ids, given = (
            self.groups(self._may_repeat),
            self.survey.sampling.given.get(GROUP_COLUMN.name),
        )
        numbers = {name: numbers_of(each) for name, each in ids.items()}
        if self.survey.options.group_column:
            name = next(iter(ids), None)
        else:
            repeated = {k: v[kept] for k, v in numbers.items() if 0 < v.max() < len(v) - 1}
            if given and given.name not in repeated:  # The earlier file's groups do not apply here.
                survey = replace(self.survey, earlier=self.survey.earlier.without_groups())
                return replace(self, survey=survey)._grouped(kept, sample)
            name = given.name if given else None
            if repeated and not name:
                name = choose_groups(alone := sample(), repeated, self.survey.segments)
                if not name and (name := self.survey.table.sequences) not in repeated:
                    return None, alone
        if name is None:
            return None, sample()
        return NamedGroups(name, ids[name][kept]), sample(groups=numbers[name])

    def _check_counts(self, rows: Rows) -> None:
        """Refuse to ignore a column such as count, if the rows may be an aggregated table."""
        for column in self.survey.sampling.counts:
            try:
                values = self._weights_in(column).values
                counted = with_sampling(rows, values, weights_name=column.name).sampling
            except InputError:
                continue
            is_declined = is_none(self.survey.earlier.weight_column)
            is_short = len(rows) <= _MAX_LINES_PER_SCORE * len(np.unique(row_keys(rows.scores)))
            if counted.is_table and is_short and not is_declined:
                raise _unclear(column, "how many rows each line stands for", "a feature")
            advice = Setting(WEIGHT_COLUMN.name, column.name)
            self._note(f"Each line is one row. If {column.name!r} counts rows instead, {advice}.")

    def _columns(self, setting: Setting, possible: list[Column]) -> list[Column]:
        given = self.survey.sampling.given
        if setting.name in given:
            return [given[setting.name]]
        is_stated = getattr(self.survey.options, setting.name)
        return [] if is_stated else [x for x in possible if x is not given.get(WEIGHT_COLUMN.name)]

    def _weights_in(self, column: Column) -> Chosen:
        def parse(values: pa.Array) -> Floats:
            numbers = cells.quantities(values, "weight", self._part(column).table.trusts_points)
            return checked_weights(numbers, len(numbers))

        return Chosen(column.name, self._parse(column, parse))

    def _part(self, column: Column) -> Part:
        return self.labelled if self.labelled and column in self.survey.beside else self.scored

    def _parse(self, column: Column, parse: Callable[[pa.Array], NDArray[Any]]) -> NDArray[Any]:
        table, rows, order = self._part(column)
        if pa.types.is_nested((values := rows[column.name].combine_chunks()).type):
            raise InputError(f"The column {column.name!r} must hold one value per row.")
        with table.locating([column.name]):
            return parse(values)[order]

    def _note(self, note: str) -> None:
        self.survey.table.notes.append(note)


def _as_text(values: pa.Array) -> NDArray[Any]:
    return cells.as_objects(cells.text(values).fill_null(""))


def _unclear(column: Column, as_weights: str, otherwise: str) -> ReadFault:
    used, unused = (Setting(WEIGHT_COLUMN.name, each) for each in (column.name, NONE))
    return ReadFault(
        f"The column {column.name!r} is ambiguous. If it says {as_weights}, {used}. If it is "
        f"{otherwise}, {unused}."
    )
