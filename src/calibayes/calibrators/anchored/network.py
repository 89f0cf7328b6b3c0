"""The forward and backward passes of the anchored network, for S samples of its weights at once.

Nearly all the work is in matrix products. Logits are (C, S, n), so that a sum over the classes adds
long runs of numbers.
"""

import math
from typing import NamedTuple

import numpy as np

from calibayes.calibrators.anchored.inputs import Inputs
from calibayes.data.arrays import Array, namespace


class Activations(NamedTuple):
    """The intermediate values of a forward pass that the backward pass needs."""

    sums: Array  # (C, units, n), the inputs of the units of `shared`.
    gates: Array  # The sums plus 3, clipped to the range from 0 to 6.
    units: Array  # The sums times the gates, which is six times the hardswish activation.
    hidden: Array  # (S, 16, n), the hidden layer after its ReLU.


class Network:
    """`AnchoredBNN`'s network, evaluated for S samples of its weights at once."""

    def __init__(self, w: dict[str, Array], shared_input: Array, slope: float) -> None:
        """Build the network from S samples of each weight group, already scaled by its prior."""
        xp, classes = namespace(shared_input), w["bias"].shape[1]
        # A unit takes log p / 2 + 1.5, 2.5 p and 0.7 times the summary, all of about the size 1.
        of_log, of_prob, of_row = shared_input[:, :1], shared_input[:, 1:2], shared_input[:, 2:]
        self._by_score = xp.concat([0.5 * of_log, 2.5 * of_prob], axis=1)
        self._by_row = 0.7 * of_row
        self._by_row[:, -1:] += 1.5 * of_log

        self._shared = w["shared"][:, 0] / 6
        slopes = xp.broadcast_to(slope + w["sharpness"], w["bias"].shape)
        terms = [slopes, w["diagonal_p"], w["diagonal_x"], w["bias"]]
        self._by_class = xp.concat([_swap(each) for each in terms], axis=2)  # (C, S, 4)
        self._hidden_input = w["hidden_input"].reshape(-1, 2 * classes + 1)
        self._hidden, self._matrix = w["hidden"], None
        if "matrix_x" in w:
            matrix = xp.concat([_swap(w["matrix_x"]), _swap(w["matrix_p"])], axis=2)
            self._matrix = matrix.reshape(-1, 2 * classes)

    def forward(self, inputs: Inputs) -> tuple[Array, Activations]:
        """Return the network's (C, S, n) logits, and the activations for the backward pass.

        While an export is traced, only the weights are NumPy arrays.
        """
        xp, (samples, classes, width) = namespace(inputs.own), self._hidden.shape
        into: list[dict[str, Array]] = [{}] * 3
        if xp is np:  # Three separate arrays of this size would be paged in again for every block.
            shape = 3, classes, len(self._by_score), inputs.own.shape[2]
            into = [{"out": each} for each in np.empty(shape, inputs.own.dtype)]
        sums = xp.matmul(xp.asarray(self._by_score), inputs.own[:, :2, :], **into[0])
        sums += xp.asarray(self._by_row) @ inputs.summary
        gates = xp.clip(sums, -3.0, 3.0, **into[1])
        gates += 3
        units = xp.multiply(sums, gates, **into[2])
        logits = xp.asarray(self._shared) @ units
        logits += xp.asarray(self._by_class) @ inputs.own

        hidden = xp.asarray(self._hidden_input) @ inputs.both
        hidden = xp.clip(hidden, 0.0, math.inf)  # NumPy's `maximum` takes twice as long.
        hidden = xp.reshape(hidden, (samples, width, -1))
        logits += _swap(xp.asarray(self._hidden) @ hidden)
        if self._matrix is not None:
            mixed = xp.asarray(self._matrix) @ inputs.both[:-1, :]
            logits += xp.reshape(mixed, (classes, samples, -1))
        return logits, Activations(sums, gates, units, hidden)

    def backward(
        self, inputs: Inputs, kept: Activations, by_logits: Array
    ) -> tuple[dict[str, Array], Array]:
        """Backpropagate the gradient of the logits to each group of the network's weights.

        The second result is the gradient by `shared_input`.
        """
        xp, (classes, samples, rows) = namespace(by_logits), by_logits.shape
        by_class = _swap(_over_rows(by_logits, inputs.own))
        by = {
            "shared": xp.sum(_over_rows(by_logits, kept.units), axis=0)[:, None] / 6,
            "sharpness": xp.sum(by_class[:, :, :1], axis=1, keepdims=True),
            "diagonal_p": by_class[:, :, 1:2],
            "diagonal_x": by_class[:, :, 2:3],
            "bias": by_class[:, :, 3:],
        }

        by["hidden"] = _swap(by_logits) @ kept.hidden.mT
        by_hidden = self._hidden.mT @ _swap(by_logits)
        by_hidden *= kept.hidden > 0
        by_input = by_hidden.reshape(-1, rows) @ inputs.both.mT
        by["hidden_input"] = by_input.reshape(samples, -1, 2 * classes + 1)
        if self._matrix is not None:
            by_matrix = _swap(by_logits) @ inputs.both[:-1].mT
            by["matrix_x"], by["matrix_p"] = by_matrix[:, :, :classes], by_matrix[:, :, classes:]

        slopes = kept.sums * (xp.abs(kept.sums) < 3)
        slopes += kept.gates
        slopes *= self._shared.mT @ by_logits
        by_score = xp.sum(_over_rows(slopes, inputs.own[:, :2]), axis=0)
        by_row = xp.sum(slopes, axis=0) @ inputs.summary.mT
        of_log = 0.5 * by_score[:, :1] + 1.5 * by_row[:, -1:]
        return by, xp.concat([of_log, 2.5 * by_score[:, 1:], 0.7 * by_row], axis=1)


def _over_rows(first: Array, second: Array) -> Array:
    """Return `first @ second.mT`. For such thin matrices, NumPy's dot products are quicker."""
    if namespace(first) is np:
        return np.vecdot(first[:, :, None], second[:, None])
    return first @ second.mT


def _swap(array: Array) -> Array:
    """Swap the first two axes, between the orders (S, C, ...) and (C, S, ...)."""
    return namespace(array).permute_dims(array, (1, 0, 2))
