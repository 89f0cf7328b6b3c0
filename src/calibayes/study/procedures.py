"""Which rows a candidate is fitted on, and which it is judged on.

| fit_on     | fitted on         | K* chosen on   | compared on |
|------------|-------------------|----------------|-------------|
| train      | train             | all validation | holdout     |
| validation | 80% of validation | holdout        | holdout     |

These are the thesis's two procedures. The holdout is the other 20% of validation, the only rows
that no candidate has been fitted on.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import Indices
from calibayes.data.rows import Rows
from calibayes.errors import InputError
from calibayes.storage.splits import read_split
from calibayes.study.candidate import Candidate, FitOn

FOLDS = 5


@dataclass(frozen=True)
class Splits:
    train: Rows | None
    validation: Rows
    seed: int
    holds_out: bool = True  # if not, "validation" means all of it, as for the winner

    def __post_init__(self) -> None:
        if len(self.validation) < FOLDS:
            raise InputError(
                f"The validation split has {len(self.validation)} rows. Holding out a fifth "
                f"of it takes at least {FOLDS}."
            )

    @property
    def holdout(self) -> Rows:
        return self.validation.take(self._held_out())

    def for_fitting(self, fit_on: FitOn) -> Rows:
        if fit_on == "validation":
            return self.validation.take(~self._held_out()) if self.holds_out else self.validation
        if self.train is None:
            raise InputError("There is no train split to fit on.")
        return self.train

    def for_choosing_k(self, fit_on: FitOn) -> Rows:
        return self.validation if fit_on == "train" else self.holdout

    def _held_out(self) -> NDArray[np.bool_]:
        return np.asarray(fold_numbers(self.validation.labels, self.seed) == FOLDS - 1)


def fold_numbers(labels: Indices, seed: int) -> Indices:
    """Rows dealt out in a random order within each class: stratified, even for rare ones."""
    order = np.lexsort((np.random.RandomState(seed).random_sample(len(labels)), labels))
    return np.argsort(order) % FOLDS


def candidates_for(
    candidates: Sequence[Candidate], dataset: str, has_train: bool
) -> list[Candidate]:
    """The candidates that are meant for a data set, and that it allows."""
    candidates = [each for each in candidates if dataset in (each.datasets or [dataset])]
    if not candidates:
        raise InputError("No entry of `fit` has it among its `datasets`.")
    kept = [each for each in candidates if has_train or each.fit_on == "validation"]
    if lost := sorted({each.grid for each in candidates} - {each.grid for each in kept}):
        raise InputError(
            f"fit.{lost[0]}.fit_on: it is 'train', but the data set has no train split. "
            "Give it one, or choose 'validation'."
        )
    return kept


def read_splits(folder: Path, seed: int) -> Splits:
    """The rows that calibrators are fitted and chosen on. The test file is not opened."""
    with np.load(train := folder / "train.npz") as archive:
        has_train = bool(archive.files)
    validation = read_split(folder / "validation.npz")
    return Splits(read_split(train) if has_train else None, validation, seed)
