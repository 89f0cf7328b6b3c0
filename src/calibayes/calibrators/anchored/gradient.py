"""A Bayesian network's expected loss on a batch, and its gradient by reparameterisation.

A random weight is w = scale * (mean + deviation * noise). With g = dL/dw, summed over the samples,

    dL/d mean = g scale,   dL/d log variance = g scale deviation noise / 2,   dL/d log scale = g w.
"""

import math
from collections.abc import Callable
from functools import reduce
from operator import iadd
from typing import Any

import numpy as np

from calibayes.calibrators.anchored.inputs import TrainingInputs
from calibayes.calibrators.anchored.network import Network
from calibayes.calibrators.anchored.weights import Weights
from calibayes.data.arrays import Array, namespace
from calibayes.gvi.losses import loss_and_gradient_
from calibayes.gvi.posterior import MeanField
from calibayes.gvi.training import TrainingRows

_NUMBERS_AT_ONCE, _MIN_ROWS = 2**15, 64


class MirroredSamples:
    """An estimator of a batch's expected loss, from antithetic pairs of weight samples.

    An instance is a `DataTerm`. All rows share the same samples.
    """

    def __init__(
        self,
        inputs: TrainingInputs,
        layout: Weights,
        pairs: int,
        robustness: float,
        random: np.random.Generator,
        place: Callable[[Any], Array],
    ) -> None:
        """Prepare the loss estimator. The function `place` moves a NumPy array to the device."""
        self._inputs, self._layout, self._pairs = inputs, layout, pairs
        self._robustness, self._random, self._place = robustness, random, place
        starts, groups = layout.starts()
        members = groups == np.arange(len(starts))[:, None]
        self._class_means, self._log_counts, self._starts, self._members = (
            place(each.astype(np.float32))
            for each in (
                inputs.standardiser.class_means,
                np.log(inputs.counts)[:, None],
                starts,
                members,
            )
        )

    def __call__(
        self, posterior: MeanField, batch: TrainingRows, scale: float
    ) -> tuple[Array, MeanField]:
        """Return the batch's expected loss, and `scale` times its gradient by the posterior."""
        xp, layout, random = namespace(posterior.mean), self._layout, self._layout.random
        [mean], [log_variance] = posterior
        noise = self._place(self._random.standard_normal((self._pairs, random), np.float32))
        offsets = xp.exp(log_variance[:random] / 2) * xp.concat([noise, -noise])
        scales = (self._starts * xp.exp(mean[-len(layout.groups) :])) @ self._members
        weights = scales * (mean[:random] + offsets)
        network = Network(
            layout.matrices(weights),
            layout.shared_input(mean),
            self._inputs.standardiser.anchor.slope,
        )

        # On the CPU, the rows go in blocks whose activations fit the cache.
        rows = len(batch.labels)
        numbers = rows * len(self._log_counts) if xp is np else 1
        count = min(math.ceil(numbers / _NUMBERS_AT_ONCE), math.ceil(rows / _MIN_ROWS))
        blocks = (slice(rows * i // count, rows * (i + 1) // count) for i in range(count))
        parts = (self._through(network, batch, block, scale) for block in blocks)
        loss, by_weights, by_shared_input = reduce(lambda a, b: tuple(map(iadd, a, b)), parts)

        by_log_scales = self._members @ xp.sum(by_weights * weights, axis=0)
        by_points = xp.concat([by_shared_input.reshape(-1), by_log_scales])
        by_mean = xp.concat([scales * xp.sum(by_weights, axis=0), by_points])
        by_log_variance = scales * xp.sum(by_weights * offsets, axis=0) / 2
        by_log_variance = xp.concat([by_log_variance, xp.zeros_like(by_points)])
        return loss, MeanField(by_mean[None], by_log_variance[None])

    def _through(
        self, network: Network, batch: TrainingRows, rows: slice, scale: float
    ) -> tuple[Array, ...]:
        """Run a block of rows forward and backward, and return its loss and scaled gradients.

        The gradients are by the random weights and by `shared_input`.
        """
        xp, labels, samples = namespace(batch.inputs), batch.labels[rows], 2 * self._pairs
        inputs = self._inputs.unpack(batch.inputs[rows], self._class_means)
        logits, kept = network.forward(inputs)
        if inputs.columns is not None:
            logits += self._log_counts
        shares = batch.weights[rows] / samples
        losses, by_logits = loss_and_gradient_(logits, labels, scale * shares, self._robustness)

        by_group, by_shared_input = network.backward(inputs, kept, by_logits)
        flat = [by_group[name].reshape(samples, -1) for name in self._layout.groups]
        return (losses @ shares).sum()[None], xp.concat(flat, axis=1), by_shared_input
