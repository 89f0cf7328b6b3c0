"""Prediction with `DecoupledBNN`, which averages the softmax over K samples of the weights."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr

from calibayes.calibrators.bayesian import MAX_SAMPLES, BayesianStep
from calibayes.calibrators.decoupled.costs import weight_count
from calibayes.data.arrays import Array, Floats, Indices, namespace, softmax
from calibayes.errors import InputError
from calibayes.extras import require_torch

_SAMPLES_FOR_A_MEAN = 32
_SAMPLES_AT_ONCE = 32  # A larger number gives a graph fewer nodes, but more memory per row.
_MAX_EXPORTED_NUMBERS = 2**26


@dataclass(frozen=True, eq=False)
class DecoupledNetwork(BayesianStep):
    """A Gaussian posterior over the weights of a ReLU network from logits to logits."""

    widths: Indices  # The width of every layer, including the input and the output.
    mean: Floats  # (P,)
    log_variance: Floats  # (P,)
    seed: int
    samples: int

    def __call__(self, logits: Array) -> Array:
        """Return calibrated probabilities, computed in torch unless an export is being traced."""
        if namespace(logits) is np:
            return next(self.running_average(logits, [self.samples]))[0]
        total = sum(_sum_over_samples(layers, logits) for layers in self._sampled_layers())
        return namespace(logits).matrix_transpose(total) / self.samples

    def approximate(self, logits: Floats) -> Floats:
        """Return approximate probabilities, averaged over at most 32 weight samples in float32."""
        samples = min(self.samples, _SAMPLES_FOR_A_MEAN)
        return next(self.running_average(logits.astype(np.float32), [samples]))[0]

    def with_epistemic(self, logits: Floats) -> tuple[Floats, Floats]:
        """Return the probabilities, and each row's epistemic uncertainty (mutual information)."""
        probs, mean_entropy = next(self.running_average(logits, [self.samples], entropy=True))
        return probs, entr(probs).sum(axis=1) - mean_entropy

    def is_valid(self, classes: int) -> bool:
        """Check that the weights match the layer widths, with one input and output per class."""
        widths = self.widths.tolist()
        is_whole = self.mean.shape == self.log_variance.shape == (weight_count(widths),)
        has_ends = widths[0] == widths[-1] == classes and min(widths) > 0
        return is_whole and has_ends and 0 < self.samples <= MAX_SAMPLES

    def running_average(
        self,
        logits: NDArray[Any],
        counts: Sequence[int],
        entropy: bool = False,
        device: str = "cpu",
    ) -> Iterator[tuple[Floats, Floats]]:
        """Yield the probabilities and entropy, averaged over each number of weight samples."""
        require_torch("DecoupledBNN")
        import torch

        from calibayes.gvi.network import ReluNetwork
        from calibayes.gvi.posterior import MeanField
        from calibayes.gvi.prediction import running_average

        rows = torch.from_numpy(np.require(logits, requirements=["C", "W"])).to(device)
        posterior = MeanField(*(rows.new_tensor(x)[None] for x in (self.mean, self.log_variance)))
        network = ReluNetwork(tuple(self.widths.tolist()))
        averages = running_average(network, posterior, rows, counts, self.seed, entropy=entropy)
        return ((each.probs.cpu().numpy(), each.entropy.cpu().numpy()) for each in averages)

    def _sampled_layers(self) -> Iterator[list[tuple[Floats, Floats]]]:
        """Yield batches of S sampled networks, as each layer's weights and biases.

        The weights are (S, outputs, inputs), and the biases (S, outputs, 1).
        """
        mean, log_variance = self.mean.astype(np.float64), self.log_variance.astype(np.float64)
        if self.samples * mean.size > _MAX_EXPORTED_NUMBERS:
            raise InputError(
                f"An export holds every sample of the weights, and {self.samples:,} samples are "
                f"too many. Set `samples` to at most {_MAX_EXPORTED_NUMBERS // mean.size:,}."
            )
        stream, widths = np.random.RandomState(self.seed), self.widths.tolist()
        shapes = [(rows, each) for columns, rows in pairwise(widths) for each in (columns, 1)]
        ends = np.cumsum([rows * columns for rows, columns in shapes])
        for done in range(0, self.samples, _SAMPLES_AT_ONCE):
            noise = stream.standard_normal((min(_SAMPLES_AT_ONCE, self.samples - done), mean.size))
            pieces = np.split(mean + np.exp(log_variance / 2) * noise, ends[:-1], axis=1)
            views = [piece.reshape(-1, *shape) for piece, shape in zip(pieces, shapes, strict=True)]
            yield list(zip(views[::2], views[1::2], strict=True))


def _sum_over_samples(layers: Sequence[tuple[Floats, Floats]], logits: Floats) -> Array:
    """Return the (C, n) sum of the sampled networks' probabilities for (n, C) logits."""
    xp, values = namespace(logits), logits.T
    for depth, (weight, bias) in enumerate(layers):
        values = xp.asarray(weight) @ (xp.maximum(values, 0.0) if depth else values) + bias
    return xp.sum(softmax(values), axis=0)
