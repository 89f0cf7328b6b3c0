"""Image data sets, split into train, validation and test."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from calibayes._settings import Number, Settings
from calibayes.files.atomic import write_npz
from calibayes.predictions import Indices


class ImageSource(Settings):
    """A data set of images, as params.yaml describes it."""

    images: Literal["digits"]
    validation_share: Annotated[Number, Field(ge=0.01, le=0.9)] = 0.1


@dataclass(frozen=True)
class Images:
    pixels: NDArray[np.uint8]  # (n, height, width, 1 or 3)
    labels: Indices  # (n,), positions in `classes`
    classes: NDArray[np.str_]

    def __len__(self) -> int:
        return len(self.labels)

    def split(self, share: float, seed: int) -> tuple[Self, Self]:
        """The rest, and a stratified `share` of the images."""
        parts = train_test_split(
            np.arange(len(self)), test_size=share, stratify=self.labels, random_state=seed
        )
        rest, chosen = (replace(self, pixels=self.pixels[i], labels=self.labels[i]) for i in parts)
        return rest, chosen

    def save(self, path: Path) -> None:
        write_npz(path, **vars(self))

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path, allow_pickle=False) as archive:
            return cls(**archive)


def load_images(source: ImageSource, seed: int) -> dict[str, Images]:
    """The train, validation and test images. The seed moves the validation split alone."""
    rest, test = _digits()
    train, validation = rest.split(source.validation_share, seed)
    return {"train": train, "validation": validation, "test": test}


def _digits() -> tuple[Images, Images]:
    """The 1,797 digits of 8x8 pixels that scikit-learn ships, with a fixed 30% for testing."""
    digits = load_digits()
    pixels = np.round(digits.images * (255 / 16)).astype(np.uint8)[..., None]
    images = Images(pixels, digits.target.astype(np.int64), digits.target_names.astype("U1"))
    return images.split(0.3, seed=0)
