"""The training loop, for NumPy arrays and tensors alike. For each of M models Adam minimises

    (N / batch) * sum over the batch of E_q[loss]  +  beta * D_alpha(q || N(0, 1))

(Álvarez Balanya, equation 5.1). The models share batches and noise, and nothing else.
Both are drawn on the CPU, so that a seed means the same on any device. No step reads a value, so
the CPU never waits for a GPU.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from calibayes.data.arrays import Array, namespace
from calibayes.execution.progress import Progress
from calibayes.gvi import divergences
from calibayes.gvi.adam import Adam
from calibayes.gvi.posterior import MeanField

# With beta = 0 nothing holds the variances up, and float32 would round them to zero.
_MIN_LOG_VARIANCE = -30.0
_EPOCHS_BETWEEN_LOOKS = 100  # at whether any model is left to train


class TrainingRows(NamedTuple):
    inputs: Array  # (N, features)
    labels: Array  # (N,)
    weights: Array  # (N,)

    @classmethod
    def of(
        cls, inputs: Any, labels: Any, weights: Any, place: Callable[[Any], Array]
    ) -> "TrainingRows":
        """From NumPy arrays, which `place` takes to the device. Few need to be copied."""
        parts = (inputs, np.float32), (labels, np.int64), (weights, np.float32)
        return cls(*(place(np.require(array, dtype, ["C", "W"])) for array, dtype in parts))

    def take(self, index: Array) -> "TrainingRows":
        return TrainingRows(*(namespace(part).take(part, index, axis=0) for part in self))


#: From a posterior, a batch and a scale to the batch's summed expected loss, shape (M,), and the
#: gradient of that times the scale.
DataTerm: TypeAlias = Callable[[MeanField, TrainingRows, float], tuple[Array, MeanField]]


class Objective:
    """What is minimised, for the models of a posterior, each with its own alpha and beta."""

    def __init__(
        self, data_term: DataTerm, alphas: Sequence[float], betas: Sequence[float], like: Array
    ) -> None:
        xp, self._data_term, self._is_kl = namespace(like), data_term, set(alphas) == {1}
        both = xp.asarray([list(alphas), list(betas)], dtype=like.dtype, device=like.device)
        self._alpha, self._beta = both[:, :, None]
        # Staying below it is what keeps the divergence finite for alpha > 1.
        self._ceiling = divergences.max_log_variance(self._alpha) if max(alphas) > 1 else None

    def gradient(
        self, posterior: MeanField, batch: TrainingRows, rows: int
    ) -> tuple[Array, MeanField]:
        """The batch's summed expected loss, shape (M,), and its estimate of the gradient."""
        loss, gradient = self._data_term(posterior, batch, rows / len(batch.labels))
        if self._is_kl:
            from_prior = divergences.kl_gradient(*posterior)
        else:
            from_prior = divergences.renyi_gradient(*posterior, self._alpha)
        for total, part in zip(gradient, from_prior, strict=True):
            total += self._beta * part
        return loss, gradient

    def divergence(self, posterior: MeanField) -> Array:
        """D_alpha(q || N(0, 1)) of each model, shape (M,)."""
        xp = namespace(posterior.mean)
        variance = xp.exp(posterior.log_variance)
        return xp.sum(divergences.unchecked_renyi(posterior.mean, variance, 1, self._alpha), axis=1)

    def bound(self, log_variance: Array) -> None:
        """Keep it, in place, where the objective is finite."""
        xp = namespace(log_variance)
        xp.clip(log_variance, _MIN_LOG_VARIANCE, math.inf, out=log_variance)
        if self._ceiling is not None:
            xp.clip(log_variance, None, self._ceiling, out=log_variance)


class History(NamedTuple):
    loss: Array  # (M, epochs), the expected loss, summed over the rows
    divergence: Array  # (M, epochs), before weighting by beta
    diverged: Array  # (M,), bool
    gradient: MeanField  # the mean over the last steps


@np.errstate(all="ignore")  # an overflow is flagged
def train(
    posterior: MeanField,
    objective: Objective,
    data: TrainingRows,
    *,
    epochs: int,
    batch_size: int,
    learning_rate: Callable[[float], float],
    shuffle: Callable[[], Array],
    second_moment_decay: float = 0.999,
) -> History:
    """Optimise `posterior` in place. A model that diverges is flagged and harms no other.

    `learning_rate` is a function of the share of the steps that is done. `shuffle` gives an
    epoch's row numbers, on the device.
    """
    like, rows = posterior.mean, len(data.labels)
    xp, optimiser = namespace(like), Adam(posterior, second_moment_decay)
    objective.bound(posterior.log_variance)

    batches = math.ceil(rows / batch_size)
    loss, divergence = xp.zeros((2, len(like), epochs), dtype=like.dtype, device=like.device)
    diverged = xp.zeros(len(like), dtype=xp.bool, device=like.device)
    progress = Progress(f"Fitting {len(like)} Bayesian network(s): epoch", epochs)
    for epoch in range(epochs):
        # Even batches: a last one of a few rows would be scaled up by N / batch, noise and all.
        for step, index in enumerate(xp.array_split(shuffle(), batches)):
            batch_loss, gradient = objective.gradient(posterior, data.take(index), rows)
            optimiser.step(gradient, learning_rate((epoch + (step + 0.5) / batches) / epochs))
            objective.bound(posterior.log_variance)
            loss[:, epoch] += batch_loss
        divergence[:, epoch] = objective.divergence(posterior)
        diverged |= ~xp.isfinite(loss[:, epoch] + divergence[:, epoch])
        if (epoch + 1) % _EPOCHS_BETWEEN_LOOKS == 0 and diverged.all():
            break
        progress.update(epoch + 1)

    diverged |= optimiser.overflowed()
    return History(loss, divergence, diverged, optimiser.recent_gradient())
