"""From logits to what the network takes. Nothing here changes if a constant is added to a row.

The rows are the last axis, since with few classes no other is long enough to vectorise along.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from calibayes.calibrators.anchor import Anchor
from calibayes.calibrators.anchored.weights import SUMMARY
from calibayes.data.arrays import Array, Floats, namespace, row_blocks
from calibayes.data.rows import Rows
from calibayes.storage.model_file import Arrays

_NUMBERS_AT_ONCE = 2**16
_OUT_OF_THE_WAY = 100  # further down than any scaled logit


class Inputs(NamedTuple):
    own: Array  # (C, 4, n): each class's log-probability, probability, x and a 1
    both: Array  # (2C + 1, n): every x, every probability and a 1
    summary: Array  # (6, n)

    @classmethod
    def of(cls, log_probs: Array, summary: Array, class_means: Array, spread: float) -> Self:
        """From (C, n) log-probabilities, their standardised summary, and (C, 1) means."""
        xp = namespace(log_probs)
        x = log_probs - xp.sum(log_probs, axis=0) / len(class_means)
        x -= class_means
        x /= spread
        x, probs = xp.clip(x, -6.0, 6.0), xp.exp(log_probs)  # no odd row is extrapolated to
        own = [each[:, None, :] for each in (log_probs, probs, x, xp.ones_like(x))]
        return cls(xp.concat(own, axis=1), xp.concat([x, probs, summary[-1:, :]]), summary)


def features(logits: Floats, anchor: Anchor, classes: int) -> tuple[Floats, Floats]:
    """From (n, C) logits to (C, n) log-probabilities under the anchor, and a (5, n) summary.

    That is each row's margin, confidence and entropy, and its log-probabilities' mean and spread.
    """
    xp = namespace(logits)
    scaled = xp.matrix_transpose(anchor.scaled(logits))
    odds, ones = xp.exp(scaled), xp.asarray(np.ones(classes))  # a product is the quickest sum
    is_top = xp.floor(odds)
    second = xp.max(scaled - _OUT_OF_THE_WAY * is_top, axis=0)
    margin = xp.where(ones @ is_top == 1, -second, 0.0)
    total, mean = ones @ odds, ones @ scaled / classes
    log_total = xp.log(total)
    entropy = log_total - ones @ (odds * scaled) / total
    spread = xp.sqrt(ones @ xp.square(scaled - mean) / classes)
    summary = margin, 1 / total, entropy, mean - log_total, spread
    return scaled - log_total, xp.concat([each[None, :] for each in summary])


def standardise(summary: Floats, state: Arrays) -> Floats:
    """(6, n): the summary, clipped so that no odd row is extrapolated to, and a 1."""
    xp, means, spreads = namespace(summary), state["summary_means"], state["summary_spreads"]
    summary = xp.clip((summary - means[:, None]) / spreads[:, None], -4.0, 4.0)
    with_one: Floats = xp.concat([summary, xp.ones_like(summary[:1, :])])
    return with_one


def training_inputs(data: Rows) -> tuple[NDArray[np.float32], dict[str, NDArray[Any]]]:
    """(n, C + 6) log-probabilities and summaries, and the numbers that made them."""
    anchor, (count, classes) = Anchor.of(data), data.scores.shape
    shares = data.weights / data.weights.sum()
    inputs, summary = np.empty((count, classes + SUMMARY), np.float32), np.empty((5, count))
    class_means = np.zeros(classes)
    for rows in row_blocks(inputs, _NUMBERS_AT_ONCE):
        logits = np.asfortranarray(data.take(rows).logits)
        log_probs, summary[:, rows] = features(logits, anchor, classes)
        inputs[rows, :classes] = log_probs.T
        class_means += log_probs @ shares[rows]

    means, within_classes = summary @ shares, summary[-1] ** 2 @ shares - class_means.var()
    state = anchor.arrays() | {
        "class_means": class_means - class_means.mean(),
        "spread": np.array(np.sqrt(max(within_classes, 0)) + 0.1),
        "summary_means": means,
        "summary_spreads": np.sqrt((summary - means[:, None]) ** 2 @ shares) + 0.01,
    }
    inputs[:, classes:] = standardise(summary, state).T
    return inputs, state
