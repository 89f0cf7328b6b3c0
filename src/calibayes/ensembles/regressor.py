"""A deep ensemble that predicts a number, and how sure it is."""

from typing import Literal, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.preprocessing import StandardScaler

from calibayes._devices import Device
from calibayes._settings import Count, Positive, Seed, Widths
from calibayes.ensembles.base import DeepEnsemble, HeldOut, warn_of_outliers
from calibayes.ensembles.options import LEAST_VARIANCE, Adversary, Epsilon
from calibayes.ensembles.pooling import split_variance
from calibayes.metrics.uncertainty import Uncertainty
from calibayes.predictions import ArrayLike, Floats


class DeepEnsembleRegressor(RegressorMixin, DeepEnsemble):  # type: ignore[misc]
    """The mixture of several ReLU networks, each of which predicts a mean and a variance.

    It standardises the columns and the targets itself, and each member finds when to stop.

    Parameters
    ----------
    members : int
    hidden : sequence of int
        The widths of the hidden layers.
    loss : "nll" or "mse"
        With "mse", the paper's baseline, members predict no variance. The mixture's is then their
        disagreement alone, which is too small.
    adversarial : "none", "fgsm", "vat" or "random"
        Also train at inputs that are moved against the loss, against the prediction, or by chance.
    epsilon : float
        How far they are moved, as a share of each column's range.
    epochs : int, optional
        By default 40, or what makes 3,000 to 30,000 steps.
    batch_size, learning_rate
        Adam's. The rate falls to 0 along a cosine.
    validation_share : float from 0 to 0.5
        Each member holds out its own share of the rows, and keeps the weights that did best on
        them. That is 15 to 2,000 rows, or a third of very few. With 0 it keeps the last weights.
    random_state : int or None
        None takes a new seed at each fit.
    device : "cpu", "cuda", "mps" or "auto"
        Where it trains. It predicts on the CPU.

    Attributes
    ----------
    epochs_ : array of shape (members,)
        The epoch from which each member's weights are.
    """

    _task = "regression"

    def __init__(
        self,
        members: Count = 5,
        *,
        hidden: Widths = (64, 64),
        loss: Literal["nll", "mse"] = "nll",
        adversarial: Adversary = "none",
        epsilon: Epsilon = 0.01,
        epochs: Count | None = None,
        batch_size: Count = 100,
        learning_rate: Positive = 0.003,
        validation_share: HeldOut = 0.1,
        random_state: Seed | None = 0,
        device: Device = "cpu",
    ) -> None:
        self.members = members
        self.hidden = hidden
        self.loss = loss
        self.adversarial = adversarial
        self.epsilon = epsilon
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.validation_share = validation_share
        self.random_state = random_state
        self.device = device

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn from (n, d) numbers and (n,) targets."""
        from calibayes.ensembles.objectives import OF_NUMBERS

        loss = self._settings().loss
        X, y = self._checked(X, y, y_numeric=True)
        y = y.astype(np.float64)
        warn_of_outliers(y[:, None], ["The target"])
        scaler = StandardScaler()
        targets = scaler.fit_transform(y[:, None])[:, 0]
        [centre], [scale] = scaler.mean_, scaler.scale_ * (np.ptp(y) > 0)
        target = np.array([centre, scale, scale**2 * (loss == "nll")])
        self._adopt({**self._trained(X, targets, 2, OF_NUMBERS[loss]), "target": target})
        return self

    def predict(self, X: ArrayLike, return_std: bool = False) -> Floats | tuple[Floats, Floats]:
        """The mixture's (n,) mean and, if asked, its standard deviation."""
        means, variances = self.predict_members(X)
        mean: Floats = means.mean(axis=0)
        return (mean, np.sqrt(split_variance(means, variances).total)) if return_std else mean

    def predict_members(self, X: ArrayLike) -> tuple[Floats, Floats]:
        """Each member's means and variances, both of the shape (members, n)."""
        means, raw = np.moveaxis(self._outputs(X), 2, 0)
        centre, scale, variance = self._state["target"]
        return centre + scale * means, variance * (np.logaddexp(0, raw) + LEAST_VARIANCE)

    def uncertainty(self, X: ArrayLike) -> Uncertainty:
        """The `total` variance: the members' mean variance, which is `aleatoric`, and the variance
        of their means, which is `epistemic`.
        """
        return split_variance(*self.predict_members(X))
