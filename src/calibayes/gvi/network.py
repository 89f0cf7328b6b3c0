"""A ReLU network that runs M models at once, with each model's weights given as a flat vector.

Activations have the shape (M, features, rows). The rows come last because networks on logits are
narrow, so only the row axis is long enough for vectorised operations.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from calibayes.execution.devices import to_device
from calibayes.gvi.posterior import MeanField


class Linear(NamedTuple):
    """The weights and biases of one linear layer (or their means or variances) for M models."""

    weight: Tensor  # (M, outputs, inputs)
    bias: Tensor  # (M, outputs, 1)

    def __call__(self, inputs: Tensor, out: Tensor | None = None) -> Tensor:
        """Apply the layer to (M, inputs, rows) or shared (inputs, rows) values."""
        inputs = inputs.expand(len(self.weight), -1, -1)
        return torch.baddbmm(self.bias, self.weight, inputs, out=out)


@dataclass(frozen=True)
class ReluNetwork:
    """The shape of a ReLU network: the widths of its input, hidden layers and output.

    A flat weight vector holds each layer's (outputs, inputs) matrix, row by row, followed by that
    layer's bias. Saved calibrators rely on this order.
    """

    widths: tuple[int, ...]

    @property
    def size(self) -> int:
        """The total number of weights and biases in the network."""
        return sum((inputs + 1) * outputs for inputs, outputs in pairwise(self.widths))

    def layers(self, flat: Tensor) -> list[Linear]:
        """Split flat (models, weights) vectors into a view for each layer."""
        shapes = [(rows, each) for columns, rows in pairwise(self.widths) for each in (columns, 1)]
        pieces = flat.split([rows * columns for rows, columns in shapes], dim=1)
        views = [piece.unflatten(1, shape) for piece, shape in zip(pieces, shapes, strict=True)]
        return list(map(Linear, views[::2], views[1::2]))

    def logits(self, weights: Tensor, inputs: Tensor) -> Tensor:
        """Return the (M, classes, rows) logits of M networks for (features, rows) inputs."""
        *hidden, last = self.layers(weights)
        for layer in hidden:
            inputs = layer(inputs).relu_()
        return last(inputs)

    def sample_weights(
        self, posterior: MeanField, inputs: Tensor, samples: int, generator: Generator
    ) -> Tensor:
        """Sample weights from the posterior, and return (models, classes, samples, rows) logits.

        `inputs` has the shape (features, rows). All rows share the same samples of the weights.
        """
        noise = torch.randn(samples, self.size, generator=generator, dtype=inputs.dtype)
        weights = posterior.sample(to_device(noise, inputs.device))
        logits = self.logits(weights.flatten(0, 1), inputs)
        return torch.unflatten(logits, 0, weights.shape[:2]).transpose(1, 2)
