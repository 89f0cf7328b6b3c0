"""Calibration of the top class: how far confidence is from accuracy."""

from typing import NamedTuple

import numpy as np

from calibayes._errors import InputError
from calibayes.metrics.scores import checked
from calibayes.predictions import ArrayLike, Floats, Predictions

# float32(0.3) is a little above 0.3, and still belongs to the bin that ends there.
_EDGE_TOLERANCE = 6e-8


class Reliability(NamedTuple):
    """The non-empty bins of a reliability diagram, in order of confidence."""

    confidence: Floats
    accuracy: Floats
    share: Floats  # of all rows, by weight

    @property
    def gaps(self) -> Floats:
        return np.abs(self.accuracy - self.confidence)


def reliability(data: Predictions, bins: int) -> Reliability:
    """Group rows by confidence into `bins` bins of equal width, closed on the right."""
    if not isinstance(bins, int | np.integer) or bins < 1:
        raise InputError(f"bins must be a whole number of at least 1, not {bins!r}.")
    probs = data.probabilities
    confidence = probs.max(axis=1)
    correct = probs.argmax(axis=1) == data.labels
    index = np.searchsorted(np.arange(1, bins) / bins + _EDGE_TOLERANCE, confidence)
    weight = np.bincount(index, data.weights)
    filled = weight > 0
    return Reliability(
        confidence=np.bincount(index, data.weights * confidence)[filled] / weight[filled],
        accuracy=np.bincount(index, data.weights * correct)[filled] / weight[filled],
        share=weight[filled] / weight.sum(),
    )


def ece(
    probs: ArrayLike,
    labels: ArrayLike,
    bins: int = 15,
    *,
    classes: ArrayLike = None,
    sample_weight: ArrayLike = None,
) -> float:
    """Expected calibration error: sum over bins of share * |accuracy - confidence|, from 0 to 1.

    Bins have equal width and are closed on the right (Álvarez Balanya, equation 2.14).
    """
    diagram = reliability(checked(probs, labels, classes, sample_weight), bins)
    return float(diagram.share @ diagram.gaps)


def mce(
    probs: ArrayLike,
    labels: ArrayLike,
    bins: int = 15,
    *,
    classes: ArrayLike = None,
    sample_weight: ArrayLike = None,
) -> float:
    """Maximum calibration error: the largest |accuracy - confidence| of a bin, from 0 to 1.

    The bins are those of `ece` (Álvarez Balanya, equation 2.15). One row alone in a bin can set it.
    """
    return float(reliability(checked(probs, labels, classes, sample_weight), bins).gaps.max())
