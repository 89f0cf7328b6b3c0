"""Accuracy and the proper scoring rules: means of a score per row."""

import numpy as np

from calibayes.data.arrays import PROBABILITY_FLOOR, Floats
from calibayes.data.containers import ArrayLike
from calibayes.data.rows import Rows


def checked_probs(
    probs: ArrayLike, labels: ArrayLike, classes: ArrayLike = None, sample_weight: ArrayLike = None
) -> Rows:
    return Rows.checked(
        probs, labels, kind="probabilities", classes=classes, weights=sample_weight
    ).with_count_weights()


def accuracy(
    probs: ArrayLike,
    labels: ArrayLike,
    *,
    classes: ArrayLike = None,
    sample_weight: ArrayLike = None,
) -> float:
    """The share of rows whose most probable class is the label. A tie goes to the first.

    Examples
    --------
    >>> from calibayes import metrics
    >>> metrics.accuracy([[0.9, 0.1], [0.6, 0.4]], [0, 1])
    0.5
    """
    data = checked_probs(probs, labels, classes, sample_weight)
    return float(np.average(data.scores.argmax(axis=1) == data.labels, weights=data.weights))


def nll(
    probs: ArrayLike,
    labels: ArrayLike,
    *,
    classes: ArrayLike = None,
    sample_weight: ArrayLike = None,
) -> float:
    """Negative log-likelihood: the mean of -log p[label], in nats.

    A probability below 1e-30 counts as 1e-30, so one row costs at most 69.1 nats.

    Examples
    --------
    >>> from calibayes import metrics
    >>> round(metrics.nll([[0.5, 0.5]], [0]), 3)
    0.693
    """
    data = checked_probs(probs, labels, classes, sample_weight)
    return float(np.average(nll_by_row(data), weights=data.weights))


def brier(
    probs: ArrayLike,
    labels: ArrayLike,
    *,
    classes: ArrayLike = None,
    sample_weight: ArrayLike = None,
) -> float:
    """Brier score: the mean of sum_c (p[c] - [c is the label])^2, from 0 to 2.

    It is summed over all classes, also when there are two, and not divided by their number.

    Examples
    --------
    >>> from calibayes import metrics
    >>> metrics.brier([[0.5, 0.5]], [0])
    0.5
    """
    data = checked_probs(probs, labels, classes, sample_weight)
    return float(np.average(brier_by_row(data), weights=data.weights))


def nll_by_row(data: Rows) -> Floats:
    return -np.log(np.maximum(_label_probability(data), PROBABILITY_FLOOR))


def brier_by_row(data: Rows) -> Floats:
    return np.asarray(np.square(data.scores).sum(axis=1) - 2 * _label_probability(data) + 1)


def _label_probability(data: Rows) -> Floats:
    return np.asarray(data.scores[np.arange(len(data)), data.labels])
