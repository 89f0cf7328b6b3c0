"""A deep ensemble for regression on tabular data, which predicts a mean and a variance."""

from typing import Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.preprocessing import StandardScaler

from calibayes.data.arrays import Floats
from calibayes.data.containers import ArrayLike
from calibayes.data.forecasts import Forecast
from calibayes.ensembles.base import DeepEnsemble
from calibayes.ensembles.options import MIN_VARIANCE
from calibayes.ensembles.outliers import refuse_outlying_target
from calibayes.ensembles.pooling import split_variance
from calibayes.ensembles.sampling import sample_rows
from calibayes.metrics.uncertainty import Uncertainty


class DeepEnsembleRegressor(RegressorMixin, DeepEnsemble):  # type: ignore[misc]
    """A regressor that mixes several ReLU networks, each predicting a mean and a variance.

    The features and the target are standardised automatically, and each network stops early on its
    own held-out rows.

    Parameters
    ----------
    members : int, default=5
        The number of networks in the ensemble.
    hidden : sequence of int, default=(64, 64)
        The widths of each network's hidden layers.
    loss : {"nll", "mse"}, default="nll"
        The training loss: the Gaussian negative log-likelihood or the squared error. With "mse"
        the members predict no variance. The ensemble's variance then reflects only their
        disagreement, and is too small.
    adversarial : {"none", "fgsm", "vat", "random"}, default="none"
        Also train on perturbed inputs. "fgsm" moves each input so that the loss increases, "vat"
        moves it so that the prediction changes most, and "random" moves it in a random direction.
    epsilon : float, default=0.01
        The size of the adversarial perturbation, as a fraction of each feature's range.
    epochs : int, optional
        The number of training epochs. The default is 40, adjusted to give 3,000 to 30,000 steps.
    batch_size : int, default=100
        The number of rows in each training step.
    learning_rate : float, default=0.003
        Adam's initial learning rate, which falls to 0 on a cosine schedule.
    validation_share : float from 0 to 0.5, default=0.1
        The fraction of rows that each member holds out for early stopping. That is 15 to 2,000
        rows, or a third of a very small data set. With 0, each member keeps its final weights.
    random_state : int or None, default=0
        The random seed. With None, each fit uses a new seed.
    device : {"cpu", "cuda", "mps", "auto"}, default="cpu"
        The device used for training. Prediction always runs on the CPU.

    Attributes
    ----------
    epochs_ : ndarray of shape (members,)
        The epoch at which each member's final weights were taken.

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

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike = None,
        groups: ArrayLike = None,
        *,
        times: ArrayLike = None,
    ) -> Self:
        """Train every network of the ensemble on rows with numeric targets.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The features, which must be finite numbers.
        y : array-like of shape (n_samples,)
            The target of each row. An extreme outlier raises an error that names its row.
        sample_weight : array-like of shape (n_samples,), optional
            How much each row matters. The scale of the weights is ignored.
        groups : array-like of shape (n_samples,), optional
            The patient, user or other unit that each row belongs to. Early stopping holds out whole
            groups. Without groups, rows that are copies of each other are held out together.
        times : array-like of shape (n_samples,), optional
            Each row's date, time or number in a sequence. Early stopping holds out the latest rows.

        Returns
        -------
        self
            The fitted ensemble.
        """
        X, y = self._start_fit(X, y, y_numeric=True)
        y = y.astype(np.float64)
        rows, sampling = sample_rows(X, y, sample_weight, groups, times)
        refuse_outlying_target(y, rows)
        X, y = X[rows], y[rows]
        scaler = StandardScaler()
        targets = scaler.fit_transform(y[:, None])[:, 0]
        [centre], [scale] = scaler.mean_, scaler.scale_ * (np.ptp(y) > 0)
        target = np.array([centre, scale, scale**2 * (self.loss == "nll")])
        self._adopt({**self._train(X, targets, sampling, 2), "target": target})
        return self

    def predict(self, X: ArrayLike, return_std: bool = False) -> Floats | tuple[Floats, Floats]:
        """Return the ensemble's predicted mean and, optionally, its standard deviation.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The features, which must be finite numbers.
        return_std : bool, default=False
            Whether to return the standard deviation too.

        Returns
        -------
        mean : ndarray of shape (n_samples,)
            The mean of the members' predictions.
        std : ndarray of shape (n_samples,)
            The standard deviation of the mixture of members. Only returned with `return_std`.
        """
        means, variances = self.predict_members(X)
        mean: Floats = means.mean(axis=0)
        return (mean, np.sqrt(split_variance(means, variances).total)) if return_std else mean

    def predict_forecast(self, X: ArrayLike) -> Forecast:
        """Return the predicted means and standard deviations, to evaluate or calibrate them.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The features, which must be finite numbers.

        Returns
        -------
        Forecast
            A normal distribution for each row, with the moments of the mixture of members.
        """
        mean, std = self.predict(X, return_std=True)
        return Forecast(mean=mean, std=std)

    def predict_members(self, X: ArrayLike) -> tuple[Floats, Floats]:
        """Return the mean and the variance that each member of the ensemble predicts.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The features, which must be finite numbers.

        Returns
        -------
        means, variances : ndarray of shape (members, n_samples)
            The parameters of each member's Gaussian prediction.
        """
        means, raw = np.moveaxis(self._outputs(X), 2, 0)
        centre, scale, variance = self._state["target"]
        return centre + scale * means, variance * (np.logaddexp(0, raw) + MIN_VARIANCE)

    def uncertainty(self, X: ArrayLike) -> Uncertainty:
        """Return each row's predictive variance, split into aleatoric and epistemic parts.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The features, which must be finite numbers.

        Returns
        -------
        Uncertainty
            Three arrays of shape (n_samples,). `aleatoric` is the members' mean variance,
            `epistemic` is the variance of the members' means, and `total` is their sum.
        """
        return split_variance(*self.predict_members(X))
