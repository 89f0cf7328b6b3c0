"""A Gaussian posterior over two-class calibration curves, found by Newton's method."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, log_expit

from calibayes.calibrators.anchored.curve.priors import PRIORS, Curves
from calibayes.data.arrays import Floats

_STEP_SIZES = np.append(0.5 ** np.arange(12), 0)[:, None]
_MAX_STEP = 5.0  # The limit of one Newton step, in standard deviations of the prior.
_MIN_GAIN = 1e-3  # A step that gains fewer nats than this ends the fit.


class Mode(NamedTuple):
    """The most probable calibration curve under each of M priors, and the optimiser's history."""

    weights: Floats  # (M, 1, D)
    curvatures: Floats  # (M, D), the eigenvalues of the loss's Hessian.
    axes: Floats  # (M, D, D), the matching eigenvectors as columns.
    losses: Floats  # (steps, M)
    penalties: Floats  # (steps, M), half the squared norm of the weights.
    converged: NDArray[np.bool_]  # (M,)


def total_loss(heights: Floats, counts: Floats, robustness: float) -> Floats:
    """Return the summed NLL of a curve's log-odds at its knots, or a robust loss if requested.

    With `robustness` > 0, the loss is the beta-divergence loss. `heights` is (..., K + 2).
    """
    total = np.zeros(heights.shape[:-1])
    for log_probs, rows in zip((log_expit(-heights), log_expit(heights)), counts, strict=True):
        if robustness == 0:
            total -= log_probs @ rows
        else:
            total -= np.expm1(robustness * log_probs) @ rows / robustness
            powers = np.exp((1 + robustness) * log_probs) - 0.5
            total += powers @ counts.sum(axis=0) / (1 + robustness)
    return total


def loss_derivatives(heights: Floats, counts: Floats, robustness: float) -> tuple[Floats, Floats]:
    """Return the loss's first and expected second derivatives by the log-odds at each knot."""
    p, q = expit(heights), expit(-heights)
    damping = p**robustness * q + q**robustness * p
    return damping * (counts[0] * p - counts[1] * q), damping * counts.sum(axis=0) * p * q


def find_mode(curves: Curves, counts: Floats, robustness: float, max_steps: int) -> Mode:
    """Find the most probable calibration curve under each prior, by Gauss-Newton steps."""
    each = np.arange(len(PRIORS))
    weights = np.zeros((len(PRIORS), 1, curves.size))
    losses, penalties = [], []
    for _ in range(max_steps):
        gradient, curvatures, axes = _local_shape(curves, counts, robustness, weights)
        step = (gradient @ axes / (1 + curvatures[:, None])) @ axes.mT
        step /= np.maximum(np.abs(step).max(axis=2, keepdims=True) / _MAX_STEP, 1)
        trials = weights - _STEP_SIZES * step
        loss = total_loss(curves.heights(trials), counts, robustness)
        penalty = np.vecdot(trials, trials) / 2
        objective = loss + penalty
        best = objective.argmin(axis=1)
        weights = trials[each, best][:, None]
        losses.append(loss[each, best])
        penalties.append(penalty[each, best])
        gain = objective[:, -1] - objective[each, best]
        converged = gain < _MIN_GAIN + 1e-7 * objective[:, -1]
        if converged.all():
            break
    _, curvatures, axes = _local_shape(curves, counts, robustness, weights)
    return Mode(weights, curvatures, axes, np.array(losses), np.array(penalties), converged)


def _local_shape(
    curves: Curves, counts: Floats, robustness: float, weights: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return the objective's gradient, and the eigendecomposition of the loss's Hessian."""
    slopes, bends = loss_derivatives(curves.heights(weights), counts, robustness)
    jacobian = curves.jacobian(weights)
    curvatures, axes = np.linalg.eigh((jacobian.mT * bends) @ jacobian)
    rounding = 1e-15 * curvatures[:, -1:]
    return slopes @ jacobian + weights, np.maximum(curvatures, rounding), axes


def log_evidence(mode: Mode) -> Floats:
    """Return the log marginal likelihood under each of the M priors, by Laplace's method."""
    narrowing = np.log1p(mode.curvatures).sum(axis=1) / 2
    return np.asarray(-(mode.losses[-1] + mode.penalties[-1] + narrowing))


def variances(curvatures: Floats, alpha: float) -> Floats:
    """Return the variance v that minimises h v / 2 + D_alpha(N(0, v) || N(0, 1)) at curvature h.

    The variance is the root of h (1 - alpha) v^2 + (h alpha + 1) v = 1. At alpha = 1 that root is
    1 / (1 + h).
    """
    pull = alpha * curvatures
    return np.asarray(2 / (pull + 1 + np.hypot(pull - 1, 2 * np.sqrt(curvatures))))
