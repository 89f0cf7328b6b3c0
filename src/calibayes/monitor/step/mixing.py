"""Fitting a recalibration to recent labels, and weighting several by their past log scores."""

import numpy as np
from scipy.optimize import minimize

from calibayes.data.arrays import PROBABILITY_FLOOR, Floats, Indices, floored_log
from calibayes.data.tasks import Task
from calibayes.monitor.step.labelled import Labels, label_probs, where_known

DISCOUNT = 0.92  # Each later labelled batch multiplies the weight of a scored row by this factor.

_RIDGE = 10.0  # The strength of the penalty that pulls a recalibration towards the identity.
_MIN_SCALE = 0.01  # A positive scale keeps the order of the scores.
_WINDOW_ROWS = 50  # A check with fewer labelled rows counts as a fraction of a window.
_PRIOR_LABELS = 5  # The prior in favour of the default repair is worth this many labels.
_SHRINKAGE = 3.0  # If the gain is t standard errors, the mixture gets the weight 1 - this / t^2.
_PRIOR_VARIANCE = 0.25  # The assumed variance of one window's gain, relative to its square.


def ages(arrived: Indices) -> Floats:
    """Return each row's age, as the number of later labelled batches. Small ones count less."""
    _, window, sizes = np.unique(arrived, return_inverse=True, return_counts=True)
    lengths = np.minimum(1, sizes / _WINDOW_ROWS)
    return np.asarray((lengths.sum() - lengths.cumsum())[window])


def sample_labels(task: Task, probs: Floats) -> Labels:
    """Return labels that are sampled from the probabilities with a fixed seed."""
    logs = floored_log(task.distributions(probs))
    return np.asarray((logs + np.random.default_rng(0).gumbel(size=logs.shape)).argmax(axis=-1))


def fit_recalibration(
    task: Task, probs: Floats, labels: Labels, weights: Floats, start: Floats
) -> Floats:
    """Return the scale and the C biases that best recalibrate `probs`, searching from `start`.

    The recalibrated probabilities are softmax(scale * log(probs) + biases), or for a multi-label
    task sigmoid(scale * logit(probs) + biases).
    """
    rows, identity = np.arange(len(labels)), np.eye(len(start))[0]
    if task.is_exclusive:
        inputs = np.log(np.maximum(probs, PROBABILITY_FLOOR), dtype=np.float32)
        inputs -= inputs.max(axis=1, keepdims=True)
    else:  # Single precision would round the probability of a label's absence to 0.
        inputs = task.logits(probs, "probabilities")
    weights, ones = weights.astype(inputs.dtype), np.ones(probs.shape[1], inputs.dtype)
    events = (rows, labels) if task.is_exclusive else np.nonzero(labels == 1)

    def predict(point: Floats) -> Floats:
        logits = float(point[0]) * inputs + point[1:].astype(inputs.dtype)
        return where_known(task.probabilities(logits), labels)

    # In units of the curvature at the start, L-BFGS needs only a few steps.
    first = predict(start)
    # The classes of a row share one distribution, whereas each label has its own.
    means = np.vecdot(first, inputs)[:, None] if task.is_exclusive else first * inputs
    spread = np.vecdot(first, inputs**2) - np.vecdot(means, means)
    unit = (np.append(weights @ spread, weights @ (first * (1 - first))).clip(0) + _RIDGE) ** -0.5

    def loss(step: Floats) -> tuple[float, Floats]:
        point = start + step * unit
        errors, change = predict(point), point - identity
        value = -np.nansum(np.log(label_probs(errors, labels).astype(float) + 1e-45), 1) @ weights
        errors[events] -= 1
        gradient = np.append(weights @ ((errors * inputs) @ ones), weights @ errors)
        return value + _RIDGE * change @ change / 2, (gradient + _RIDGE * change) * unit

    bounds = [((_MIN_SCALE - start[0]) / unit[0], None), *[(None, None)] * len(ones)]
    options = {"gtol": 0.03, "ftol": 1e-7, "maxiter": 50}
    found = minimize(loss, 0 * start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return np.asarray(start + found.x * unit)


def mixture_weights(
    records: Floats, arrived: Indices, default: int, labels: int = 1, counts: Floats | float = 1
) -> Floats:
    """Return mixture weights for K recalibrations, from their (n, K) likelihoods on n rows.

    The weights maximise the mixture's discounted log score. They are then shrunk towards the
    `default` repair, as far as the variation between rows or windows could explain the gain.
    Each row enters with its effective count.

    If a row has several `labels`, its likelihood is the geometric mean over them. That mean is
    concave, so the maximised score is a lower bound on the score of the mixture that is served.
    """
    only_default: Floats = np.eye(records.shape[1])[default]
    if not len(records):
        return only_default
    odds, discounts = records / records[:, [default]], DISCOUNT ** ages(arrived)
    weights = discounts * counts
    total = weights.sum() + (prior := _PRIOR_LABELS / labels)

    def loss(shares: Floats) -> tuple[float, Floats]:
        """Return the loss and gradient of mixture weights. At its minimum, they sum to 1."""
        mixed = odds @ shares
        score = weights @ np.log(mixed) + prior * np.log(shares[default])
        gradient = (weights / mixed) @ odds + prior * only_default / shares[default]
        return shares.sum() - score / total, 1 - gradient / total

    start = np.full(len(only_default), 1 / len(only_default))
    bounds, options = [(1e-9 * each, None) for each in only_default], {"ftol": 1e-10, "gtol": 1e-7}
    shares = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
    shares /= shares.sum()
    trust = _trust(np.log(odds @ shares), weights, discounts, arrived)
    return np.asarray(trust * shares + (1 - trust) * only_default)


def _trust(gains: Floats, weights: Floats, discounts: Floats, arrived: Indices) -> float:
    """Return the James-Stein factor, from 0 to 1, that shrinks a mixture's log-score gain.

    A window is expected to gain in proportion to how far the mixture differed from the default
    repair in that window. So the stable windows before a change do not count against a repair, but
    windows in which the repair differed and lost do.
    """
    if (gain := weights @ gains) <= 0:
        return 0
    window = np.unique(arrived, return_inverse=True)[1]
    departures = np.bincount(window, weights * gains**2)
    parts = departures / departures.sum()
    residuals, windows = np.bincount(window, weights * gains) - gain * parts, 1 / (parts @ parts)
    between = residuals @ residuals + _PRIOR_VARIANCE * (gain / windows) ** 2
    within = (weights * discounts) @ np.square(gains - gain / weights.sum())
    return float(max(0, 1 - _SHRINKAGE * max(within, between) / gain**2))
