"""The mean-field variational posterior: an independent Gaussian for every weight."""

from typing import NamedTuple

from calibayes.data.arrays import Array, namespace


class MeanField(NamedTuple):
    """The Gaussian posteriors of M models with P weights each.

    All weights of one model are stored in one row. The divergence and the optimiser then take a few
    array operations, however many layers and models there are.
    """

    mean: Array  # (M, P)
    log_variance: Array  # (M, P)

    def sample(self, noise: Array) -> Array:
        """Return (M, S, P) sampled weights, given S rows of standard normal noise."""
        weights = namespace(noise).exp(self.log_variance / 2)[:, None] * noise
        weights += self.mean[:, None]
        return weights
