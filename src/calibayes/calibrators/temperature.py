"""Temperature scaling."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

import numpy as np

from calibayes.calibrators.base import Calibrator
from calibayes.calibrators.zeros import fit_zeros
from calibayes.data.arrays import Floats, row_blocks
from calibayes.data.rows import Rows
from calibayes.errors import warn
from calibayes.model.steps import Step, Temperature, transformed

#: This multiple of the logits' spread makes the output nearly uniform, but keeps the class order.
_MAX_TEMPERATURE = 1e6
_ROWS_FOR_A_GUESS = 256
_NUMBERS_AT_ONCE = 2**15  # A block of this size stays in the processor's cache.


class TemperatureScaling(Calibrator, method="temperature"):
    """Temperature scaling: softmax(logits / T), with the T > 0 of highest likelihood.

    No row's top class changes. Two kinds of data have no best T, and give a warning. If the scores
    are no better than chance, T is made so large that the output is nearly uniform. If all n rows
    are classified correctly, T leaves the other classes 1 / (n + 1) of their uniform share.

    If probabilities contain exact zeros, as votes do, a small fitted share is first added to each.

    Parameters
    ----------
    scores : {"logits", "probabilities", "confidence"}
        The kind of scores that the calibrator takes. Log-probabilities count as logits.
    classes : sequence, optional
        The names of the classes, in the order of the columns of the scores.

    Attributes
    ----------
    classes_ : array of shape (C,)
        The names of the classes.

    Examples
    --------
    >>> import calibayes as cb
    >>> logits = [[4.0, 0.0]] * 50 + [[0.0, 4.0]] * 50  # 98% sure
    >>> labels = [0] * 40 + [1] * 10 + [1] * 40 + [0] * 10  # and 80% right
    >>> calibrator = cb.TemperatureScaling().fit(logits, labels)
    >>> calibrator.predict_proba([[4.0, 0.0]]).round(1)
    array([[0.8, 0.2]])
    """

    @property
    def temperature_(self) -> float:
        """The fitted temperature T."""
        return cast(Temperature, self.model_.steps[-1]).temperature

    @classmethod
    def _fit(cls, settings: Any, rows: Rows) -> Sequence[Step]:
        steps = fit_zeros(rows, with_bias=False)
        return [*steps, Temperature(best_temperature(transformed(rows, steps)))]


def best_temperature(data: Rows, counts: Floats | None = None) -> float:
    """Return the temperature T that minimises the NLL.

    The NLL is convex in s = 1 / T, and its slope is the mean of E[z] - z[label], with the
    expectation under softmax(s z). So T is the only root of a monotone function. If the columns are
    a sample of the classes, `counts` has the number of classes that each column stands for.
    """
    logits = data.logits
    counts = np.ones(logits.shape[1]) if counts is None else counts
    logits = logits - logits.max(axis=1, keepdims=True)
    shares = data.weights / data.weights.sum()
    at_uniform = float(shares @ logits @ counts / counts.sum())
    if at_uniform == 0:  # Every row is constant, so the temperature makes no difference.
        return 1.0
    target = float(shares @ logits[np.arange(len(data)), data.labels])
    if target <= at_uniform * (1 - 1e-12):
        warn(
            "At any temperature the scores are no better than chance, so temperature scaling makes "
            "them uniform. If they are offset from 0, use AnchoredBNN, which also fits a bias."
        )
        return -at_uniform * _MAX_TEMPERATURE
    statistic, guess = logits, np.log(-(target or at_uniform))
    if target == 0:
        warn(
            "Every row is classified correctly, so no temperature is best. A cautious one is used."
        )
        statistic = np.sign(logits)  # Its expectation is minus the probability of an error.
        target = float(shares @ statistic @ counts / counts.sum()) / (data.weights.sum() + 1)

    few = slice(None, None, len(data) // _ROWS_FOR_A_GUESS + 1)
    if few.step > 4 and shares[few].any():
        sampled = partial(_expectation, logits[few], statistic[few], shares[few], counts)
        guess = _root(sampled, target, guess, tolerance=1e-2, steps=6)
    exact = partial(_expectation, logits, statistic, shares, counts)
    return float(np.exp(_root(exact, target, guess, tolerance=1e-6, steps=200)))


def _root(
    mean_at: Callable[[float], Floats], target: float, guess: float, tolerance: float, steps: int
) -> float:
    """Solve `mean_at(log T) = target` for the log temperature, to about `tolerance` squared.

    Both numbers are negative, and the equation between their logarithms is nearly linear in log T.
    """
    # This is Newton's method within a bracket, which SciPy lacks. Its plain method diverges on
    # real logits, and its bracketing methods need several times as many passes over the rows.
    low, high, reach = -np.inf, np.inf, 1.0
    for _ in range(steps):
        mean, slope = mean_at(guess)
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
    logits: Floats, statistic: Floats, weights: Floats, counts: Floats, log_temperature: float
) -> Floats:
    """Return the mean of E[statistic] under softmax(logits / T), and its derivative by log T."""
    totals, is_sampled = np.zeros(2), counts.max() > 1
    ones = np.ones(logits.shape[1])  # A matrix product sums short rows far faster than `sum` does.
    for rows in row_blocks(logits, _NUMBERS_AT_ONCE):
        scaled = np.maximum(logits[rows] * np.exp(-log_temperature), -1000)
        odds = np.exp(scaled)
        if is_sampled:
            odds *= counts
        norm, weighted = odds @ ones, odds * statistic[rows]
        mean = weighted @ ones / norm
        covariance = (np.vecdot(weighted, scaled) - mean * np.vecdot(odds, scaled)) / norm
        totals += weights[rows] @ mean, -weights[rows] @ covariance
    return totals / float(weights.sum())
