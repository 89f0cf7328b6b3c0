"""What abstaining below a confidence threshold buys."""

from typing import NamedTuple

import numpy as np

from calibayes.data.arrays import Floats
from calibayes.data.containers import ArrayLike
from calibayes.errors import InputError
from calibayes.metrics.bins import EDGE_TOLERANCE, Forecasts, top_class
from calibayes.metrics.scores import checked_probs


class ThresholdCurve(NamedTuple):
    """Three arrays, with an entry per threshold."""

    threshold: Floats
    coverage: Floats  # the share of rows whose confidence is at least the threshold
    accuracy: Floats  # among those rows; NaN if there are none


def threshold_curve(
    probs: ArrayLike,
    labels: ArrayLike,
    thresholds: ArrayLike = None,
    *,
    classes: ArrayLike = None,
    sample_weight: ArrayLike = None,
) -> ThresholdCurve:
    """The coverage and accuracy of keeping only the rows that reach each confidence threshold.

    By default the thresholds are all the confidences that occur, in ascending order.

    Examples
    --------
    >>> from calibayes import metrics
    >>> curve = metrics.threshold_curve([0.95, 0.9, 0.6, 0.55], [1, 1, 0, 1], thresholds=[0.8])
    >>> curve.coverage, curve.accuracy
    (array([0.5]), array([1.]))
    """
    return curve_of(top_class(checked_probs(probs, labels, classes, sample_weight)), thresholds)


def curve_of(rows: Forecasts, thresholds: ArrayLike = None) -> ThresholdCurve:
    levels, index = np.unique(rows.confidence, return_inverse=True)
    wanted = levels if thresholds is None else np.array(thresholds, dtype=np.float64, ndmin=1)
    if thresholds is not None and not ((wanted >= 0) & (wanted <= 1)).all():
        raise InputError(f"Thresholds must lie in [0, 1], not {thresholds}.")

    def at_or_above(weights: Floats) -> Floats:
        sums = np.append(np.bincount(index, weights)[::-1].cumsum()[::-1], 0)
        return sums[np.searchsorted(levels, wanted - (thresholds is not None) * EDGE_TOLERANCE)]

    kept, right = at_or_above(rows.weights), at_or_above(rows.weights * rows.correct)
    accuracy = np.divide(right, kept, out=np.full_like(kept, np.nan), where=kept > 0)
    return ThresholdCurve(wanted, kept / rows.weights.sum(), accuracy)
