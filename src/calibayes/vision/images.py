"""Storing a split's images in an uncompressed .npz file that is written and read in batches."""

import math
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from calibayes.storage.atomic import replacing

# Importing this alias from `calibayes.data` would make edits to that package retrain networks.
Indices: TypeAlias = NDArray[np.int64]
Pixels: TypeAlias = NDArray[np.uint8]  # (n, height, width, 1 or 3)
Shape: TypeAlias = tuple[int, ...]  # (height, width, channels) of one image

VALUES_AT_ONCE = 2**22


class Images:
    """The images of one split on disk. Labels are loaded at once, and pixels on demand."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with np.load(path, allow_pickle=False) as archive:
            self.labels: Indices = archive["labels"]  # positions in `classes`
            self.classes: NDArray[np.str_] = archive["classes"]
            with archive.zip.open("pixels.npy") as member:
                np.lib.format.read_magic(member)
                self.shape: Shape = np.lib.format.read_array_header_1_0(member)[0][1:]
            # The pixels are the last member, so they end where the archive's directory starts.
            self._offset = archive.zip.start_dir - len(self) * math.prod(self.shape)

    def __len__(self) -> int:
        return len(self.labels)

    def pixels(self, rows: Indices | slice) -> Pixels:
        """Read the pixels of the given images.

        The file is memory-mapped again for each call, because pages stay in memory while a map is
        open.
        """
        mapped = np.memmap(self._path, np.uint8, "r", self._offset, (len(self), *self.shape))
        return np.array(mapped[rows])

    def batches(self, rows: Indices | None = None) -> Iterator[Pixels]:
        """Yield the pixels of the given images, or of all images, one batch at a time."""
        rows = np.arange(len(self)) if rows is None else rows
        return map(self.pixels, in_batches(rows, self.shape))


def in_batches(rows: Indices, shape: Shape) -> list[Indices]:
    """Split row numbers into batches that are small enough for a network to score at once."""
    size = min(VALUES_AT_ONCE // math.prod(shape) + 1, 256)
    return [rows[start : start + size] for start in range(0, len(rows), size)]


@contextmanager
def writing_images(
    path: Path, labels: Indices, classes: NDArray[np.str_], shape: Shape
) -> Iterator[Callable[[Pixels], object]]:
    """Open a split's .npz file for writing, and yield a function that appends a batch of images.

    The caller must append exactly one image for each label.
    """
    with replacing(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        for name, array in (("labels", labels), ("classes", classes)):
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, array, allow_pickle=False)
        with archive.open("pixels.npy", "w", force_zip64=True) as member:
            header = {"descr": "|u1", "fortran_order": False, "shape": (len(labels), *shape)}
            np.lib.format.write_array_header_1_0(member, header)
            yield lambda pixels: member.write(pixels.tobytes())
