"""The uncertainty of an average over models, split into their disagreement and the rest."""

from typing import NamedTuple

from calibayes.data.arrays import Floats


class Uncertainty(NamedTuple):
    """Three arrays of the shape (n,). The first is the sum of the others.

    They are entropies in nats for classes, and variances for numbers.
    """

    total: Floats
    aleatoric: Floats
    epistemic: Floats
