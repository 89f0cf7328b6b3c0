"""The network of `AnchoredBNN`: temperature scaling, plus corrections that start at zero.

With l a row's log-probabilities, p = exp(l), and x the centred and standardised l:

    logits = (slope + sharpness) l  +  shared(l, p, the row's summary)
             + bias + diagonal_x x + diagonal_p p + matrix_x x + matrix_p p + hidden(x, p)

A random weight is its group's scale times a number whose prior is N(0, 1). The scales are learned
as numbers of the same flat vector, so one optimiser and one divergence serve all.

Saved calibrators rely on that vector's order and on the constants here.
"""

import math
from typing import ClassVar, NamedTuple

import torch
from numpy.random import RandomState
from torch import Generator, Tensor
from torch.nn.functional import hardswish

from calibayes.gvi.posterior import MeanField

_HIDDEN_UNITS = 16
_FEW_CLASSES = 40  # with more, `shared` is narrower, and `hidden` stands in for the matrices
_SUMMARY = 6  # numbers per row, the last of them 1


class Group(NamedTuple):
    """Weights that share a prior scale."""

    shape: tuple[int, int]
    scale: float  # where it starts


def _groups(classes: int) -> dict[str, Group]:
    few = classes <= _FEW_CLASSES
    groups = {
        "hidden_input": Group((_HIDDEN_UNITS, 2 * classes + 1), classes**-0.5),
        "hidden": Group((classes, _HIDDEN_UNITS), 0.3 / classes),
        "shared": Group((1, 16 if few else 8), 0.3),
        "sharpness": Group((1, 1), 0.15),
        "bias": Group((classes, 1), 0.1),
        "diagonal_x": Group((classes, 1), 0.05),
        "diagonal_p": Group((classes, 1), 0.1),
    }
    if few:
        groups["matrix_x"] = Group((classes, classes), 0.5 / classes)
        groups["matrix_p"] = Group((classes, classes), 0.1)
    return groups


class AnchoredNetwork:
    """Takes (C + 6, rows) inputs: l, and under it the row's standardised summary.

    The flat vector holds each group's matrix, row by row, and then the point estimates: `shared`'s
    input layer, and the logarithm of each group's scale over its start. Those have the
    N(0, 1) prior too, which is what keeps a scale sane on few rows.
    """

    together: ClassVar[int] = 16  # even, so that no draw is parted from its mirror image

    def __init__(self, slope: float, class_means: Tensor, spread: float) -> None:
        """`class_means` (C,) and `spread` standardise the centred l. Results have their dtype."""
        self.classes = len(class_means)
        self._slope, self._class_means, self._spread = slope, class_means[:, None], spread
        self._groups = _groups(self.classes)
        self._units = self._groups["shared"].shape[1]
        self._sizes = [math.prod(group.shape) for group in self._groups.values()]
        self._random = sum(self._sizes)
        self._points = [self._units * (2 + _SUMMARY), len(self._groups)]
        self.size, self.width = self._random + sum(self._points), self.classes

        self._starts = class_means.new_tensor([group.scale for group in self._groups.values()])
        self._group_of = torch.repeat_interleave(torch.tensor(self._sizes))
        is_random = torch.arange(self.size) < self._random
        self._mirror = class_means.new_tensor([[1], [-1]]) * is_random

    def start(self, generator: Generator) -> MeanField:
        """A posterior whose mean is temperature scaling: only the input layers are not zero."""
        mean, log_variance = self._starts.new_zeros(2, self.size)
        hidden_input = slice(self._sizes[0])
        for layer in (hidden_input, slice(self._random, -len(self._groups))):
            mean[layer].normal_(generator=generator)
        # A point estimate's variance is unused, and stays at the prior's, where it costs nothing.
        log_variance[: self._random] = -2
        log_variance[hidden_input] = -5
        return MeanField(mean[None], log_variance[None])

    def scales(self, mean: list[float]) -> dict[str, float]:
        """Each group's prior standard deviation, from the posterior's P means."""
        pairs = zip(self._groups.items(), mean[-len(self._groups) :], strict=True)
        return {name: group.scale * math.exp(log_ratio) for (name, group), log_ratio in pairs}

    def slack(self, posterior: MeanField, gradient: MeanField) -> float:
        """How many nats of the objective a natural-gradient step on the random weights would gain.

        It is 0 at an optimum, where a variance is one over its weight's curvature.
        """
        gains = gradient.mean**2 * posterior.log_variance.exp() / 2 + gradient.log_variance**2
        return float(gains[:, : self._random].sum())

    def draw(self, stream: RandomState, count: int) -> Tensor:
        """Each draw is followed by its mirror image, which cancels most of the sampling error."""
        noise = torch.from_numpy(stream.standard_normal((math.ceil(count / 2), 1, self.size)))
        return (noise * self._mirror).flatten(0, 1)[:count]

    def sample_logits(self, posterior: MeanField, inputs: Tensor, generator: Generator) -> Tensor:
        """(1, C, 2, rows) logits under one draw and its mirror image."""
        noise = torch.randn(self.size, generator=generator, dtype=inputs.dtype) * self._mirror
        weights = posterior.mean.addcmul((posterior.log_variance / 2).exp(), noise)
        return self.logits(weights, inputs).transpose(0, 1)[None]

    def logits(self, weights: Tensor, inputs: Tensor) -> Tensor:
        """Run (S, P) draws, which agree in their point estimates; gives (S, C, rows)."""
        log_probs, summary = inputs.contiguous().split_with_sizes([self.classes, _SUMMARY])
        probs = log_probs.exp()
        x = (log_probs - log_probs.mean(dim=0)).sub_(self._class_means).div_(self._spread)
        x.clamp_(-6, 6)  # so that no odd row is extrapolated to

        numbers, points = weights.split_with_sizes([self._random, sum(self._points)], dim=1)
        shared_input, log_scales = points[0].split_with_sizes(self._points)
        numbers = numbers * (self._starts * log_scales.exp()).index_select(0, self._group_of)
        pieces = zip(self._groups.items(), numbers.split_with_sizes(self._sizes, 1), strict=True)
        w = {name: piece.view(-1, *group.shape) for (name, group), piece in pieces}

        # These units are most of the work. As point estimates, they serve all S draws at once.
        of_row = (0.7 * summary)[:, None].expand(-1, self.classes, -1)
        scores = torch.cat([(log_probs / 2 + 1.5)[None], (2.5 * probs)[None], of_row]).flatten(1)
        units = hardswish(shared_input.view(self._units, -1) @ scores)
        shared = (w["shared"].squeeze(1) @ units).view(len(weights), *x.shape)

        logits = (shared + w["bias"]).addcmul_(self._slope + w["sharpness"], log_probs)
        logits.addcmul_(w["diagonal_x"], x).addcmul_(w["diagonal_p"], probs)
        both = torch.cat([x, probs, summary[-1:]]).expand(len(weights), -1, -1)
        logits.baddbmm_(w["hidden"], w["hidden_input"].bmm(both).relu())
        if "matrix_x" in w:
            logits.baddbmm_(torch.cat([w["matrix_x"], w["matrix_p"]], dim=2), both[:, :-1])
        return logits
