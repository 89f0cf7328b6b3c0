"""What the measures need of each row. It takes no memory per class."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from calibayes.metrics.bins import Forecasts, top_class
from calibayes.metrics.scores import brier_by_row, nll_by_row
from calibayes.predictions import Floats, Indices, Predictions, TopClass


@dataclass(frozen=True)
class Scored:
    forecasts: Forecasts
    predicted: Indices  # (n,), numbers into `classes`
    classes: NDArray[Any]
    losses: dict[str, Floats]  # "nll" and "brier", if every class's probability is known

    @classmethod
    def of(cls, data: Predictions | TopClass) -> Self:
        if isinstance(data, TopClass):
            correct = 1.0 * (data.predicted == data.labels)
            forecasts = Forecasts(data.confidence, correct, np.ones(len(correct)))
            return cls(forecasts, data.predicted, data.classes, {})
        data = data.with_probabilities(data.probabilities)
        losses = {"nll": nll_by_row(data), "brier": brier_by_row(data)}
        return cls(top_class(data), data.scores.argmax(axis=1), data.classes, losses)

    def __len__(self) -> int:
        return len(self.predicted)
