"""A ReLU network whose weights come from outside, as flat vectors."""

from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Generator, Tensor

from calibayes.gvi.layers import Linear
from calibayes.gvi.posterior import MeanField


@dataclass(frozen=True)
class Network:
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
        shapes = [
            shape
            for inputs, outputs in pairwise(self.widths)
            for shape in ((outputs, inputs), (outputs, 1))
        ]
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
        weights = posterior.sample(noise.to(inputs.device))
        logits = self.logits(weights.flatten(0, 1), inputs)
        return torch.unflatten(logits, 0, weights.shape[:2]).transpose(1, 2)
