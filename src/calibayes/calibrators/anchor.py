"""Temperature scaling, as the centre of a prior or a penalty."""

from typing import NamedTuple, Self

import numpy as np

from calibayes.calibrators.temperature import best_temperature
from calibayes.predictions import Floats, Predictions, namespace

_LOWEST_LOGIT = -30.0  # below a row's largest; a masked class would swamp every mean
_LEAST_SPREAD = 0.5
_ROWS_FOR_THE_SPREAD = 1000


class Anchor(NamedTuple):
    """Temperature scaling in two parts: softmax(slope * logits / temperature).

    The slope is usually 1. But where the classes are so biased that the best temperature flattens
    the logits, they still carry information, and a model that is to use it needs them at a
    workable scale. Then `temperature` stops there, and the slope does the rest.
    """

    temperature: float
    slope: float

    @classmethod
    def of(cls, data: Predictions) -> Self:
        best = best_temperature(data)
        few = data.take(np.arange(0, len(data), len(data) // _ROWS_FOR_THE_SPREAD + 1))
        logits = scaled(few.logits, best)
        logits -= logits.mean(axis=1, keepdims=True)
        spread = np.sqrt(logits.var(axis=0).mean())
        varies = spread > 1e-6 * np.abs(logits).max()
        slope = min(1.0, float(spread) / _LEAST_SPREAD) if varies else 1.0
        return cls(best * slope, slope)


def scaled(logits: Floats, temperature: float) -> Floats:
    """(n, C) logits over the temperature, from -30 to 0."""
    xp = namespace(logits)
    below_top = (logits - xp.max(logits, axis=1, keepdims=True)) / temperature
    floored: Floats = xp.maximum(below_top, _LOWEST_LOGIT)
    return floored
