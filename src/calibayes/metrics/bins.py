"""Binning of predicted probabilities, for calibration errors and reliability diagrams."""

from typing import Literal, NamedTuple, TypeAlias, get_args

import numpy as np

from calibayes.data.arrays import Floats, Indices
from calibayes.data.confidence import Confidence
from calibayes.data.rows import Rows
from calibayes.data.sampling import Sampling
from calibayes.errors import InputError, suggest

Binning: TypeAlias = Literal["width", "mass"]

# Bin edges have this tolerance, so that float32(0.3), which exceeds 0.3, is in the bin up to 0.3.
EDGE_TOLERANCE = 6e-8


class Forecasts(NamedTuple):
    """Each row's predicted probability of a yes/no event, and whether the event happened."""

    confidence: Floats  # (n,)
    correct: Floats  # (n,), 0 or 1
    sampling: Sampling
    event: str | None = None  # the name of the forecast class, in a two-class problem

    @property
    def weights(self) -> Floats:
        """The weight of each row."""
        return self.sampling.weights

    def bin_numbers(self, bins: int, binning: Binning = "width") -> Indices:
        """Return the index of the probability bin that each row falls into.

        Equal probabilities share a bin, so binning by "mass" can leave bins empty. Bins are closed
        on the right. With two classes, the bins are those of the class that is predicted to be
        rarer, so that a row on an edge gets the same bin whichever class is the event.
        """
        if not isinstance(bins, int | np.integer) or bins < 1:
            raise InputError(f"bins must be a whole number of at least 1, not {bins!r}.")
        if binning not in get_args(Binning):
            raise InputError(f"binning: {suggest(binning, get_args(Binning))}")
        if self.event is not None and self._is_majority_class():
            other = Forecasts(1 - self.confidence, 1 - self.correct, self.sampling)
            return bins - 1 - other.bin_numbers(bins, binning)
        if binning == "width":
            return np.searchsorted(equal_width_edges(bins), self.confidence)
        levels = np.arange(1, bins) / bins - 1e-12  # keeps rounding from moving a row up a bin
        edges = np.quantile(self.confidence, levels, weights=self.weights, method="inverted_cdf")
        return np.searchsorted(edges, self.confidence)

    def bin_sums(self, index: Indices, *columns: Floats) -> list[Floats]:
        """Return the weight of each non-empty bin, then each column's weighted sum per bin."""
        weight = np.bincount(index, self.weights)
        sums = [np.bincount(index, self.weights * column) for column in columns]
        return [each[weight > 0].astype(np.float64) for each in (weight, *sums)]

    def bin_effects(self, index: Indices, values: Floats) -> Floats:
        """Return the design effect of the mean of the values in each non-empty bin."""
        weight = np.bincount(index, self.weights)
        if self.sampling.is_independent:
            return np.ones(np.count_nonzero(weight))
        means = np.bincount(index, self.weights * values) / np.where(weight > 0, weight, 1)
        # The tiny offset makes a unit's rows count once in a bin whose values are all equal.
        return self.sampling.effects_in_cells(values - means[index] + 1e-9, index)[weight > 0]

    def gaps(self, bins: int, binning: Binning = "width") -> tuple[Floats, Floats]:
        """Return each non-empty bin's share of the rows, and its |observed - predicted| rate."""
        weight, gap = self.bin_sums(self.bin_numbers(bins, binning), self.correct - self.confidence)
        return weight / weight.sum(), np.abs(gap) / weight

    def _is_majority_class(self) -> bool:
        """Return whether the positive class has a mean predicted probability above one half.

        A tie is broken by further statistics that also change sign when the classes are swapped.
        """
        lean, outcome = self.confidence - 0.5, self.correct - 0.5
        for scale, sign in ((1, lean), (lean**2, lean), (1, outcome), (lean**2, outcome)):
            if abs(mean := np.average(scale * sign, weights=self.weights)) > EDGE_TOLERANCE:
                return bool(mean > 0)
        return False


def calibration_forecasts(data: Rows, event: int = 1) -> Forecasts:
    """Return the probabilities and outcomes on which a calibration error is computed.

    With two classes, these are the probabilities of the class in column `event`. With more, they
    are the probabilities of each row's top class. The top class would hide a bias between two
    classes: risks that are too high make rows above 0.5 overconfident and rows below 0.5
    underconfident, and those errors cancel within a bin. For answers, they are the confidences.
    """
    if len(data.classes) != 2 or isinstance(data.task, Confidence):
        return top_class(data)
    probs = data.probabilities
    risks = probs[:, event] / probs.sum(axis=1)  # rounded columns need not sum to 1
    return Forecasts(risks, 1.0 * (data.labels == event), data.sampling, str(data.classes[event]))


def top_class(data: Rows) -> Forecasts:
    """Return each row's confidence, as a forecast that its prediction is correct."""
    predicted, confidence = data.task.top_class(data.probabilities)
    return Forecasts(confidence, 1.0 * (predicted == data.labels), data.sampling)


def equal_width_edges(bins: int) -> Floats:
    """Return the inner edges of `bins` bins of equal width between 0 and 1."""
    return np.arange(1, bins) / bins + EDGE_TOLERANCE
