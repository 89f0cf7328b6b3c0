"""The loss, which beside the divergence and the variational family is GVI's third choice."""

from calibayes.data.arrays import Array, namespace

# exp is seven times slower where it underflows, and so little probability moves no weight.
_LEAST_LOG_PROBABILITY = -60.0


def beta_loss(log_probs: Array, labels: Array, robustness: float) -> Array:
    """The beta-divergence loss with beta = 1 + r, for r = `robustness`:

        (1 - p[label]^r) / r  +  (sum over classes of p^(1 + r)  -  1) / (1 + r)

    It is the NLL at r = 0 and half the Brier score at r = 1, and a row costs at most 1 / r. See
    Knoblauch, Jewson and Damoulas, "Generalized Variational Inference".

    `log_probs` is (M, classes, S, rows), `labels` is (rows,), and the result is (M, S, rows).
    """
    xp = namespace(log_probs)
    picked = xp.take_along_axis(log_probs, _as_index(labels, log_probs), axis=1)[:, 0]
    if robustness == 0:
        return -picked
    powers = xp.sum(xp.exp((1 + robustness) * log_probs), axis=1)
    return (powers - 1) / (1 + robustness) - xp.expm1(robustness * picked) / robustness


def beta_loss_gradient_(log_probs: Array, labels: Array, robustness: float) -> Array:
    """The gradient of `beta_loss` by the logits, written over `log_probs`:

    p[label]^r * (p - [class is the label])  +  p * (p^r - sum over classes of p^(1 + r))
    """
    xp, index = namespace(log_probs), _as_index(labels, log_probs)
    xp.clip(log_probs, _LEAST_LOG_PROBABILITY, 0, out=log_probs)
    powers = xp.exp(robustness * log_probs) if robustness else None
    gradient, picked = xp.exp(log_probs, out=log_probs), 1
    if powers is not None:
        picked = xp.take_along_axis(powers, index, axis=1)
        gradient *= picked + powers - xp.sum(gradient * powers, axis=1, keepdims=True)
    xp.put_along_axis(gradient, index, xp.take_along_axis(gradient, index, axis=1) - picked, axis=1)
    return gradient


def _as_index(labels: Array, log_probs: Array) -> Array:
    models, _, samples, rows = log_probs.shape
    return namespace(labels).broadcast_to(labels, (models, 1, samples, rows))
