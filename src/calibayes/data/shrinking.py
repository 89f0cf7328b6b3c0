"""Shrinking sample weights that only add noise to a fit.

A calibrator estimates the chance of a label given the scores. Weights that are unrelated to both
leave that chance as it is, and only raise the variance of the fit. See DuMouchel and Duncan, "Using
Sample Survey Weights in Multiple Regression Analyses of Stratified Samples".
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import Floats
from calibayes.data.repeats import numbered, row_keys
from calibayes.data.tasks import Summary

_LEVEL = 0.02  # the significance level of each of the two tests


def shrunk(weights: Floats, labels: NDArray[Any], summary: Summary) -> Floats:
    """Move the weights towards their mean, unless they are related to the labels or the scores.

    The tests have more power with more rows of the rarer outcome, so the weights then move further.
    """
    if not np.ptp(weights):
        return weights
    from scipy.special import chdtrc  # SciPy takes a while to import.

    classes, scaled = numbered(row_keys(labels)), (weights - weights.mean()) / weights.std()
    of_labels = np.square(np.bincount(classes, scaled)) @ (1 / np.bincount(classes))
    chances, residuals = summary.expected[0], summary.residuals[0]
    inputs = np.column_stack([chances, residuals, chances * residuals])
    inputs -= inputs.mean(axis=0)
    of_scores = np.square(inputs @ np.linalg.lstsq(inputs, scaled)[0]).sum()
    if min(chdtrc(max(classes.max(), 1), of_labels), chdtrc(3, of_scores)) < _LEVEL:
        return weights
    rarer = min(summary.observed[0].sum(), (1 - summary.observed[0]).sum())
    return np.asarray((weights / weights.mean()) ** (1 / np.sqrt(max(rarer, 1))))
