"""Vector and matrix scaling: one linear model, with a diagonal or a full weight matrix."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.optimize import minimize

from calibayes.calibrators.anchor import Anchor
from calibayes.calibrators.base import Calibrator, Traits
from calibayes.calibrators.zeros import fit_zeros
from calibayes.data.arrays import Array, Declared, Floats, namespace, softmax
from calibayes.data.containers import ArrayLike
from calibayes.data.rows import Rows
from calibayes.errors import DivergedError
from calibayes.model.steps import Step, transformed
from calibayes.settings import NonNegative

_MAX_ITERATIONS = 10_000


@dataclass(frozen=True, eq=False)
class Linear(Step):
    """Return softmax(weight x + bias), where x is a row's logits minus their mean."""

    weight: Floats  # (C, C), or (C,) for a diagonal matrix.
    bias: Floats  # (C,)

    def __call__(self, logits: Floats) -> Floats:
        """Return the probabilities after vector or matrix scaling."""
        return softmax(_outputs(_centred(logits), self.weight, self.bias))

    def is_valid(self, classes: int) -> bool:
        """Check that the weights and biases of vector or matrix scaling suit the class count."""
        return self.bias.shape == (classes,) and self.weight.shape in ((classes,), (classes,) * 2)


class _LinearScaling(Calibrator):
    _weight_dimensions: ClassVar[int]

    def __init__(
        self, penalty: NonNegative = 1.0, *, scores: Declared = "logits", classes: ArrayLike = None
    ) -> None:
        self.penalty = penalty
        super().__init__(scores=scores, classes=classes)

    @classmethod
    def _fit(cls, settings: Any, rows: Rows) -> Sequence[Step]:
        rows = transformed(rows, steps := fit_zeros(rows, with_bias=True))
        scaling = Anchor.of(rows)
        inputs, classes = _centred(scaling(rows.logits)), len(rows.classes)
        identity = np.ones(classes) if cls._weight_dimensions == 1 else np.eye(classes)
        anchor = np.append(scaling.slope * identity, np.zeros(classes))
        precision = np.append(np.where(identity, 1, classes - 1), np.ones(classes))
        precision *= 2 * classes * settings.penalty

        def split(flat: Floats) -> tuple[Floats, Floats]:
            return flat[:-classes].reshape(identity.shape), flat[-classes:]

        def backpropagate(outputs: Floats, inputs: Floats) -> Floats:
            """Return the gradient by the weights and bias, given the gradient by the outputs."""
            outputs = outputs * rows.weights[:, None]
            by_weight = outputs.T @ inputs if identity.ndim == 2 else (outputs * inputs).sum(axis=0)
            return np.append(by_weight, outputs.sum(axis=0))

        # L-BFGS works in units of the curvature at the start, and then needs far fewer steps.
        start = softmax(scaling.slope * inputs)
        unit = (backpropagate(start * (1 - start), inputs**2) + precision + 1e-3) ** -0.5
        labelled = np.arange(len(rows)), rows.labels

        def loss(step: Floats) -> tuple[float, Floats]:
            change = step * unit
            outputs = _outputs(inputs, *split(anchor + change))
            outputs -= outputs.max(axis=1, keepdims=True)
            errors = np.exp(outputs)
            norms = errors.sum(axis=1)
            errors /= norms[:, None]
            errors[labelled] -= 1
            value = rows.weights @ (np.log(norms) - outputs[labelled]) + precision @ change**2 / 2
            return value, (backpropagate(errors, inputs) + precision * change) * unit

        options = {"maxiter": _MAX_ITERATIONS, "maxfun": 2 * _MAX_ITERATIONS, "ftol": 1e-11}
        found = minimize(loss, 0 * anchor, jac=True, method="L-BFGS-B", options=options)
        if found.status == 1 or not np.isfinite(found.fun):
            raise DivergedError(
                f"{cls.__name__}(penalty={settings.penalty}) did not converge. Raise the penalty."
            )
        return [*steps, scaling, Linear(*split(anchor + found.x * unit))]


class VectorScaling(_LinearScaling, method="vector"):
    """Vector scaling: softmax(w * x + b), where x is the centred, temperature-scaled logits.

    The method is from Guo, Pleiss, Sun and Weinberger, "On Calibration of Modern Neural Networks".
    Here it is pulled towards temperature scaling: the summed NLL has the added term
    penalty * C * (|w - 1|^2 + |b|^2).

    Parameters
    ----------
    penalty : float >= 0
        The strength of the pull towards temperature scaling. 0 gives the maximum-likelihood fit.
    scores : {"logits", "probabilities", "confidence"}
        The kind of scores that the calibrator takes. Log-probabilities count as logits.
    classes : sequence, optional
        The names of the classes, in the order of the columns of the scores.

    Examples
    --------
    >>> import calibayes as cb
    >>> logits = [[4.0, 0.0]] * 50 + [[0.0, 4.0]] * 50  # 98% sure
    >>> labels = [0] * 40 + [1] * 10 + [1] * 40 + [0] * 10  # and 80% right
    >>> calibrator = cb.VectorScaling().fit(logits, labels)
    >>> calibrator.predict_proba([[4.0, 0.0]]).round(1)
    array([[0.8, 0.2]])
    """

    traits = Traits(max_compared_labels=100)
    _weight_dimensions = 1


class MatrixScaling(_LinearScaling, method="matrix"):
    """Matrix scaling: softmax(W x + b), where x is the centred, temperature-scaled logits.

    The diagonal and the bias have the penalty of `VectorScaling`, and every other entry of W has
    C - 1 times as much. Those strengths are from Berta, Holzmüller, Jordan and Bach, "Structured
    Matrix Scaling for Multi-Class Calibration". The penalty keeps the C^2 weights from
    overfitting.

    Parameters
    ----------
    penalty : float >= 0
        The strength of the pull towards temperature scaling. 0 gives multinomial logistic
        regression on x.
    scores : {"logits", "probabilities", "confidence"}
        The kind of scores that the calibrator takes. Log-probabilities count as logits.
    classes : sequence, optional
        The names of the classes, in the order of the columns of the scores.

    Examples
    --------
    >>> import calibayes as cb
    >>> logits = [[4.0, 0.0]] * 50 + [[0.0, 4.0]] * 50  # 98% sure
    >>> labels = [0] * 40 + [1] * 10 + [1] * 40 + [0] * 10  # and 80% right
    >>> calibrator = cb.MatrixScaling().fit(logits, labels)
    >>> calibrator.predict_proba([[4.0, 0.0]]).round(1)
    array([[0.8, 0.2]])
    """

    traits = Traits(max_compared_classes=2000, max_compared_labels=100)
    _weight_dimensions = 2


def _centred(inputs: Array) -> Array:
    return inputs - namespace(inputs).mean(inputs, axis=1, keepdims=True)


def _outputs(inputs: Floats, weight: Floats, bias: Floats) -> Floats:
    return (inputs @ weight.T if weight.ndim == 2 else inputs * weight) + bias
