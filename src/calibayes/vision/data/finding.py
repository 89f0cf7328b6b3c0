"""Locating an image data set, and reading it from folders, Parquet files or official files."""

import zipfile
from itertools import chain
from pathlib import Path

import numpy as np

from calibayes.errors import InputError, suggest
from calibayes.storage.downloads import DATA_VARIABLE, fetch, local_copy
from calibayes.storage.splits import SPLITS
from calibayes.vision.data.cars import devkit_classes, read_cars
from calibayes.vision.data.catalog import CATALOG, DIGITS
from calibayes.vision.data.collection import Collection, ImageSplits, files_in
from calibayes.vision.data.folders import read_folders
from calibayes.vision.data.official import NUMERALS, of_arrays
from calibayes.vision.data.source import ImageSource
from calibayes.vision.images import Images

_LAYOUTS = "a folder of images per class, Parquet files with images and labels"


def folder_of(source: ImageSource, project: Path) -> Path | None:
    """Return the folder of the user's copy of a data set, or None if no copy is needed.

    No copy is needed if the data set ships with scikit-learn or can be downloaded.
    """
    if source.path is not None:
        if not (folder := project / source.path.expanduser()).is_dir():
            raise InputError(f"The data set's `path`, {folder}, is not a folder.")
        return folder
    if source.images == DIGITS:
        return None
    if known := CATALOG.get(source.images):
        if (copy := local_copy(source.images)) or known.remotes:
            return copy
        raise InputError(
            f"{source.images} can no longer be downloaded. Put a copy in ${DATA_VARIABLE}/"
            f"{source.images}/, or give its folder as `path`. The folder may hold cars_train/, "
            f"cars_test/, the devkit and cars_test_annos_withlabels.mat, or {_LAYOUTS}."
        )
    if (folder := project / Path(source.images).expanduser()).is_dir():
        return folder
    if copy := local_copy(source.images):
        return copy
    raise InputError(
        f"There is no folder {folder}, and no data set is called {source.images!r}. "
        f"{suggest(source.images, [DIGITS, *CATALOG])}"
    )


def find_images(source: ImageSource, project: Path) -> ImageSplits:
    """Return an image data set's train, validation and test splits, as far as it has them.

    All splits are labelled with the same list of classes.
    """
    folder, known = folder_of(source, project), CATALOG.get(source.images)
    if folder is None and known is None:
        return _digits()
    from calibayes.vision.data.parquet import read_parquet  # pyarrow is slow to import

    folder = folder or fetch(source.images, CATALOG[source.images].remotes, source.mirror)
    files = files_in(folder)
    official = {remote.name.removesuffix(".gz") for remote in known.remotes} if known else set()
    places = sorted({path.parent for path in files if path.name.removesuffix(".gz") in official})
    if len(places) > 1:  # MNIST and Fashion-MNIST have the same file names
        raise InputError(f"Both {places[0]} and {places[1]} could be the data set. Set `path`.")
    found = (
        (known.read if known else read_cars)(files)
        or read_parquet(files, source.label_column)
        or read_folders(files)
        or _read_stored(files)
    )
    if "train" not in found or not len(found["train"].labels):
        names = ", ".join([_LAYOUTS, *sorted(official)])
        raise InputError(f"{folder} has no images to train on. Looked for: {names}.")
    classes = devkit_classes(files) or found["train"].classes
    return {name: each.in_terms_of(classes, "the train split") for name, each in found.items()}


def _read_stored(files: list[Path]) -> ImageSplits:
    """Read the .npz image splits that the `download` stage or the monitor's retraining wrote."""
    by_name = {path.name: path for path in files}
    if not all(f"{split}.npz" in by_name for split in SPLITS):
        return {}
    return {split: _stored_split(by_name[f"{split}.npz"]) for split in SPLITS}


def _stored_split(path: Path) -> Collection:
    try:
        images = Images(path)
    except (KeyError, ValueError, OSError, EOFError, zipfile.BadZipFile):
        raise InputError(f"{path} is not an image file that the `download` stage wrote.") from None
    classes = images.classes.tolist()
    return Collection(lambda: chain.from_iterable(images.batches()), images.labels, classes)


def _digits() -> ImageSplits:
    """Return the 1,797 digit images of 8x8 pixels that ship with scikit-learn."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    pixels = np.round(digits.images * (255 / 16)).astype(np.uint8)[..., None]
    return {"train": of_arrays(pixels, digits.target, NUMERALS, DIGITS)}
