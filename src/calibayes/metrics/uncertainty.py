"""The decomposition of predictive uncertainty into an aleatoric and an epistemic part."""

from typing import NamedTuple

from calibayes.data.arrays import Floats


class Uncertainty(NamedTuple):
    """Each row's predictive uncertainty: an entropy in nats for classes, a variance for regression.

    Attributes
    ----------
    total : ndarray of shape (n,)
        The uncertainty of the averaged prediction, which is the sum of the other two arrays.
    aleatoric : ndarray of shape (n,)
        The mean uncertainty of the individual models. More training data does not reduce it.
    epistemic : ndarray of shape (n,)
        The disagreement between the models. More training data reduces it.
    """

    total: Floats
    aleatoric: Floats
    epistemic: Floats
