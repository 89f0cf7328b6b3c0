"""Array types, and operations on scores that NumPy, torch and the ONNX tracer can all run."""

import math
from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from calibayes.data.containers import ArrayLike

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.int64]
Array: TypeAlias = Any  # An array of any library that `namespace` supports.
ScoreKind: TypeAlias = Literal["logits", "probabilities"]
#: What a user can declare scores to be. A confidence or a forecast is held as a `ScoreKind`.
Declared: TypeAlias = Literal["logits", "probabilities", "confidence", "forecast"]

#: This number replaces a probability of 0 wherever a logarithm is taken. It fits in float32.
PROBABILITY_FLOOR = 1e-30
#: A finite logit this far below its row's largest one usually replaces a logit of -inf.
MASK_DEPTH = -math.log(PROBABILITY_FLOOR)
#: This number stands for a logit of -inf among probabilities, where a plain 0 rules nothing out.
#: It changes no sum, and no model or user is likely to produce exactly this value.
MASKED_PROBABILITY = 2.0**-1001

_NUMBERS_AT_ONCE = 2**18


def namespace(array: ArrayLike) -> Any:
    """Return the array API functions for an array of NumPy, of torch or of the ONNX tracer."""
    if type(array) is np.ndarray:
        return np
    if not hasattr(type(array), "__torch_function__"):
        return array.__array_namespace__()
    from calibayes.data import torch_names

    return torch_names


def softmax(logits: Floats) -> Floats:
    """Return exp(z) / sum(exp(z)) along the second axis, which is that of the classes."""
    xp = namespace(logits)
    odds: Floats = xp.exp(logits - xp.max(logits, axis=1, keepdims=True))
    odds /= xp.sum(odds, axis=1, keepdims=True)
    return odds


def reweight(probs: Floats, weights: Floats) -> Floats:
    """Multiply each class's probability by the class's weight, and renormalise each row."""
    odds = probs * weights
    shares: Floats = odds / namespace(odds).sum(odds, axis=1, keepdims=True)
    return shares


def floored_log(probs: Floats) -> Floats:
    """Return the logarithms of probabilities, with `PROBABILITY_FLOOR` in place of 0."""
    xp = namespace(probs)
    logs: Floats = xp.log(xp.maximum(probs, PROBABILITY_FLOOR))
    return logs


def is_top(scores: Floats) -> NDArray[np.bool_]:
    """Return (n, C) flags that mark each row's top class. A tie goes to the first class."""
    xp = namespace(scores)
    columns = xp.cumulative_sum(xp.ones_like(scores[:1, :], dtype=xp.int64), axis=1) - 1
    flags: NDArray[np.bool_] = columns == xp.argmax(scores, axis=1, keepdims=True)
    return flags


def row_blocks(matrix: NDArray[Any], numbers: int) -> list[slice]:
    """Split a matrix's rows into slices of about `numbers` values each, and at least one slice."""
    size = max(1, numbers // matrix.shape[1])
    return [slice(start, start + size) for start in range(0, max(len(matrix), 1), size)]


def by_blocks(function: Callable[[Floats], Floats], matrix: Floats, numbers: int) -> Floats:
    """Apply a row-wise function in blocks that fit the cache, or at once if it is being traced."""
    if namespace(matrix) is not np or matrix.size <= numbers:
        return function(matrix)
    first, *others = row_blocks(matrix, numbers)
    start = function(matrix[first])
    result = np.empty((len(matrix), *start.shape[1:]))
    result[first] = start
    for rows in others:
        result[rows] = function(matrix[rows])
    return result


def to_logits(scores: Floats, kind: ScoreKind) -> Floats:
    """Return (n, C) logits. A probability of 0 becomes a finite logit, and a mask becomes -inf."""
    if kind == "logits":
        return scores
    logits = floored_log(scores)
    if namespace(scores) is np:  # An export cannot be given masked probabilities.
        logits[scores == MASKED_PROBABILITY] = -np.inf
    return logits


def floor_masks(logits: Floats, depth: float = MASK_DEPTH) -> Floats:
    """Replace each logit of -inf by a very low finite logit, so that its class still ranks last."""
    xp = namespace(logits)
    if xp is np and logits.min(initial=0) > -np.inf:
        return logits
    if xp is np and len(logits) > 1 and logits.size > _NUMBERS_AT_ONCE:
        return by_blocks(lambda block: floor_masks(block, depth), logits, _NUMBERS_AT_ONCE)
    masked = logits == -xp.inf
    lowest = xp.min(xp.where(masked, xp.inf, logits), axis=1, keepdims=True)
    floor = xp.max(logits, axis=1, keepdims=True) - depth
    finite: Floats = xp.where(masked, xp.minimum(floor, lowest), logits)
    return finite


def two_columns(second: Floats, kind: ScoreKind) -> Floats:
    """Return the (n, 2) scores of two classes, given the (n, 1) scores of the second class."""
    xp = namespace(second)
    first = 1 - second if kind == "probabilities" else xp.zeros_like(second)
    both: Floats = xp.concat([first, second], axis=1)
    return both
