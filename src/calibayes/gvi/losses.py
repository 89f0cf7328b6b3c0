"""The robust beta-divergence loss that the Bayesian calibrators minimise, and its gradient."""

from calibayes.data.arrays import Array, namespace

# Log-probabilities are clipped here, because exp is seven times slower when it underflows.
# A probability this small has no effect on the weights.
_MIN_LOG_PROBABILITY = -60.0


def beta_loss(log_probs: Array, labels: Array, robustness: float) -> Array:
    """Return the beta-divergence loss with beta = 1 + r, where r is `robustness`.

        (1 - p[label]^r) / r  +  (sum over classes of p^(1 + r)  -  1) / (1 + r)

    The loss equals the NLL at r = 0 and half the Brier score at r = 1. The loss of one row is at
    most 1 / r. See Knoblauch, Jewson and Damoulas, "Generalized Variational Inference".

    `log_probs` has the shape (models, classes, samples, rows), `labels` has the shape (rows,), and
    the result has the shape (models, samples, rows).
    """
    xp = namespace(log_probs)
    picked = xp.take_along_axis(log_probs, _as_index(labels, log_probs), axis=1)[:, 0]
    if robustness == 0:
        return -picked
    powers = xp.sum(xp.exp((1 + robustness) * log_probs), axis=1)
    return (powers - 1) / (1 + robustness) - xp.expm1(robustness * picked) / robustness


def beta_loss_gradient_(log_probs: Array, labels: Array, robustness: float) -> Array:
    """Overwrite `log_probs` with the gradient of `beta_loss` with respect to the logits.

    With r = `robustness`, the gradient that is written and returned is

        p[label]^r * (p - [class is the label])  +  p * (p^r - sum over classes of p^(1 + r))
    """
    xp, index = namespace(log_probs), _as_index(labels, log_probs)
    xp.clip(log_probs, _MIN_LOG_PROBABILITY, 0, out=log_probs)
    powers = xp.exp(robustness * log_probs) if robustness else None
    gradient, picked = xp.exp(log_probs, out=log_probs), 1
    if powers is not None:
        picked = xp.take_along_axis(powers, index, axis=1)
        gradient *= picked + powers - xp.sum(gradient * powers, axis=1, keepdims=True)
    xp.put_along_axis(gradient, index, xp.take_along_axis(gradient, index, axis=1) - picked, axis=1)
    return gradient


def loss_and_gradient_(
    logits: Array, labels: Array, weights: Array, robustness: float
) -> tuple[Array, Array]:
    """Return the (samples, rows) `beta_loss` of logits, and the gradient of its weighted sum.

    The logits have the shape (samples, classes, rows), and are overwritten.
    """
    xp = namespace(logits)
    logits -= xp.max(logits, axis=1, keepdims=True)
    odds = xp.clip(logits, _MIN_LOG_PROBABILITY, 0.0)
    totals = xp.sum(xp.exp(odds, out=odds), axis=1, keepdims=True)
    if robustness:
        log_probs = (logits - xp.log(totals))[:, :, None]
        losses = beta_loss(log_probs, labels, robustness)[:, 0]
        return losses, beta_loss_gradient_(log_probs, labels, robustness)[:, :, 0] * weights
    # The gradient of the NLL needs no log-probabilities, and so no second exponential.
    rows = xp.arange(len(labels), device=labels.device)
    odds *= weights / totals
    odds[:, labels, rows] -= weights
    return xp.log(totals[:, 0]) - logits[:, labels, rows], odds


def _as_index(labels: Array, log_probs: Array) -> Array:
    models, _, samples, rows = log_probs.shape
    return namespace(labels).broadcast_to(labels, (models, 1, samples, rows))
