"""Prediction with a Bayesian network: the softmax, averaged over K samples of the weights."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from calibayes.execution.devices import to_device
from calibayes.execution.progress import Progress
from calibayes.gvi.network import ReluNetwork
from calibayes.gvi.posterior import MeanField

_ROWS_AT_ONCE = 1024
_NUMBERS_AT_ONCE = 2**19  # limits the size of a block's activations and sampled weights


class Average(NamedTuple):
    """Each row's probabilities and entropy, averaged over samples of a network's weights."""

    probs: Tensor  # (rows, classes)
    entropy: Tensor  # (rows,), the mean entropy over the samples; zero unless it was requested


def running_average(
    network: ReluNetwork,
    posterior: MeanField,
    inputs: Tensor,
    samples: Sequence[int],
    seed: int,
    *,
    entropy: bool = False,
) -> Iterator[Average]:
    """Yield one model's predictions averaged over K weight samples, for each K in `samples`.

    `samples` must be ascending, and `inputs` has the shape (rows, features). The results are in
    float64. One pass serves every K, and memory use does not grow with K.

    The k-th sample depends only on `seed`, so a row gets the same prediction in any batch. Samples
    come from NumPy's RandomState, whose sequence never changes, so a saved model gives the same
    predictions after a library upgrade.
    """
    stream = np.random.RandomState(seed)
    total = inputs.new_zeros((network.widths[-1] + 1, len(inputs)), dtype=torch.float64)
    blocks = [block.T.contiguous() for block in inputs.split(_ROWS_AT_ONCE)]
    per_draw = max(network.size, max(network.widths) * blocks[0].shape[1])
    draws_at_once = max(1, _NUMBERS_AT_ONCE // per_draw)

    progress = Progress("Predicting: weight sample", samples[-1])
    drawn = 0
    for stop in samples:
        while drawn < stop:
            draws = min(draws_at_once, stop - drawn)
            noise = torch.from_numpy(stream.standard_normal((draws, network.size)))
            weights = posterior.sample(to_device(noise.to(inputs.dtype), inputs.device))[0]
            for block, sums in zip(blocks, total.split(_ROWS_AT_ONCE, dim=1), strict=True):
                probs = network.logits(weights, block).softmax(dim=1)
                sums[:-1] += probs.sum(dim=0)
                if entropy:
                    sums[-1] += torch.special.entr(probs).sum(dim=(0, 1))
            drawn += draws
            progress.update(drawn)
        yield Average((total[:-1] / total[:-1].sum(dim=0)).T.contiguous(), total[-1] / drawn)
