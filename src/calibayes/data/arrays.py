"""Array types, and operations on scores that NumPy, torch and the ONNX tracer can all run."""

import math
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from calibayes.data.containers import ArrayLike

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.int64]
Array: TypeAlias = Any  # of any library that `namespace` knows
ScoreKind: TypeAlias = Literal["logits", "probabilities"]

#: Stands in for a probability of 0 wherever a logarithm is taken. It fits in float32.
PROBABILITY_FLOOR = 1e-30


def namespace(array: ArrayLike) -> Any:
    """NumPy, torch or the library that traces to ONNX, under the names of the array API."""
    if type(array) is np.ndarray:
        return np
    if not hasattr(type(array), "__torch_function__"):
        return array.__array_namespace__()
    from calibayes.data import torch_names

    return torch_names


def softmax(logits: Floats) -> Floats:
    """exp(z) / sum(exp(z)) along the second axis, as in (n, C) logits."""
    xp = namespace(logits)
    odds: Floats = xp.exp(logits - xp.max(logits, axis=1, keepdims=True))
    odds /= xp.sum(odds, axis=1, keepdims=True)
    return odds


def is_top(scores: Floats) -> NDArray[np.bool_]:
    """(n, C) flags that mark each row's top class. A tie goes to the first."""
    xp = namespace(scores)
    columns = xp.cumulative_sum(xp.ones_like(scores[:1, :], dtype=xp.int64), axis=1) - 1
    flags: NDArray[np.bool_] = columns == xp.argmax(scores, axis=1, keepdims=True)
    return flags


def row_blocks(matrix: NDArray[Any], numbers: int) -> list[slice]:
    """Runs of rows that hold about `numbers` entries each. An empty matrix has one."""
    size = max(1, numbers // matrix.shape[1])
    return [slice(start, start + size) for start in range(0, max(len(matrix), 1), size)]


def to_logits(scores: Floats, kind: ScoreKind) -> Floats:
    """(n, C) logits. Those of probabilities are finite, so -inf is always a masked class."""
    if kind == "logits":
        return scores
    xp = namespace(scores)
    logits: Floats = xp.log(xp.maximum(scores, PROBABILITY_FLOOR))
    return logits


def floor_masks(logits: Floats) -> Floats:
    """Finite logits, as a method needs them. A masked class gets the floor, and stays last."""
    xp = namespace(logits)
    if xp is np and logits.min(initial=0) > -np.inf:
        return logits
    masked = logits == -xp.inf
    lowest = xp.min(xp.where(masked, xp.inf, logits), axis=1, keepdims=True)
    floor = xp.max(logits, axis=1, keepdims=True) + math.log(PROBABILITY_FLOOR)
    finite: Floats = xp.where(masked, xp.minimum(floor, lowest), logits)
    return finite


def two_columns(second: Floats, kind: ScoreKind) -> Floats:
    """Both classes' scores, from the (n, 1) scores of the second."""
    xp = namespace(second)
    first = 1 - second if kind == "probabilities" else xp.zeros_like(second)
    both: Floats = xp.concat([first, second], axis=1)
    return both
