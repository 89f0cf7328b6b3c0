"""The forward and backward passes of the anchored network, for S samples of its weights at once.

Nearly all the work is in matrix products. Logits are (S, C, n), so that a sum over the classes adds
long runs of numbers, and so that the subnetwork `shared` takes all C n logits in one product.

A unit of `shared` has the activation hardswish(3 s) = 1.5 (s clip(s, -1, 1) + s). The second term
is linear in the inputs, so it joins the slope of the log-probabilities in one small product.
"""

import math
from typing import NamedTuple

import numpy as np

from calibayes.calibrators.anchored.inputs import Inputs
from calibayes.data.arrays import Array, namespace

_LOG = 2  # The position of the log-probability in `Inputs.of_units`.
#: The map from the stored input weights of `shared` to those of s. A unit takes log p / 2 + 1.5,
#: 2.5 p, and 0.7 times the summary and a 1, which are all of about the size 1.
_TO_UNITS = np.zeros((8, 8))
_TO_UNITS[0, _LOG], _TO_UNITS[0, 1], _TO_UNITS[1, 0], _TO_UNITS[7, 1] = 0.5, 1.5, 2.5, 0.7
_TO_UNITS[2:7, 3:] = 0.7 * np.eye(5)
_TO_UNITS /= 3


class Activations(NamedTuple):
    """The intermediate values of a forward pass, which the backward pass uses and overwrites."""

    clipped: Array  # (units, C n), the sums s of the units of `shared`, clipped to -1 and 1.
    units: Array  # The sums times the clipped sums.
    hidden: Array  # (S, 16, n), the hidden layer after its ReLU, or None without that layer.


