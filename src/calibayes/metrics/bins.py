"""The forecasts that calibration errors and reliability diagrams judge, and their bins."""

from typing import Literal, NamedTuple, TypeAlias, get_args

import numpy as np

from calibayes.data.arrays import Floats, Indices
from calibayes.data.rows import Rows
from calibayes.errors import InputError, suggest

Binning: TypeAlias = Literal["width", "mass"]

# float32(0.3) is a little above 0.3, and still belongs to the bin that ends there.
EDGE_TOLERANCE = 6e-8


class Reliability(NamedTuple):
    """The non-empty bins of a reliability diagram, in order of confidence."""

    confidence: Floats
    accuracy: Floats
    share: Floats  # of all rows, by weight

    @property
    def gaps(self) -> Floats:
        return np.abs(self.accuracy - self.confidence)


class Forecasts(NamedTuple):
    """A probability for one event per row, and whether it happened."""

    confidence: Floats  # (n,)
    correct: Floats  # (n,), 0 or 1
    weights: Floats  # (n,)
    event: str | None = None  # the class that is forecast, if it is one of two classes

    def bin_numbers(self, bins: int, binning: Binning = "width") -> Indices:
        """Return each row's bin. Equal confidences share one, so "mass" can leave bins empty.

        Bins are closed on the right. With two classes, they are the bins of the class that is
        predicted to be rarer, so that a row on an edge has the same bin for either event.
        """
        if not isinstance(bins, int | np.integer) or bins < 1:
            raise InputError(f"bins must be a whole number of at least 1, not {bins!r}.")
        if binning not in get_args(Binning):
            raise InputError(f"binning: {suggest(binning, get_args(Binning))}")
        if self.event is not None and self._is_commoner_class():
            other = Forecasts(1 - self.confidence, 1 - self.correct, self.weights)
            return bins - 1 - other.bin_numbers(bins, binning)
        if binning == "width":
            return np.searchsorted(equal_width_edges(bins), self.confidence)
        levels = np.arange(1, bins) / bins - 1e-12  # so that rounding moves no row to the next bin
        edges = np.quantile(self.confidence, levels, weights=self.weights, method="inverted_cdf")
        return np.searchsorted(edges, self.confidence)

    def bin_sums(self, index: Indices, *columns: Floats) -> list[Floats]:
        """The weight of each non-empty bin, and then each column's weighted sum in it."""
        weight = np.bincount(index, self.weights)
        sums = [np.bincount(index, self.weights * column) for column in columns]
        return [each[weight > 0].astype(np.float64) for each in (weight, *sums)]

    def reliability(self, bins: int, binning: Binning = "width") -> Reliability:
        index = self.bin_numbers(bins, binning)
        weight, confidence, correct = self.bin_sums(index, self.confidence, self.correct)
        return Reliability(confidence / weight, correct / weight, weight / weight.sum())

    def _is_commoner_class(self) -> bool:
        """Return whether the event is predicted more often than not.

        Ties go to the next statistic. Each one changes its sign when the classes are swapped.
        """
        lean, outcome = self.confidence - 0.5, self.correct - 0.5
        for scale, sign in ((1, lean), (lean**2, lean), (1, outcome), (lean**2, outcome)):
            if abs(mean := np.average(scale * sign, weights=self.weights)) > EDGE_TOLERANCE:
                return bool(mean > 0)
        return False


def calibration_forecasts(data: Rows, event: int = 1) -> Forecasts:
    """Return the forecasts of the column `event` for two classes, and else of the top class.

    With two classes the top class would hide a biased risk. Too high a risk makes the rows above
    one half overconfident and the rows below it underconfident, and those errors cancel in a bin.
    """
    if len(data.classes) != 2:
        return top_class(data)
    probs = data.probabilities
    risks = probs[:, event] / probs.sum(axis=1)  # rounded columns need not sum to 1
    return Forecasts(risks, 1.0 * (data.labels == event), data.weights, str(data.classes[event]))


def top_class(data: Rows) -> Forecasts:
    """Each row's largest probability, as a forecast that its class is the label."""
    probs = data.probabilities
    correct = probs.argmax(axis=1) == data.labels
    return Forecasts(probs.max(axis=1), correct.astype(np.float64), data.weights)


def equal_width_edges(bins: int) -> Floats:
    """The `bins` - 1 edges between 0 and 1."""
    return np.arange(1, bins) / bins + EDGE_TOLERANCE
