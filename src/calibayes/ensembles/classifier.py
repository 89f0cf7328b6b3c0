"""A deep ensemble that classifies the rows of a table."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets

from calibayes._devices import Device
from calibayes._errors import InputError
from calibayes._settings import Count, Positive, Seed, Widths
from calibayes.ensembles.base import DeepEnsemble, HeldOut
from calibayes.ensembles.options import Adversary, Epsilon, Loss
from calibayes.ensembles.pooling import split_entropy
from calibayes.metrics.uncertainty import Uncertainty
from calibayes.predictions import ArrayLike, Floats


class DeepEnsembleClassifier(ClassifierMixin, DeepEnsemble):  # type: ignore[misc]
    """The mean of several ReLU networks' probabilities. It standardises the columns itself.

    Parameters
    ----------
    loss : "nll" or "brier"
    members, hidden, adversarial, epsilon, epochs, batch_size, learning_rate, validation_share, \
random_state, device
        As for `DeepEnsembleRegressor`.

    Attributes
    ----------
    classes_ : array of shape (C,)
    epochs_ : array of shape (members,)
        The epoch from which each member's weights are.
    """

    _task = "classification"

    def __init__(
        self,
        members: Count = 5,
        *,
        hidden: Widths = (64, 64),
        loss: Loss = "nll",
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
        """Learn from (n, d) numbers and (n,) labels."""
        from calibayes.ensembles.objectives import OF_CLASSES

        score = OF_CLASSES[self._settings().loss]
        X, y = self._checked(X, y)
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError("The labels have one class, and a classifier needs two.")
        self._adopt(self._trained(X, labels, len(self.classes_), score))
        return self

    def predict_proba(self, X: ArrayLike) -> Floats:
        """(n, C) probabilities, in the order of `classes_`."""
        return np.asarray(self.predict_members(X).mean(axis=0))

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """The most probable class of each row, shape (n,)."""
        best = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[best])

    def predict_members(self, X: ArrayLike) -> Floats:
        """Each member's probabilities, shape (members, n, C)."""
        return np.asarray(softmax(self._outputs(X), axis=2))

    def uncertainty(self, X: ArrayLike) -> Uncertainty:
        """The `total` entropy in nats: the members' mean entropy, which is `aleatoric`, and their
        disagreement, which is `epistemic`.
        """
        return split_entropy(self.predict_members(X))
