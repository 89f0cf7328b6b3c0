"""Which rows a candidate is fitted on, and which it is judged on.

| fit_on     | fitted on         | K* chosen on   | compared on |
|------------|-------------------|----------------|-------------|
| train      | train             | all validation | holdout     |
| validation | 80% of validation | holdout        | holdout     |

These are the thesis's two procedures. The holdout is the other 20% of validation, the only rows
that no candidate has been fitted on.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from calibayes._errors import InputError
from calibayes.predictions import Indices, Predictions
from calibayes.study.grid import Candidate, FitOn

FOLDS = 5


@dataclass(frozen=True)
class Splits:
    train: Predictions | None
    validation: Predictions
    seed: int

    def __post_init__(self) -> None:
        if len(self.validation) < FOLDS:
            raise InputError(
                f"The validation split has {len(self.validation)} rows. Holding out a fifth "
                f"of it takes at least {FOLDS}."
            )

    @property
    def holdout(self) -> Predictions:
        return self.validation.take(self._held_out())

    def for_fitting(self, fit_on: FitOn) -> Predictions:
        if fit_on == "validation":
            return self.validation.take(~self._held_out())
        if self.train is None:
            raise InputError("There is no train split to fit on.")
        return self.train

    def for_choosing_k(self, fit_on: FitOn) -> Predictions:
        return self.validation if fit_on == "train" else self.holdout

    def _held_out(self) -> NDArray[np.bool_]:
        return np.asarray(fold_numbers(self.validation.labels, self.seed) == FOLDS - 1)


def fold_numbers(labels: Indices, seed: int) -> Indices:
    """Rows dealt out in a random order within each class: stratified, even for rare ones."""
    order = np.lexsort((np.random.RandomState(seed).random_sample(len(labels)), labels))
    return np.argsort(order) % FOLDS


def check_apart(files: Mapping[str, Predictions]) -> None:
    for first, second in combinations(files, 2):
        if _overlap(files[first], files[second]):
            raise InputError(
                f"The {first} and {second} files hold the same scores, or most of one is in "
                "the other. A calibrator has to be judged on rows that played no part in it."
            )


def _overlap(first: Predictions, second: Predictions) -> bool:
    if np.array_equal(first.scores, second.scores):
        return True
    rows = [{hash(row.tobytes()) for row in data.scores} for data in (first, second)]
    # Coarse scores, such as a forest's votes, repeat by chance: within a file as well as across.
    all_differ = len(rows[0]) + len(rows[1]) > 0.99 * (len(first) + len(second))
    return all_differ and len(rows[0] & rows[1]) > min(map(len, rows)) / 2


def possible(candidates: Sequence[Candidate], dataset: str, has_train: bool) -> list[Candidate]:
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
