"""Fitting a repair to recent labels, and weighing several repairs by their record."""

import numpy as np
from scipy.optimize import minimize

from calibayes.data.arrays import PROBABILITY_FLOOR, Floats, Indices, softmax

_RIDGE = 10.0  # towards no change
_LEAST_SCALE = 0.01  # so that the scores keep their order
_ROWS_FOR_A_WINDOW = 50  # checks with fewer labels age the earlier ones in proportion

DISCOUNT = 0.92  # of a record, for each later window
_VOTES = 5  # rows' worth, for the default
_DOUBT = 3.0  # a gain of t standard errors is served to the share 1 - _DOUBT / t^2
_SPREAD_OF_ONE_WINDOW = 0.25  # of its squared gain, assumed while there is no other to compare


def ages(arrived: Indices) -> Floats:
    """How many windows of labelled rows came after each row."""
    _, window, sizes = np.unique(arrived, return_inverse=True, return_counts=True)
    lengths = np.minimum(1, sizes / _ROWS_FOR_A_WINDOW)
    return np.asarray((lengths.sum() - lengths.cumsum())[window])


def draw_labels(probs: Floats) -> Indices:
    noise = np.random.default_rng(0).gumbel(size=probs.shape)
    return np.asarray((np.log(np.maximum(probs, PROBABILITY_FLOOR)) + noise).argmax(axis=1))


def fit_head(probs: Floats, labels: Indices, weights: Floats, start: Floats) -> Floats:
    """The scale and the C biases of softmax(scale * log probs + biases), searched from `start`."""
    inputs = np.log(np.maximum(probs, PROBABILITY_FLOOR), dtype=np.float32)
    inputs -= inputs.max(axis=1, keepdims=True)
    rows, ones = np.arange(len(labels)), np.ones(probs.shape[1], np.float32)
    no_change, weights = np.eye(len(start))[0], weights.astype(np.float32)

    def answers(head: Floats) -> Floats:
        return softmax(float(head[0]) * inputs + head[1:].astype(np.float32))

    # L-BFGS works in units of the curvature at the start, and then needs only a few steps.
    first = answers(start)
    spread = np.vecdot(first, inputs**2) - np.vecdot(first, inputs) ** 2
    unit = (np.append(weights @ spread, weights @ (first * (1 - first))).clip(0) + _RIDGE) ** -0.5

    def loss(step: Floats) -> tuple[float, Floats]:
        head = start + step * unit
        errors, change = answers(head), head - no_change
        value = -np.log(errors[rows, labels].astype(float) + 1e-45) @ weights
        errors[rows, labels] -= 1
        gradient = np.append(weights @ ((errors * inputs) @ ones), weights @ errors)
        return value + _RIDGE * change @ change / 2, (gradient + _RIDGE * change) * unit

    bounds = [((_LEAST_SCALE - start[0]) / unit[0], None), *[(None, None)] * len(ones)]
    options = {"gtol": 0.03, "ftol": 1e-7, "maxiter": 50}
    found = minimize(loss, 0 * start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return np.asarray(start + found.x * unit)


def earned_shares(records: Floats, arrived: Indices, default: int) -> Floats:
    """The (K,) shares, from the (n, K) probabilities that the repairs gave the labels in advance.

    They maximise the mixture's discounted log score. Then they fall back towards the `default` as
    far as the gain over it could be luck, among the rows or from one window to the next.
    """
    only_default: Floats = np.eye(records.shape[1])[default]
    if not len(records):
        return only_default
    odds, weights = records / records[:, [default]], DISCOUNT ** ages(arrived)
    total = weights.sum() + _VOTES

    def loss(shares: Floats) -> tuple[float, Floats]:
        """Its minimum has shares that sum to 1, so they need only be positive."""
        mixed = odds @ shares
        score = weights @ np.log(mixed) + _VOTES * np.log(shares[default])
        gradient = (weights / mixed) @ odds + _VOTES * only_default / shares[default]
        return shares.sum() - score / total, 1 - gradient / total

    start, bounds = np.full(len(only_default), 1 / len(only_default)), 1e-9 * only_default
    options = {"ftol": 1e-10, "gtol": 1e-7}
    bounded = [(least, None) for least in bounds]
    shares = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounded, options=options).x
    shares /= shares.sum()
    trust = _trust(np.log(odds @ shares), weights, arrived)
    return np.asarray(trust * shares + (1 - trust) * only_default)


def _trust(gains: Floats, weights: Floats, arrived: Indices) -> float:
    """From 0 to 1, as James and Stein shrink a mean.

    A window should gain in proportion to how far the mixture departed from the default in it. So
    the quiet windows before a change are not held against the repair, but bold ones that lost are.
    """
    if (gain := weights @ gains) <= 0:
        return 0
    window = np.unique(arrived, return_inverse=True)[1]
    departures = np.bincount(window, weights * gains**2)
    parts = departures / departures.sum()
    residuals, windows = np.bincount(window, weights * gains) - gain * parts, 1 / (parts @ parts)
    between = residuals @ residuals + _SPREAD_OF_ONE_WINDOW * (gain / windows) ** 2
    within = np.square(weights * (gains - gain / weights.sum())).sum()
    return float(max(0, 1 - _DOUBT * max(within, between) / gain**2))
