"""The training loop of the Bayesian networks, which runs on NumPy arrays or torch tensors.

For each of M models, Adam minimises (Álvarez Balanya, equation 5.1)

    (N / batch) * sum over the batch of E_q[loss]  +  beta * D_alpha(q || N(0, 1))

The models share their batches and their noise, and are otherwise independent. Batches and noise are
sampled on the CPU, so a seed gives the same ones on any device. No training step reads an array
value, so the CPU never waits for a GPU.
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

# With beta = 0 the prior does not stop the variances from shrinking until they round to zero.
_MIN_LOG_VARIANCE = -30.0
_EPOCHS_BETWEEN_CHECKS = 100  # how often training checks whether every model has diverged


class TrainingRows(NamedTuple):
    """The inputs, labels and sample weights of N training rows, on the training device."""

    inputs: Array  # (N, features)
    labels: Array  # (N,)
    weights: Array  # (N,)

    @classmethod
    def of(
        cls, inputs: Any, labels: Any, weights: Any, place: Callable[[Any], Array]
    ) -> "TrainingRows":
        """Convert NumPy arrays to the training dtypes, and move them to the device with `place`."""
        parts = (inputs, np.float32), (labels, np.int64), (weights, np.float32)
        return cls(*(place(np.require(array, dtype, ["C", "W"])) for array, dtype in parts))

    def take(self, index: Array) -> "TrainingRows":
        """Return the training rows at the given positions."""
        return TrainingRows(*(namespace(part).take(part, index, axis=0) for part in self))


#: A function of a posterior, a batch and a scale. It returns each model's expected loss summed over
#: the batch, and the gradient of that loss multiplied by the scale.
DataTerm: TypeAlias = Callable[[MeanField, TrainingRows, float], tuple[Array, MeanField]]


class Objective:
    """The training objective of M models, each of which has its own alpha and beta."""

    def __init__(
        self, data_term: DataTerm, alphas: Sequence[float], betas: Sequence[float], like: Array
    ) -> None:
        xp, self._data_term, self._is_kl = namespace(like), data_term, set(alphas) == {1}
        both = xp.asarray([list(alphas), list(betas)], dtype=like.dtype, device=like.device)
        self._alpha, self._beta = both[:, :, None]
        # For alpha > 1, the divergence is finite only while the log-variances stay below a bound.
        self._ceiling = divergences.max_log_variance(self._alpha) if max(alphas) > 1 else None

    def gradient(
        self, posterior: MeanField, batch: TrainingRows, rows: int
    ) -> tuple[Array, MeanField]:
        """Return each model's summed loss on a batch, and an estimate of the objective's gradient.

        `rows` is the size of the whole training set.
        """
        loss, gradient = self._data_term(posterior, batch, rows / len(batch.labels))
        if self._is_kl:
            from_prior = divergences.kl_gradient(*posterior)
        else:
            from_prior = divergences.renyi_gradient(*posterior, self._alpha)
        for total, part in zip(gradient, from_prior, strict=True):
            total += self._beta * part
        return loss, gradient

    def divergence(self, posterior: MeanField) -> Array:
        """Return each model's divergence D_alpha(q || N(0, 1)) from the prior, with shape (M,)."""
        xp = namespace(posterior.mean)
        variance = xp.exp(posterior.log_variance)
        return xp.sum(divergences.unchecked_renyi(posterior.mean, variance, 1, self._alpha), axis=1)

    def bound(self, log_variance: Array) -> None:
        """Clip the log-variances in place to the range in which the objective is finite."""
        xp = namespace(log_variance)
        xp.clip(log_variance, _MIN_LOG_VARIANCE, math.inf, out=log_variance)
        if self._ceiling is not None:
            xp.clip(log_variance, None, self._ceiling, out=log_variance)


class History(NamedTuple):
    """The training curves of M models, and which of the models diverged."""

    loss: Array  # (M, epochs), the expected loss, summed over the rows
    divergence: Array  # (M, epochs), before weighting by beta
    diverged: Array  # (M,), bool
    gradient: MeanField  # the objective's gradient, averaged over the last steps


@np.errstate(all="ignore")  # overflows are reported in `History.diverged`
def train(
    posterior: MeanField,
    objective: Objective,
    data: TrainingRows,
    *,
    epochs: int,
    batch_size: int,
    learning_rate: Callable[[float], float],
    shuffle: Callable[[], Array],
    decays: tuple[float, float] = (0.9, 0.999),
) -> History:
    """Optimise `posterior` in place, and return the training history.

    A model that diverges is flagged in the history and does not affect the other models.
    `learning_rate` maps the fraction of completed steps to a learning rate. `shuffle` returns the
    row numbers for one epoch, on the training device. `decays` are Adam's beta1 and beta2.
    """
    like, rows = posterior.mean, len(data.labels)
    xp, optimiser = namespace(like), Adam(posterior, decays)
    objective.bound(posterior.log_variance)

    batches = math.ceil(rows / batch_size)
    loss, divergence = xp.zeros((2, len(like), epochs), dtype=like.dtype, device=like.device)
    diverged = xp.zeros(len(like), dtype=xp.bool, device=like.device)
    progress = Progress(f"Fitting {len(like)} Bayesian network(s): epoch", epochs)
    for epoch in range(epochs):
        # Batches have equal sizes, because a tiny last batch would give a very noisy gradient.
        for step, index in enumerate(xp.array_split(shuffle(), batches)):
            batch_loss, gradient = objective.gradient(posterior, data.take(index), rows)
            optimiser.step(gradient, learning_rate((epoch + (step + 0.5) / batches) / epochs))
            objective.bound(posterior.log_variance)
            loss[:, epoch] += batch_loss
        divergence[:, epoch] = objective.divergence(posterior)
        diverged |= ~xp.isfinite(loss[:, epoch] + divergence[:, epoch])
        if (epoch + 1) % _EPOCHS_BETWEEN_CHECKS == 0 and diverged.all():
            break
        progress.update(epoch + 1)

    diverged |= optimiser.overflowed()
    return History(loss, divergence, diverged, optimiser.recent_gradient())
