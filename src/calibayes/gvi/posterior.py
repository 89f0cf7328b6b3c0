"""The variational family: an independent Gaussian for every weight."""

from typing import NamedTuple

import torch
from torch import Tensor


class MeanField(NamedTuple):
    """The posteriors of M models with P weights each.

    All of a model's weights lie in one row, so that the divergence and the optimiser cost a few
    operations however many layers and models there are.
    """

    mean: Tensor  # (M, P)
    log_variance: Tensor  # (M, P)

    def sample(self, noise: Tensor) -> Tensor:
        """Turn (S, P) standard normal noise into (M, S, P) weights."""
        deviation = (self.log_variance / 2).exp()
        return torch.addcmul(self.mean[:, None], deviation[:, None], noise)
