"""Handling of extreme outliers in the features and targets of a deep ensemble.

Without it, standardising a column with an extreme outlier would make all its other values nearly
equal.
"""

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import Floats, Indices
from calibayes.data.containers import refuse_rows


def find_limits(values: Floats) -> Floats | None:
    """Return each feature's lower and upper outlier limits, or None without extreme outliers.

    The limits lie beyond the 5% and 95% quantiles by the distance between those two quantiles. Both
    limits are 0 for a feature without extreme outliers.
    """
    low, high, has_outliers = _central_range(values)
    limits: Floats = np.array([2 * low - high, 2 * high - low]) * has_outliers
    return limits if has_outliers.any() else None


def compress(values: Floats, limits: Floats | None) -> Floats:
    """Compress the values beyond the outlier limits logarithmically, which keeps their order.

    A distance d beyond a limit becomes w * log(1 + d / w), where w is the distance between the
    feature's 5% and 95% quantiles.
    """
    if limits is None:
        return values
    values, has_limits = values.copy(), limits[0] < limits[1]
    (low, high), columns = limits[:, has_limits], values[:, has_limits]
    inside, unit = columns.clip(low, high), (high - low) / 3
    beyond = columns - inside
    values[:, has_limits] = inside + np.sign(beyond) * unit * np.log1p(np.abs(beyond) / unit)
    return values


def refuse_outlying_target(targets: Floats, used: Indices) -> None:
    """Raise InputError if the regression target of one of the `used` rows is an extreme outlier.

    Targets are not compressed as features are, because that would bias the predicted mean.
    """
    low, high, has_outliers = _central_range(targets[used])
    if has_outliers:
        distances = np.abs(targets - low) * np.isin(np.arange(len(targets)), used)
        rule = f"The target lies mostly from {low:.3g} to {high:.3g}"
        advice = " Such outliers distort the fit. Remove them, or fit the target's logarithm."
        refuse_rows(distances == distances.max(), targets, rule, advice)


def _central_range(values: Floats) -> tuple[Floats, Floats, NDArray[np.bool_]]:
    low, high = np.quantile(values, [0.05, 0.95], axis=0)
    return low, high, (low < high) & (values.std(axis=0) > 2 * (high - low))
