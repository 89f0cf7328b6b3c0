"""A deep ensemble that classifies the rows of a table."""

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
from calibayes.errors import InputError
from calibayes.extras import require_torch
from calibayes.metrics.uncertainty import Uncertainty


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

    Examples
    --------
    >>> import calibayes as cb
    >>> X, y = [[-2.0], [-1.0], [1.0], [2.0]] * 25, ["low", "low", "high", "high"] * 25
    >>> cb.DeepEnsembleClassifier(epochs=50).fit(X, y).predict([[-1.5], [1.5]]).tolist()
    ['low', 'high']
    """

    _task = "classification"

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn from (n, d) numbers and (n,) labels."""
        require_torch("Fitting an ensemble")
        from calibayes.ensembles.objectives import OF_CLASSES

        score = self._score(OF_CLASSES)
        X, y = self._start_fit(X, y)
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError("The labels have one class, and a classifier needs two.")
        self._adopt(self._train(X, labels, len(self.classes_), score))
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
