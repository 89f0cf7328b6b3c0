"""Where a data set's files are, and which layout they have."""

from pathlib import Path

import numpy as np

from calibayes.errors import InputError, suggest
from calibayes.storage.downloads import DATA_VARIABLE, fetch, local_copy
from calibayes.vision.data.cars import devkit_classes, read_cars
from calibayes.vision.data.catalog import CATALOG, DIGITS
from calibayes.vision.data.collection import ImageSplits, files_in
from calibayes.vision.data.folders import read_folders
from calibayes.vision.data.official import NUMERALS, of_arrays
from calibayes.vision.data.source import ImageSource
from calibayes.vision.data.stored import read_stored

_LAYOUTS = "a folder of images per class, Parquet files with images and labels"


def folder_of(source: ImageSource, project: Path) -> Path | None:
    """Where the user's copy is. None if the data set ships with us or is to be downloaded."""
    if source.path is not None:
        if not (folder := project / source.path.expanduser()).is_dir():
            raise InputError(f"Its `path`, {folder}, is no folder.")
        return folder
    if source.images == DIGITS:
        return None
    if known := CATALOG.get(source.images):
        if (copy := local_copy(source.images)) or known.remotes:
            return copy
        raise InputError(
            f"{source.images} can no longer be downloaded. Put a copy in ${DATA_VARIABLE}/"
            f"{source.images}/, or name its folder as `path`. It may have cars_train/, "
            f"cars_test/, the devkit and cars_test_annos_withlabels.mat, or else {_LAYOUTS}."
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
    """The splits that the data set has, all with the train split's classes."""
    folder, known = folder_of(source, project), CATALOG.get(source.images)
    if folder is None and known is None:
        return _digits()
    from calibayes.vision.data.parquet import read_parquet  # most stages need no pyarrow

    folder = folder or fetch(source.images, CATALOG[source.images].remotes, source.mirror)
    files = files_in(folder)
    official = {remote.name.removesuffix(".gz") for remote in known.remotes} if known else set()
    places = sorted({path.parent for path in files if path.name.removesuffix(".gz") in official})
    if len(places) > 1:  # MNIST and Fashion-MNIST have the same file names
        raise InputError(f"Both {places[0]} and {places[1]} could hold it. Name one as `path`.")
    found = (
        (known.read if known else read_cars)(files)
        or read_parquet(files, source.label_column)
        or read_folders(files)
        or read_stored(files)
    )
    if "train" not in found or not len(found["train"].labels):
        names = ", ".join([_LAYOUTS, *sorted(official)])
        raise InputError(f"{folder} has no images to train on. Looked for: {names}.")
    classes = devkit_classes(files) or found["train"].classes
    return {name: each.in_terms_of(classes, "the train split") for name, each in found.items()}


def _digits() -> ImageSplits:
    """The 1,797 digits of 8x8 pixels that scikit-learn ships."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    pixels = np.round(digits.images * (255 / 16)).astype(np.uint8)[..., None]
    return {"train": of_arrays(pixels, digits.target, NUMERALS, DIGITS)}
