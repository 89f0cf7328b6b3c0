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

    def __call__(self, inputs: Tensor, out: Tensor | None = None) -> Tensor:
        """Map (M, inputs, rows), or (inputs, rows) shared by all, to (M, outputs, rows)."""
        inputs = inputs.expand(len(self.weight), -1, -1)
        return torch.baddbmm(self.bias, self.weight, inputs, out=out)
