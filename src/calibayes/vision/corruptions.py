"""Ways in which images drift from those of training, each at five severities.

The idea is that of Hendrycks and Dietterich, "Benchmarking Neural Network Robustness to Common
Corruptions and Perturbations". The strengths are our own, so figures do not compare with
CIFAR-10-C's. Lengths are shares of the shorter side, and so suit images of any size.
"""

from collections.abc import Callable
from typing import Annotated, Literal, TypeAlias, get_args

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field
from scipy import ndimage

from calibayes.predictions import Floats
from calibayes.settings import Count, Settings
from calibayes.vision.images import Pixels

Corruption: TypeAlias = Literal[
    "noise", "impulse", "blur", "rotation", "translation", "contrast", "brightness"
]
SEVERITIES = (1, 2, 3, 4, 5)

_Random: TypeAlias = np.random.Generator
_Corruptions = Annotated[
    tuple[Corruption, ...],
    BeforeValidator(lambda given: given if isinstance(given, list | tuple) else [given]),
    AfterValidator(lambda names: tuple(dict.fromkeys(names))),
]


class CorruptionSettings(Settings):
    """The `shift` block of params.yaml."""

    corruptions: _Corruptions = get_args(Corruption)
    rows: Count = 10_000  # the most test images, and the most unfamiliar ones
    unfamiliar: Annotated[str, Field(min_length=1)] | None = None


def corrupt_images(pixels: Pixels, name: Corruption, severity: int, random: _Random) -> Pixels:
    change, strengths = _CORRUPTIONS[name]
    values = change(pixels / 255, strengths[severity - 1], random)
    return np.asarray(np.round(255 * values.clip(0, 1)), np.uint8)


def _noise(images: Floats, deviation: float, random: _Random) -> Floats:
    return images + random.normal(0, deviation, images.shape)


def _impulse(images: Floats, share: float, random: _Random) -> Floats:
    """That share of the pixels turns black or white."""
    draws = random.random((*images.shape[:3], 1))
    return np.where(draws < share, draws < share / 2, images)


def _blur(images: Floats, deviation: float, random: _Random) -> Floats:
    pixels = max(deviation * min(images.shape[1:3]), 0.3 + 8 * deviation)  # less would not show
    return np.asarray(ndimage.gaussian_filter(images, pixels, axes=(1, 2)))


def _rotation(images: Floats, degrees: float, random: _Random) -> Floats:
    """Rotate each image clockwise or anticlockwise, at random."""
    clockwise, turned = random.random(len(images)) < 0.5, np.empty_like(images)
    for rows, angle in ((clockwise, -degrees), (~clockwise, degrees)):
        turned[rows] = ndimage.rotate(images[rows], angle, (1, 2), False, order=1, mode="nearest")
    return turned


def _translation(images: Floats, length: float, random: _Random) -> Floats:
    """Move each image along one of the four diagonals. The edge's pixels fill the gap."""
    moves = np.sign(random.random((len(images), 2)) - 0.5) * length * min(images.shape[1:3])
    pairs = zip(images, moves, strict=True)
    return np.stack([ndimage.shift(x, (*move, 0), order=1, mode="nearest") for x, move in pairs])


def _contrast(images: Floats, factor: float, random: _Random) -> Floats:
    mean = images.mean(axis=(1, 2), keepdims=True)
    return np.asarray(mean + factor * (images - mean))


def _brightness(images: Floats, added: float, random: _Random) -> Floats:
    return images + added


_CORRUPTIONS: dict[Corruption, tuple[Callable[[Floats, float, _Random], Floats], list[float]]] = {
    "noise": (_noise, [0.05, 0.1, 0.18, 0.28, 0.4]),
    "impulse": (_impulse, [0.02, 0.05, 0.1, 0.18, 0.3]),
    "blur": (_blur, [0.02, 0.03, 0.045, 0.06, 0.08]),
    "rotation": (_rotation, [6, 12, 20, 30, 45]),
    "translation": (_translation, [0.03, 0.06, 0.09, 0.12, 0.16]),
    "contrast": (_contrast, [0.75, 0.55, 0.4, 0.28, 0.18]),
    "brightness": (_brightness, [0.08, 0.16, 0.25, 0.35, 0.5]),
}
