"""The gradient of a Bayesian network's expected loss, derived by hand for speed.

Under the local reparameterisation, Gaussian weights make a layer's output for the input h

    z = (W h + b) + sqrt(V h^2 + c) * noise

where W and b are the means and V and c are the variances. Every row therefore gets its own sample
(Álvarez Balanya, section 4.3). With g = dL/dz and e = g * noise / sqrt(V h^2 + c), the gradients
are

    dW = g h',   dV = e (h^2)' / 2,   dh = W' g + h * (V' e).

Autograd would allocate every intermediate array again and pass all models through each operation.
This module runs the forward and backward pass for a few models at a time, while their activations
are still in the CPU's cache.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from calibayes.execution.devices import to_device
from calibayes.gvi.losses import beta_loss, beta_loss_gradient_
from calibayes.gvi.network import Linear, ReluNetwork
from calibayes.gvi.posterior import MeanField
from calibayes.gvi.training import DataTerm, TrainingRows

_NUMBERS_IN_THE_CACHE = 2**17  # the number of values in one layer's activations


class _Layer(NamedTuple):
    """Views of one layer's weight means, variances and gradients, for networks trained together."""

    mean: Linear
    variance: Linear
    by_mean: Linear
    by_variance: Linear  # twice the gradient with respect to the variances


class LocalReparameterisation:
    """The expected loss and its gradient, estimated by sampling each layer's activations.

    An instance is a `DataTerm`. It reuses its buffers, so each call overwrites the gradient that
    the previous call returned.
    """

    def __init__(
        self, network: ReluNetwork, samples: int, robustness: float, generator: Generator
    ) -> None:
        self._network, self._samples = network, samples
        self._robustness, self._generator = robustness, generator
        self._posterior: MeanField | None = None
        self._buffers: dict[tuple[str, tuple[int, ...]], Tensor] = {}

    def __call__(
        self, posterior: MeanField, batch: TrainingRows, scale: float
    ) -> tuple[Tensor, MeanField]:
        """Return each model's summed loss on the batch, and its gradient times `scale`."""
        rows, like = len(batch.labels), posterior.mean
        if posterior is not self._posterior:
            self._allocate(posterior, rows)
        torch.exp(posterior.log_variance, out=self._variance)
        # All models share the noise, so a model's result does not depend on the other models.
        shapes = [(width, self._samples, rows) for width in self._network.widths[1:]]
        drawn = (torch.randn(each, generator=self._generator, dtype=like.dtype) for each in shapes)
        noises = [to_device(noise, like.device) for noise in drawn]
        losses = [self._forward_backward(part, batch, noises, scale) for part in self._parts]
        self._gradient.log_variance.mul_(self._variance).mul_(0.5)
        return torch.cat(losses), self._gradient

    def _allocate(self, posterior: MeanField, rows: int) -> None:
        self._posterior, self._variance = posterior, torch.empty_like(posterior.mean)
        self._gradient = MeanField(*map(torch.empty_like, posterior))
        at_once = len(posterior.mean)
        if posterior.mean.is_cpu:
            at_once = _NUMBERS_IN_THE_CACHE // (max(self._network.widths) * self._samples * rows)
        wholes = (posterior.mean, self._variance, *self._gradient)
        self._parts = [
            list(map(_Layer, *map(self._network.layers, part)))
            for part in zip(*(whole.split(max(1, at_once)) for whole in wholes), strict=True)
        ]

    def _forward_backward(
        self, layers: list[_Layer], batch: TrainingRows, noises: list[Tensor], scale: float
    ) -> Tensor:
        """Run the forward and backward pass for a group of models, and return their losses.

        With S samples, the activations have the shape (models, width, S * rows). The input is
        shared by all samples.
        """
        models, rows = len(layers[0].mean.weight), len(batch.labels)
        h = batch.inputs.T.expand(models, -1, -1)
        squares = batch.inputs.square().T.expand(models, -1, -1)
        kept = []
        for depth, (layer, noise) in enumerate(zip(layers, noises, strict=True)):
            if depth:
                squares = torch.mul(h.relu_(), h, out=self._buffer(f"square {depth}", h.shape))
            shape = models, len(noise), h.shape[2]
            location = layer.mean(h, out=self._buffer(f"location {depth}", shape))
            deviation = layer.variance(squares, out=self._buffer(f"spread {depth}", shape)).sqrt_()
            kept.append((layer, h, squares, deviation, noise))
            z = location.view(*shape[:2], -1, rows)
            out = z if depth else self._buffer("first output", (models, *noise.shape))
            h = torch.addcmul(z, deviation.view_as(z), noise, out=out).flatten(2)

        z = h.view(models, -1, self._samples, rows)
        log_probs = torch.log_softmax(z, dim=1, out=self._buffer("log_probs", z.shape))
        weights = batch.weights / self._samples
        loss: Tensor = (beta_loss(log_probs, batch.labels, self._robustness) @ weights).sum(dim=1)
        g = beta_loss_gradient_(log_probs, batch.labels, self._robustness).mul_(weights * scale)

        for depth, (layer, h, squares, deviation, noise) in reversed(list(enumerate(kept))):
            e = torch.mul(g, noise, out=z)  # the buffer of the layer's output is free again
            if not depth and self._samples > 1:
                g, e = g.sum(dim=2), e.sum(dim=2)
            g, e = g.flatten(2), e.flatten(2).div_(deviation)
            for into, outputs, inputs in ((layer.by_mean, g, h), (layer.by_variance, e, squares)):
                into.weight.copy_(outputs @ inputs.mT)
                torch.sum(outputs, dim=2, keepdim=True, out=into.bias)
            if depth:
                back = torch.bmm(layer.variance.weight.mT, e, out=squares).mul_(h)
                back.baddbmm_(layer.mean.weight.mT, g).mul_(h.sign_())
                g, z = (each.view(models, -1, self._samples, rows) for each in (back, h))
        return loss

    def _buffer(self, name: str, shape: tuple[int, ...]) -> Tensor:
        if (name, shape) not in self._buffers:
            self._buffers[name, shape] = self._variance.new_empty(shape)
        return self._buffers[name, shape]


def by_autograd(
    sample_logits: Callable[[MeanField, Tensor], Tensor], robustness: float
) -> DataTerm:
    """Return a `DataTerm` whose gradient is computed by torch's autograd.

    `sample_logits` maps a posterior and (features, rows) inputs to sampled logits of the shape
    (models, classes, samples, rows).
    """

    def data_term(
        posterior: MeanField, batch: TrainingRows, scale: float
    ) -> tuple[Tensor, MeanField]:
        leaves = MeanField(*(part.detach().requires_grad_() for part in posterior))
        with torch.enable_grad():
            log_probs = sample_logits(leaves, batch.inputs.T).log_softmax(dim=1)
            losses = beta_loss(log_probs, batch.labels, robustness)
            loss = (losses * (batch.weights / log_probs.shape[2])).sum(dim=(1, 2))
            gradient = torch.autograd.grad(scale * loss.sum(), leaves)
        return loss.detach(), MeanField(*gradient)

    return data_term
