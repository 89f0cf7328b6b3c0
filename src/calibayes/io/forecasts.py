"""Inferring which columns of a table hold the forecasts of a number, and their outcomes."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from calibayes.data.arrays import Floats
from calibayes.data.containers import short_list
from calibayes.data.forecasts import FORECAST, NORMAL, POINT, Forecasting
from calibayes.data.quantiles import LEVELS, USUAL
from calibayes.errors import InputError
from calibayes.io import candidates, cells, forecast_names
from calibayes.io.columns import Column, find_column, matching_column, names_of, without
from calibayes.io.faults import COLUMNS, LABEL_COLUMN, ReadFault, Setting
from calibayes.io.plan import Plan
from calibayes.io.roles import match_patterns
from calibayes.io.survey import Survey

_QUANTILES = [f"quantile_{level:g}" for level in LEVELS[USUAL]]
_OUTPUTS = {*_QUANTILES, "median", "lower", "upper"}  # `apply` adds these columns.
SAMPLE = 1000
_OR_POINT = f"To use only a point prediction, name its column with {COLUMNS}."


class Choice(NamedTuple):
    """Columns that may hold the forecasts, in the order of the task's own columns."""

    columns: list[Column]
    task: Forecasting
    is_plain: bool = True  # False if the columns may be features, as age_p90 may.


def first_rows(columns: Sequence[Column]) -> Floats:
    """Return the numbers in the first rows, or no rows if a cell is not a number."""
    with suppress(InputError):
        return cells.matrix([each.head[:SAMPLE] for each in columns])
    return np.empty((0, len(columns)))


def rises(columns: Sequence[Column], min_share: float = 0.9) -> bool:
    """Return whether the values seldom fall from one column to the next, as with quantiles."""
    falls = (rows := first_rows(columns))[:, 1:] < rows[:, :-1]
    return bool(falls.sum() <= (1 - min_share) * falls.size)


def looks_numeric(column: Column) -> bool:
    """Return whether a column is meant as numbers, even if they are written like $1,250.50."""
    if column.content != "text":
        return column.content != "lists" or not column.is_vector
    first = map(str, cells.in_python(column.head[:20]))
    return any(re.fullmatch(r"\W{0,2}\d[\d.,\s']*\W{0,2}", each) for each in first)


def _numbers_rows(column: Column) -> bool:
    """Return whether a column called obs numbers the rows, which may be filtered or shuffled."""
    if column.key not in ("obs", "observation", "observations") or not column.is_discrete:
        return False
    values = first_rows([column]).ravel()
    return len(values) > 5 and bool(all(np.diff(values) > 0) or all(np.diff(np.sort(values)) == 1))


def outcome_columns(survey: Survey) -> list[Column]:
    """Return the columns that the user, an earlier file or a usual name marks as the outcomes."""
    columns = without(survey.label_candidates, survey.options.columns)
    if stated := survey.options.label_column:
        return list(filter(None, [matching_column(stated, survey.columns)]))
    columns = columns if survey.has_label_file else without(columns, survey.earlier.scores)
    if earlier := matching_column(survey.earlier.label_column or "", columns):
        return [earlier]
    found = [x for x in without(columns, survey.earlier.others) if x.key in forecast_names.OUTCOMES]
    found = [x for x in found or (columns if survey.has_label_file else []) if not _numbers_rows(x)]
    return [each for each in found if each.is_numeric] or found


def outcome_column(survey: Survey) -> Column | None:
    """Return the column of outcomes, here or in the label file, if there is one."""
    if len(found := outcome_columns(survey)) > 1:
        cause = f"The columns {short_list(names_of(found))} could each hold the outcomes."
        raise ReadFault(f"{cause} Name the right one with {LABEL_COLUMN}.")
    return next(iter(found), None)


