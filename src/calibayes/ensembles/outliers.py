"""Far outliers, which would make standardisation squeeze a column's other values into a point."""

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import Floats
from calibayes.data.containers import refuse_rows


def find_limits(values: Floats) -> Floats | None:
    """Return (2, d) lower and upper limits if any of the (n, d) columns has far outliers.

    The limits lie one central range beyond the 5% and 95% quantiles. They are equal for a column
    that needs none.
    """
    low, high, has_outliers = _central_range(values)
    limits: Floats = np.array([2 * low - high, 2 * high - low]) * has_outliers
    return limits if has_outliers.any() else None


def compress(values: Floats, limits: Floats | None) -> Floats:
    """Return the values, with each distance d beyond a limit replaced by w * log(1 + d / w).

    The unit w is the column's central range. The order of the values is kept.
    """
    if limits is None:
        return values
    values, has_limits = values.copy(), limits[0] < limits[1]
    (low, high), columns = limits[:, has_limits], values[:, has_limits]
    inside, unit = columns.clip(low, high), (high - low) / 3
    beyond = columns - inside
    values[:, has_limits] = inside + np.sign(beyond) * unit * np.log1p(np.abs(beyond) / unit)
    return values


def refuse_outlying_target(targets: Floats) -> None:
    """Raise InputError for a far outlier, since compressing it would bias the predicted mean."""
    low, high, has_outliers = _central_range(targets)
    if has_outliers:
        distances = np.abs(targets - low)
        rule = f"The target lies mostly from {low:.3g} to {high:.3g}"
        advice = " Such values ruin a Gaussian fit. Remove them, or fit the target's logarithm."
        refuse_rows(distances == distances.max(), targets, rule, advice)


def _central_range(values: Floats) -> tuple[Floats, Floats, NDArray[np.bool_]]:
    low, high = np.quantile(values, [0.05, 0.95], axis=0)
    return low, high, (low < high) & (values.std(axis=0) > 2 * (high - low))
