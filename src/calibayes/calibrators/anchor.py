"""Temperature scaling, as the centre of a prior or a penalty."""

import math
import warnings
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from calibayes.calibrators.temperature import best_temperature
from calibayes.predictions import Floats, Predictions, namespace, softmax
from calibayes.storage.model_file import Arrays

_LOWEST_LOGIT = -30.0  # below a row's largest; a masked class would swamp every mean
_LEAST_SPREAD = 0.5
_NUMBERS_IN_A_SAMPLE = 100_000
_WORST_ROWS = 20
_KNEES = 8.0 ** np.arange(-2, 2)  # times the usual margin
_LEAST_GAIN = 0.1
_LEAST_NATS = 4


class Anchor(NamedTuple):
    """Temperature scaling, made safe for odd logits: softmax(slope * scaled(logits)).

    The slope is usually 1. But where the classes are so biased that the best temperature flattens
    the logits, they still carry information, and a model that is to use it needs them at a
    workable scale. Then `temperature` stops there, and the slope does the rest.

    The knee is usually infinite. But a few true classes that lie absurdly far below the top, as
    with naive Bayes or exact zeros, would set the temperature alone. Then each distance d below
    the top first becomes knee * log(1 + d / knee).
    """

    temperature: float
    slope: float = 1.0
    knee: float = math.inf

    @classmethod
    def of(cls, data: Predictions) -> Self:
        few = _sample(data)
        knee = _best_knee(few)
        best = best_temperature(_compress_distances(data, knee))
        logits = cls(best, knee=knee).scaled(few.logits)
        logits -= logits.mean(axis=1, keepdims=True)
        spread = np.sqrt(logits.var(axis=0).mean())
        varies = spread > 1e-6 * np.abs(logits).max()
        slope = min(1.0, float(spread) / _LEAST_SPREAD) if varies else 1.0
        return cls(best * slope, slope, knee)

    @classmethod
    def stored_in(cls, state: Arrays) -> Self:
        return cls(*(float(state[name]) for name in cls._fields))

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {name: np.array(value) for name, value in self._asdict().items()}

    def scaled(self, logits: Floats) -> Floats:
        """(n, C) logits over the temperature, from -30 to 0."""
        scaled = _below_top(logits, self.knee) / self.temperature
        floored: Floats = namespace(logits).maximum(scaled, _LOWEST_LOGIT)
        return floored


def _below_top(logits: Floats, knee: float) -> Floats:
    xp = namespace(logits)
    below: Floats = logits - xp.max(logits, axis=1, keepdims=True)
    return below if knee == math.inf else -knee * xp.log(1 - below / knee)


def _compress_distances(data: Predictions, knee: float) -> Predictions:
    if knee == math.inf:
        return data
    return replace(data, scores=_below_top(data.logits, knee), kind="logits")


def _sample(data: Predictions) -> Predictions:
    """Some rows that stand for all, and with them those whose label lies furthest down."""
    step = data.scores.size // _NUMBERS_IN_A_SAMPLE + 1
    if step == 1 or len(data) < 10 * _WORST_ROWS:
        return data
    logits = data.logits
    order = np.argsort(logits[np.arange(len(data)), data.labels] - logits.max(axis=1))
    few = data.take(np.append(order[:_WORST_ROWS], order[_WORST_ROWS + step // 2 :: step]))
    few.weights[_WORST_ROWS:] *= step
    return few


def _best_knee(data: Predictions) -> float:
    """Infinite, unless a knee lowers the NLL by much, and by more than chance would."""
    below = _below_top(data.logits, math.inf)
    margins = -np.where(below < 0, below, -np.inf).max(axis=1)
    if not np.isfinite(margins).any():
        return math.inf

    def loss(knee: float) -> float:
        bent = _compress_distances(data, knee)
        with warnings.catch_warnings(action="ignore"):
            probs = softmax(bent.logits / best_temperature(bent))
        return -float(data.weights @ np.log(probs[np.arange(len(data)), data.labels] + 1e-300))

    knees = _KNEES * np.median(margins[np.isfinite(margins)])
    plain, (lowest, knee) = loss(math.inf), min((loss(each), each) for each in knees.tolist())
    return knee if plain - lowest > max(_LEAST_GAIN * plain, _LEAST_NATS) else math.inf
