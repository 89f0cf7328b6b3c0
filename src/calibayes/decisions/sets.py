"""Thresholds for prediction sets, by split conformal prediction.

The sets are those of Sadinle, Lei and Wasserman, "Least Ambiguous Set-Valued Classifiers with
Bounded Error Levels". A row's score is its label's probability, or `NEVER` if the label is its top
class. Among n + 1 exchangeable rows, the last row scores below the k-th lowest of the other rows
with a probability of at most k / (n + 1).

For groups of rows, the new row's place in that argument goes to a whole new group, as in Lee,
Barber and Willett, "Distribution-free inference with hierarchical data".
"""

import math
from dataclasses import replace

import numpy as np

from calibayes.data.arrays import Floats, Indices
from calibayes.data.quantiles import probits
from calibayes.data.rows import Rows
from calibayes.data.sampling import Sampling
from calibayes.data.splitting import latest_rows
from calibayes.model.policies import Sets

MIN_COVERAGE = 0.5  # A lower coverage is almost certainly an alpha, typed in place of 1 - alpha.
_SLACK = 1e-5  # A row that ties with the threshold must stay in the set after rounding to float32.
_MAX_Z = 1.28  # The latest rows may miss this many standard errors more often than promised.


def min_rows(coverage: float) -> int:
    """Return the fewest held-out rows with which prediction sets can exclude any class."""
    return math.ceil(1 / (1 - coverage) - 1 - 1e-9)


def allowed_misses(rows: int, coverage: float) -> int:
    """Return how many held-out rows the prediction sets may miss at the given coverage.

    That is the largest k for which k / (rows + 1) is at most 1 - coverage.
    """
    return math.floor((1 - coverage) * (rows + 1) + 1e-9)


def threshold(scores: Floats, sampling: Sampling, coverage: float) -> tuple[float, int]:
    """Return the threshold for held-out conformal scores, and their effective number.

    The threshold is 0 if there are too few scores. For rows in time order, it is low enough for the
    latest rows not to refute the coverage.
    """
    if not len(scores):
        return 0.0, 0
    rate, unit = 1 - coverage, sampling.unit_weight
    if sampling.unit == "blocks":  # A block is far longer than the runs in which misses occur.
        is_missed = scores < _quantile(scores, sampling.weights, rate * sampling.total)
        unit = (
            sampling.design_effect(is_missed - sampling.mean(is_missed)) if is_missed.any() else 1
        )
    found = _quantile(scores, sampling.weights, rate * (sampling.total + unit) - unit)
    for rows in latest_rows(sampling):
        weights = sampling.weights[rows]
        allowed = (rate + _MAX_Z * math.sqrt(rate * coverage / len(weights))) * weights.sum()
        found = min(found, _quantile(scores[rows], weights, allowed))
    return found * (1 - _SLACK), round(sampling.total / unit)


def _quantile(scores: Floats, weights: Floats, missed: float) -> float:
    """Return the highest score below which lies at most the weight `missed`, or 0 if negative."""
    order = np.argsort(scores)
    count = np.searchsorted(
        weights[order].cumsum() - weights[order], missed + 1e-9 * weights.max(), "right"
    )
    return float(scores[order[count - 1]]) if count else 0.0


def fit_sets(sets: Sets, scores: Floats, held: Rows) -> Sets:
    """Return the prediction-set policy with thresholds from held-out rows' conformal scores."""
    parts = [np.ones(len(held), bool)]
    if sets.per_class:
        parts = [held.labels == label for label in range(len(held.classes))]
    found = [threshold(scores[each], held.sampling.take(each), sets.coverage) for each in parts]
    thresholds, counts = map(np.array, zip(*found, strict=True))
    if held.task.is_forecast and held.sampling.unit == "blocks":
        # A calm period must not narrow the intervals of a series beyond the calibrated ones.
        thresholds = np.minimum(thresholds, 1 / (1 + probits([(1 + sets.coverage) / 2])))
    return replace(sets, thresholds=thresholds, counts=counts, rows=len(held))


def miss_rates(sets: Sets) -> tuple[Indices, Indices]:
    """Return the Beta distribution's parameters for the true miss rate of the prediction sets.

    A threshold is an order statistic, so its miss rate varies from fit to fit by that distribution.
    """
    misses = np.array([max(1, allowed_misses(each, sets.coverage)) for each in sets.counts])
    return misses, np.maximum(sets.counts + 1 - misses, 1)
