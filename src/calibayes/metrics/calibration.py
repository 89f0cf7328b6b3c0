"""Calibration errors, which measure how far predicted probabilities are from observed rates."""

import numpy as np
from scipy.special import gammaln, xlog1py, xlogy

from calibayes.data.containers import ArrayLike
from calibayes.data.flattening import flattened_scores
from calibayes.data.repeats import MIN_DISTINCT, row_keys
from calibayes.data.sampling import Sampling
from calibayes.data.scores import checked_scores
from calibayes.data.varying_options import with_masked_options
from calibayes.metrics.bins import Binning, Forecasts, calibration_forecasts
from calibayes.metrics.scores import Stated, checked_probs, sampled_probs


def ece(
    probs: ArrayLike,
    labels: ArrayLike,
    bins: int = 15,
    *,
    binning: Binning = "width",
    scores: Stated = "probabilities",
    classes: ArrayLike = None,
    sample_weight: ArrayLike = None,
) -> float:
    """Compute the expected calibration error (ECE).

    The ECE is the sum over probability bins of `share of rows * |observed - predicted|`. With two
    classes, each bin compares the mean probability of a class with the observed rate of that class,
    and both classes give the same value. With more classes, each bin compares the top class's
    probability with the accuracy (Álvarez Balanya, equation 2.14). Sampling noise alone gives an
    ECE above 0, which `ece_floor` estimates.

    Parameters
    ----------
    probs : array-like of shape (n, C) or (n,)
        Predicted probabilities. A single column is the probability of the second of two classes.
    labels : array-like of shape (n,)
        The true classes, as column numbers or as class names.
    bins : int, default=15
        The number of probability bins.
    binning : {"width", "mass"}, default="width"
        Whether the bins have equal widths or equal numbers of rows.
    scores : {"probabilities", "confidence"}, default="probabilities"
        With "confidence", `probs` has one confidence per answer, and `labels` says which are right.
    classes : sequence, optional
        The class name of each column of `probs`. By default, the column names of a data frame.
    sample_weight : array-like of shape (n,), optional
        Non-negative row weights.

    Returns
    -------
    float
        The ECE, from 0 to 1. Lower is better.

    Examples
    --------
    >>> from calibayes import metrics
    >>> round(metrics.ece([[0.9, 0.1]] * 10, [0] * 7 + [1] * 3), 3)  # 90% sure, 70% right
    0.2
    """
    data = checked_probs(probs, labels, classes, sample_weight, scores=scores)
    return float(np.dot(*calibration_forecasts(data).gaps(bins, binning)))


def mce(
    probs: ArrayLike,
    labels: ArrayLike,
    bins: int = 15,
    *,
    scores: Stated = "probabilities",
    classes: ArrayLike = None,
    sample_weight: ArrayLike = None,
) -> float:
    """Compute the maximum calibration error (MCE).

    The MCE is the largest `|observed - predicted|` among the bins of `ece` (Álvarez Balanya,
    equation 2.15). It is noisy, because a bin with a single row can determine it.

    Parameters
    ----------
    probs : array-like of shape (n, C) or (n,)
        Predicted probabilities. A single column is the probability of the second of two classes.
    labels : array-like of shape (n,)
        The true classes, as column numbers or as class names.
    bins : int, default=15
        The number of probability bins.
    scores : {"probabilities", "confidence"}, default="probabilities"
        With "confidence", `probs` has one confidence per answer, and `labels` says which are right.
    classes : sequence, optional
        The class name of each column of `probs`. By default, the column names of a data frame.
    sample_weight : array-like of shape (n,), optional
        Non-negative row weights.

    Returns
    -------
    float
        The MCE, from 0 to 1. Lower is better.
    """
    data = checked_probs(probs, labels, classes, sample_weight, scores=scores)
    return float(calibration_forecasts(data).gaps(bins)[1].max())


def classwise_ece(
    probs: ArrayLike,
    labels: ArrayLike,
    bins: int = 15,
    *,
    binning: Binning = "width",
    classes: ArrayLike = None,
    sample_weight: ArrayLike = None,
) -> float:
    """Compute the expected calibration error of each class's probability, averaged over classes.

    Unlike `ece`, this metric also covers the probabilities of classes that were not predicted (Kull
    and others, "Beyond Temperature Scaling"). With many classes most probabilities are near 0, so
    values are comparable only between problems with the same number of classes.

    Parameters
    ----------
    probs : array-like of shape (n, C) or (n,)
        Predicted probabilities. A single column is the probability of the second of two classes.
    labels : array-like of shape (n,)
        The true classes, as column numbers or as class names.
    bins : int, default=15
        The number of probability bins.
    binning : {"width", "mass"}, default="width"
        Whether the bins have equal widths or equal numbers of rows.
    classes : sequence, optional
        The class name of each column of `probs`. By default, the column names of a data frame.
    sample_weight : array-like of shape (n,), optional
        Non-negative row weights.

    Returns
    -------
    float
        The classwise ECE, from 0 to 1. Lower is better.
    """
    data = checked_probs(probs, labels, classes, sample_weight)
    by_class = (
        Forecasts(column, 1.0 * (data.labels == label), data.sampling)
        for label, column in enumerate(data.scores.T)
    )
    return float(np.mean([np.dot(*each.gaps(bins, binning)) for each in by_class]))


