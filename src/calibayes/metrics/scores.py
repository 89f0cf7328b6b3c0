"""Accuracy and the proper scoring rules. Each metric is the mean of a score per row."""

from functools import partial
from typing import Literal, TypeAlias, get_args

import numpy as np

from calibayes.data.arrays import Floats
from calibayes.data.containers import ArrayLike
from calibayes.data.flattening import flattened
from calibayes.data.rows import Rows
from calibayes.errors import InputError, suggest

Stated: TypeAlias = Literal["probabilities", "confidence"]


def checked_probs(
    probs: ArrayLike,
    labels: ArrayLike,
    classes: ArrayLike = None,
    sample_weight: ArrayLike = None,
    *,
    scores: Stated = "probabilities",
    takes_ratings: bool = False,
) -> Rows:
    """Validate a metric's arguments, and return the weighted rows."""
    check = partial(_checked, scores, classes, takes_ratings)
    return flattened(probs, labels, classes).weighted(check, sample_weight)


def sampled_probs(
    probs: ArrayLike,
    labels: ArrayLike,
    classes: ArrayLike,
    *sampling: ArrayLike,
    scores: Stated = "probabilities",
    takes_ratings: bool = False,
) -> Rows:
    """Validate the arguments of a statistic that depends on the rows' weights, groups and times."""
    check = partial(_checked, scores, classes, takes_ratings)
    return flattened(probs, labels, classes).sampled(check, *sampling)


def _checked(
    scores: Stated, classes: ArrayLike, takes_ratings: bool, probs: ArrayLike, labels: ArrayLike
) -> Rows:
    if scores not in get_args(Stated):
        raise InputError(f"scores: {suggest(scores, get_args(Stated))}")
    rows = Rows.checked(probs, labels, kind=scores, classes=classes)
    if not (takes_ratings or rows.states_probabilities):
        raise InputError(
            "These confidences are ratings and not probabilities, so they have no calibration to "
            "measure. Fit a calibrator with scores='confidence', and pass its probabilities."
        )
    return rows


def accuracy(
    probs: ArrayLike,
    labels: ArrayLike,
    *,
    scores: Stated = "probabilities",
    classes: ArrayLike = None,
    sample_weight: ArrayLike = None,
) -> float:
    """Compute the share of rows whose most probable class is the true class.

    If several classes are the most probable, the first of them is the prediction. For answers
    with a confidence, the accuracy is the share of right answers.

    Parameters
    ----------
    probs : array-like of shape (n, C) or (n,)
        Predicted probabilities. A single column is the probability of the second of two classes.
    labels : array-like of shape (n,)
        The true classes, as column numbers or as class names.
    scores : {"probabilities", "confidence"}, default="probabilities"
        With "confidence", `probs` has one confidence per answer, and `labels` says which are right.
    classes : sequence, optional
        The class name of each column of `probs`. By default, the column names of a data frame.
    sample_weight : array-like of shape (n,), optional
        Non-negative row weights.

    Returns
    -------
    float
        The accuracy, from 0 to 1.

    Examples
    --------
    >>> from calibayes import metrics
    >>> metrics.accuracy([[0.9, 0.1], [0.6, 0.4]], [0, 1])
    0.5
    """
    data = checked_probs(probs, labels, classes, sample_weight, scores=scores, takes_ratings=True)
    return float(np.average(data.predicted == data.labels, weights=data.weights))


def nll(
    probs: ArrayLike,
    labels: ArrayLike,
    *,
    scores: Stated = "probabilities",
    classes: ArrayLike = None,
    sample_weight: ArrayLike = None,
) -> float:
    """Compute the negative log-likelihood (NLL), which is also called the log loss.

    The NLL is the mean of `-log p[true class]`. A probability below 1e-30 counts as 1e-30, so the
    loss of one row is at most 69.1 nats.

    Parameters
    ----------
    probs : array-like of shape (n, C) or (n,)
        Predicted probabilities. A single column is the probability of the second of two classes.
    labels : array-like of shape (n,)
        The true classes, as column numbers or as class names.
    scores : {"probabilities", "confidence"}, default="probabilities"
        With "confidence", `probs` has one confidence per answer, and `labels` says which are right.
    classes : sequence, optional
        The class name of each column of `probs`. By default, the column names of a data frame.
    sample_weight : array-like of shape (n,), optional
        Non-negative row weights.

    Returns
    -------
    float
        The NLL in nats. Lower is better.

    Examples
    --------
    >>> from calibayes import metrics
    >>> round(metrics.nll([[0.5, 0.5]], [0]), 3)
    0.693
    """
    return checked_probs(probs, labels, classes, sample_weight, scores=scores).mean_loss()


def brier(
    probs: ArrayLike,
    labels: ArrayLike,
    *,
    scores: Stated = "probabilities",
    classes: ArrayLike = None,
    sample_weight: ArrayLike = None,
) -> float:
    """Compute the Brier score, the mean squared error of the predicted probabilities.

    A row's score is the sum over classes c of `(p[c] - [c is the true class])^2`. The sum covers
    all classes, so with two classes the result is twice scikit-learn's `brier_score_loss`.

    Parameters
    ----------
    probs : array-like of shape (n, C) or (n,)
        Predicted probabilities. A single column is the probability of the second of two classes.
    labels : array-like of shape (n,)
        The true classes, as column numbers or as class names.
    scores : {"probabilities", "confidence"}, default="probabilities"
        With "confidence", `probs` has one confidence per answer, and `labels` says which are right.
    classes : sequence, optional
        The class name of each column of `probs`. By default, the column names of a data frame.
    sample_weight : array-like of shape (n,), optional
        Non-negative row weights.

    Returns
    -------
    float
        The Brier score, from 0 to 2. Lower is better.

    Examples
    --------
    >>> from calibayes import metrics
    >>> metrics.brier([[0.5, 0.5]], [0])
    0.5
    """
    data = checked_probs(probs, labels, classes, sample_weight, scores=scores)
    return float(np.average(brier_by_row(data), weights=data.weights))


def nll_by_row(data: Rows) -> Floats:
    """Return the negative log-likelihood of each row, in nats."""
    return data.task.losses(data.probabilities, data.labels)[0]


def brier_by_row(data: Rows) -> Floats:
    """Return the Brier score of each row, summed over the classes."""
    probs = data.probabilities
    of_label = probs[np.arange(len(data)), data.labels]
    return np.asarray(np.square(probs).sum(axis=1) - 2 * of_label + 1)
