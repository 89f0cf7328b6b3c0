"""The Adam optimiser for the means and log-variances of a posterior.

See Kingma and Ba, "Adam: A Method for Stochastic Optimization".
"""

import math

import numpy as np

from calibayes.data.arrays import Array, namespace
from calibayes.gvi.posterior import MeanField

_EPSILON = 1e-8


class Adam:
    """The Adam optimiser for a posterior that is held in NumPy arrays or in torch tensors."""

    def __init__(self, posterior: MeanField, decays: tuple[float, float]) -> None:
        """Prepare the optimiser, given the decay rates of the gradient's two moments."""
        self._xp = xp = namespace(posterior.mean)
        self._parts, (self._momentum, self._decay), self._steps = list(posterior), decays, 0
        self._first = [xp.zeros_like(part) for part in posterior]
        self._second = [xp.zeros_like(part) for part in posterior]
        self._counters = [xp.zeros((), dtype=xp.float32, device=part.device) for part in posterior]

    def step(self, gradient: MeanField, learning_rate: float) -> None:
        """Update the posterior in place with one Adam step."""
        self._steps += 1
        if self._xp is not np:
            self._fused_step(gradient, learning_rate)
            return
        correction = math.sqrt(1 - self._decay**self._steps)
        rate = learning_rate * correction / (1 - self._momentum**self._steps)
        moments = zip(self._parts, gradient, self._first, self._second, strict=True)
        for part, slope, first, second in moments:
            first += (1 - self._momentum) * (slope - first)
            second += (1 - self._decay) * (slope * slope - second)
            part -= rate * first / (np.sqrt(second) + _EPSILON * correction)

    def _fused_step(self, gradient: MeanField, learning_rate: float) -> None:
        """Take one Adam step with torch's fused kernel.

        The kernel is called directly, because `torch.optim.Adam` takes two seconds to import a
        compiler.
        """
        from torch.optim.adam import adam

        adam(
            self._parts,
            list(gradient),
            self._first,
            self._second,
            [],
            self._counters,
            fused=True,
            amsgrad=False,
            beta1=self._momentum,
            beta2=self._decay,
            lr=learning_rate,
            weight_decay=0,
            eps=_EPSILON,
            maximize=False,
        )

    def recent_gradient(self) -> MeanField:
        """Return Adam's moving average of the last gradients."""
        return MeanField(*(part / (1 - self._momentum**self._steps) for part in self._first))

    def overflowed(self) -> Array:
        """Return a flag for each model that says whether its squared gradient overflowed.

        Such an overflow stops a weight from changing, and leaves no other sign of the failure.
        """
        return ~self._xp.isfinite(self._xp.concat(self._second, axis=1)).all(1)
