"""Measures of predicted probabilities, as fractions and nats.

Each takes `probs` of shape (n, C), or (n,) for the second of two classes, and `labels` of shape
(n,). Labels are column numbers, or names if `classes` or a data frame's columns give them.
"""

from calibayes.metrics.calibration import ece, mce
from calibayes.metrics.scores import accuracy, brier, nll

__all__ = ["accuracy", "brier", "ece", "mce", "nll"]
