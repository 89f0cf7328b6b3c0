"""Choosing the id column whose repeats are the groups of rows."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import Floats, Indices
from calibayes.data.repeats import numbered, row_keys
from calibayes.data.rows import Rows
from calibayes.data.sample_statistics import summarise
from calibayes.data.sampling import Sampling
from calibayes.io import names
from calibayes.io.sampling_columns import may_name_a_category, names_a_subject

_MANY_GROUPS = 30  # With fewer groups intervals are much wider, so the dependence must be shown.
_MIN_GROUPS = 5  # Fewer values are categories, unless the column's name says otherwise.
_SIGNIFICANCE = 0.01
_MIN_GAIN = 1.2  # A less likely column must have a design effect that is larger by this factor.
_HARDLY_REPEATED = 0.9  # An id with more groups per row than this explains little dependence.


class NamedGroups(NamedTuple):
    """The column that names the group of each row, and its values."""

    column: str
    ids: NDArray[Any]  # (n,) text, which is empty for a missing id


def numbers_of(ids: NDArray[Any]) -> Indices:
    """Return a number from 0 for the group of each row. A row without an id is its own group."""
    seen: dict[object, int] = {}
    numbers = (seen.setdefault(each or row, len(seen)) for row, each in enumerate(ids.tolist()))
    return np.fromiter(numbers, np.int64, len(ids))


def choose_groups(
    rows: Rows, candidates: Mapping[str, Indices], segments: Collection[str]
) -> str | None:
    """Return the id column under which the rows' residuals are most dependent, if there is one.

    `rows` have the sampling that is inferred without groups. `candidates` holds each column's group
    numbers, the likeliest column first, and `segments` names the columns that are judged apart.
    """
    sampling, terms = rows.sampling, residuals_of(rows)
    is_serial = sampling.unit == "blocks"
    alone = replace(sampling, inflation=1, groups=None if is_serial else sampling.groups)
    classes = [row_keys(rows.labels), *([rows.predicted] if rows.task.is_exclusive else [])]
    classes = [] if rows.task.is_forecast else classes  # Forecasts of one outcome are a group.
    many, few = {}, {}
    for name, groups in candidates.items():
        count = len(np.unique(groups))
        if any(_is_same_partition(groups, each) for each in classes) or count == len(rows):
            continue
        if count >= _MANY_GROUPS:
            # A saved index also repeats after a concatenation of unrelated rows.
            is_weak = names.is_index(name) or (is_serial and count > _HARDLY_REPEATED * len(rows))
            if not is_weak or (not is_serial and _differ(groups, alone, terms)):
                many[name] = groups
        elif name not in segments and _may_be_few_groups(name, count):
            few[name] = groups
    if best := _most_dependent(many, alone, terms):
        # A few large groups, such as hospitals, may replace only the groups that lie within them.
        alone, count = alone.grouped(inner := many[best]), len(np.unique(many[best]))
        few = {name: each for name, each in few.items() if numbered(inner, each).max() < count}
    few = {name: each for name, each in few.items() if _differ(each, alone, terms)}
    return _most_dependent(few, alone, terms) or best


def _may_be_few_groups(name: str, count: int) -> bool:
    return not may_name_a_category(name) and count >= (2 if names_a_subject(name) else _MIN_GROUPS)


def residuals_of(rows: Rows) -> Floats:
    """Return the rows' residuals without the bias and the overconfidence that all rows share."""
    expected, observed = summarise(rows)
    chances, roots = expected[0].clip(1e-9, 1 - 1e-9), np.sqrt(rows.weights)
    slope = chances * (1 - chances) * np.log(chances / (1 - chances))
    design, terms = np.column_stack([np.ones(len(rows)), slope]), observed[0] - chances
    return np.asarray(terms - design @ np.linalg.lstsq(design * roots[:, None], terms * roots)[0])


def _is_same_partition(first: NDArray[Any], second: NDArray[Any]) -> bool:
    count = len(np.unique(first))
    return count == len(np.unique(second)) and count == numbered(first, second).max() + 1


def _most_dependent(groups: Mapping[str, Indices], sampling: Sampling, terms: Floats) -> str | None:
    effects = {name: sampling.grouped(each).design_effect(terms) for name, each in groups.items()}
    return next((x for x in effects if _MIN_GAIN * effects[x] >= max(effects.values())), None)


def _differ(groups: Indices, within: Sampling, terms: Floats) -> bool:
    """Test whether the groups' residuals differ more than their smaller units explain."""
    from scipy.special import chdtrc  # SciPy takes a while to import.

    groups = numbered(groups)
    if within.is_independent:
        variances = np.bincount(groups, within.weights * terms**2)
    else:
        cells = within.grouped(numbered(groups, within.units))
        group_of_cell = groups[np.unique(cells.units, return_index=True)[1]]
        variances = np.bincount(group_of_cell, cells.sums(terms) ** 2)
    statistic = np.sum(within.grouped(groups).sums(terms) ** 2 / (variances + 1e-12))
    return bool(chdtrc(len(variances) - 1, statistic) < _SIGNIFICANCE)
