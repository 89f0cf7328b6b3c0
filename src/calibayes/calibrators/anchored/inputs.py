"""From logits to what the network takes. Nothing here changes if a constant is added to a row."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from calibayes.calibrators.anchor import Anchor
from calibayes.predictions import Floats, Predictions, is_top, namespace, row_blocks
from calibayes.storage.model_file import Arrays

_NUMBERS_AT_ONCE = 2**16


def features(logits: Floats, anchor: Anchor) -> tuple[Floats, Floats]:
    """The (n, C) log-probabilities after temperature scaling, and an (n, 5) summary of each row."""
    xp = namespace(logits)
    logits = anchor.scaled(logits)
    margin = -xp.max(xp.where(is_top(logits), -xp.inf, logits), axis=1)
    odds = xp.exp(logits)
    confidence = 1 / xp.sum(odds, axis=1)
    log_probs = logits + xp.log(confidence)[:, None]
    entropy = -xp.sum(odds * log_probs, axis=1) * confidence
    summary = margin, confidence, entropy, xp.mean(log_probs, axis=1), xp.std(log_probs, axis=1)
    return log_probs, xp.stack(summary, axis=1)


def standardise(summary: Floats, state: Arrays) -> Floats:
    """(n, 6): the summary, clipped so that no odd row is extrapolated to, and a 1."""
    xp = namespace(summary)
    summary = xp.clip((summary - state["summary_means"]) / state["summary_spreads"], -4, 4)
    with_one: Floats = xp.concat([summary, xp.ones_like(summary[:, :1])], axis=1)
    return with_one


def training_inputs(data: Predictions) -> tuple[NDArray[np.float32], dict[str, NDArray[Any]]]:
    """(n, C + 6) log-probabilities and summaries, and the numbers that made them."""
    anchor, (count, classes) = Anchor.of(data), data.scores.shape
    shares = data.weights / data.weights.sum()
    inputs, summary = np.empty((count, classes + 6), np.float32), np.empty((count, 5))
    class_means = np.zeros(classes)
    for rows in row_blocks(inputs, _NUMBERS_AT_ONCE):
        log_probs, summary[rows] = features(data.take(rows).logits, anchor)
        inputs[rows, :classes] = log_probs
        class_means += shares[rows] @ log_probs

    means, within_classes = shares @ summary, shares @ summary[:, -1] ** 2 - class_means.var()
    state = anchor.arrays() | {
        "class_means": class_means - class_means.mean(),
        "spread": np.array(np.sqrt(max(within_classes, 0)) + 0.1),
        "summary_means": means,
        "summary_spreads": np.sqrt(shares @ (summary - means) ** 2) + 0.01,
    }
    inputs[:, classes:] = standardise(summary, state)
    return inputs, state
