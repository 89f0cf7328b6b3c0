"""Decoding image files into pixel arrays of one shape.

Worker processes import this module, so it has few imports of its own.
"""

import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

_FORMATS = "avif bmp gif jfif jpeg jpg pgm png ppm tif tiff webp"
SUFFIXES = frozenset(f".{each}" for each in _FORMATS.split())
_UNREADABLE = "arw cr2 cr3 dcm dicom dng exr heic heif j2k jp2 jxl nef nii orf psd raf rw2 svg tga"
UNREADABLE_SUFFIXES = frozenset(f".{each}" for each in _UNREADABLE.split())
DEFAULT_SIZE = 224
MAX_12_BIT_VALUE = 4095

_DECODING_ERRORS = (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError)


class Encoded(NamedTuple):
    """The bytes of an image that is stored inside another file, and its location for messages."""

    place: str
    content: bytes


Item: TypeAlias = Path | Encoded | NDArray[np.uint8]  # an array is (height, width, 1 or 3)


def is_image(path: Path) -> bool:
    """Return whether a file is a readable image, judging by its suffix or else its first bytes."""
    if (suffix := path.suffix.lower()) in SUFFIXES | UNREADABLE_SUFFIXES:
        return suffix in SUFFIXES
    try:
        with Image.open(path, formats=("JPEG", "PNG", "GIF", "WEBP", "BMP", "TIFF", "PPM")):
            return True
    except _DECODING_ERRORS:
        return False


def uses_at_most_12_of_16_bits(sample: Iterable[Item]) -> bool:
    """Return whether all the images are 16-bit images with no value above 4,095.

    Converting such images to 8 bits would leave at most 17 grey levels.
    """
    for item in sample:
        try:
            with _open(item) as image:
                if not image.mode.startswith("I") or np.asarray(image).max() > MAX_12_BIT_VALUE:
                    return False
        except _DECODING_ERRORS:
            return False  # `decode` reports the unreadable image later
    return True


def common_shape(sample: Iterable[Item], size: int | None) -> tuple[int, int, int]:
    """Return the (height, width, channels) shape in which a data set's images are stored.

    Without a `size`, images that all have the same shape of at most 224 pixels keep that shape.
    Other images are resized to 224 by 224 pixels.
    """
    shapes = set()
    for item in sample:
        try:
            if isinstance(item, np.ndarray):
                shapes.add(item.shape)
            else:
                with _open(item) as image:
                    shapes.add((image.height, image.width, 3))
        except _DECODING_ERRORS:
            continue  # `decode` reports the unreadable image later
        if len(shapes) > 1 or size:
            break
    height, width, channels = max(shapes, default=(DEFAULT_SIZE, DEFAULT_SIZE, 3))
    if size is None and len(shapes) == 1 and max(height, width) <= DEFAULT_SIZE:
        return height, width, channels
    return size or DEFAULT_SIZE, size or DEFAULT_SIZE, channels


def decode(
    items: Sequence[Item], shape: tuple[int, int, int]
) -> tuple[NDArray[np.uint8], list[str]]:
    """Decode images to (n, *shape) pixels, and describe each image that cannot be read."""
    pixels, faults = np.zeros((len(items), *shape), np.uint8), []
    for row, item in enumerate(items):
        if isinstance(item, np.ndarray) and item.shape == shape:
            pixels[row] = item
            continue
        try:
            pixels[row] = _resize(item, shape)
        except _DECODING_ERRORS as error:
            cause = "not an image" if isinstance(error, UnidentifiedImageError) else error
            faults.append(f"{item.place if isinstance(item, Encoded) else item} ({cause})")
    return pixels, faults


def _open(item: Item) -> Image.Image:
    if isinstance(item, np.ndarray):
        return Image.fromarray(item[..., 0] if item.shape[2] == 1 else item)
    return Image.open(io.BytesIO(item.content) if isinstance(item, Encoded) else item)


def _resize(item: Item, shape: tuple[int, int, int]) -> NDArray[np.uint8]:
    height, width, channels = shape
    with _open(item) as file:
        file.draft(None, (2 * max(height, width),) * 2)  # speeds up the decoding of large JPEGs
        upright = _flatten_to_8_bits(ImageOps.exif_transpose(file))
        image = upright.convert("RGB" if channels == 3 else "L")
    return np.asarray(image.resize((width, height), Image.Resampling.BICUBIC)).reshape(shape)


def _flatten_to_8_bits(image: Image.Image) -> Image.Image:
    """Scale a 16-bit image to 8 bits, and put a white background behind transparent pixels.

    Pillow's `convert` would clip the 16-bit values and ignore the transparency.
    """
    if image.mode.startswith("I"):
        if (values := np.asarray(image)).min() < 0 or values.max() > 65_535:
            raise ValueError("its pixels are not within 0 to 65,535")
        return Image.fromarray((values / 257).round().astype(np.uint8))
    if image.mode == "F":
        raise ValueError("its pixels are floats, whose range is unknown")
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image