def free_columns(survey: Survey, outcomes: Sequence[Column]) -> list[Column]:
    """Return the columns that the user selected, or else all that may hold forecasts."""
    free = [each for each in survey.free if each not in outcomes]
    if not (patterns := survey.options.columns):
        return free
    found = match_patterns(patterns, survey.columns)
    if not (found := [x for x in found if x in free and (x.name in patterns or not x.is_id)]):
        raise ReadFault(f"{COLUMNS} matches only columns of ids, labels, segments or features.")
    return found


def named_choices(columns: Sequence[Column], outcomes: Sequence[Column]) -> list[Choice]:
    """Return each group of columns whose names are usual for forecasts."""
    fillers = [word for each in outcomes for word in each.key.split("_")]
    lists = [each for each in columns if each.is_vector]
    plain = {x.name: x for x in columns if not x.is_vector and looks_numeric(x)}
    choices, members = [], defaultdict(list)
    for prefix, levels in forecast_names.quantile_groups(list(plain)):
        words = forecast_names.own_words(prefix, fillers)
        for name in plain:
            is_median = forecast_names.own_words(name, [*fillers, *words]) == {"median"}
            levels |= {name: 0.5} if is_median and 0.5 not in levels.values() else {}
        has_middle = min(levels.values()) <= 0.5 <= max(levels.values())
        if len(levels) > 1 and (has_middle or len(levels) == len(columns)):
            ordered = [plain[name] for name in sorted(levels, key=levels.__getitem__)]
            task = Forecasting.of_levels([*levels.values()])
            choices.append(Choice(ordered, task, not words and rises(ordered)))
    for each in plain.values():
        members[each.name[-1:].isdigit() and forecast_names.members_stem(each.name)].append(each)
    groups = [group for stem, group in members.items() if stem and len(group) > 1]
    groups += [[each] for each in lists if forecast_names.members_stem(each.name)]
    choices += [Choice(group, Forecasting.of_members(_width(group))) for group in groups]
    centres = [x for x in plain.values() if forecast_names.is_centre(x.name, fillers)]
    centres = [each for each in centres if "median" not in each.key] or centres
    spreads = [x for x in plain.values() if forecast_names.is_spread(x.name, fillers)]
    spreads = [each for each in spreads if "unc" not in each.key] or spreads
    deviations = [x for x in spreads if forecast_names.spread_in(x.name) == "deviation"]
    choices += [Choice([x, spread], NORMAL) for x in centres for spread in deviations or spreads]
    if not any(each.is_plain for each in choices):
        taken = {x for each in choices for x in each.columns}
        choices += [Choice([each], POINT) for each in centres if each not in taken]
    return choices


def _width(columns: Sequence[Column]) -> int:
    """Return the number of values that most of the first rows have in the columns."""
    if len(columns) > 1 or not columns[0].is_vector:
        return len(columns)
    head = columns[0].head[:9]
    rows = (first_rows([replace(columns[0], head=head[x : x + 1])]) for x in range(len(head)))
    return Counter(each.size or 2 for each in rows).most_common(1)[0][0]


def has_forecasts(survey: Survey) -> bool:
    """Return whether a monitor's batch has any of the forecast's columns, and not only outcomes."""
    free = without(survey.free, names_of(outcomes := outcome_columns(survey)))
    stated = (matching_column(x, free) for x in (*survey.earlier.scores, *survey.options.columns))
    new = without(free, survey.earlier.others)
    return any(stated) or bool(named_choices(new, outcomes)) or _is_output(survey)


def may_be_forecast(column: Column) -> bool:
    """Return whether a column has a general name under which forecasts of any form are read."""
    return column.key in ("scores", "logits", "quantiles")


def _is_output(survey: Survey) -> bool:
    return set(survey.table.names) >= _OUTPUTS and not survey.options.columns


