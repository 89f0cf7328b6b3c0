"""Image corruptions that simulate distribution shift, each at five severities.

The idea is from Hendrycks and Dietterich, "Benchmarking Neural Network Robustness to Common
Corruptions and Perturbations". The strengths here differ from theirs, so results are not comparable
with those on CIFAR-10-C. Lengths are fractions of the image's shorter side, so they suit images of
any size.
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
    """The settings for testing on corrupted images: the `shift` block of params.yaml."""

    corruptions: _Corruptions = CORRUPTIONS[:7]
    rows: Count = 10_000  # the maximum number of test images, and of unfamiliar images
    adapt: bool = True  # whether `ShiftAware` is fitted
    fit_rows: Annotated[Count, Field(ge=50)] = 500  # validation images per set for `ShiftAware`
    unfamiliar: Annotated[str, Field(min_length=1)] | None = None


def corrupt_images(pixels: Pixels, name: Corruption, severity: int, random: _Random) -> Pixels:
    """Return a copy of the images with the named corruption applied at a severity from 1 to 5."""
    change, strengths = _CORRUPTIONS[name]
    values = change(pixels / 255, strengths[severity - 1], random)
    return np.asarray(np.round(255 * values.clip(0, 1)), np.uint8)


def corrupt_batches(
    batches: Iterable[Pixels], name: Corruption, severity: int, seed: int, mapping: Map = map
) -> Iterator[Pixels]:
    """Corrupt each batch of images, using `mapping` to spread the work over processes.

    Each batch has its own random generator, so the result does not depend on the process that
    handles the batch. With the same seed, the severities differ only in strength.
    """
    return mapping(partial(_corrupt_batch, name, severity, seed), enumerate(batches))


def _corrupt_batch(name: Corruption, severity: int, seed: int, batch: tuple[int, Pixels]) -> Pixels:
    return corrupt_images(batch[1], name, severity, np.random.default_rng([seed, batch[0]]))


def _impulse(images: Floats, share: float, random: _Random) -> Floats:
    """Turn a fraction `share` of an image's pixels black or white (salt-and-pepper noise)."""
    draws = random.random((*images.shape[:3], 1))
    return np.where(draws < share, draws < share / 2, images)


def _blur(images: Floats, deviation: float, random: _Random) -> Floats:
    # The second term keeps the blur visible on tiny images.
    pixels = max(deviation * min(images.shape[1:3]), 0.3 + 8 * deviation)
    return np.asarray(ndimage.gaussian_filter(images, pixels, axes=(1, 2)))


def _rotation(images: Floats, degrees: float, random: _Random) -> Floats:
    """Rotate each image clockwise or anticlockwise, at random."""
    clockwise, turned = random.random(len(images)) < 0.5, np.empty_like(images)
    for rows, angle in ((clockwise, -degrees), (~clockwise, degrees)):
        turned[rows] = ndimage.rotate(images[rows], angle, (1, 2), False, order=1, mode="nearest")
    return turned


def _translation(images: Floats, length: float, random: _Random) -> Floats:
    """Move each image in a random diagonal direction, repeating the edge pixels in the gap."""
    moves = np.sign(random.random((len(images), 2)) - 0.5) * length * min(images.shape[1:3])
    pairs = zip(images, moves, strict=True)
    return np.stack([ndimage.shift(x, (*move, 0), order=1, mode="nearest") for x, move in pairs])


def _contrast(images: Floats, factor: float, random: _Random) -> Floats:
    mean = images.mean(axis=(1, 2), keepdims=True)
    return np.asarray(mean + factor * (images - mean))


