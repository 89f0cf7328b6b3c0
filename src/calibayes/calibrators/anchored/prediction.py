"""Prediction with `AnchoredBNN`'s network, at the posterior mean or averaged over samples."""

from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.random import RandomState
from scipy.special import entr

from calibayes.adapt.top_class import keep_top_class
from calibayes.calibrators.anchored.inputs import MAX_SHORT_ROW, Inputs, Standardiser
from calibayes.calibrators.anchored.network import Network
from calibayes.calibrators.anchored.weights import Weights
from calibayes.calibrators.bayesian import MAX_SAMPLES, AnchoredStep
from calibayes.calibrators.class_sample import MANY_CLASSES
from calibayes.data.arrays import Array, Floats, namespace, row_blocks, softmax
from calibayes.execution.threads import one_blas_thread

SAMPLES_AT_ONCE = 16  # This is even, so that no sample is separated from its mirror image.

_MIN_SCALE = 0.98  # A lower `mean_scale` makes predictions underconfident on held-out rows.
_NUMBERS_AT_ONCE, _MIN_ROWS = 2**14, 32  # The size of a block of logits; half that with samples.


@dataclass(frozen=True, eq=False)
class AnchoredNetwork(AnchoredStep):
    """A Gaussian posterior over the weights of `AnchoredBNN`'s network."""

    standardiser: Standardiser
    mean: Floats  # (P,), in the layout of `Weights`.
    log_variance: Floats  # (P,)
    seed: int
    samples: int
    smoothing: float  # The share of a uniform distribution that is mixed into every prediction.
    #: If this is set, the network at the posterior mean, with its logits multiplied by this factor,
    #: replaces an average over at most 16 samples.
    mean_scale: float | None = None
    has_hidden: bool = True  # A network that was trained on sampled classes has no hidden layer.

    @property
    def takes_all_rows(self) -> bool:  # type: ignore[override]
        """Whether to take all rows at once. With many classes, blocks of rows save much memory."""
        return len(self.standardiser.class_means) <= MANY_CLASSES

    def __call__(self, logits: Floats) -> Floats:
        """Return the calibrated probabilities, at the posterior mean or averaged over samples."""
        # A traced graph has no number of rows that could be divided into blocks.
        if namespace(logits) is not np or (self._uses_mean and len(logits) == 1):
            return self._smoothed(self._in_one_block(logits), logits)
        if not self._uses_mean:
            return self._smoothed(self._average(logits, entropy=False)[0], logits)
        probs = np.empty(logits.shape)
        for rows in _blocks(logits, _NUMBERS_AT_ONCE):
            probs[rows] = self._in_one_block(np.asfortranarray(logits[rows]))
        return self._smoothed(probs, logits)

    def with_epistemic(self, logits: Floats) -> tuple[Floats, Floats]:
        """Return the probabilities, and each row's epistemic uncertainty (mutual information)."""
        average, mean_entropy = self._average(logits, entropy=True)
        epistemic = entr(average).sum(axis=1) - mean_entropy
        return self(logits) if self._uses_mean else self._smoothed(average, logits), epistemic

    def learned_prior(self) -> tuple[float, dict[str, float]]:
        """Return the temperature at the prior's centre, and each weight group's prior scale."""
        anchor = self.standardiser.anchor
        return anchor.temperature / anchor.slope, self._layout.scales(self.mean)

    def is_valid(self, classes: int) -> bool:
        """Check a loaded network's weight shapes, its temperature, and its settings' ranges."""
        shapes = self.mean.shape, self.log_variance.shape, self.standardiser.class_means.shape
        size, scale = (
            Weights(classes, self.has_hidden).size,
            1 if self.mean_scale is None else self.mean_scale,
        )
        is_whole = shapes == ((size,), (size,), (classes,)) and 0 < self.samples <= MAX_SAMPLES
        return is_whole and 0 < scale <= 1 and self.standardiser.anchor.is_valid(classes)

    def best_mean_scale(self, logits: Floats, weights: Floats) -> float:
        """Return the logit scale s with which the mean network best mimics the sample average.

        The scaled network predicts softmax(s z). Here z is the output of the network at the
        posterior mean. An average is slightly less confident than its centre, so s is just under 1.
        One Newton step on the KL divergence gives s = 1 - (E_p z - E_average z) / Var_p z, with
        p = softmax(z).
        """
        blocks = (np.asfortranarray(logits[rows]) for rows in _blocks(logits, _NUMBERS_AT_ONCE))
        outputs = np.vstack([self._at_mean(self.standardiser.inputs(each)) for each in blocks])
        probs, average = softmax(outputs), self._average(logits, entropy=False)[0]
        outputs -= np.vecdot(probs, outputs)[:, None]
        slope, curvature = np.vecdot(average, outputs), np.vecdot(probs, outputs**2)
        return float(np.clip(1 + weights @ slope / (weights @ curvature + 1e-300), _MIN_SCALE, 1))

    @property
    def _uses_mean(self) -> bool:
        return self.mean_scale is not None and self.samples <= SAMPLES_AT_ONCE

    def _smoothed(self, probs: Floats, logits: Floats) -> Floats:
        probs *= 1 - self.smoothing
        probs += self.smoothing / len(self.standardiser.class_means)
        return keep_top_class(probs, logits) if self.preserve_predictions else probs

    def _average(self, logits: Floats, entropy: bool) -> tuple[Floats, Floats]:
        """Average the probabilities and, if asked, their entropies over samples of the weights."""
        total, entropies = np.zeros(logits.shape), np.zeros(len(logits))
        for network in self._networks():
            for rows in _blocks(logits, _NUMBERS_AT_ONCE // 2):
                inputs = self.standardiser.inputs(np.asfortranarray(logits[rows]))
                outputs = network.forward(inputs)[0]
                outputs -= outputs.max(axis=1, keepdims=True)
                odds = np.exp(outputs, out=None if entropy else outputs)
                shares = 1 / odds.sum(axis=1)
                total[rows] += np.einsum("scn,sn->cn", odds, shares).T
                if entropy:
                    mean_output = np.einsum("scn,scn->sn", odds, outputs) * shares
                    entropies[rows] -= (mean_output + np.log(shares)).sum(axis=0)
        total /= self.samples
        return total, entropies / self.samples

    def _in_one_block(self, logits: Array) -> Array:
        xp, inputs = namespace(logits), self.standardiser.inputs(logits)
        if self.mean_scale and self._uses_mean:
            return softmax(self.mean_scale * self._at_mean(inputs))
        each = (some.forward(inputs)[0] for some in self._networks())
        total = sum(xp.sum(softmax(outputs), axis=0) for outputs in each)
        return xp.matrix_transpose(total) / self.samples

    def _at_mean(self, inputs: Inputs) -> Array:
        return self._mean_network.forward(inputs)[0][0, :, :].mT

    def _networks(self) -> Iterable[Network]:
        """Return networks sampled from the posterior. Up to 16 are cached, as sampling is slow."""
        return self._few_networks if self.samples <= SAMPLES_AT_ONCE else self._sample_networks()

    @cached_property
    def _few_networks(self) -> list[Network]:
        return list(self._sample_networks())

    @cached_property
    def _mean_network(self) -> Network:
        return self._network(np.zeros((1, 1)))

    @cached_property
    def _layout(self) -> Weights:
        return Weights(len(self.standardiser.class_means), self.has_hidden)

    def _sample_networks(self) -> Iterator[Network]:
        """Yield networks with weights sampled in antithetic pairs, which lowers sampling error.

        NumPy keeps the stream of `RandomState` fixed, so an upgrade changes no saved model.
        """
        stream, size = RandomState(self.seed), len(self.mean)
        for done in range(0, self.samples, SAMPLES_AT_ONCE):
            noise = stream.standard_normal((SAMPLES_AT_ONCE // 2, 1, size)) * [[1], [-1]]
            yield self._network(noise.reshape(-1, size)[: self.samples - done])

    def _network(self, noise: Floats) -> Network:
        """Return S networks whose weights lie `noise` standard deviations from their means."""
        layout, mean = self._layout, self.mean.astype(np.float64)
        deviations = np.exp(self.log_variance.astype(np.float64) / 2)
        scales = np.repeat(list(layout.scales(mean).values()), layout.sizes)
        weights = layout.matrices((mean + noise * deviations)[:, : layout.random] * scales)
        return Network(weights, layout.shared_input(mean), self.standardiser.anchor.slope)


def _blocks(logits: Floats, numbers: int) -> Iterator[slice]:
    classes = logits.shape[1]
    blocks = row_blocks(logits, 1 if classes > MAX_SHORT_ROW else max(numbers, _MIN_ROWS * classes))
    with one_blas_thread() if len(blocks) > 1 else nullcontext():
        yield from blocks
