"""Vector and matrix scaling: one linear model, without and with terms between classes."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from scipy.optimize import minimize

from calibayes.calibrators.anchor import Anchor
from calibayes.calibrators.base import Calibrator, Traits
from calibayes.calibrators.inputs import InputLayout
from calibayes.calibrators.zeros import fit_zeros, lift_zeros, with_lifted_zeros
from calibayes.data.arrays import Floats, ScoreKind, namespace, softmax
from calibayes.data.containers import ArrayLike
from calibayes.data.rows import Rows
from calibayes.errors import DivergedError, InputError
from calibayes.settings import NonNegative
from calibayes.storage.model_file import Arrays

_MAX_ITERATIONS = 10_000


class _LinearScaling(Calibrator):
    _weight_dimensions: ClassVar[int]

    def __init__(
        self, penalty: NonNegative = 1.0, *, scores: ScoreKind = "logits", classes: ArrayLike = None
    ) -> None:
        self.penalty = penalty
        self.scores = scores
        self.classes = classes

    @classmethod
    def _fit_together(cls, settings: Sequence[Any], data: Rows) -> list[Arrays | DivergedError]:
        zeros = fit_zeros(data, with_bias=True)
        data = with_lifted_zeros(data, zeros)
        scaling = Anchor.of(data)
        inputs, classes = _inputs(data.logits, scaling), len(data.classes)
        identity = np.ones(classes) if cls._weight_dimensions == 1 else np.eye(classes)
        anchor = np.append(scaling.slope * identity, np.zeros(classes))
        precision = np.append(np.where(identity, 1, classes - 1), np.ones(classes))
        precision *= 2 * classes * settings[0].penalty

        def split(flat: Floats) -> tuple[Floats, Floats]:
            return flat[:-classes].reshape(identity.shape), flat[-classes:]

        def backpropagate(outputs: Floats, inputs: Floats) -> Floats:
            """Carry (n, C) numbers at the outputs back to the weights and the bias."""
            outputs = outputs * data.weights[:, None]
            by_weight = outputs.T @ inputs if identity.ndim == 2 else (outputs * inputs).sum(axis=0)
            return np.append(by_weight, outputs.sum(axis=0))

        # L-BFGS works in units of the curvature at the start, and then needs far fewer steps.
        start = softmax(scaling.slope * inputs)
        unit = (backpropagate(start * (1 - start), inputs**2) + precision + 1e-3) ** -0.5
        labelled = np.arange(len(data)), data.labels

        def loss(step: Floats) -> tuple[float, Floats]:
            change = step * unit
            outputs = _outputs(inputs, *split(anchor + change))
            outputs -= outputs.max(axis=1, keepdims=True)
            errors = np.exp(outputs)
            norms = errors.sum(axis=1)
            errors /= norms[:, None]
            errors[labelled] -= 1
            value = data.weights @ (np.log(norms) - outputs[labelled]) + precision @ change**2 / 2
            return value, (backpropagate(errors, inputs) + precision * change) * unit

        options = {"maxiter": _MAX_ITERATIONS, "maxfun": 2 * _MAX_ITERATIONS, "ftol": 1e-11}
        found = minimize(loss, 0 * anchor, jac=True, method="L-BFGS-B", options=options)
        if found.status == 1 or not np.isfinite(found.fun):
            message = f"{cls.__name__}(penalty={settings[0].penalty}) did not converge."
            return [DivergedError(f"{message} Raise the penalty.")] * len(settings)
        weight, bias = split(anchor + found.x * unit)
        state = {**zeros, **scaling.arrays(), "weight": weight, "bias": bias}
        return [state] * len(settings)

    def _adopt(self, state: Arrays, layout: InputLayout) -> None:
        shape = layout.classes.shape
        shapes = state["weight"].shape, state["bias"].shape
        if shapes != (shape * self._weight_dimensions, shape) or not state["temperature"] > 0:
            raise InputError(f"The weights do not fit {shape[0]} classes.")
        super()._adopt(state, layout)

    def _predict(self, logits: Floats) -> Floats:
        inputs = _inputs(lift_zeros(logits, self._state), Anchor.stored_in(self._state))
        return softmax(_outputs(inputs, self._state["weight"], self._state["bias"]))


class VectorScaling(_LinearScaling):
    """softmax(w * x + b), where x is a row's logits after temperature scaling, less their mean.

    The method is from Guo, Pleiss, Sun and Weinberger, "On Calibration of Modern Neural Networks".
    Here it is pulled towards temperature scaling: the summed NLL has the added term
    penalty * C * (|w - 1|^2 + |b|^2).

    Parameters
    ----------
    penalty : float >= 0
        0 gives the maximum-likelihood fit.
    scores : "logits" or "probabilities"
        What the input is. Log-probabilities are logits.
    classes : sequence, optional
        The names of the columns, in order.

    Examples
    --------
    >>> import calibayes as cb
    >>> logits = [[4.0, 0.0]] * 50 + [[0.0, 4.0]] * 50  # 98% sure
    >>> labels = [0] * 40 + [1] * 10 + [1] * 40 + [0] * 10  # and 80% right
    >>> calibrator = cb.VectorScaling().fit(logits, labels)
    >>> calibrator.predict_proba([[4.0, 0.0]]).round(1)
    array([[0.8, 0.2]])
    """

    _traits = Traits("vector", is_traceable=True)
    _weight_dimensions = 1


class MatrixScaling(_LinearScaling):
    """softmax(W x + b), where x is a row's logits after temperature scaling, less their mean.

    The diagonal and the bias have the penalty of `VectorScaling`, and every other entry of W has
    C - 1 times as much. Those strengths are from Berta, Holzmüller, Jordan and Bach, "Structured
    Matrix Scaling for Multi-Class Calibration". They keep C^2 weights from overfitting.

    Parameters
    ----------
    penalty : float >= 0
        0 gives multinomial logistic regression on x.
    scores : "logits" or "probabilities"
        What the input is. Log-probabilities are logits.
    classes : sequence, optional
        The names of the columns, in order.

    Examples
    --------
    >>> import calibayes as cb
    >>> logits = [[4.0, 0.0]] * 50 + [[0.0, 4.0]] * 50  # 98% sure
    >>> labels = [0] * 40 + [1] * 10 + [1] * 40 + [0] * 10  # and 80% right
    >>> calibrator = cb.MatrixScaling().fit(logits, labels)
    >>> calibrator.predict_proba([[4.0, 0.0]]).round(1)
    array([[0.8, 0.2]])
    """

    _traits = Traits("matrix", is_traceable=True)
    _weight_dimensions = 2


def _inputs(logits: Floats, anchor: Anchor) -> Floats:
    inputs = anchor.scaled(logits)
    centred: Floats = inputs - namespace(inputs).mean(inputs, axis=1, keepdims=True)
    return centred


def _outputs(inputs: Floats, weight: Floats, bias: Floats) -> Floats:
    return (inputs @ weight.T if weight.ndim == 2 else inputs * weight) + bias
