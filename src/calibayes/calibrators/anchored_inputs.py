"""From logits to what the anchored network takes.

That is (n, C + 6) numbers: the log-probabilities after temperature scaling, five standardised
numbers that sum up their row, and a 1. None changes when a constant is added to a row's logits.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from calibayes.calibrators.anchor import scaled
from calibayes.files.model_file import Arrays
from calibayes.predictions import Floats, row_blocks

_NUMBERS_AT_ONCE = 2**20
_SUMMARY = slice(-6, -1)


def features(logits: Floats, temperature: float, dtype: type) -> NDArray[Any]:
    """The inputs, before the summary is standardised."""
    inputs: NDArray[Any] = np.ones((len(logits), logits.shape[1] + 6), dtype)
    for rows in row_blocks(logits, _NUMBERS_AT_ONCE):
        block: NDArray[Any] = scaled(logits[rows], temperature).astype(dtype)
        margin = -np.partition(block, -2, axis=1)[:, -2]
        odds = np.exp(block)
        confidence = 1 / odds.sum(axis=1)
        block += np.log(confidence)[:, None]
        entropy = -np.vecdot(odds, block) * confidence
        summary = margin, confidence, entropy, block.mean(axis=1), block.std(axis=1)
        inputs[rows, :-1] = np.column_stack([block, *summary])
    return inputs


def statistics(inputs: NDArray[Any], weights: Floats) -> Arrays:
    """The means and spreads of the fitted rows' `features`. No spread is 0."""
    shares = weights / weights.sum()
    blocks = row_blocks(inputs, _NUMBERS_AT_ONCE)
    means = np.sum([shares[rows] @ inputs[rows] for rows in blocks], axis=0)
    summary = inputs[:, _SUMMARY].astype(np.float64)
    class_means = means[: _SUMMARY.start] - means[: _SUMMARY.start].mean()
    within_classes = shares @ summary[:, -1] ** 2 - class_means.var()
    return {
        "class_means": class_means,
        "spread": np.array(np.sqrt(max(within_classes, 0)) + 0.1),
        "summary_means": means[_SUMMARY],
        "summary_spreads": np.sqrt(shares @ (summary - means[_SUMMARY]) ** 2) + 0.01,
    }


def standardised(inputs: NDArray[Any], state: Arrays) -> NDArray[Any]:
    """Standardise the summary in place. It is clipped, so that no odd row is extrapolated to."""
    summary = (inputs[:, _SUMMARY] - state["summary_means"]) / state["summary_spreads"]
    inputs[:, _SUMMARY] = summary.clip(-4, 4)
    return inputs
