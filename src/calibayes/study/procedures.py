"""Which rows each calibrator of a study is fitted on, and which rows it is compared on.

| fit_on     | fitted on         | K* chosen on   | compared on |
|------------|-------------------|----------------|-------------|
| train      | train             | all validation | holdout     |
| validation | 80% of validation | holdout        | holdout     |

These are the two procedures of Álvarez Balanya's thesis. K* is the chosen number of weight samples.
The holdout is the other 20% of the validation split, on which no candidate has been fitted. It is
the last fold of a cross-validation, whose other folds are used if the holdout is small.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from calibayes.data.rows import Rows
from calibayes.data.splitting import Fold, folds_of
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
        checked_folds(self.validation, self.seed, "The validation split")

    @property
    def folds(self) -> tuple[Rows, list[Fold]]:
        """The validation rows and their cross-validation folds. The last fold is the holdout."""
        return checked_folds(self.validation, self.seed)

    @property
    def holdout(self) -> Rows:
        """The fifth of the validation split that is held out to compare a study's calibrators."""
        rows, folds = self.folds
        return rows.take(folds[-1].held)

    def for_fitting(self, fit_on: FitOn) -> Rows:
        """Return the rows on which a calibrator with the given `fit_on` setting is fitted."""
        if fit_on == "validation":
            rows, folds = self.folds
            return rows.take(folds[-1].fitted) if self.holds_out else self.validation
        if self.train is None:
            raise InputError("There is no train split to fit on.")
        return self.train

    def for_choosing_k(self, fit_on: FitOn) -> Rows:
        """Return the rows on which a Bayesian calibrator's number of weight samples is chosen."""
        return self.validation if fit_on == "train" else self.holdout


def checked_folds(rows: Rows, seed: int, name: str = "The data") -> tuple[Rows, list[Fold]]:
    """Return the rows with their cross-validation folds, as `folds_of` does for five parts.

    Raises InputError, with `name` as its subject, if a fold would have no labelled row.
    """
    divided, folds = folds_of(rows, FOLDS, seed)
    if any(np.isnan(divided.labels[mask]).all() for fold in folds for mask in fold):
        sampling = rows.sampling
        units = "" if sampling.groups is None else f" in {sampling.units.max() + 1:,} group(s)"
        raise InputError(
            f"{name} has {len(rows):,} rows{units}, too few for each of {FOLDS} cross-validation "
            "folds to hold a labelled row."
        )
    return divided, folds


def read_splits(folder: Path, seed: int) -> Splits:
    """Read the train and validation splits from a folder. The test file is not opened."""
    with np.load(train := folder / "train.npz") as archive:
        has_train = bool(archive.files)
    validation = read_split(folder / "validation.npz")
    return Splits(read_split(train) if has_train else None, validation, seed)
