"""The input features of `AnchoredBNN`'s network, which ignore a constant added to a row's logits.

Rows are the last axis, because with few classes no other axis is long enough to vectorise along.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from calibayes.calibrators.anchor import Anchor
from calibayes.calibrators.anchored.weights import SUMMARY
from calibayes.data.arrays import Array, Floats, namespace, row_blocks
from calibayes.data.rows import Rows
from calibayes.storage.tree import Stored

_NUMBERS_AT_ONCE = 2**16
_TOP_CLASS_PENALTY = 100  # Subtracting this puts the top class below every scaled logit.


class Inputs(NamedTuple):
    """The input features of `AnchoredBNN`'s network for a batch of rows."""

    own: Array  # (C, 4, n): each class's log-probability, its probability, its x, and a 1.
    both: Array  # (2C + 1, n): every x, every probability, and a 1.
    summary: Array  # (6, n): the standardised summary of each row, and a 1.

    @classmethod
    def of(cls, log_probs: Array, summary: Array, class_means: Array, spread: float) -> Self:
        """Build the network's input features from (C, n) log-probabilities and row statistics.

        `class_means` has the shape (C, 1).
        """
        xp = namespace(log_probs)
        x = log_probs - xp.sum(log_probs, axis=0) / len(class_means)
        x -= class_means
        x /= spread
        x, probs = xp.clip(x, -6.0, 6.0), xp.exp(log_probs)  # The clip prevents extrapolation.
        own = [each[:, None, :] for each in (log_probs, probs, x, xp.ones_like(x))]
        return cls(xp.concat(own, axis=1), xp.concat([x, probs, summary[-1:, :]]), summary)


@dataclass(frozen=True, eq=False)
class Standardiser(Stored):
    """The fitted temperature scaling, means and spreads that standardise the network's inputs."""

    anchor: Anchor
    class_means: Floats  # (C,)
    spread: float
    summary_means: Floats  # (5,)
    summary_spreads: Floats  # (5,)

    def inputs(self, logits: Floats) -> Inputs:
        """Return the network's inputs for (n, C) logits."""
        log_probs, summary = _features(logits, self.anchor, len(self.class_means))
        return Inputs.of(log_probs, self.summary(summary), self.class_means[:, None], self.spread)

    def summary(self, raw: Array) -> Array:
        """Standardise and clip (5, n) row statistics, and append a constant 1 for the bias."""
        xp, centred = namespace(raw), raw - self.summary_means[:, None]
        clipped = xp.clip(centred / self.summary_spreads[:, None], -4.0, 4.0)
        return xp.concat([clipped, xp.ones_like(clipped[:1, :])])


def _features(logits: Floats, anchor: Anchor, classes: int) -> tuple[Floats, Floats]:
    """Return the (C, n) temperature-scaled log-probabilities, and a (5, n) summary of each row.

    The summary is the margin, confidence and entropy, and the log-probabilities' mean and spread.
    """
    xp = namespace(logits)
    scaled = anchor(logits).mT
    odds, ones = xp.exp(scaled), xp.asarray(np.ones(classes))  # A product is the quickest sum.
    is_top = xp.floor(odds)
    second = xp.max(scaled - _TOP_CLASS_PENALTY * is_top, axis=0)
    margin = xp.where(ones @ is_top == 1, -second, 0.0)
    total, mean = ones @ odds, ones @ scaled / classes
    log_total = xp.log(total)
    entropy = log_total - ones @ (odds * scaled) / total
    spread = xp.sqrt(ones @ xp.square(scaled - mean) / classes)
    summary = margin, 1 / total, entropy, mean - log_total, spread
    return scaled - log_total, xp.concat([each[None, :] for each in summary])


def training_inputs(data: Rows) -> tuple[NDArray[np.float32], Standardiser]:
    """Return `AnchoredBNN`'s input features for the training rows, and the fitted standardiser.

    Each row has C log-probabilities and 6 summary values.
    """
    anchor, (count, classes) = Anchor.of(data), data.scores.shape
    shares = data.weights / data.weights.sum()
    inputs, summary = np.empty((count, classes + SUMMARY), np.float32), np.empty((5, count))
    class_means = np.zeros(classes)
    for rows in row_blocks(inputs, _NUMBERS_AT_ONCE):
        logits = np.asfortranarray(data.take(rows).logits)
        log_probs, summary[:, rows] = _features(logits, anchor, classes)
        inputs[rows, :classes] = log_probs.T
        class_means += log_probs @ shares[rows]

    means, within_classes = summary @ shares, summary[-1] ** 2 @ shares - class_means.var()
    spread = float(np.sqrt(max(within_classes, 0)) + 0.1)
    spreads = np.sqrt((summary - means[:, None]) ** 2 @ shares) + 0.01
    standardiser = Standardiser(anchor, class_means - class_means.mean(), spread, means, spreads)
    inputs[:, classes:] = standardiser.summary(summary).T
    return inputs, standardiser
