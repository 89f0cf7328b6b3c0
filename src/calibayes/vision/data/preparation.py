"""Decoding a data set once, into the three files that training reads."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain, islice
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed

from calibayes._errors import InputError
from calibayes._progress import Progress, log
from calibayes.vision.data.collection import Collection
from calibayes.vision.data.decoding import common_shape, decode
from calibayes.vision.data.source import ImageSource
from calibayes.vision.data.splitting import plan_splits
from calibayes.vision.images import Images, Pixels, writing_images

_IMAGES_FOR_A_SHAPE = 200
_BYTES_AT_ONCE = 2**21


def prepare(source: ImageSource, project: Path, seed: int, into: Path) -> dict[str, Images]:
    """Write {train,validation,test}.npz. If any image is corrupt, none of them is written."""
    found = source.find(project)
    plan, classes = plan_splits(found, source, seed), np.array(found["train"].classes, dtype=str)
    if len(classes) < 2:
        raise InputError("The images have one class, and a classifier needs two.")
    shape = common_shape(islice(found["train"].items(), _IMAGES_FOR_A_SHAPE), source.size)
    count = sum(len(each.labels) for each in found.values())
    size = f"{count * math.prod(shape) / 1e6:,.1f} MB"
    log.info(f"Storing {count:,} images at {shape[1]}x{shape[0]} pixels ({size})")

    faults: list[str] = []
    with ExitStack() as stack:
        for name, collection in found.items():
            writers = [
                (
                    rows,
                    stack.enter_context(
                        writing_images(path, collection.labels[rows], classes, shape)
                    ),
                )
                for split, (origin, rows) in plan.items()
                if origin == name and (path := into / f"{split}.npz")
            ]
            start, progress = 0, Progress(f"Decoding {name} image", len(collection.labels))
            for pixels, bad in _decoded(collection, shape):
                for rows, write in writers:
                    first, last = np.searchsorted(rows, [start, start + len(pixels)])
                    write(pixels[rows[first:last] - start])
                faults += bad
                progress.update(start := start + len(pixels))
        if faults:
            heading = f"{len(faults):,} image(s) cannot be read. Mend or remove them:"
            raise InputError("\n  ".join([heading, *faults[:20], *["..."] * (len(faults) > 20)]))
    return {split: Images(into / f"{split}.npz") for split in plan}


def _decoded(
    collection: Collection, shape: tuple[int, int, int]
) -> Iterator[tuple[Pixels, list[str]]]:
    """Runs of images, in order. Files are decoded in worker processes, a few runs ahead."""
    items, size = iter(collection.items()), int(np.clip(_BYTES_AT_ONCE // math.prod(shape), 1, 64))
    runs = iter(lambda: list(islice(items, size)), [])
    first = next(runs)
    workers = Parallel(1 if isinstance(first[0], np.ndarray) else -1, return_as="generator")
    yield from workers(delayed(decode)(run, shape) for run in chain([first], runs))
