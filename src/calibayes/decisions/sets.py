"""Prediction sets: the top class, and every class whose probability reaches a threshold.

This is the rule of Sadinle, Lei and Wasserman, "Least Ambiguous Set-Valued Classifiers with Bounded
Error Levels", with a split-conformal threshold. A row's score is its label's probability, or
`NEVER` if the label is its top class. Among n + 1 exchangeable rows, the last scores below the
k-th lowest of the others with a chance of at most k / (n + 1).
"""

import math

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import Floats, Indices, is_top

MIN_COVERAGE = 0.5  # a lower one is an alpha, typed in place of 1 - alpha
NEVER = 2.0  # a threshold that no probability reaches
_SLACK = 1e-5  # so that a row which ties with the threshold is not lost to rounding, as in float32


def fewest_rows(coverage: float) -> int:
    """With fewer, only the set of all classes is sure to cover."""
    return math.ceil(1 / (1 - coverage) - 1 - 1e-9)


def allowed_misses(rows: int, coverage: float) -> int:
    """The k of the rule."""
    return math.floor((1 - coverage) * (rows + 1) + 1e-9)


def label_scores(probs: Floats, labels: Indices) -> Floats:
    return np.where(probs.argmax(axis=1) == labels, NEVER, probs[np.arange(len(labels)), labels])


def threshold(scores: Floats, coverage: float) -> float:
    """From held-out rows' `label_scores`. It is 0 if they are too few."""
    misses = min(allowed_misses(len(scores), coverage), len(scores))
    return float(np.sort(scores)[misses - 1]) * (1 - _SLACK) if misses else 0.0


def members(probs: Floats, thresholds: Floats) -> NDArray[np.bool_]:
    """(n, C) flags, from one threshold or one for each class. It keeps to the array API.

    A row of NaN, which only an exported graph can be given, rules out no class.
    """
    flags: NDArray[np.bool_] = ~(probs < thresholds) | is_top(probs)
    return flags
