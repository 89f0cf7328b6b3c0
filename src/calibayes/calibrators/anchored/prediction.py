"""The network as it predicts."""

from collections.abc import Iterator

import numpy as np
from numpy.random import RandomState

from calibayes.calibrators.anchor import Anchor
from calibayes.calibrators.anchored.inputs import features, standardise
from calibayes.calibrators.anchored.weights import Weights
from calibayes.predictions import Floats, namespace, softmax
from calibayes.storage.model_file import Arrays

DRAWS_AT_ONCE = 16  # even, so that no draw is parted from its mirror image


class Draws:
    """S draws of the weights, as a few matrices."""

    def __init__(self, state: Arrays, w: dict[str, Floats]) -> None:
        self._state = state
        first = w["shared_input"]
        self._by_score = first[:, :2] * [0.5, 2.5]
        self._by_row = 0.7 * first[:, 2:]
        self._by_row[:, -1] += 1.5 * first[:, 0]

        classes = len(state["class_means"])
        alike = np.concat([w["shared"] / 6, state["slope"] + w["sharpness"]], axis=2)
        terms = alike.repeat(classes, axis=1), w["diagonal_p"], w["diagonal_x"]
        self._by_class = np.concat(terms, axis=2).transpose(1, 0, 2).copy()  # (C, S, units + 3)
        self._hidden_input, self._hidden = w["hidden_input"], w["hidden"]
        self._bias, self._matrix = w["bias"], None
        if "matrix_x" in w:
            self._matrix = np.concat([w["matrix_x"], w["matrix_p"]], axis=2)

    def __call__(self, logits: Floats) -> Floats:
        """From (n, C) logits to (S, C, n) probabilities."""
        xp, state = namespace(logits), self._state
        log_probs, summary = features(logits, Anchor.stored_in(state))
        x = log_probs - xp.mean(log_probs, axis=1, keepdims=True) - state["class_means"]
        x, log_probs = xp.clip(x / float(state["spread"]), -6, 6).T, log_probs.T
        summary, probs = standardise(summary, state).T, xp.exp(log_probs)

        own = xp.stack([log_probs, probs, x], axis=1)
        units = xp.asarray(self._by_score) @ own[:, :2, :] + xp.asarray(self._by_row) @ summary
        units = units * xp.clip(units + 3, 0, 6)  # six times hardswish
        by_class = xp.asarray(self._by_class) @ xp.concat([units, own], axis=1)

        both = xp.concat([x, probs, summary[-1:, :]])
        outputs = xp.asarray(self._hidden) @ xp.maximum(xp.asarray(self._hidden_input) @ both, 0.0)
        outputs += xp.permute_dims(by_class, (1, 0, 2))
        outputs += self._bias
        if self._matrix is not None:
            outputs += xp.asarray(self._matrix) @ both[:-1, :]
        return softmax(outputs)


def draws(state: Arrays, samples: int) -> Iterator[Draws]:
    """Each draw is followed by its mirror image, which cancels most of the sampling error.

    They come from NumPy's RandomState, whose stream is frozen: a saved model outlives upgrades.
    """
    layout, stream = Weights(len(state["class_means"])), RandomState(int(state["seed"]))
    mean, log_variance = (state[name].astype(np.float64) for name in ("mean", "log_variance"))
    for done in range(0, samples, DRAWS_AT_ONCE):
        noise = stream.standard_normal((DRAWS_AT_ONCE // 2, 1, layout.size)) * [[1], [-1]]
        offsets = noise.reshape(-1, layout.size)[: samples - done] * np.exp(log_variance / 2)
        yield Draws(state, layout.matrices(mean, offsets))
