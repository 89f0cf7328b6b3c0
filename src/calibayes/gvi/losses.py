"""The loss, which beside the divergence and the variational family is GVI's third choice."""

import torch
from torch import Tensor

# exp is seven times slower where it underflows, and so little probability moves no weight.
_LEAST_LOG_PROBABILITY = -60.0


def beta_loss(log_probs: Tensor, labels: Tensor, robustness: float) -> Tensor:
    """The beta-divergence loss with beta = 1 + r, for r = `robustness`:

        (1 - p[label]^r) / r  +  (sum over classes of p^(1 + r)  -  1) / (1 + r)

    It is the NLL at r = 0 and half the Brier score at r = 1, and a row costs at most 1 / r. See
    Knoblauch, Jewson and Damoulas, "Generalized Variational Inference".

    `log_probs` is (M, classes, S, rows), `labels` is (rows,), and the result is (M, S, rows).
    """
    models, _, samples, rows = log_probs.shape
    picked = log_probs.gather(1, labels.expand(models, 1, samples, rows)).squeeze(1)
    if robustness == 0:
        return -picked
    powers = torch.exp((1 + robustness) * log_probs).sum(dim=1)
    return (powers - 1) / (1 + robustness) - torch.expm1(robustness * picked) / robustness


def beta_loss_gradient_(log_probs: Tensor, labels: Tensor, robustness: float) -> Tensor:
    """The gradient of `beta_loss` by the logits, written over `log_probs`:

    p[label]^r * (p - [class is the label])  +  p * (p^r - sum over classes of p^(1 + r))
    """
    models, _, samples, rows = log_probs.shape
    index = labels.expand(models, 1, samples, rows)
    log_probs.clamp_(min=_LEAST_LOG_PROBABILITY)
    if robustness == 0:
        return log_probs.exp_().scatter_add_(1, index, log_probs.new_full(index.shape, -1))
    powers, probs = torch.exp(robustness * log_probs), log_probs.exp_()
    picked = powers.gather(1, index)
    probs *= picked + powers - (probs * powers).sum(dim=1, keepdim=True)
    return probs.scatter_add_(1, index, -picked)
