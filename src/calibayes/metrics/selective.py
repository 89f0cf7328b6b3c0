"""Selective prediction: the effect of abstaining on rows below a confidence threshold."""

from typing import NamedTuple

import numpy as np

from calibayes.data.arrays import Floats
from calibayes.data.confidence import Confidence, as_column
from calibayes.data.containers import ArrayLike
from calibayes.data.flattening import flattened
from calibayes.errors import InputError
from calibayes.metrics.bins import EDGE_TOLERANCE, Forecasts, top_class
from calibayes.metrics.scores import Stated, checked_probs


class ThresholdCurve(NamedTuple):
    """Coverage and accuracy at each of k confidence thresholds.

    Attributes
    ----------
    threshold : ndarray of shape (k,)
        The confidence thresholds.
    coverage : ndarray of shape (k,)
        The share of rows whose confidence is at least the threshold.
    accuracy : ndarray of shape (k,)
        The accuracy on the rows that reach the threshold, or NaN if no row does.
    """

    threshold: Floats
    coverage: Floats
    accuracy: Floats


def threshold_curve(
    probs: ArrayLike,
    labels: ArrayLike,
    thresholds: ArrayLike = None,
    *,
    scores: Stated = "probabilities",
    classes: ArrayLike = None,
    sample_weight: ArrayLike = None,
) -> ThresholdCurve:
    """Compute the coverage and accuracy of the rows that reach each confidence threshold.

    A row's confidence is its largest predicted probability. An answer's confidence is the number
    that was given, which may be a rating, and the thresholds are on the same scale.

    Parameters
    ----------
    probs : array-like of shape (n, C) or (n,)
        Predicted probabilities. A single column is the probability of the second of two classes.
    labels : array-like of shape (n,)
        The true classes, as column numbers or as class names.
    thresholds : array-like of shape (k,), optional
        Confidence thresholds from 0 to 1. By default, every confidence that occurs, in order.
    scores : {"probabilities", "confidence"}, default="probabilities"
        With "confidence", `probs` has one confidence per answer, and `labels` says which are right.
    classes : sequence, optional
        The class name of each column of `probs`. By default, the column names of a data frame.
    sample_weight : array-like of shape (n,), optional
        Non-negative row weights.

    Returns
    -------
    ThresholdCurve
        A named tuple of the arrays `threshold`, `coverage` and `accuracy`.

    Examples
    --------
    >>> from calibayes import metrics
    >>> curve = metrics.threshold_curve([0.95, 0.9, 0.6, 0.55], [1, 1, 0, 1], thresholds=[0.8])
    >>> curve.coverage, curve.accuracy
    (array([0.5]), array([1.]))
    """
    data = checked_probs(probs, labels, classes, sample_weight, scores=scores, takes_ratings=True)
    rows = top_class(data)
    if scores == "confidence":
        rows = rows._replace(confidence=as_column(flattened(probs, labels).scores))
    if thresholds is not None:
        low, high = data.task.bounds if isinstance(data.task, Confidence) else (0, 1)
        wanted = np.asarray(thresholds, dtype=np.float64)
        if not ((wanted >= low) & (wanted <= high)).all():
            raise InputError(f"Thresholds must lie in [{low:.0f}, {high:.0f}], not {thresholds}.")
    return curve_of(rows, thresholds)


def curve_of(rows: Forecasts, thresholds: ArrayLike = None) -> ThresholdCurve:
    """Return the coverage and accuracy of validated forecasts at each confidence threshold."""
    levels, index = np.unique(rows.confidence, return_inverse=True)
    wanted = levels if thresholds is None else np.array(thresholds, dtype=np.float64, ndmin=1)

    def at_or_above(weights: Floats) -> Floats:
        sums = np.append(np.bincount(index, weights)[::-1].cumsum()[::-1], 0)
        return sums[np.searchsorted(levels, wanted - (thresholds is not None) * EDGE_TOLERANCE)]

    kept, right = at_or_above(rows.weights), at_or_above(rows.weights * rows.correct)
    accuracy = np.divide(right, kept, out=np.full_like(kept, np.nan), where=kept > 0)
    return ThresholdCurve(wanted, kept / rows.weights.sum(), accuracy)
