"""Which rows each calibrator of a study is fitted on, and which rows it is compared on.

| fit_on     | fitted on         | K* chosen on   | compared on |
|------------|-------------------|----------------|-------------|
| train      | train             | all validation | holdout     |
| validation | 80% of validation | holdout        | holdout     |

These are the two procedures of Álvarez Balanya's thesis. K* is the chosen number of weight samples.
The holdout is the other 20% of the validation split, on which no candidate has been fitted.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from calibayes.data.rows import Rows
from calibayes.errors import InputError
from calibayes.storage.splits import read_split
from calibayes.study.candidate import FitOn

FOLDS = 5


@dataclass(frozen=True)
class Splits:
    """The train and validation rows of a study of calibrators. The test rows are not included."""

    train: Rows | None
    validation: Rows
    seed: int
    #: If False, calibrators are fitted on the whole validation split, as the selected model is.
    holds_out: bool = True

    def __post_init__(self) -> None:
        fold_masks(self.validation, self.seed, "The validation split")

    @property
    def holdout(self) -> Rows:
        """The fifth of the validation split that is held out to compare a study's calibrators."""
        return self.validation.take(fold_masks(self.validation, self.seed)[-1])

    def for_fitting(self, fit_on: FitOn) -> Rows:
        """Return the rows on which a calibrator with the given `fit_on` setting is fitted."""
        if fit_on == "validation":
            is_held_out = fold_masks(self.validation, self.seed)[-1]
            return self.validation.take(~is_held_out) if self.holds_out else self.validation
        if self.train is None:
            raise InputError("There is no train split to fit on.")
        return self.train

    def for_choosing_k(self, fit_on: FitOn) -> Rows:
        """Return the rows on which a Bayesian calibrator's number of weight samples is chosen."""
        return self.validation if fit_on == "train" else self.holdout


def fold_masks(rows: Rows, seed: int, name: str = "The data") -> list[NDArray[np.bool_]]:
    """Return a mask of the held-out rows for each of the five cross-validation folds.

    If each row has one class, the folds are stratified by class, even for rare classes. Raises
    InputError, with `name` as its subject, if a fold would have no labelled row.
    """
    if rows.task.is_exclusive:
        order = np.lexsort((np.random.RandomState(seed).random_sample(len(rows)), rows.labels))
        numbers = np.argsort(order) % FOLDS
        masks = [numbers == fold for fold in range(FOLDS)]
    else:
        masks = list(rows.folds(FOLDS, seed))
    if any(np.isnan(rows.labels[mask]).all() for mask in masks):
        raise InputError(
            f"{name} has {len(rows):,} rows, too few for each of {FOLDS} cross-validation folds to "
            "hold a labelled row."
        )
    return masks


def read_splits(folder: Path, seed: int) -> Splits:
    """Read the train and validation splits from a folder. The test file is not opened."""
    with np.load(train := folder / "train.npz") as archive:
        has_train = bool(archive.files)
    validation = read_split(folder / "validation.npz")
    return Splits(read_split(train) if has_train else None, validation, seed)
