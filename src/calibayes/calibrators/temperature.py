"""Temperature scaling."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from calibayes.calibrators.base import Calibrator, Traits
from calibayes.calibrators.fitting import with_source
from calibayes.calibrators.inputs import InputLayout
from calibayes.calibrators.predicting import trust_in_masks
from calibayes.calibrators.zeros import fit_zeros, lift_zeros, with_lifted_zeros
from calibayes.data.arrays import Floats, namespace, row_blocks, softmax
from calibayes.data.rows import Rows
from calibayes.errors import InputError, warn
from calibayes.storage.model_file import Arrays

# Of the logits' spread: all but uniform, yet the classes keep their order.
_HOTTEST = 1e6
_ROWS_FOR_A_GUESS = 256
_NUMBERS_AT_ONCE = 2**15  # so that a block stays in the cache


class TemperatureScaling(Calibrator):
    """softmax(logits / T), with the T > 0 of highest likelihood. No row's top class changes.

    Two kinds of data have no such T, and give a warning. Where the scores are no better than
    chance, T is made so large that the output is nearly uniform. Where all n rows are right,
    T leaves the other classes 1 / (n + 1) of what a uniform guess would give them.

    Where probabilities hold exact zeros, as votes do, a small fitted share is first added to each.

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

    Examples
    --------
    >>> import calibayes as cb
    >>> logits = [[4.0, 0.0]] * 50 + [[0.0, 4.0]] * 50  # 98% sure
    >>> labels = [0] * 40 + [1] * 10 + [1] * 40 + [0] * 10  # and 80% right
    >>> calibrator = cb.TemperatureScaling().fit(logits, labels)
    >>> calibrator.predict_proba([[4.0, 0.0]]).round(1)
    array([[0.8, 0.2]])
    """

    _traits = Traits("temperature", is_traceable=True)

    @classmethod
    def _fit_together(cls, settings: Sequence[Any], data: Rows) -> list[Arrays]:
        zeros = fit_zeros(data, with_bias=False)
        temperature = best_temperature(with_lifted_zeros(data, zeros))
        return [{**zeros, "temperature": np.array(temperature)}] * len(settings)

    def _adopt(self, state: Arrays, layout: InputLayout) -> None:
        temperature = float(state["temperature"].item())
        if not 0 < temperature < np.inf:
            raise InputError(f"The temperature must be positive, not {temperature}.")
        super()._adopt(state, layout)
        self.temperature_ = temperature

    def _predict(self, logits: Floats) -> Floats:
        logits = lift_zeros(logits, self._state)
        top = namespace(logits).max(logits, axis=1, keepdims=True)
        return softmax((logits - top) / self.temperature_)


def identity_calibrator(data: Rows) -> TemperatureScaling:
    """A calibrator that leaves such scores as they are."""
    identity = TemperatureScaling(scores=data.kind, classes=data.classes.tolist())
    state = {"temperature": np.array(1.0), **trust_in_masks(data)}
    identity._adopt(state, InputLayout(data.classes, len(data.classes)))
    return with_source(identity, data)


def best_temperature(data: Rows) -> float:
    """The T that minimises the NLL.

    The NLL is convex in s = 1 / T, and its slope is the mean of E[z] - z[label], with the
    expectation under softmax(s z). So T is the one root of a monotone function.
    """
    logits = data.logits
    logits = logits - logits.max(axis=1, keepdims=True)
    shares = data.weights / data.weights.sum()
    at_uniform = float(shares @ logits.mean(axis=1))
    if at_uniform == 0:  # every row is constant, and every T gives the same
        return 1.0
    target = float(shares @ logits[np.arange(len(data)), data.labels])
    if target <= at_uniform * (1 - 1e-12):
        warn(
            "At any temperature the scores are no better than chance, so temperature scaling makes "
            "them uniform. If they are offset from 0, use AnchoredBNN, which also fits a bias."
        )
        return -at_uniform * _HOTTEST
    statistic, guess = logits, np.log(-(target or at_uniform))
    if target == 0:
        warn("Every row is classified correctly, so no temperature is best. It is smoothed.")
        statistic = np.sign(logits)  # its expectation is minus the probability of an error
        target = float(shares @ statistic.mean(axis=1)) / (data.weights.sum() + 1)

    few = slice(None, None, len(data) // _ROWS_FOR_A_GUESS + 1)
    if few.step > 4 and shares[few].any():
        guess = _root(logits[few], statistic[few], shares[few], target, guess, 1e-2, steps=6)
    return float(np.exp(_root(logits, statistic, shares, target, guess, 1e-6, steps=200)))


def _root(
    logits: Floats,
    statistic: Floats,
    weights: Floats,
    target: float,
    guess: float,
    tolerance: float,
    steps: int,
) -> float:
    """The log T at which the statistic's expectation is `target`, by Newton's method.

    Both are negative, and the equation is solved between their logarithms, where it is nearly
    linear. A step that leaves the known bracket bisects it. The error is about `tolerance`^2.
    """
    low, high, reach = -np.inf, np.inf, 1.0
    for _ in range(steps):
        mean, slope = _expectation(logits, statistic, weights, guess)
        low, high = (guess, high) if mean > target else (low, guess)
        with np.errstate(all="ignore"):
            step = np.log(target / mean) * mean / slope
        if abs(step) < tolerance or high - low < tolerance**2:
            return float(guess + step if abs(step) < tolerance else guess)
        if not abs(step) <= reach:
            step, reach = reach if mean > target else -reach, 2 * reach
        guess = guess + step if low < guess + step < high else (low + high) / 2
    return guess


def _expectation(
    logits: Floats, statistic: Floats, weights: Floats, log_temperature: float
) -> Floats:
    """The mean of E[statistic] under softmax(logits / T), and its derivative by log T."""
    totals = np.zeros(2)
    ones = np.ones(logits.shape[1])  # a product sums short rows far faster than sum() does
    for rows in row_blocks(logits, _NUMBERS_AT_ONCE):
        scaled = np.maximum(logits[rows] * np.exp(-log_temperature), -1000)
        odds = np.exp(scaled)
        norm, weighted = odds @ ones, odds * statistic[rows]
        mean = weighted @ ones / norm
        covariance = (np.vecdot(weighted, scaled) - mean * np.vecdot(odds, scaled)) / norm
        totals += weights[rows] @ mean, -weights[rows] @ covariance
    return totals / float(weights.sum())