def assign_forecast(survey: Survey, taker: str = "the model") -> Plan:
    """Infer the columns of the forecasts and the outcomes. `taker` names any fitted model."""
    options = survey.options
    if options.classes or options.first_label is not None or options.multi_label:
        name = "classes" if options.classes else "multi_label" if options.multi_label else ""
        raise ReadFault(f"{Setting(name or 'first_label')}: forecasts have no classes. Omit it.")
    if options.label_column:
        find_column(options.label_column, survey.columns, LABEL_COLUMN)
    outcomes = list(filter(None, [outcome_column(survey)]))
    fitted = survey.task if isinstance(survey.task, Forecasting) and survey.task.columns else None
    free, is_output = free_columns(survey, outcomes), _is_output(survey)
    if is_output and not fitted:
        free = [each for each in free if each.name in _QUANTILES]
    elif is_output:
        free = _raw_columns(free, survey.earlier)
    columns, task, _ = _choose(survey, free, outcomes, fitted)
    if fitted and task != fitted:
        raise ReadFault(
            f"The columns {short_list(names_of(columns))} hold {task.description}, but {taker} has "
            f"{fitted.description}. Give forecasts in the same form, or select the right columns "
            f"with {COLUMNS}."
        )
    if is_output:
        which = "raw forecasts" if fitted else "calibrated quantiles"
        survey.table.notes.append(f"`apply` wrote this file, and its {which} are read.")
    elif not options.columns:
        unused = without(free, [*names_of(columns), *survey.earlier.others])
        candidates.note_ignored(survey.table, [each for each in unused if not each.is_id])
    fields = {"form": list(task.columns), "is_calibrated": is_output and not fitted}
    return survey.plan(columns, outcomes, task=FORECAST.name, declared=None, **fields)


def _raw_columns(columns: Sequence[Column], earlier: Plan) -> list[Column]:
    """Return the columns that `apply` was first given, each with the key of its original name."""
    found = {}
    for each in sorted(columns, key=lambda each: len(each.name)):
        if each.name not in _OUTPUTS or earlier.is_calibrated:
            key = re.sub(r"^(input_)+", "", each.key)
            found[key] = replace(each, key=key)
    return list(found.values())


def _choose(
    survey: Survey, free: list[Column], outcomes: list[Column], fitted: Forecasting | None
) -> Choice:
    """Return the columns that the user or the fit names, or else the only likely ones."""
    table, earlier, is_stated = survey.table, survey.earlier, bool(survey.options.columns)
    choices = named_choices(free, outcomes) if table.named else []
    if is_stated:
        whole = [each for each in choices if len(each.columns) == len(free)]
        return whole[0] if whole else _as_listed(free, fitted)
    stored = list(filter(None, (matching_column(name, free) for name in earlier.scores)))
    is_alike = table.named == (earlier.layout != "positions")
    if fitted and is_alike and stored and len(stored) == len(earlier.scores):
        # A new column such as member_11 changes the form, and a list may have another length.
        new = set(without(free, [*names_of(stored), *earlier.others]))
        wider = (x for x in choices if set(stored) <= set(x.columns) and new & set(x.columns))
        return next(wider, None) or _as_listed(stored, fitted, is_known=True)
    choices = [each for each in choices if each.task == fitted] or choices
    if all(each.task == POINT for each in choices):
        _refuse_incomplete(without(free, earlier.others), outcomes, has_point=bool(choices))
    if len(choices) > 1:
        first, second = (short_list(names_of(each.columns), 3) for each in choices[:2])
        cause = f"The forecasts could be in {first}, or in {second}."
        raise ReadFault(f"{cause} Choose with {COLUMNS}, which takes names or a pattern.")
    if choices:
        if choices[0].task.form == "quantiles" and not fitted:
            _refuse_damaged_level(choices[0].columns, free)
        return choices[0]
    if _is_output(survey):
        raise candidates.calibrated_twice(table)
    unnamed = [x for x in free if not table.named or may_be_forecast(x)]
    if unnamed and _width(unnamed) == len((fitted or POINT).columns):
        return Choice(unnamed, fitted or POINT)
    raise ReadFault(
        f"No columns hold {fitted.description if fitted else 'forecasts'}, among "
        f"{short_list(table.names, 30)}. Use names such as mean and std, q05 and q95, or member_1 "
        f"and member_2, or name the columns with {COLUMNS}. An array of quantiles needs an array "
        "of their levels."
    )


