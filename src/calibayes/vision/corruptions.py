"""Ways in which images drift from those of training, each at five severities.

The idea is that of Hendrycks and Dietterich, "Benchmarking Neural Network Robustness to Common
Corruptions and Perturbations". The strengths are our own, so figures do not compare with
CIFAR-10-C's. Lengths are shares of the shorter side, and so suit images of any size.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Annotated, Literal, TypeAlias, get_args

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field
from scipy import ndimage

from calibayes.data.arrays import Floats
from calibayes.execution.workers import Map
from calibayes.settings import Count, Settings
from calibayes.vision.images import Pixels

Corruption: TypeAlias = Literal[
    "noise", "impulse", "blur", "rotation", "translation", "contrast", "brightness",
    "pixelation", "occlusion", "zoom", "shear", "fog", "stripes", "posterisation", "darkness",
]  # fmt: skip
CORRUPTIONS: tuple[Corruption, ...] = get_args(Corruption)
SEVERITIES, FITTED_SEVERITIES = (1, 2, 3, 4, 5), (1, 3, 5)

_Random: TypeAlias = np.random.Generator
_Corruptions = Annotated[
    tuple[Corruption, ...],
    BeforeValidator(lambda given: given if isinstance(given, list | tuple) else [given]),
    AfterValidator(lambda names: tuple(dict.fromkeys(names))),
]


class CorruptionSettings(Settings):
    """The `shift` block of params.yaml."""

    corruptions: _Corruptions = CORRUPTIONS[:7]
    rows: Count = 10_000  # the most test images, and the most unfamiliar ones
    adapt: bool = True  # whether `ShiftAware` is fitted
    fit_rows: Annotated[Count, Field(ge=50)] = 500  # the most validation images for that
    unfamiliar: Annotated[str, Field(min_length=1)] | None = None


def corrupt_images(pixels: Pixels, name: Corruption, severity: int, random: _Random) -> Pixels:
    change, strengths = _CORRUPTIONS[name]
    values = change(pixels / 255, strengths[severity - 1], random)
    return np.asarray(np.round(255 * values.clip(0, 1)), np.uint8)


def corrupt_batches(
    batches: Iterable[Pixels], name: Corruption, severity: int, seed: int, mapping: Map = map
) -> Iterator[Pixels]:
    """Each batch has its own stream, so it does not matter which process makes it.

    With one seed, the severities differ in strength alone.
    """
    return mapping(partial(_corrupt_batch, name, severity, seed), enumerate(batches))


def _corrupt_batch(name: Corruption, severity: int, seed: int, batch: tuple[int, Pixels]) -> Pixels:
    return corrupt_images(batch[1], name, severity, np.random.default_rng([seed, batch[0]]))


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


def _pixelation(images: Floats, length: float, random: _Random) -> Floats:
    """Each block takes the colour of its first pixel."""
    block = 1 + length * min(images.shape[1:3])
    rows, columns = (
        np.ceil(np.arange(side) // block * block - 1e-9).astype(int) for side in images.shape[1:3]
    )
    return images[:, rows][:, :, columns]


def _occlusion(images: Floats, length: float, random: _Random) -> Floats:
    """A grey rectangle, with that share of each side."""
    down, across = _places(images)
    top, left = (1 - length) * random.random((2, len(images), 1, 1, 1))
    is_hidden = (down >= top) & (down < top + length) & (across >= left) & (across < left + length)
    return np.where(is_hidden, 0.5, images)


def _zoom(images: Floats, factor: float, random: _Random) -> Floats:
    return _warp(images, np.eye(2) / factor)


def _shear(images: Floats, slope: float, random: _Random) -> Floats:
    return _warp(images, np.array([[1, 0], [slope, 1]]))


def _fog(images: Floats, density: float, random: _Random) -> Floats:
    veil = density * (0.75 + 0.25 * _waves(images, 1, random))
    return np.asarray((1 - veil) * images + 0.8 * veil)


def _stripes(images: Floats, height: float, random: _Random) -> Floats:
    return images + height * _waves(images, 6, random)


def _posterisation(images: Floats, steps: float, random: _Random) -> Floats:
    return np.asarray(np.round(images * steps) / steps)


def _darkness(images: Floats, gamma: float, random: _Random) -> Floats:
    return np.asarray(images**gamma / np.sqrt(gamma))


def _places(images: Floats) -> tuple[Floats, Floats]:
    """Each pixel's share of the height and of the width."""
    down, across = ((np.arange(side) + 0.5) / side for side in images.shape[1:3])
    return down[:, None, None], across[:, None]


def _waves(images: Floats, count: int, random: _Random) -> Floats:
    """So many across each image, in a random direction."""
    down, across = _places(images)
    angle, phase = 2 * np.pi * random.random((2, len(images), 1, 1, 1))
    return np.asarray(
        np.sin(2 * np.pi * count * (down * np.sin(angle) + across * np.cos(angle)) + phase)
    )


def _warp(images: Floats, matrix: Floats) -> Floats:
    """About the centre. The matrix leads from a new pixel's place to the old one's."""
    centre = (np.array(images.shape[1:3]) - 1) / 2
    warp = partial(
        ndimage.affine_transform,
        matrix=matrix,
        offset=centre - matrix @ centre,
        order=1,
        mode="nearest",
    )
    return np.array([[warp(plane) for plane in x] for x in images.transpose(0, 3, 1, 2)]).transpose(
        0, 2, 3, 1
    )


_CORRUPTIONS: dict[Corruption, tuple[Callable[[Floats, float, _Random], Floats], list[float]]] = {
    "noise": (_noise, [0.05, 0.1, 0.18, 0.28, 0.4]),
    "impulse": (_impulse, [0.02, 0.05, 0.1, 0.18, 0.3]),
    "blur": (_blur, [0.02, 0.03, 0.045, 0.06, 0.08]),
    "rotation": (_rotation, [6, 12, 20, 30, 45]),
    "translation": (_translation, [0.03, 0.06, 0.09, 0.12, 0.16]),
    "contrast": (_contrast, [0.75, 0.55, 0.4, 0.28, 0.18]),
    "brightness": (_brightness, [0.08, 0.16, 0.25, 0.35, 0.5]),
    "pixelation": (_pixelation, [0.03, 0.06, 0.09, 0.13, 0.18]),
    "occlusion": (_occlusion, [0.2, 0.3, 0.4, 0.5, 0.65]),
    "zoom": (_zoom, [1.1, 1.25, 1.45, 1.7, 2]),
    "shear": (_shear, [0.12, 0.25, 0.45, 0.7, 1]),
    "fog": (_fog, [0.15, 0.3, 0.45, 0.6, 0.8]),
    "stripes": (_stripes, [0.04, 0.08, 0.14, 0.22, 0.35]),
    "posterisation": (_posterisation, [10, 5, 3, 2, 1]),
    "darkness": (_darkness, [1.3, 1.7, 2.3, 3, 4.5]),
}
