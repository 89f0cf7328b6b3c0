"""A split's images on disk: an uncompressed .npz, which is written and read a part at a time."""

import math
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from calibayes.storage.atomic import replacing

Indices: TypeAlias = NDArray[np.int64]  # not from `predictions`, whose edits would then retrain
Pixels: TypeAlias = NDArray[np.uint8]  # (n, height, width, 1 or 3)
Shape: TypeAlias = tuple[int, ...]  # of one image

VALUES_AT_ONCE = 2**22


class Images:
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
        """The file is mapped anew each time, since pages stay resident while a map is open."""
        mapped = np.memmap(self._path, np.uint8, "r", self._offset, (len(self), *self.shape))
        return np.array(mapped[rows])

    def batches(self, rows: Indices | None = None) -> Iterator[Pixels]:
        rows = np.arange(len(self)) if rows is None else rows
        return map(self.pixels, in_batches(rows, self.shape))


def in_batches(rows: Indices, shape: Shape) -> list[Indices]:
    """As many at a time as a network should score."""
    size = min(VALUES_AT_ONCE // math.prod(shape) + 1, 256)
    return [rows[start : start + size] for start in range(0, len(rows), size)]


@contextmanager
def writing_images(
    path: Path, labels: Indices, classes: NDArray[np.str_], shape: Shape
) -> Iterator[Callable[[Pixels], object]]:
    """Yield a function that appends images. They must come to one for each label."""
    with replacing(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        for name, array in (("labels", labels), ("classes", classes)):
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, array, allow_pickle=False)
        with archive.open("pixels.npy", "w", force_zip64=True) as member:
            header = {"descr": "|u1", "fortran_order": False, "shape": (len(labels), *shape)}
            np.lib.format.write_array_header_1_0(member, header)
            yield lambda pixels: member.write(pixels.tobytes())