class Network:
    """`AnchoredBNN`'s network, evaluated for S samples of its weights at once."""

    def __init__(self, w: dict[str, Array], shared_input: Array, slope: float) -> None:
        """Build the network from S samples of each weight group, already scaled by its prior."""
        xp = namespace(shared_input)
        self._to_units = xp.asarray(_TO_UNITS, dtype=shared_input.dtype, device=shared_input.device)
        self._into_units, self._shared = shared_input @ self._to_units, 1.5 * w["shared"][:, 0]
        self._linear = self._shared @ self._into_units
        self._linear[:, _LOG] += slope + w["sharpness"][:, 0, 0]
        by_class = [w[name].mT for name in ("bias", "diagonal_x", "diagonal_p")]
        self._by_class = xp.concat(by_class, axis=1)  # (S, 3, C)
        self._hidden_input, self._hidden = w.get("hidden_input"), w.get("hidden")
        self._matrix = (
            xp.concat([w["matrix_x"], w["matrix_p"]], axis=2) if "matrix_x" in w else None
        )

    def forward(self, inputs: Inputs) -> tuple[Array, Activations]:
        """Return the network's (S, C, n) logits, and the activations for the backward pass.

        While an export is traced, only the weights are NumPy arrays.
        """
        xp, samples = namespace(inputs.all), len(self._shared)
        into: list[dict[str, Array]] = [{}] * 2
        if xp is np:  # Separate arrays of this size would be paged in again for every block.
            shape = 2, len(self._into_units), inputs.of_units.shape[1]
            into = [{"out": each} for each in np.empty(shape, inputs.all.dtype)]
        sums = xp.matmul(xp.asarray(self._into_units), inputs.of_units, **into[0])
        clipped = xp.clip(sums, -1.0, 1.0, **into[1])
        units = xp.multiply(sums, clipped, **into[0])
        logits = xp.asarray(self._shared) @ units
        logits += xp.asarray(self._linear) @ inputs.of_units
        logits = xp.reshape(logits, (samples, inputs.width, -1))
        logits += self._of_classes(inputs)

        hidden = None
        if self._hidden is not None:
            hidden = _each_times(self._hidden_input, inputs.of_hidden)
            hidden = xp.clip(hidden, 0.0, math.inf)  # NumPy's `maximum` takes twice as long.
            logits += xp.asarray(self._hidden) @ hidden
        if self._matrix is not None:
            logits += _each_times(self._matrix, inputs.of_hidden[:-1, :])
        return logits, Activations(clipped, units, hidden)

    def backward(
        self, inputs: Inputs, kept: Activations, by_logits: Array
    ) -> tuple[dict[str, Array], Array]:
        """Backpropagate the gradient of the logits to each group of the network's weights.

        The second result is the gradient by `shared_input`.
        """
        xp, (samples, classes, rows) = namespace(by_logits), by_logits.shape
        flat = by_logits.reshape(samples, -1)
        by_linear, by_class = _dots(flat, inputs.of_units), self._by_classes(inputs, by_logits)
        by = {
            "shared": 1.5 * (_dots(flat, kept.units) + by_linear @ self._into_units.mT),
            "sharpness": by_linear[:, _LOG],
            "bias": by_class[:, 0],
            "diagonal_x": by_class[:, 1],
            "diagonal_p": by_class[:, 2],
        }

        # The derivative of s clip(s) is 2 s between -1 and 1, and the sign of s elsewhere.
        slopes, spare = kept.clipped, xp.trunc(kept.clipped, out=kept.units)
        slopes += slopes
        slopes -= spare
        slopes *= xp.matmul(self._shared.mT, flat, out=spare)
        by_units = slopes @ inputs.of_units.mT + self._shared.mT @ by_linear

        if self._hidden is not None:
            by["hidden"] = by_logits @ kept.hidden.mT
            by_hidden = self._hidden.mT @ by_logits
            by_hidden *= kept.hidden > 0
            by["hidden_input"] = by_hidden.reshape(-1, rows) @ inputs.of_hidden.mT
        if self._matrix is not None:
            by_matrix = by_logits.reshape(-1, rows) @ inputs.of_hidden[:-1].mT
            by["matrix_x"], by["matrix_p"] = by_matrix[:, :classes], by_matrix[:, classes:]
        return by, by_units @ self._to_units.mT

    def _of_classes(self, inputs: Inputs) -> Array:
        """Return the (S, C, n) terms of the weights that belong to one class each."""
        xp, own = namespace(inputs.all), inputs.of_classes
        if inputs.columns is not None:
            weights = xp.take(self._by_class, inputs.columns.reshape(-1), axis=2)
            return xp.einsum("skcn,kcn->scn", weights.reshape(-1, *own.shape), own)
        if xp is np and own.shape[2] == 1:  # A product for each class would take far longer.
            return np.einsum("skc,kcn->scn", self._by_class, own)
        by_class = namespace(self._by_class).permute_dims(self._by_class, (2, 0, 1))
        return _swap(xp.asarray(by_class) @ _swap(own))

    def _by_classes(self, inputs: Inputs, by_logits: Array) -> Array:
        """Return the (S, 3, C) gradient by the weights that belong to one class each."""
        xp, (samples, _, classes) = namespace(by_logits), self._by_class.shape
        if inputs.columns is None:
            return xp.linalg.vecdot(by_logits[:, None], inputs.of_classes[None])
        terms = (by_logits[:, None] * inputs.of_classes).reshape(3 * samples, -1)
        sums = [xp.bincount(inputs.columns.reshape(-1), each, classes) for each in terms]
        return xp.astype(xp.stack(sums), terms.dtype).reshape(samples, 3, classes)


def _dots(first: Array, second: Array) -> Array:
    """Return `first @ second.mT`. For a few long rows, NumPy's dot products are quicker."""
    if namespace(first) is np and len(first) == 2:
        return np.vecdot(first[:, None], second)
    return first @ second.mT


def _each_times(matrices: Array, right: Array) -> Array:
    """Multiply each of S matrices by the matrix `right`, in one product."""
    xp, (samples, height, width) = namespace(right), matrices.shape
    return xp.reshape(xp.asarray(matrices.reshape(-1, width)) @ right, (samples, height, -1))


def _swap(array: Array) -> Array:
    """Swap the first two of three axes."""
    return namespace(array).permute_dims(array, (1, 0, 2))
