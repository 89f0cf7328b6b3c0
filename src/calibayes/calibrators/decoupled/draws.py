"""The decoupled network in the array API, for export: `gvi/prediction.py` without torch."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from calibayes.data.arrays import Floats, namespace, softmax
from calibayes.errors import InputError
from calibayes.storage.model_file import Arrays

Layers = list[tuple[Floats, Floats]]  # (S, outputs, inputs) weights and (S, outputs, 1) biases

_DRAWS_AT_ONCE = 32  # a graph's memory per row grows with this, and its nodes with the inverse
_MOST_NUMBERS = 2**26


def draws(state: Arrays, samples: int) -> Iterator[Layers]:
    mean, log_variance = (state[name].astype(np.float64) for name in ("mean", "log_variance"))
    if samples * mean.size > _MOST_NUMBERS:
        raise InputError(
            f"An exported file holds every draw of the weights, and {samples:,} draws are too "
            f"many. Set the calibrator's `samples` to at most {_MOST_NUMBERS // mean.size:,}."
        )
    stream, widths = np.random.RandomState(int(state["seed"])), state["widths"].tolist()
    shapes = [(rows, each) for columns, rows in pairwise(widths) for each in (columns, 1)]
    ends = np.cumsum([rows * columns for rows, columns in shapes])
    for done in range(0, samples, _DRAWS_AT_ONCE):
        noise = stream.standard_normal((min(_DRAWS_AT_ONCE, samples - done), mean.size))
        pieces = np.split(mean + np.exp(log_variance / 2) * noise, ends[:-1], axis=1)
        views = [piece.reshape(-1, *shape) for piece, shape in zip(pieces, shapes, strict=True)]
        yield list(zip(views[::2], views[1::2], strict=True))


def sum_over_draws(layers: Layers, logits: Floats) -> Floats:
    """From (n, C) logits to the (C, n) sum of the draws' probabilities."""
    xp, values = namespace(logits), logits.T
    for depth, (weight, bias) in enumerate(layers):
        values = xp.asarray(weight) @ (xp.maximum(values, 0.0) if depth else values) + bias
    total: Floats = xp.sum(softmax(values), axis=0)
    return total
