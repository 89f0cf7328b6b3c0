"""A deep ensemble for classification on tabular data."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets

from calibayes.data.arrays import Floats
from calibayes.data.containers import ArrayLike
from calibayes.ensembles.base import DeepEnsemble
from calibayes.ensembles.pooling import split_entropy
from calibayes.ensembles.sampling import sample_rows
from calibayes.errors import InputError
from calibayes.metrics.uncertainty import Uncertainty


class DeepEnsembleClassifier(ClassifierMixin, DeepEnsemble):  # type: ignore[misc]
    """A classifier that averages the probabilities of several small ReLU networks.

    The features are standardised automatically, and each network stops early on its own held-out
    rows.

    Parameters
    ----------
    members : int, default=5
        The number of networks in the ensemble.
    hidden : sequence of int, default=(64, 64)
        The widths of each network's hidden layers.
    loss : {"nll", "brier"}, default="nll"
        The training loss: the negative log-likelihood or the Brier score.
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
    classes_ : ndarray of shape (n_classes,)
        The class labels, in sorted order.
    epochs_ : ndarray of shape (members,)
        The epoch at which each member's final weights were taken.

    Examples
    --------
    >>> import calibayes as cb
    >>> X, y = [[-2.0], [-1.0], [1.0], [2.0]] * 25, ["low", "low", "high", "high"] * 25
    >>> cb.DeepEnsembleClassifier(epochs=50).fit(X, y).predict([[-1.5], [1.5]]).tolist()
    ['low', 'high']
    """

    _task = "classification"

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike = None,
        groups: ArrayLike = None,
        *,
        times: ArrayLike = None,
    ) -> Self:
        """Train every network of the ensemble on labelled rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The features, which must be finite numbers.
        y : array-like of shape (n_samples,)
            The class of each row.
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
        X, y = self._start_fit(X, y)
        check_classification_targets(y)
        rows, sampling = sample_rows(X, y, sample_weight, groups, times)
        self.classes_, labels = np.unique(y[rows], return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError("The labels have only one class, but a classifier needs two or more.")
        self._adopt(self._train(X[rows], labels, sampling, len(self.classes_)))
        return self

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Return the class probabilities, averaged over the members of the ensemble.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The features, which must be finite numbers.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The probabilities, with columns in the order of `classes_`.
        """
        return np.asarray(self.predict_members(X).mean(axis=0))

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Return the most probable class of each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The features, which must be finite numbers.

        Returns
        -------
        ndarray of shape (n_samples,)
            The predicted class labels.
        """
        best = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[best])

    def predict_members(self, X: ArrayLike) -> Floats:
        """Return the class probabilities that each member of the ensemble predicts.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The features, which must be finite numbers.

        Returns
        -------
        ndarray of shape (members, n_samples, n_classes)
            The probabilities, with classes in the order of `classes_`.
        """
        return np.asarray(softmax(self._outputs(X), axis=2))

    def uncertainty(self, X: ArrayLike) -> Uncertainty:
        """Return each row's predictive entropy, split into aleatoric and epistemic parts.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The features, which must be finite numbers.

        Returns
        -------
        Uncertainty
            Three arrays of shape (n_samples,), in nats. `total` is the entropy of the averaged
            probabilities, `aleatoric` is the members' mean entropy, and `epistemic` is the
            difference, which measures how much the members disagree.
        """
        return split_entropy(self.predict_members(X))
