"""Splits as the `download` stage stores them, such as those that the monitor retrains on."""

import zipfile
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from calibayes.errors import InputError
from calibayes.storage.splits import SPLITS
from calibayes.vision.data.collection import Collection, ImageSplits
from calibayes.vision.images import Images


def read_stored(files: Sequence[Path]) -> ImageSplits:
    by_name = {path.name: path for path in files}
    if not all(f"{split}.npz" in by_name for split in SPLITS):
        return {}
    return {split: _collection(by_name[f"{split}.npz"]) for split in SPLITS}


def _collection(path: Path) -> Collection:
    try:
        images = Images(path)
    except (KeyError, ValueError, OSError, EOFError, zipfile.BadZipFile):
        raise InputError(f"{path} is not a split as the `download` stage writes it.") from None
    return Collection(
        lambda: chain.from_iterable(images.batches()), images.labels, images.classes.tolist()
    )
