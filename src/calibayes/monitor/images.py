"""The splits that a network is retrained on."""

import shutil
from collections.abc import Collection
from itertools import chain
from pathlib import Path

import numpy as np

from calibayes.errors import InputError
from calibayes.monitor.check import FEWEST_IMAGES
from calibayes.monitor.ledger import Ledger
from calibayes.monitor.records import Request
from calibayes.monitor.rows import RowStore, image_id
from calibayes.vision.images import Images, writing_images

_HELD_OUT = 3  # one in so many of the images since the change is to calibrate on


def write_retraining_images(
    ledger: Ledger, request: Request, fair: Collection[int], data: Path, into: Path, seed: int
) -> None:
    """Write the old and the new training images, and a validation split from the `fair` batches."""
    old, test = (Images(data / f"{split}.npz") for split in ("train", "test"))
    if old.shape != ledger.model(ledger.latest(1)[0].champion).shape:
        raise InputError(f"The images in {data} are no longer of the champion's size.")
    store = RowStore(ledger.database, request.until, "")
    known = {image_id(each) for pixels in chain(old.batches(), test.batches()) for each in pixels}
    found = store.labelled_images(since=0)
    images = chain.from_iterable(store.images(found.numbers, old.shape))
    is_new = np.array([image_id(each) not in known for each in images])
    recent = np.flatnonzero(is_new & np.isin(found.arrived, list(fair)))
    if len(recent) < FEWEST_IMAGES:
        raise InputError(
            f"Only {len(recent)} of the labelled images since the change are a fair sample and in "
            f"neither the train nor the test split, and retraining needs {FEWEST_IMAGES}."
        )
    is_held = np.zeros_like(is_new)
    is_held[np.random.default_rng(seed).permutation(recent)[: len(recent) // _HELD_OUT]] = True
    for split, rows, first in (("train", is_new & ~is_held, [old]), ("validation", is_held, [])):
        labels = np.concatenate([*(each.labels for each in first), found.labels[rows]])
        batches = chain(
            *(each.batches() for each in first), store.images(found.numbers[rows], old.shape)
        )
        with writing_images(into / f"{split}.npz", labels, old.classes, old.shape) as write:
            for pixels in batches:
                write(pixels)
    shutil.copy(data / "test.npz", into)