def _pixelation(images: Floats, length: float, random: _Random) -> Floats:
    """Divide each image into blocks, and fill each block with the colour of its first pixel."""
    block = 1 + length * min(images.shape[1:3])
    rows, columns = (
        np.ceil(np.arange(side) // block * block - 1e-9).astype(int) for side in images.shape[1:3]
    )
    return images[:, rows][:, :, columns]


def _occlusion(images: Floats, length: float, random: _Random) -> Floats:
    """Cover a random rectangle with grey. Its sides are the fraction `length` of the image's."""
    down, across = _pixel_positions(images)
    top, left = (1 - length) * random.random((2, len(images), 1, 1, 1))
    is_hidden = (down >= top) & (down < top + length) & (across >= left) & (across < left + length)
    return np.where(is_hidden, 0.5, images)


def _fog(images: Floats, density: float, random: _Random) -> Floats:
    veil = density * (0.75 + 0.25 * _waves(images, 1, random))
    return np.asarray((1 - veil) * images + 0.8 * veil)


def _pixel_positions(images: Floats) -> tuple[Floats, Floats]:
    """Return each pixel's vertical and horizontal position as a fraction of the image's size."""
    down, across = ((np.arange(side) + 0.5) / side for side in images.shape[1:3])
    return down[:, None, None], across[:, None]


def _waves(images: Floats, count: int, random: _Random) -> Floats:
    """Return a sine pattern with `count` periods across each image, in a random direction."""
    down, across = _pixel_positions(images)
    angle, phase = 2 * np.pi * random.random((2, len(images), 1, 1, 1))
    return np.asarray(
        np.sin(2 * np.pi * count * (down * np.sin(angle) + across * np.cos(angle)) + phase)
    )


def _warp(images: Floats, matrix: Floats) -> Floats:
    """Apply a linear transformation to the images, about their centre.

    `matrix` maps a pixel's position in the output to its position in the input.
    """
    centre = (np.array(images.shape[1:3]) - 1) / 2
    offset = centre - matrix @ centre
    warp = partial(ndimage.affine_transform, matrix=matrix, offset=offset, order=1, mode="nearest")
    warped = [[warp(channel) for channel in image] for image in np.moveaxis(images, 3, 1)]
    return np.moveaxis(np.array(warped), 1, 3)


#: For each corruption, a function of (images in [0, 1], strength, random generator), and the
#: strengths of the severities 1 to 5.
_CORRUPTIONS: dict[Corruption, tuple[Callable[[Floats, float, _Random], Floats], list[float]]] = {
    "noise": (
        lambda x, sd, rng: x + rng.normal(0, sd, x.shape),
        [0.05, 0.1, 0.18, 0.28, 0.4],
    ),
    "impulse": (_impulse, [0.02, 0.05, 0.1, 0.18, 0.3]),
    "blur": (_blur, [0.02, 0.03, 0.045, 0.06, 0.08]),
    "rotation": (_rotation, [6, 12, 20, 30, 45]),
    "translation": (_translation, [0.03, 0.06, 0.09, 0.12, 0.16]),
    "contrast": (_contrast, [0.75, 0.55, 0.4, 0.28, 0.18]),
    "brightness": (lambda x, added, _: x + added, [0.08, 0.16, 0.25, 0.35, 0.5]),
    "pixelation": (_pixelation, [0.03, 0.06, 0.09, 0.13, 0.18]),
    "occlusion": (_occlusion, [0.2, 0.3, 0.4, 0.5, 0.65]),
    "zoom": (lambda x, factor, _: _warp(x, np.eye(2) / factor), [1.1, 1.25, 1.45, 1.7, 2]),
    "shear": (lambda x, s, _: _warp(x, np.array([[1, 0], [s, 1]])), [0.12, 0.25, 0.45, 0.7, 1]),
    "fog": (_fog, [0.15, 0.3, 0.45, 0.6, 0.8]),
    "stripes": (lambda x, h, rng: x + h * _waves(x, 6, rng), [0.04, 0.08, 0.14, 0.22, 0.35]),
    "posterisation": (lambda x, steps, _: np.round(x * steps) / steps, [10, 5, 3, 2, 1]),
    "darkness": (lambda x, gamma, _: x**gamma / np.sqrt(gamma), [1.3, 1.7, 2.3, 3, 4.5]),
}
