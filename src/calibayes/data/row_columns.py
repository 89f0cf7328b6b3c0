"""Validation of the weights, groups and times that a user gives for rows."""

import re
from datetime import UTC, datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import Floats, Indices
from calibayes.data.containers import ArrayLike, per_row, refuse_rows
from calibayes.errors import BadRow, InputError, explaining

#: With scikit-learn's metadata routing, every estimator asks for the groups and times by default.
SAMPLING_REQUESTS = {"groups": True, "times": True}

#: The usual names of a column that says how many rows each line of a table stands for.
COUNT_NAMES = re.compile(r"n|counts?|cnt|freq(uency)?|(n|num)_?(rows|obs|cases|samples)|row_count")


def checked_weights(weights: ArrayLike, rows: int) -> Floats:
    """Validate one weight for each row. None gives every row the weight 1."""
    if weights is None:
        return np.ones(rows)
    given = _column(weights, "weights", rows)
    with explaining("The weights must be numbers", TypeError, ValueError):
        checked = given.astype(np.float64)
    bad = ~np.isfinite(checked) | (checked < 0)
    refuse_rows(bad, checked, "Weights must be finite and not negative")
    if not checked.any():
        raise InputError("All weights are zero.")
    return checked


def checked_groups(groups: ArrayLike, rows: int) -> Indices | None:
    """Validate the name or number of each row's group, and number the groups from 0."""
    if groups is None:
        return None
    given = _column(groups, "groups", rows)
    refuse_rows(given != given, given, "The groups cannot be missing")
    return np.unique(given.astype(str) if given.dtype == object else given, return_inverse=True)[1]


def checked_times(times: ArrayLike, rows: int) -> NDArray[Any] | None:
    """Validate each row's time, and return floats for numbers and UTC times for dates."""
    if times is None:
        return None
    given = _column(times, "times", rows)
    if given.dtype.kind in "OU":
        _, first, index = np.unique(given.astype(str), return_index=True, return_inverse=True)
        given = np.array([_as_time(given.item(row), row) for row in first], "datetime64[us]")[index]
    checked = given.astype("datetime64[us]" if given.dtype.kind == "M" else np.float64)
    refuse_rows(~np.isfinite(checked), checked, "The times cannot be missing or infinite")
    return checked


def _as_time(cell: object, row: int) -> datetime | None:
    try:
        time = datetime.fromisoformat(str(cell).strip())
    except ValueError:
        rule = "A time must be a number, or an ISO 8601 date such as 2024-03-31 or 2024-03-31T14:30"
        raise BadRow(rule, int(row), str(cell)) from None
    return time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time


def _column(values: ArrayLike, what: str, rows: int) -> NDArray[Any]:
    if len(column := per_row(values, what)) != rows:
        raise InputError(f"There are {rows} rows of scores but {len(column)} {what}.")
    return column
