"""Predicting: at the posterior's mean, or as an average over draws."""

from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from functools import cached_property

import numpy as np
from numpy.random import RandomState

from calibayes.calibrators.anchor import Anchor
from calibayes.calibrators.anchored.inputs import Inputs, features, standardise
from calibayes.calibrators.anchored.network import Network
from calibayes.calibrators.anchored.weights import Weights
from calibayes.data.arrays import Floats, namespace, row_blocks, softmax
from calibayes.execution.threads import one_blas_thread
from calibayes.storage.model_file import Arrays

#: In the state of a fit whose mean network stands in for the average: the factor for its logits.
MEAN_SCALE = "mean_scale"

_DRAWS_AT_ONCE = 16  # even, so that no draw is parted from its mirror image
_LEAST_SCALE = 0.98  # a softer average was too unsure on held-out rows
_NUMBERS_AT_ONCE, _FEWEST_ROWS = 2**14, 32  # of a block's logits; half as many with draws


class Predictor:
    """Drawing the weights takes longer than predicting a row, so it keeps up to 16 draws."""

    def __init__(self, state: Arrays, samples: int) -> None:
        self.state, self.samples, self._anchor = state, samples, Anchor.stored_in(state)
        self.is_at_mean = MEAN_SCALE in state and samples <= _DRAWS_AT_ONCE

    def probabilities(self, logits: Floats) -> Floats:
        """From (n, C) logits to (n, C) probabilities."""
        if namespace(logits) is not np:  # a graph has no number of rows to divide
            return self._in_one_block(logits)
        if not self.is_at_mean:
            return self.average(logits, entropy=False)[0]
        if len(logits) == 1:
            return self._in_one_block(logits)
        probs = np.empty(logits.shape)
        for rows in _blocks(logits, _NUMBERS_AT_ONCE):
            probs[rows] = self._in_one_block(np.asfortranarray(logits[rows]))
        return probs

    def average(self, logits: Floats, entropy: bool) -> tuple[Floats, Floats]:
        """The mean over the draws of the probabilities and, if asked, of their (n,) entropy."""
        total, entropies = np.zeros(logits.shape), np.zeros(len(logits))
        for network in self._draws():
            for rows in _blocks(logits, _NUMBERS_AT_ONCE // 2):
                outputs = network.forward(self._inputs(np.asfortranarray(logits[rows])))[0]
                outputs -= outputs.max(axis=0)
                odds = np.exp(outputs, out=None if entropy else outputs)
                shares = 1 / odds.sum(axis=0)
                total[rows] += np.einsum("csn,sn->cn", odds, shares).T
                if entropy:
                    mean_output = np.einsum("csn,csn->sn", odds, outputs) * shares
                    entropies[rows] -= (mean_output + np.log(shares)).sum(axis=0)
        total /= self.samples
        return total, entropies / self.samples

    def mean_scale(self, logits: Floats, weights: Floats) -> float:
        """The s for which softmax(s z), with z the mean network's logits, is nearest the average.

        An average is a little less sure than its centre, so s is just under 1. One Newton step on
        their KL divergence finds it: 1 - (E_p z - E_average z) / Var_p z, with p = softmax(z).
        """
        outputs = self._at_mean(self._inputs(np.asfortranarray(logits)))
        probs, average = softmax(outputs), self.average(logits, entropy=False)[0]
        outputs -= np.vecdot(probs, outputs)[:, None]
        slope, curvature = np.vecdot(average, outputs), np.vecdot(probs, outputs**2)
        return float(np.clip(1 + weights @ slope / (weights @ curvature + 1e-300), _LEAST_SCALE, 1))

    def _in_one_block(self, logits: Floats) -> Floats:
        xp, inputs = namespace(logits), self._inputs(logits)
        if self.is_at_mean:
            return softmax(float(self.state[MEAN_SCALE]) * self._at_mean(inputs))
        each = (xp.permute_dims(some.forward(inputs)[0], (1, 0, 2)) for some in self._draws())
        total = sum(xp.sum(softmax(outputs), axis=0) for outputs in each)
        mean: Floats = xp.matrix_transpose(total) / self.samples
        return mean

    def _at_mean(self, inputs: Inputs) -> Floats:
        logits = self._mean.forward(inputs)[0][:, 0, :]
        by_row: Floats = namespace(logits).matrix_transpose(logits)
        return by_row

    def _inputs(self, logits: Floats) -> Inputs:
        means, spread = self.state["class_means"], float(self.state["spread"])
        log_probs, summary = features(logits, self._anchor, len(means))
        return Inputs.of(log_probs, standardise(summary, self.state), means[:, None], spread)

    def _draws(self) -> Iterable[Network]:
        return self._few if self.samples <= _DRAWS_AT_ONCE else _draws(self.state, self.samples)

    @cached_property
    def _few(self) -> list[Network]:
        return list(_draws(self.state, self.samples))

    @cached_property
    def _mean(self) -> Network:
        return _network(self.state, np.zeros((1, 1)))


def _blocks(logits: Floats, numbers: int) -> Iterator[slice]:
    blocks = row_blocks(logits, max(numbers, _FEWEST_ROWS * logits.shape[1]))
    with one_blas_thread() if len(blocks) > 1 else nullcontext():
        yield from blocks


def _draws(state: Arrays, samples: int) -> Iterator[Network]:
    """Each draw is followed by its mirror image, which cancels most of the sampling error.

    They come from NumPy's RandomState, whose stream is frozen: a saved model outlives upgrades.
    """
    stream, size = RandomState(int(state["seed"])), len(state["mean"])
    for done in range(0, samples, _DRAWS_AT_ONCE):
        noise = stream.standard_normal((_DRAWS_AT_ONCE // 2, 1, size)) * [[1], [-1]]
        yield _network(state, noise.reshape(-1, size)[: samples - done])


def _network(state: Arrays, noise: Floats) -> Network:
    """At (S, P) deviations from the posterior's mean."""
    layout = Weights(len(state["class_means"]))
    mean, log_variance = (state[name].astype(np.float64) for name in ("mean", "log_variance"))
    scales = np.repeat(list(layout.scales(mean).values()), layout.sizes)
    weights = (mean + noise * np.exp(log_variance / 2))[:, : layout.random] * scales
    return Network(layout.matrices(weights), layout.shared_input(mean), float(state["slope"]))
