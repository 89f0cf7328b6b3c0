"""The layout of `AnchoredBNN`'s flat weight vector. Saved models depend on these constants.

The vector holds each group's matrix, row by row, and then the point estimates: the input layer of
`shared`, and the logarithm of each group's scale divided by its initial scale. A random weight is
its entry times its group's scale. Every entry has the prior N(0, 1), so one optimiser and one
divergence serve all entries.
"""

import math
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from calibayes.data.arrays import Array, Floats, Indices

SUMMARY = 6  # The length of a row's summary, whose last entry is always 1.
_HIDDEN_UNITS = 16
FEW_CLASSES = 40  # With more classes, `shared` is narrower and `hidden` replaces the matrices.


class Group(NamedTuple):
    """A group of network weights that share one prior standard deviation."""

    shape: tuple[int, int]
    scale: float  # The initial prior standard deviation.


class Weights:
    """The groups of `AnchoredBNN`'s weights, and their positions in one flat vector."""

    def __init__(self, classes: int, has_hidden: bool = True) -> None:
        few = classes <= FEW_CLASSES
        self.units = 16 if few else 8  # The width of `shared`.
        hidden = {
            "hidden_input": Group((_HIDDEN_UNITS, 2 * classes + 1), classes**-0.5),
            "hidden": Group((classes, _HIDDEN_UNITS), 0.3 / classes),
        }
        self.groups = (hidden if has_hidden else {}) | {
            "shared": Group((1, self.units), 0.3),
            "sharpness": Group((1, 1), 0.15),
            "bias": Group((classes, 1), 0.1),
            "diagonal_x": Group((classes, 1), 0.05),
            "diagonal_p": Group((classes, 1), 0.1),
        }
        if few:
            self.groups["matrix_x"] = Group((classes, classes), 0.5 / classes)
            self.groups["matrix_p"] = Group((classes, classes), 0.1)
        self.sizes = [math.prod(group.shape) for group in self.groups.values()]
        self.points = [self.units * (2 + SUMMARY), len(self.groups)]
        self.random = sum(self.sizes)
        self.size = self.random + sum(self.points)
        ends = pairwise(accumulate(self.sizes, initial=0))
        self.places = {name: slice(*each) for name, each in zip(self.groups, ends, strict=True)}

    def scales(self, mean: Floats) -> dict[str, float]:
        """Return each weight group's prior standard deviation, given the (P,) posterior mean."""
        pairs = zip(self.groups.items(), mean[-len(self.groups) :].tolist(), strict=True)
        return {name: group.scale * math.exp(log_ratio) for (name, group), log_ratio in pairs}

    def starts(self) -> tuple[Floats, Indices]:
        """Return each weight group's initial prior scale, and the group of each random weight."""
        scales = np.array([group.scale for group in self.groups.values()])
        return scales, np.repeat(np.arange(len(scales)), self.sizes)

    def matrices(self, weights: Array) -> dict[str, Array]:
        """Split S flat samples of the weights into views of each weight group's matrices."""
        return {
            name: weights[:, self.places[name]].reshape(-1, *group.shape)
            for name, group in self.groups.items()
        }

    def shared_input(self, mean: Array) -> Array:
        """Return the input weights of the subnetwork that all classes share, from the posterior.

        The result is a (units, 2 + SUMMARY) view of the posterior mean.
        """
        return mean[self.random : -len(self.groups)].reshape(self.units, -1)