def _as_listed(columns: list[Column], fitted: Forecasting | None, is_known: bool = False) -> Choice:
    """Return the form of columns whose names do not state one: a model's, or the simplest."""
    count, spreads = _width(columns), [x for x in columns if forecast_names.suggests_spread(x.name)]
    if len(columns) == 2 and len(spreads) == 1 and not is_known:
        return Choice([*without(columns, names_of(spreads)), *spreads], NORMAL)
    if fitted and count == len(fitted.columns):
        return Choice(columns, fitted)
    if count == 1:
        return Choice(columns, POINT)
    _refuse_incomplete(columns, [], has_point=False)
    has_levels = forecast_names.quantile_groups(names_of(columns)) and not columns[0].name.isdigit()
    is_named = any("quantile" in x.key or forecast_names.is_level(x.name) for x in columns)
    if spreads or has_levels or is_named:
        raise ReadFault(
            f"{COLUMNS} must name a mean with at most one spread, or only an ensemble's members, "
            "or only quantiles whose names give their levels, such as q05 and q95."
        )
    stems = {each.stem for each in columns}
    is_pair = len(columns) == 2 and (len(stems) > 1 or not any(stems))
    return Choice(columns, NORMAL if is_pair else Forecasting.of_members(count))


def _refuse_damaged_level(levels: list[Column], columns: list[Column]) -> None:
    """Refuse a numeric column without a level that lies among the quantiles or starts like them."""
    stems = {re.sub(r"\d[\d_,]*\D*$", "", x.key) for x in levels if "median" not in x.key}
    places, start = list(map(columns.index, levels)), rf"{re.escape(min(stems, default=''))}\d"
    near = columns[min(places) : max(places)] + [x for x in columns if re.match(start, x.key)]
    for each in without(near, names_of(levels)):
        if len(stems) == 1 and each.is_numeric and not forecast_names.is_centre(each.name):
            raise ReadFault(
                f"The column {each.name!r} is among the quantiles, but its name gives no level. "
                f"Correct the name, or select the quantiles with {COLUMNS}."
            )


def _refuse_incomplete(columns: list[Column], outcomes: Sequence[Column], has_point: bool) -> None:
    """Refuse a long table, and levels or spreads that are unclear, instead of ignoring them."""
    for each in columns:
        is_repeated = all(
            2 * cells.count_distinct(x.head) <= len(x.head) for x in (each, *outcomes)
        )
        is_long = each.key in forecast_names.MAYBE_LONG and outcomes and is_repeated
        if is_long or each.key in forecast_names.LONG:
            raise ReadFault(
                f"The column {each.name!r} suggests a row for each quantile or member, but a "
                "forecast must be one row. Pivot the table to columns such as q05, q50 and q95. "
                f"{_OR_POINT}"
            )
    numeric = [each for each in columns if looks_numeric(each) or each.is_vector]
    levels = [each for each in numeric if forecast_names.is_level(each.name)]
    spreads = [x for x in numeric if forecast_names.suggests_spread(x.name)]
    spreads += [x for x in numeric if x.stem and forecast_names.is_centre(x.stem)]  # pred_1, pred_2
    if len(bounds := [x.name for x in numeric if forecast_names.is_bound(x.name)]) > 1:
        raise ReadFault(
            f"The columns {short_list(bounds)} do not state the interval's coverage. For a 90% "
            "interval of the outcome, and not of its mean, rename them to lower_90 and upper_90, "
            f"or to q05 and q95. {_OR_POINT}"
        )
    if levels and rises(levels):
        raise ReadFault(
            f"The names {short_list(names_of(levels))} do not clearly state levels around the "
            f"median. For quantiles, write the levels as in q0.1, q0.5 and q0.9. {_OR_POINT}"
        )
    if has_point and spreads:
        raise ReadFault(
            f"The forecasts' spread may be in {short_list(names_of(spreads))}. Call a column std "
            "if it is the outcome's whole standard deviation, which a standard error of the mean "
            f"is not. Call an ensemble's members member_1, member_2 and so on. {_OR_POINT}"
        )
