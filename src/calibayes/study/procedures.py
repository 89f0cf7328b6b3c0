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

import numpy as np
from numpy.typing import NDArray

from calibayes._errors import InputError
from calibayes.predictions import Predictions
from calibayes.study.grid import Candidate, FitOn

_ROWS_PER_HOLDOUT_ROW = 5


@dataclass(frozen=True)
class Splits:
    train: Predictions | None
    validation: Predictions
    seed: int

    def __post_init__(self) -> None:
        if len(self.validation) < _ROWS_PER_HOLDOUT_ROW:
            raise InputError(
                f"The validation split has {len(self.validation)} rows. Holding out a fifth "
                f"of it takes at least {_ROWS_PER_HOLDOUT_ROW}."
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
        """Every fifth row, in a random order within each class: stratified, even for rare ones."""
        labels = self.validation.labels
        order = np.lexsort((np.random.RandomState(self.seed).random_sample(len(labels)), labels))
        held_out = np.zeros(len(labels), dtype=bool)
        held_out[order[_ROWS_PER_HOLDOUT_ROW - 1 :: _ROWS_PER_HOLDOUT_ROW]] = True
        return held_out


def possible(candidates: Sequence[Candidate], has_train: bool) -> list[Candidate]:
    """The candidates that a data set allows. Losing a whole grid is an error."""
    kept = [each for each in candidates if has_train or each.fit_on == "validation"]
    if lost := sorted({each.grid for each in candidates} - {each.grid for each in kept}):
        raise InputError(
            f"fit.{lost[0]}.fit_on: it is 'train', but the data set has no train split. "
            "Give it one, or choose 'validation'."
        )
    return kept
