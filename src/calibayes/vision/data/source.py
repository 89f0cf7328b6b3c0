"""The settings of an image data set in params.yaml."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from calibayes.settings import Number, Settings, Whole
from calibayes.vision.recipe import Recipe


def _is_url(value: str) -> str:
    if not value.startswith(("http://", "https://")):
        raise ValueError("must start with http:// or https:// (for a folder, use `path`)")
    return value


class ImageSource(Settings):
    """Where an image data set is found, how it is split, and any training settings of its own."""

    images: Annotated[str, Field(min_length=1)]  # the name of a known data set, or a folder
    path: Path | None = None
    mirror: Annotated[str, AfterValidator(_is_url)] | None = None
    label_column: str | None = None
    size: Annotated[Whole, Field(ge=8, le=4096)] | None = None
    validation_share: Annotated[Number, Field(ge=0.01, le=0.9)] = 0.1
    test_share: Annotated[Number, Field(ge=0.01, le=0.9)] = 0.3
    train: Recipe | None = None  # overrides keys of the top-level `train` block for this data set

    def recipe(self, general: Recipe) -> Recipe:
        """Return the general training settings with this data set's overrides applied."""
        given = self.train.model_fields_set if self.train else ()
        own = {name: getattr(self.train, name) for name in given}
        return general.model_copy(update=own)
