"""A ReLU network whose weights come from outside, as flat vectors, for M models at once.

Activations keep the rows last, as in (M, features, rows). Networks on logits are narrow, and only
the row axis is long enough to vectorise along.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from calibayes.execution.devices import to_device
from calibayes.gvi.posterior import MeanField


class Linear(NamedTuple):
    """One number per weight of a layer: a value, a mean or a variance."""

    weight: Tensor  # (M, outputs, inputs)
    bias: Tensor  # (M, outputs, 1)

    def __call__(self, inputs: Tensor, out: Tensor | None = None) -> Tensor:
        """Map (M, inputs, rows), or (inputs, rows) shared by all, to (M, outputs, rows)."""
        inputs = inputs.expand(len(self.weight), -1, -1)
        return torch.baddbmm(self.bias, self.weight, inputs, out=out)


@dataclass(frozen=True)
class ReluNetwork:
    """The shape of a network: the widths of its input, its hidden layers and its output.

    A flat vector holds each layer's (outputs, inputs) matrix, row by row, and then its bias.
    Saved calibrators rely on that order.
    """

    widths: tuple[int, ...]

    @property
    def size(self) -> int:
        """P, the number of weights and biases."""
        return sum((inputs + 1) * outputs for inputs, outputs in pairwise(self.widths))

    def layers(self, flat: Tensor) -> list[Linear]:
        """View (M, P) numbers as layers."""
        shapes = [(rows, each) for columns, rows in pairwise(self.widths) for each in (columns, 1)]
        pieces = flat.split([rows * columns for rows, columns in shapes], dim=1)
        views = [piece.unflatten(1, shape) for piece, shape in zip(pieces, shapes, strict=True)]
        return list(map(Linear, views[::2], views[1::2]))

    def logits(self, weights: Tensor, inputs: Tensor) -> Tensor:
        """Run M networks with (M, P) weights on (features, rows); gives (M, classes, rows)."""
        *hidden, last = self.layers(weights)
        for layer in hidden:
            inputs = layer(inputs).relu_()
        return last(inputs)

    def sample_weights(
        self, posterior: MeanField, inputs: Tensor, samples: int, generator: Generator
    ) -> Tensor:
        """(M, classes, S, rows) logits of (features, rows), all rows sharing S draws of weights."""
        noise = torch.randn(samples, self.size, generator=generator, dtype=inputs.dtype)
        weights = posterior.sample(to_device(noise, inputs.device))
        logits = self.logits(weights.flatten(0, 1), inputs)
        return torch.unflatten(logits, 0, weights.shape[:2]).transpose(1, 2)
