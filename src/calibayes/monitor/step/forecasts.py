"""What a monitor measures in forecasts, whose probabilities are quantiles and labels are outcomes.

A row *misses* if its outcome lies outside the central 95% interval. A miss takes the place of the
loss, so the test of the loss tests the coverage. A miss is also the event that the tests of
segments and of biased labels count.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import Floats
from calibayes.data.quantiles import MEDIAN, SPREAD_WEIGHTS, at_levels, distances

MISS_RATE = 0.05

_MIN_CHANCE = 0.001


def are_outcomes(labels: NDArray[Any]) -> bool:
    """Return whether labels are the outcomes of forecasts, and not classes or flags."""
    return labels.ndim == 1 and labels.dtype.kind == "f"


def interval(quantiles: Floats) -> Floats:
    """Return the (2, n) ends of the central 95% intervals."""
    return at_levels(quantiles, [0.025, 0.975]).T


def miss_chances(quantiles: Floats) -> Floats:
    """Return the (n, 2) chances of a hit and a miss. No outcome lies beyond a bound such as 0."""
    tails = (interval(quantiles) != quantiles[:, [0, -1]].T).sum(axis=0)
    chances = np.maximum(tails * MISS_RATE / 2, _MIN_CHANCE)
    return np.column_stack([1 - chances, chances])


def as_events(probs: Floats, labels: NDArray[Any]) -> tuple[Floats, NDArray[Any]]:
    """Return forecasts as `miss_chances` and 0/1 misses, and the rows of other tasks unchanged."""
    if not are_outcomes(labels):
        return probs, labels
    return miss_chances(probs), np.where(distances(labels, *interval(probs)), 1, 0)


def outline(quantiles: Floats) -> Floats:
    """Return the (n, 2) medians and spreads of forecasts."""
    return np.column_stack([quantiles[:, MEDIAN], np.diff(quantiles) @ SPREAD_WEIGHTS])
