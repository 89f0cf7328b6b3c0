"""Prediction: the softmax averaged over K draws of the weights."""

from collections.abc import Iterator, Sequence
from typing import ClassVar, NamedTuple, Protocol

import torch
from numpy.random import RandomState
from torch import Tensor

from calibayes._progress import Progress
from calibayes.gvi.posterior import MeanField

_ROWS_AT_ONCE = 1024
_NUMBERS_AT_ONCE = 2**19  # in a block's widest activation, or in its weights


class Model(Protocol):
    """What prediction needs of a network."""

    #: Draws that share work, and so run in one call however wide the network is.
    together: ClassVar[int]

    @property
    def size(self) -> int:
        """P, the number of weights."""

    @property
    def classes(self) -> int: ...

    @property
    def width(self) -> int:
        """The most numbers that one row has in any layer, per draw."""

    def draw(self, stream: RandomState, count: int) -> Tensor:
        """The (count, P) noise of the next draws."""

    def logits(self, weights: Tensor, inputs: Tensor) -> Tensor:
        """Run (S, P) weights on (features, rows); gives (S, classes, rows)."""


class Average(NamedTuple):
    probs: Tensor  # (rows, classes)
    entropy: Tensor  # (rows,), the mean of each draw's own; zero unless it was asked for


def running_average(
    network: Model,
    posterior: MeanField,
    inputs: Tensor,
    samples: Sequence[int],
    seed: int,
    *,
    entropy: bool = False,
) -> Iterator[Average]:
    """For each K in the ascending `samples`, one model's average over the first K draws.

    `inputs` is (rows, features), and results are in float64. One pass serves every K, and memory
    does not grow with K.

    The k-th draw depends on `seed` alone, so a row gets the same answer in any batch. It comes
    from NumPy's RandomState, whose stream is frozen: a saved model outlives library upgrades.
    """
    stream = RandomState(seed)
    total = inputs.new_zeros((network.classes + 1, len(inputs)), dtype=torch.float64)
    width = network.width * network.together
    rows_at_once = int(max(1, min(_ROWS_AT_ONCE, _NUMBERS_AT_ONCE // width)))
    blocks = [block.T.contiguous() for block in inputs.split(rows_at_once)]
    per_draw = max(network.size, network.width * blocks[0].shape[1])
    draws_at_once = network.together * max(1, _NUMBERS_AT_ONCE // per_draw // network.together)

    progress = Progress("Predicting: draw", samples[-1])
    drawn = 0
    for stop in samples:
        while drawn < stop:
            draws = min(draws_at_once, stop - drawn)
            weights = posterior.sample(network.draw(stream, draws).to(inputs))[0]
            for block, sums in zip(blocks, total.split(rows_at_once, dim=1), strict=True):
                probs = network.logits(weights, block).softmax(dim=1)
                sums[:-1] += probs.sum(dim=0)
                if entropy:
                    sums[-1] += torch.special.entr(probs).sum(dim=(0, 1))
            drawn += draws
            progress.update(drawn)
        yield Average((total[:-1] / total[:-1].sum(dim=0)).T.contiguous(), total[-1] / drawn)
