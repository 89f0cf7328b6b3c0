"""Measures of predicted probabilities, as fractions and nats.

Each takes `probs` of shape (n, C), or (n,) for the second of two classes, and `labels` of shape
(n,). Labels are column numbers, or names if `classes` or a data frame's columns give them.
"""

from calibayes.metrics.bootstrap import differences, intervals
from calibayes.metrics.calibration import classwise_ece, debiased_ece, ece, ece_floor, mce
from calibayes.metrics.scores import accuracy, brier, nll
from calibayes.metrics.selective import threshold_curve

__all__ = [
    "accuracy",
    "brier",
    "classwise_ece",
    "debiased_ece",
    "differences",
    "ece",
    "ece_floor",
    "intervals",
    "mce",
    "nll",
    "threshold_curve",
]
