"""A deep ensemble that predicts a number, and how sure it is."""

from typing import Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.preprocessing import StandardScaler

from calibayes.data.arrays import Floats
from calibayes.data.containers import ArrayLike
from calibayes.ensembles.base import DeepEnsemble
from calibayes.ensembles.options import LEAST_VARIANCE
from calibayes.ensembles.outliers import refuse_outlying_target
from calibayes.ensembles.pooling import split_variance
from calibayes.extras import require_torch
from calibayes.metrics.uncertainty import Uncertainty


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

    Examples
    --------
    >>> import numpy as np
    >>> import calibayes as cb
    >>> X = np.linspace(0, 10, 500)[:, None]
    >>> y = 2 * X[:, 0] + np.random.default_rng(0).normal(size=500)
    >>> mean, std = cb.DeepEnsembleRegressor(epochs=50).fit(X, y).predict([[5.0]], return_std=True)
    >>> mean.round(), std.round()
    (array([10.]), array([1.]))
    """

    _task = "regression"

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn from (n, d) numbers and (n,) targets."""
        require_torch("Fitting an ensemble")
        from calibayes.ensembles.objectives import OF_NUMBERS

        score = self._score(OF_NUMBERS)
        X, y = self._start_fit(X, y, y_numeric=True)
        y = y.astype(np.float64)
        refuse_outlying_target(y)
        scaler = StandardScaler()
        targets = scaler.fit_transform(y[:, None])[:, 0]
        [centre], [scale] = scaler.mean_, scaler.scale_ * (np.ptp(y) > 0)
        target = np.array([centre, scale, scale**2 * (self.loss == "nll")])
        self._adopt({**self._train(X, targets, 2, score), "target": target})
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