def debiased_ece(
    probs: ArrayLike,
    labels: ArrayLike,
    bins: int = 15,
    *,
    binning: Binning = "width",
    scores: Stated = "probabilities",
    classes: ArrayLike = None,
    sample_weight: ArrayLike = None,
    groups: ArrayLike = None,
    times: ArrayLike = None,
) -> float:
    """Compute the root mean square calibration error, corrected for sampling noise.

    The formula is `sqrt(max(0, sum over bins of share * (gap^2 - estimated variance of the gap)))`,
    where a bin's gap is its observed rate minus its mean probability. The sum is unbiased (Kumar,
    Liang and Ma, "Verified Uncertainty Calibration"), except that bins with one row add nothing.
    The mean absolute gap of `ece` has no such correction. On many rows, this metric is at least as
    large as `ece`.

    Parameters
    ----------
    probs : array-like of shape (n, C) or (n,)
        Predicted probabilities. A single column is the probability of the second of two classes.
    labels : array-like of shape (n,)
        The true classes, as column numbers or as class names.
    bins : int, default=15
        The number of probability bins.
    binning : {"width", "mass"}, default="width"
        Whether the bins have equal widths or equal numbers of rows.
    scores : {"probabilities", "confidence"}, default="probabilities"
        With "confidence", `probs` has one confidence per answer, and `labels` says which are right.
    classes : sequence, optional
        The class name of each column of `probs`. By default, the column names of a data frame.
    sample_weight, groups, times : array-like of shape (n,), optional
        Each row's weight, its group and its time, as for `calibayes.evaluate`.

    Returns
    -------
    float
        The debiased calibration error, from 0 to 1. Lower is better.
    """
    rows = calibration_forecasts(
        sampled_probs(probs, labels, classes, sample_weight, groups, times, scores=scores)
    )
    errors, index = rows.correct - rows.confidence, rows.bin_numbers(bins, binning)
    weight, total, squares = rows.bin_sums(index, errors, errors**2)
    count = weight / rows.bin_effects(index, errors)
    # The expected product of the errors of two independent rows in a bin is the bin's squared gap.
    excess = count * total**2 / weight - squares
    sums = np.divide(excess, count - 1, out=np.zeros_like(count), where=count > 1 + 1e-9)
    return float(np.sqrt(max(0, sums.sum() / weight.sum())))


def ece_floor(
    probs: ArrayLike,
    bins: int = 15,
    *,
    binning: Binning = "width",
    sample_weight: ArrayLike = None,
) -> float:
    """Estimate the ECE that sampling noise alone gives to perfectly calibrated probabilities.

    No labels are needed. In a bin of n rows with the mean probability p, the number of events is
    about Binomial(n, p). Its mean absolute deviation is `2 k C(n, k) p^k (1 - p)^(n - k + 1)`, with
    `k = floor(n p) + 1` (de Moivre). That deviation is scaled to the bin's true variance, which is
    smaller when the probabilities within the bin differ.

    Parameters
    ----------
    probs : array-like of shape (n, C) or (n,)
        Predicted probabilities. A single column is the probability of the second of two classes.
    bins : int, default=15
        The number of probability bins.
    binning : {"width", "mass"}, default="width"
        Whether the bins have equal widths or equal numbers of rows.
    sample_weight : array-like of shape (n,), optional
        Non-negative row weights.

    Returns
    -------
    float
        The expected value of `ece` on these rows if the labels followed `probs`.
    """
    probs, layout = flattened_scores(probs)
    matrix = checked_scores(with_masked_options(probs, "probabilities"), "probabilities")
    data = checked_probs(
        matrix, np.zeros(len(matrix)), None, layout.column(sample_weight, "weights")
    )
    weights, distinct = data.weights, len(np.unique(row_keys(matrix)))
    is_coarse = distinct < max(MIN_DISTINCT, 0.75 * len(data))  # A table has a row for each label.
    are_counts = is_coarse and (weights == weights.round()).all()
    if not are_counts:
        data = data.with_weights(weights / Sampling(weights, are_counts=False).unit_weight)
    return floor_of(calibration_forecasts(data), bins, binning)


def floor_of(rows: Forecasts, bins: int, binning: Binning = "width") -> float:
    """Return the ECE that sampling noise alone gives to validated forecasts. See `ece_floor`."""
    confidence = np.minimum(rows.confidence, 1)
    index = rows.bin_numbers(bins, binning)
    sums = rows.bin_sums(index, confidence, confidence * (1 - confidence))
    effects = rows.bin_effects(index, rows.correct - confidence)
    (n, right, variance), total = sums / effects, sums[0].sum()
    uncertain = (right > 0) & (right < n)
    n, right, variance, effects = (each[uncertain] for each in (n, right, variance, effects))
    p, k = right / n, np.floor(right) + 1
    ways = gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)
    distance = 2 * k * np.exp(ways + xlogy(k, p) + xlog1py(n - k + 1, -p))
    return float((distance * effects) @ np.sqrt(variance / (right * (1 - p))) / total)
