"""Metrics for predicted probabilities. Rates are fractions, and log losses are in nats.

Each function takes `probs` of shape (n, C), or (n,) for the second of two classes, and `labels` of
shape (n,). Labels are column numbers, or class names if `classes` or a data frame names the
columns. Probabilities of tokens or pixels may have more leading axes, and positions with the label
-100 are left out. With `scores="confidence"`, the arguments are each answer's confidence and
whether it was right.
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
