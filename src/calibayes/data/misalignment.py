"""Refusing token and pixel scores whose shape is valid, but which would be misread."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calibayes.data.containers import ArrayLike, to_numpy
from calibayes.data.layout import IGNORED, Layout
from calibayes.errors import InputError

MOVE_CLASSES = (
    "The classes seem to be on axis 1, but they belong on the last axis. Move them with "
    "np.moveaxis(scores, 1, -1), or with scores.movedim(1, -1) for a tensor."
)

_MAX_POSITIONS, _MAX_NUMBERS = 5000, 2_000_000  # The checks look at samples of these sizes.
_STANDARD_ERRORS, _MIN_RATIO = 4, 2


def refuse_misaligned_labels(
    layout: Layout, scores: NDArray[Any], labels: NDArray[Any], classes: ArrayLike
) -> None:
    """Raise InputError if the labels match the scores far better when they are read another way.

    The other readings have the classes on axis 1, or each token's label at the next position, as a
    causal language model has it. `scores` and `labels` have an entry for every position.
    """
    width = scores.shape[1]
    if scores.dtype.kind not in "iuf" or width == 1 or not len(scores):
        return
    names = np.arange(width)
    if classes is not None and np.shape(given := to_numpy(classes)) == (width,):
        names = given if given.dtype.kind in "iuf" or labels.dtype.kind in "OU" else names
    some = np.random.default_rng(0).permutation(np.flatnonzero(labels != IGNORED))[:_MAX_POSITIONS]
    blocks = np.array_split(some, len(some) * width // _MAX_NUMBERS + 1)
    predicted = names[np.concatenate([scores[block].argmax(axis=1) for block in blocks])]
    is_right = predicted == labels[some]
    if (shape := layout.shape) and set(shape[1:]) == {width}:
        moved = np.moveaxis(scores.reshape(*shape, width), 1, -1)[np.unravel_index(some, shape)]
        if _is_far_better(names[moved.argmax(axis=1)] == labels[some], is_right):
            raise InputError(MOVE_CLASSES)
    if max(map(len, layout.shapes or ())) == 1:
        has_next = ~np.isin(some + 1, layout.ends)
        if _is_far_better(predicted[has_next] == labels[some[has_next] + 1], is_right[has_next]):
            raise InputError(
                "The scores predict the label of the next position far better than their own, as a "
                "causal language model's do. transformers shifts the labels only inside its loss, "
                "so pass logits[:, :-1] and labels[:, 1:]."
            )


def refuse_classes_first(layout: Layout, scores: NDArray[Any], widths: tuple[int, ...]) -> None:
    """Raise InputError if unlabelled scores have their classes on axis 1, and not on the last.

    `widths` has the lengths that the axis of the classes may have. If both axes have such a length,
    the values decide: an image's neighbouring pixels have similar scores, but its classes do not.
    """
    if (shape := layout.shape) is None or len(shape) < 2 or shape[1] not in widths:
        return
    whole = (*shape, scores.shape[1])
    if whole[-1] in widths:
        if len(whole) < 4 or min(whole[1], whole[-1]) < 2 or scores.size < 1000:
            return
        images = scores.reshape(whole)[: _MAX_NUMBERS // math.prod(whole[1:]) + 1]
        if _MIN_RATIO * _roughness(images, -1) >= _roughness(images, 1):
            return
    raise InputError(f"The scores have the shape {whole}. {MOVE_CLASSES}")


def _roughness(images: NDArray[Any], axis: int) -> float:
    """Return the mean absolute difference between finite neighbours along an axis."""
    with np.errstate(invalid="ignore"):
        steps = np.abs(np.diff(images, axis=axis))
    return float(np.sum(steps, where=np.isfinite(steps), dtype=np.float64) / steps.size)


def _is_far_better(first: NDArray[np.bool_], second: NDArray[np.bool_]) -> bool:
    """Return whether the first reading is right far more often, by McNemar's test."""
    wins, losses = int(np.sum(first & ~second)), int(np.sum(second & ~first))
    is_significant = wins - losses > _STANDARD_ERRORS * math.sqrt(wins + losses)
    return is_significant and wins > _MIN_RATIO * losses
