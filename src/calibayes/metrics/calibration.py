"""Calibration errors: how far predicted probabilities are from observed frequencies."""

import numpy as np
from scipy.special import gammaln, xlog1py, xlogy

from calibayes.data.containers import ArrayLike
from calibayes.data.scores import checked_scores
from calibayes.metrics.bins import Binning, Forecasts, calibration_forecasts
from calibayes.metrics.scores import checked_probs


def ece(
    probs: ArrayLike,
    labels: ArrayLike,
    bins: int = 15,
    *,
    binning: Binning = "width",
    classes: ArrayLike = None,
    sample_weight: ArrayLike = None,
) -> float:
    """Expected calibration error: sum over bins of share * |observed - predicted|, from 0 to 1.

    With two classes, each bin compares the event's mean probability with the event's rate, and
    either class gives the same value. With more, it compares the top class's probability with the
    accuracy (Álvarez Balanya, equation 2.14). Bins have equal width or, with binning="mass", equal
    numbers of rows. Noise alone gives an ECE above 0: see `ece_floor`.

    Examples
    --------
    >>> from calibayes import metrics
    >>> round(metrics.ece([[0.9, 0.1]] * 10, [0] * 7 + [1] * 3), 3)  # 90% sure, 70% right
    0.2
    """
    data = checked_probs(probs, labels, classes, sample_weight)
    diagram = calibration_forecasts(data).reliability(bins, binning)
    return float(diagram.share @ diagram.gaps)


def mce(
    probs: ArrayLike,
    labels: ArrayLike,
    bins: int = 15,
    *,
    classes: ArrayLike = None,
    sample_weight: ArrayLike = None,
) -> float:
    """Maximum calibration error: the largest |observed - predicted| of a bin, from 0 to 1.

    The bins are those of `ece` (Álvarez Balanya, equation 2.15). One row alone in a bin can set it.
    """
    data = checked_probs(probs, labels, classes, sample_weight)
    return float(calibration_forecasts(data).reliability(bins).gaps.max())


def classwise_ece(
    probs: ArrayLike,
    labels: ArrayLike,
    bins: int = 15,
    *,
    binning: Binning = "width",
    classes: ArrayLike = None,
    sample_weight: ArrayLike = None,
) -> float:
    """The mean over classes of the ECE of that class's probability, top class or not, from 0 to 1.

    Most probabilities are near 0 when there are many classes, so compare it only at one number of
    classes (Kull and others, "Beyond Temperature Scaling").
    """
    data = checked_probs(probs, labels, classes, sample_weight)
    diagrams = (
        Forecasts(column, 1.0 * (data.labels == label), data.weights).reliability(bins, binning)
        for label, column in enumerate(data.scores.T)
    )
    return float(np.mean([diagram.share @ diagram.gaps for diagram in diagrams]))


def debiased_ece(
    probs: ArrayLike,
    labels: ArrayLike,
    bins: int = 15,
    *,
    binning: Binning = "width",
    classes: ArrayLike = None,
    sample_weight: ArrayLike = None,
) -> float:
    """The root mean square gap of the bins, less what sampling noise adds to it, from 0 to 1.

        sqrt(max(0, sum over bins of share * (gap^2 - the estimated variance of the gap)))

    The sum is unbiased (Kumar, Liang and Ma, "Verified Uncertainty Calibration"), but for bins of
    one row, which add nothing. No such estimate exists for the mean absolute gap of `ece`; on many
    rows this is at least as large.
    """
    rows = calibration_forecasts(checked_probs(probs, labels, classes, sample_weight))
    errors = rows.correct - rows.confidence
    count, total, squares = rows.bin_sums(rows.bin_numbers(bins, binning), errors, errors**2)
    # Products of two different rows' errors have the squared gap as their expectation.
    sums = np.divide(total**2 - squares, count - 1, out=np.zeros_like(count), where=count > 1)
    return float(np.sqrt(max(0, sums.sum() / count.sum())))


def ece_floor(
    probs: ArrayLike,
    bins: int = 15,
    *,
    binning: Binning = "width",
    sample_weight: ArrayLike = None,
) -> float:
    """The ECE to expect on these rows if `probs` were exactly right. It needs no labels.

    A bin of n rows with the mean confidence p then has about Binomial(n, p) right ones. Their mean
    distance from n p is de Moivre's 2 k C(n, k) p^k (1 - p)^(n - k + 1), with k = floor(n p) + 1.
    It is scaled to the true variance, which is less where a bin's confidences differ.
    """
    matrix = checked_scores(probs, "probabilities")
    data = checked_probs(matrix, np.zeros(len(matrix)), None, sample_weight)
    return floor_of(calibration_forecasts(data), bins, binning)


def floor_of(rows: Forecasts, bins: int, binning: Binning = "width") -> float:
    confidence = np.minimum(rows.confidence, 1)
    index = rows.bin_numbers(bins, binning)
    n, right, variance = rows.bin_sums(index, confidence, confidence * (1 - confidence))
    unsure = (right > 0) & (right < n)
    n, right, variance, total = *(each[unsure] for each in (n, right, variance)), n.sum()
    p, k = right / n, np.floor(right) + 1
    ways = gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)
    distance = 2 * k * np.exp(ways + xlogy(k, p) + xlog1py(n - k + 1, -p))
    return float(distance @ np.sqrt(variance / (right * (1 - p))) / total)
