"""The training loop. For each of M models it minimises, by Adam,

    (N / batch) * sum over the batch of E_q[loss]  +  beta * D_alpha(q || N(0, 1))

(Álvarez Balanya, equation 5.1). The models share batches and noise, and nothing else.
Both are drawn on the CPU, so that a seed means the same on any device.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Generator, Tensor

from calibayes.execution.progress import Progress
from calibayes.gvi import divergences
from calibayes.gvi.adam import Adam
from calibayes.gvi.losses import beta_loss
from calibayes.gvi.posterior import MeanField

# With beta = 0 nothing holds the variances up, and float32 would round them to zero.
_MIN_LOG_VARIANCE = -30.0


class TensorRows(NamedTuple):
    inputs: Tensor  # (N, features)
    labels: Tensor  # (N,)
    weights: Tensor  # (N,)

    @classmethod
    def of(cls, inputs: Any, labels: Any, weights: Any, device: torch.device) -> "TensorRows":
        """From NumPy arrays. Those that are in the right form already are not copied."""
        parts = (inputs, np.float32), (labels, np.int64), (weights, np.float32)
        arrays = (np.require(array, dtype, ["C", "W"]) for array, dtype in parts)
        return cls(*(torch.from_numpy(array).to(device) for array in arrays))

    def take(self, index: Tensor) -> "TensorRows":
        return TensorRows(*(part.index_select(0, index) for part in self))


#: From a posterior, a batch and a scale to the batch's summed expected loss, shape (M,), and the
#: gradient of that times the scale.
DataTerm: TypeAlias = Callable[[MeanField, TensorRows, float], tuple[Tensor, MeanField]]


def by_autograd(
    sample_logits: Callable[[MeanField, Tensor], Tensor], robustness: float
) -> DataTerm:
    """`sample_logits` maps (features, rows) inputs to (M, classes, S, rows) random logits."""

    def data_term(
        posterior: MeanField, batch: TensorRows, scale: float
    ) -> tuple[Tensor, MeanField]:
        leaves = MeanField(*(part.detach().requires_grad_() for part in posterior))
        with torch.enable_grad():
            log_probs = sample_logits(leaves, batch.inputs.T).log_softmax(dim=1)
            losses = beta_loss(log_probs, batch.labels, robustness)
            loss = (losses * (batch.weights / log_probs.shape[2])).sum(dim=(1, 2))
            gradient = torch.autograd.grad(scale * loss.sum(), leaves)
        return loss.detach(), MeanField(*gradient)

    return data_term


@dataclass(frozen=True)
class Objective:
    """What is minimised."""

    data_term: DataTerm
    alpha: Tensor  # (M, 1)
    beta: Tensor  # (M, 1)

    @cached_property
    def _is_kl(self) -> bool:
        return bool((self.alpha == 1).all())

    def gradient(
        self, posterior: MeanField, batch: TensorRows, rows: int
    ) -> tuple[Tensor, MeanField]:
        """The batch's summed expected loss, shape (M,), and its estimate of the gradient."""
        loss, gradient = self.data_term(posterior, batch, rows / len(batch.labels))
        if self._is_kl:
            from_prior = divergences.kl_gradient(*posterior)
        else:
            from_prior = divergences.renyi_gradient(*posterior, self.alpha)
        for total, part in zip(gradient, from_prior, strict=True):
            total.addcmul_(self.beta, part)
        return loss, gradient

    def divergence(self, posterior: MeanField) -> Tensor:
        """D_alpha(q || N(0, 1)) of each model, shape (M,)."""
        variance = posterior.log_variance.exp()
        return divergences.renyi_divergence(posterior.mean, variance, 0, 1, self.alpha).sum(dim=1)


class History(NamedTuple):
    loss: Tensor  # (M, epochs), expected loss per row
    divergence: Tensor  # (M, epochs), before weighting by beta
    diverged: Tensor  # (M,), bool
    gradient: MeanField  # the mean over the last steps


def train(
    posterior: MeanField,
    objective: Objective,
    data: TensorRows,
    *,
    epochs: int,
    batch_size: int,
    learning_rate: Callable[[float], float],
    generator: Generator,
    second_moment_decay: float = 0.999,
) -> History:
    """Optimise `posterior` in place. A model that diverges is flagged and harms no other.

    `learning_rate` is a function of the share of the steps that is done.
    """
    models, rows = len(posterior.mean), len(data.labels)
    optimiser = Adam(posterior, second_moment_decay)
    # Staying below this ceiling is what keeps the divergence finite for alpha > 1.
    ceiling = divergences.max_log_variance(objective.alpha) if objective.alpha.max() > 1 else None
    _bound(posterior.log_variance, ceiling)

    batches = math.ceil(rows / batch_size)
    loss, divergence = posterior.mean.new_zeros(2, models, epochs)
    diverged = torch.zeros(models, dtype=torch.bool, device=loss.device)
    progress = Progress(f"Fitting {models} Bayesian network(s): epoch", epochs)
    for epoch in range(epochs):
        order = torch.randperm(rows, generator=generator, device=generator.device).to(loss.device)
        # Even batches: a last one of a few rows would be scaled up by N / batch, noise and all.
        for step, index in enumerate(order.tensor_split(batches)):
            batch_loss, gradient = objective.gradient(posterior, data.take(index), rows)
            optimiser.step(gradient, learning_rate((epoch + (step + 0.5) / batches) / epochs))
            _bound(posterior.log_variance, ceiling)
            loss[:, epoch] += batch_loss
        divergence[:, epoch] = objective.divergence(posterior)
        diverged |= ~(loss[:, epoch] + divergence[:, epoch]).isfinite()
        if diverged.all():
            break
        progress.update(epoch + 1)

    diverged |= optimiser.overflowed()
    return History(loss / data.weights.sum(), divergence, diverged, optimiser.recent_gradient())


def _bound(log_variance: Tensor, ceiling: Tensor | None) -> None:
    log_variance.clamp_(min=_MIN_LOG_VARIANCE)  # two passes beat a clamp between tensors
    if ceiling is not None:
        torch.minimum(log_variance, ceiling, out=log_variance)
