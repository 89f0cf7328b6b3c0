"""The variational family: an independent Gaussian for every weight."""

from typing import NamedTuple

from calibayes.data.arrays import Array, namespace


class MeanField(NamedTuple):
    """The posteriors of M models with P weights each.

    All of a model's weights lie in one row, so that the divergence and the optimiser cost a few
    operations however many layers and models there are.
    """

    mean: Array  # (M, P)
    log_variance: Array  # (M, P)

    def sample(self, noise: Array) -> Array:
        """Turn (S, P) standard normal noise into (M, S, P) weights."""
        weights = namespace(noise).exp(self.log_variance / 2)[:, None] * noise
        weights += self.mean[:, None]
        return weights
