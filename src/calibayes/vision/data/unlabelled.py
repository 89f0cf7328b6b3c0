"""Reading unlabelled images, and resizing them to the shape that a network expects."""

import zipfile
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from calibayes.errors import InputError
from calibayes.vision.data.catalog import CATALOG, DIGITS
from calibayes.vision.data.collection import files_in
from calibayes.vision.data.decoding import Item, decode, is_image
from calibayes.vision.data.finding import find_images, folder_of
from calibayes.vision.data.source import ImageSource
from calibayes.vision.images import Pixels, Shape


def files_of(name: str, project: Path) -> list[Path]:
    """Return the image files that a data set name, a folder or a file name refers to.

    The list is empty for a data set that has no local copy.
    """
    if (file := project / Path(name).expanduser()).is_file():
        return [file]
    if file.suffix.lower() in (".npz", ".npy"):
        raise InputError(f"There is no file {file}.")
    folder = folder_of(ImageSource(images=name), project)
    return files_in(folder) if folder else []


def some_images(name: str, project: Path, shape: Shape, most: int) -> Pixels:
    """Return up to `most` evenly spaced images from a data set, a folder or an array file.

    For a named or Parquet data set, the images come from the test split if there is one.
    """
    items: Iterable[Item]
    files = files_of(name, project)
    loose = list(filter(is_image, files))
    if not loose and files == [project / Path(name).expanduser()]:
        items, count = (array := array_of_images(files[0])), len(array)
    elif loose and name not in (DIGITS, *CATALOG):
        items, count = loose, len(loose)
    elif name not in (DIGITS, *CATALOG) and not any(path.suffix == ".parquet" for path in files):
        raise InputError(f"The folder {name} holds no images.")
    else:
        found = find_images(ImageSource(images=name), project)
        split = found.get("test", found["train"])
        items, count = split.items(), len(split.labels)
    wanted = set(np.linspace(0, count - 1, min(count, most)).astype(int).tolist())
    return as_pixels([x for row, x in enumerate(items) if row in wanted], shape)


def as_pixels(items: Sequence[Item], shape: Shape) -> Pixels:
    """Decode and resize images to one shape, or raise InputError if any cannot be read."""
    height, width, channels = shape
    pixels, faults = decode(items, (height, width, channels))
    if faults:
        raise InputError(f"{len(faults):,} image(s) cannot be read, such as {faults[0]}.")
    return pixels


def array_of_images(path: Path) -> Pixels:
    """Return the single uint8 array of images in an .npz or .npy file."""
    try:
        with path.open("rb") as file:
            content = np.load(file, allow_pickle=False)
            arrays = [content] if isinstance(content, np.ndarray) else list(content.values())
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error):
        raise InputError(f"{path} is not a complete .npz or .npy file of plain arrays.") from None
    arrays = [each[..., None] if np.ndim(each) == 3 else each for each in arrays]
    found = [each for each in arrays if np.ndim(each) == 4 and each.shape[3] in (1, 3)]
    if len(found) != 1 or found[0].dtype != np.uint8 or not found[0].size:
        raise InputError(
            f"{path} must hold one array of images: uint8, of the shape (n, height, width) or "
            "(n, height, width, 3)."
        )
    return np.asarray(found[0])
