"""Adam for a posterior."""

import torch
from torch import Tensor
from torch.optim.adam import adam

from calibayes.gvi.posterior import MeanField

_MOMENTUM = 0.9


class Adam:
    """torch's fused kernel without `torch.optim.Adam`, which imports a compiler for two seconds
    and then takes a tenth of each step.
    """

    def __init__(self, posterior: MeanField, second_moment_decay: float) -> None:
        self._parts, self._decay = list(posterior), second_moment_decay
        self._first = [torch.zeros_like(part) for part in posterior]
        self._second = [torch.zeros_like(part) for part in posterior]
        self._steps = [part.new_zeros((), dtype=torch.float32) for part in posterior]

    def step(self, gradient: MeanField, learning_rate: float) -> None:
        """Update the posterior in place."""
        adam(
            self._parts,
            list(gradient),
            self._first,
            self._second,
            [],
            self._steps,
            fused=True,
            amsgrad=False,
            beta1=_MOMENTUM,
            beta2=self._decay,
            lr=learning_rate,
            weight_decay=0,
            eps=1e-8,
            maximize=False,
        )

    def recent_gradient(self) -> MeanField:
        """The mean of about the last 20 gradients."""
        share = 1 - _MOMENTUM ** self._steps[0]
        return MeanField(*(part / share for part in self._first))

    def overflowed(self) -> Tensor:
        """(M,) flags. A gradient whose square overflows freezes its weight, with no other trace."""
        return ~torch.cat(self._second, dim=1).isfinite().all(dim=1)
