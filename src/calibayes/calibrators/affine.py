"""A quick fit of softmax(slope * logits + bias), used to preprocess a calibrator's input."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from calibayes.data.arrays import Floats
from calibayes.data.rows import Rows

_NUMBERS_IN_A_SAMPLE = 100_000
_WORST_ROWS, _MIN_OTHER_ROWS = 20, 100
_BIAS_DEVIATION = 3.0  # This prior standard deviation keeps the bias of an unseen class finite.


class Affine(NamedTuple):
    """The slope, biases and NLL of a fitted softmax(slope * logits + bias)."""

    slope: float
    bias: Floats  # (C,)
    loss: float  # The NLL in nats, summed over the rows.


def fit_affine(logits: Floats, rows: Rows, has_bias: NDArray[Any], smoothing: float = 0) -> Affine:
    """Fit softmax(slope * logits + bias), with a bias only for the classes flagged in `has_bias`.

    The logits should be of about unit size. The targets are the one-hot labels, mixed with the
    share `smoothing` of a uniform distribution.
    """
    targets = np.full(logits.shape, smoothing / logits.shape[1])
    targets[np.arange(len(rows)), rows.labels] += 1 - smoothing
    total = rows.weights.sum()
    shares, precision = rows.weights / total, 1 / (_BIAS_DEVIATION**2 * total)
    # Classes go first, since sums over a short last axis are slow.
    logits, targets = logits.T.copy(), targets.T.copy()

    def loss(point: Floats) -> tuple[float, Floats]:
        bias = point[1:] * has_bias
        outputs = point[0] * logits + bias[:, None]
        outputs -= outputs.max(axis=0)
        odds = np.exp(outputs)
        norms = odds.sum(axis=0)
        errors = (odds / norms - targets) * shares
        value = shares @ (np.log(norms) - (targets * outputs).sum(axis=0))
        by_bias = errors.sum(axis=1) * has_bias + precision * bias
        return value + precision * bias @ bias / 2, np.append(np.vdot(errors, logits), by_bias)

    start, options = np.append(1.0, np.zeros(len(logits))), {"maxiter": 60, "gtol": 1e-7}
    found = minimize(loss, start, jac=True, method="L-BFGS-B", options=options)
    return Affine(float(found.x[0]), found.x[1:] * has_bias, float(found.fun * total))


def sample_rows(data: Rows, numbers: int = _NUMBERS_IN_A_SAMPLE) -> Rows:
    """Return a reweighted subsample of the rows that always includes the worst-predicted rows."""
    step = min(data.scores.size // numbers + 1, len(data) // _MIN_OTHER_ROWS)
    if step <= 1:
        return data
    of_label = data.scores[np.arange(len(data)), data.labels]
    ends = data.task.logits(np.column_stack([of_label, data.scores.max(axis=1)]), data.kind)
    order = np.argsort(ends[:, 0] - ends[:, 1])
    few = data.take(np.append(order[:_WORST_ROWS], order[_WORST_ROWS + step // 2 :: step]))
    return few.with_weights(few.weights * np.where(np.arange(len(few)) < _WORST_ROWS, 1, step))
