"""A data set of images, as params.yaml describes it, and where its files are."""

from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import AfterValidator, Field

from calibayes._errors import InputError, suggest
from calibayes._settings import Number, Settings, Whole
from calibayes.files.download import DATA_VARIABLE, fetch, local_copy
from calibayes.vision.data.cars import devkit_classes, read_cars
from calibayes.vision.data.catalog import CATALOG, DIGITS
from calibayes.vision.data.collection import Found, files_in
from calibayes.vision.data.folders import read_folders
from calibayes.vision.data.official import NUMERALS, of_arrays
from calibayes.vision.data.stored import read_stored
from calibayes.vision.recipe import Recipe

_LAYOUTS = "a folder of images per class, Parquet files with images and labels"


def _is_url(value: str) -> str:
    if not value.startswith(("http://", "https://")):
        raise ValueError("must start with http:// or https:// (for a folder, use `path`)")
    return value


class ImageSource(Settings):
    images: Annotated[str, Field(min_length=1)]  # a known name, or a folder
    path: Path | None = None
    mirror: Annotated[str, AfterValidator(_is_url)] | None = None
    label_column: str | None = None
    size: Annotated[Whole, Field(ge=8)] | None = None
    validation_share: Annotated[Number, Field(ge=0.01, le=0.9)] = 0.1
    test_share: Annotated[Number, Field(ge=0.01, le=0.9)] = 0.3
    train: Recipe | None = None  # the keys that it sets replace those of the top-level block

    def recipe(self, general: Recipe) -> Recipe:
        own = self.train.model_dump(exclude_unset=True) if self.train else {}
        return general.model_copy(update=own)

    def folder(self, project: Path) -> Path | None:
        """Where the user's copy is. None if the data set ships with us or is to be downloaded."""
        if self.path is not None:
            if not (folder := project / self.path.expanduser()).is_dir():
                raise InputError(f"Its `path`, {folder}, is no folder.")
            return folder
        if self.images == DIGITS:
            return None
        if known := CATALOG.get(self.images):
            if (copy := local_copy(self.images)) or known.remotes:
                return copy
            raise InputError(
                f"{self.images} can no longer be downloaded. Put a copy in ${DATA_VARIABLE}/"
                f"{self.images}/, or name its folder as `path`. It may have cars_train/, "
                f"cars_test/, the devkit and cars_test_annos_withlabels.mat, or else {_LAYOUTS}."
            )
        if (folder := project / Path(self.images).expanduser()).is_dir():
            return folder
        if copy := local_copy(self.images):
            return copy
        raise InputError(
            f"There is no folder {folder}, and no data set is called {self.images!r}. "
            f"{suggest(self.images, [DIGITS, *CATALOG])}"
        )

    def find(self, project: Path) -> Found:
        """The splits that the data set has, all with the train split's classes."""
        folder, known = self.folder(project), CATALOG.get(self.images)
        if folder is None and known is None:
            return _digits()
        from calibayes.vision.data.parquet import read_parquet  # most stages need no pyarrow

        folder = folder or fetch(self.images, CATALOG[self.images].remotes, self.mirror)
        files = files_in(folder)
        official = {remote.name.removesuffix(".gz") for remote in known.remotes} if known else set()
        places = sorted(
            {path.parent for path in files if path.name.removesuffix(".gz") in official}
        )
        if len(places) > 1:  # MNIST and Fashion-MNIST have the same file names
            raise InputError(f"Both {places[0]} and {places[1]} could hold it. Name one as `path`.")
        found = (
            (known.read if known else read_cars)(files)
            or read_parquet(files, self.label_column)
            or read_folders(files)
            or read_stored(files)
        )
        if "train" not in found or not len(found["train"].labels):
            names = ", ".join([_LAYOUTS, *sorted(official)])
            raise InputError(f"{folder} has no images to train on. Looked for: {names}.")
        classes = devkit_classes(files) or found["train"].classes
        return {name: each.in_terms_of(classes, "the train split") for name, each in found.items()}


def _digits() -> Found:
    """The 1,797 digits of 8x8 pixels that scikit-learn ships."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    pixels = np.round(digits.images * (255 / 16)).astype(np.uint8)[..., None]
    return {"train": of_arrays(pixels, digits.target, NUMERALS, DIGITS)}
