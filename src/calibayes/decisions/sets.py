"""Thresholds for prediction sets, by split conformal prediction.

The sets are those of Sadinle, Lei and Wasserman, "Least Ambiguous Set-Valued Classifiers with
Bounded Error Levels". A row's score is its label's probability, or `NEVER` if the label is its top
class. Among n + 1 exchangeable rows, the last row scores below the k-th lowest of the other rows
with a probability of at most k / (n + 1).
"""

import math
from dataclasses import replace

import numpy as np

from calibayes.data.arrays import Floats, Indices
from calibayes.data.rows import Rows
from calibayes.model.policies import NEVER, Sets

MIN_COVERAGE = 0.5  # A lower coverage is almost certainly an alpha, typed in place of 1 - alpha.
_SLACK = 1e-5  # A row that ties with the threshold must stay in the set after rounding to float32.


def min_rows(coverage: float) -> int:
    """Return the fewest held-out rows with which prediction sets can exclude any class."""
    return math.ceil(1 / (1 - coverage) - 1 - 1e-9)


def allowed_misses(rows: int, coverage: float) -> int:
    """Return how many held-out rows the prediction sets may miss at the given coverage.

    That is the largest k for which k / (rows + 1) is at most 1 - coverage.
    """
    return math.floor((1 - coverage) * (rows + 1) + 1e-9)


def label_scores(probs: Floats, labels: Indices) -> Floats:
    """Return each row's conformal score: the largest threshold that keeps its label in its set."""
    return np.where(probs.argmax(axis=1) == labels, NEVER, probs[np.arange(len(labels)), labels])


def threshold(scores: Floats, coverage: float) -> float:
    """Return the prediction-set threshold for held-out conformal scores; 0 if there are too few."""
    misses = min(allowed_misses(len(scores), coverage), len(scores))
    return float(np.sort(scores)[misses - 1]) * (1 - _SLACK) if misses else 0.0


def fit_sets(sets: Sets, scores: Floats, held: Rows) -> Sets:
    """Return the prediction-set policy with thresholds from held-out rows' conformal scores."""
    groups = [scores]
    if sets.per_class:
        groups = [scores[held.labels == label] for label in range(len(held.classes))]
    thresholds = np.array([threshold(each, sets.coverage) for each in groups])
    counts = np.array(list(map(len, groups)))
    return replace(sets, thresholds=thresholds, counts=counts, rows=len(held))


def miss_rates(sets: Sets) -> tuple[Indices, Indices]:
    """Return the Beta distribution's parameters for the true miss rate of the prediction sets.

    A threshold is an order statistic, so its miss rate varies from fit to fit by that distribution.
    """
    misses = np.array([max(1, allowed_misses(each, sets.coverage)) for each in sets.counts])
    return misses, np.maximum(sets.counts + 1 - misses, 1)
