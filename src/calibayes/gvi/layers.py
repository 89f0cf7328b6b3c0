"""Linear layers for M models at once.

Activations keep the rows last, as in (M, features, rows). Networks on logits are narrow, and only
the row axis is long enough to vectorise along.
"""

from typing import NamedTuple

import torch
from torch import Tensor


class Linear(NamedTuple):
    """One number per weight of a layer: a value, a mean or a variance."""

    weight: Tensor  # (M, outputs, inputs)
    bias: Tensor  # (M, outputs, 1)

    def __call__(self, inputs: Tensor) -> Tensor:
        """Map (M, inputs, rows), or (inputs, rows) shared by all, to (M, outputs, rows)."""
        return torch.baddbmm(self.bias, self.weight, inputs.expand(len(self.weight), -1, -1))


def sample_activations(mean: Linear, variance: Linear, inputs: Tensor, noise: Tensor) -> Tensor:
    """Draw a Bayesian layer's outputs directly: the local reparameterisation.

    Gaussian weights make each output N(mean(x), variance(x^2)), so every row can have a draw of
    its own (Álvarez Balanya, section 4.3).

    `inputs` is (M or 1, inputs, S or 1, rows), `noise` is (outputs, S, rows), and the result is
    (M, outputs, S, rows). Inputs that are the same for all S draws are multiplied once.
    """
    flat, shape = inputs.flatten(2), inputs.shape[2:]
    location = mean(flat).unflatten(2, shape)
    deviation = variance(flat.square()).sqrt().unflatten(2, shape)
    return torch.addcmul(location, deviation, noise)
