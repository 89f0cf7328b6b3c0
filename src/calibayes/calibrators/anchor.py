"""Temperature scaling, as the centre of a prior or a penalty."""

import math
import warnings
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from calibayes.calibrators.affine import sample_rows
from calibayes.calibrators.offsets import OFFSETS, best_offsets, with_offsets
from calibayes.calibrators.temperature import best_temperature
from calibayes.data.arrays import Floats, namespace, softmax
from calibayes.data.rows import Rows
from calibayes.storage.model_file import Arrays

_LOWEST_LOGIT = -30.0  # below a row's largest; a masked class would swamp every mean
_LEAST_SPREAD = 0.5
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

    There are usually no offsets. But where a column lies far from the others, they come off first.
    """

    temperature: float
    slope: float = 1.0
    knee: float = math.inf
    offsets: Floats | None = None

    @classmethod
    def of(cls, data: Rows) -> Self:
        offsets = find_offsets(data)
        data = with_offsets(data, offsets)
        few = sample_rows(data)
        knee = _best_knee(few)[0]
        best = best_temperature(_compress_distances(data, knee))
        logits = cls(best, knee=knee).scaled(few.logits)
        logits -= logits.mean(axis=1, keepdims=True)
        spread = np.sqrt(logits.var(axis=0).mean())
        varies = spread > 1e-6 * np.abs(logits).max()
        slope = min(1.0, float(spread) / _LEAST_SPREAD) if varies else 1.0
        return cls(best * slope, slope, knee, offsets)

    @classmethod
    def stored_in(cls, state: Arrays) -> Self:
        temperature, slope, knee = (float(state[name]) for name in cls._fields[:3])
        return cls(temperature, slope, knee, state.get(OFFSETS))

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {name: np.array(each) for name, each in self._asdict().items() if each is not None}

    def scaled(self, logits: Floats) -> Floats:
        """(n, C) logits over the temperature, from -30 to 0."""
        logits = logits if self.offsets is None else logits - self.offsets
        scaled = _below_top(logits, self.knee) / self.temperature
        floored: Floats = namespace(logits).maximum(scaled, _LOWEST_LOGIT)
        return floored


def _below_top(logits: Floats, knee: float) -> Floats:
    xp = namespace(logits)
    below: Floats = logits - xp.max(logits, axis=1, keepdims=True)
    return below if knee == math.inf else -knee * xp.log(1 - below / knee)


def _compress_distances(data: Rows, knee: float) -> Rows:
    if knee == math.inf:
        return data
    return replace(data, scores=_below_top(data.logits, knee), kind="logits")


def find_offsets(data: Rows) -> Floats | None:
    """Offsets that do better than temperature scaling does, with or without a knee."""
    return best_offsets(data, lambda rows: _best_knee(rows)[1])


def _best_knee(data: Rows) -> tuple[float, float]:
    """The knee and its summed NLL. It is infinite, unless one gains much, and beyond chance."""

    def loss(knee: float) -> float:
        bent = _compress_distances(data, knee)
        with warnings.catch_warnings(action="ignore"):
            probs = softmax(bent.logits / best_temperature(bent))
        return -float(data.weights @ np.log(probs[np.arange(len(data)), data.labels] + 1e-300))

    below, plain = _below_top(data.logits, math.inf), loss(math.inf)
    margins = -np.where(below < 0, below, -np.inf).max(axis=1)
    if not np.isfinite(margins).any():
        return math.inf, plain
    knees = _KNEES * np.median(margins[np.isfinite(margins)])
    lowest, knee = min((loss(each), each) for each in knees.tolist())
    is_better = plain - lowest > max(_LEAST_GAIN * plain, _LEAST_NATS)
    return (knee, lowest) if is_better else (math.inf, plain)
