"""Temperature scaling."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.optimize import brentq

from calibayes._errors import InputError
from calibayes.calibrators.base import Calibrator, Layout
from calibayes.files.model_file import Arrays
from calibayes.predictions import ArrayLike, Floats, Predictions, ScoreKind, softmax

# Of the logits' spread: all but uniform, yet the classes keep their order.
_HOTTEST = 1e6


class TemperatureScaling(Calibrator):
    """softmax(logits / T), with the T > 0 of highest likelihood. No row's top class changes.

    Two kinds of data have no such T, and give a warning. Where the scores are no better than
    chance, T is made so large that the output is nearly uniform. Where all n rows are right,
    T leaves the other classes 1 / (n + 1) of what a uniform guess would give them.

    Parameters
    ----------
    scores : "logits" or "probabilities"
        What the input is. Log-probabilities are logits.
    classes : sequence, optional
        The names of the columns, in order.

    Attributes
    ----------
    temperature_ : float
    classes_ : array of shape (C,)
    """

    _method = "temperature"

    def __init__(self, *, scores: ScoreKind = "logits", classes: ArrayLike = None) -> None:
        self.scores = scores
        self.classes = classes

    @classmethod
    def _fit_together(cls, settings: Sequence[Any], data: Predictions) -> list[Arrays]:
        return [{"temperature": np.array(best_temperature(data))}] * len(settings)

    def _adopt(self, state: Arrays, layout: Layout) -> None:
        temperature = float(state["temperature"].item())
        if not 0 < temperature < np.inf:
            raise InputError(f"The temperature must be positive, not {temperature}.")
        super()._adopt(state, layout)
        self.temperature_ = temperature

    def _predict(self, logits: Floats) -> Floats:
        return softmax((logits - logits.max(axis=1, keepdims=True)) / self.temperature_)


def best_temperature(data: Predictions) -> float:
    """The T that minimises the NLL.

    The NLL is convex in s = 1 / T, and its slope is the mean of E[z] - z[label], with the
    expectation under softmax(s z). So T is the one root of a monotone function.
    """
    logits = data.logits
    logits = logits - logits.max(axis=1, keepdims=True)

    def mean(per_row: Floats) -> float:
        return float(np.average(per_row, weights=data.weights))

    at_uniform = mean(logits.mean(axis=1))
    if at_uniform == 0:  # every row is constant, and every T gives the same
        return 1.0
    target = mean(logits[np.arange(len(data)), data.labels])
    if target <= at_uniform * (1 - 1e-12):
        _warn("The scores are no better than chance, so the output is nearly uniform.")
        return -at_uniform * _HOTTEST
    statistic = logits
    if target == 0:
        _warn("Every row is classified correctly, so the likelihood has no best T. It is smoothed.")
        statistic = np.sign(logits)  # its expectation is minus the probability of an error
        target = mean(statistic.mean(axis=1)) / (data.weights.sum() + 1)

    def slope(log_temperature: float) -> float:
        probs = softmax(logits * np.exp(-log_temperature))
        return mean(np.einsum("ij,ij->i", probs, statistic)) - target

    # Walk from the logits' own scale, in growing steps, until the slope changes sign.
    near = float(np.log(-at_uniform))
    step = 1.0 if slope(near) > 0 else -1.0
    while slope(near + step) * step > 0:
        near, step = near + step, 2 * step
    return float(np.exp(brentq(slope, near, near + step, xtol=1e-12)))


def _warn(message: str) -> None:
    warnings.warn(f"Temperature scaling: {message}", stacklevel=6)
