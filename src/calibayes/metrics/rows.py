"""What the measures need of each row. It is found block by block, and takes no memory per class."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import Floats, Indices
from calibayes.data.rows import Rows, TopClass
from calibayes.metrics.bins import Forecasts, calibration_forecasts
from calibayes.metrics.scores import brier_by_row, nll_by_row

UNLIKELY = 0.01  # the probability below which a class is in a row's tail

_NUMBERS_AT_ONCE = 2**19


@dataclass(frozen=True)
class Deferred:
    """Rows that are too large to copy: `take` works out the rows that it is asked for."""

    labels: Indices
    classes: NDArray[Any]
    take: Callable[[Indices | slice], Rows]

    def __len__(self) -> int:
        return len(self.labels)


AnyPredictions: TypeAlias = Rows | Deferred | TopClass


def changed(data: Rows, change: Callable[[Rows], Rows]) -> AnyPredictions:
    """`change(data)`, for a change that treats each row by itself."""
    if not _is_large(data):
        return change(data)
    return Deferred(data.labels, data.classes, lambda rows: change(data.take(rows)))


def subset(data: AnyPredictions, rows: Indices) -> AnyPredictions:
    if isinstance(data, TopClass):
        return TopClass(
            data.labels[rows], data.predicted[rows], data.confidence[rows], data.classes
        )
    if not _is_large(data):
        return data.take(rows)
    return Deferred(data.labels[rows], data.classes, lambda some: data.take(rows[some]))


def _is_large(data: Rows | Deferred) -> bool:
    return len(data.classes) > 2 and len(data) * len(data.classes) > 8 * _NUMBERS_AT_ONCE


@dataclass(frozen=True)
class Scored:
    forecasts: Forecasts  # of the top class
    calibration: Forecasts  # what the ECE judges: with two classes the event, else the top class
    predicted: Indices  # (n,), numbers into `classes`
    classes: NDArray[Any]
    losses: dict[str, Floats]  # "nll" and "brier", if every class's probability is known
    #: (4, C + 1): the rows, the observed and expected labels and their variance, for each class and
    #: then for the tails. Likewise only if the probabilities are known.
    counts: Floats | None = None

    @classmethod
    def of(cls, data: AnyPredictions, event: int = 1) -> Self:
        if isinstance(data, TopClass):
            correct = 1.0 * (data.predicted == data.labels)
            forecasts = Forecasts(data.confidence, correct, np.ones(len(correct)))
            return cls(forecasts, forecasts, data.predicted, data.classes, {})
        size = _NUMBERS_AT_ONCE // len(data.classes) + 1
        counts = np.zeros((4, len(data.classes) + 1))
        confidence, weights, nll, brier = np.empty((4, len(data)))
        predicted = np.empty(len(data), np.int64)
        for rows in (slice(start, start + size) for start in range(0, len(data), size)):
            block = data.take(rows)
            block = block.with_probabilities(probs := block.probabilities)
            predicted[rows], weights[rows] = probs.argmax(axis=1), block.weights
            confidence[rows] = probs[np.arange(len(block)), predicted[rows]]
            nll[rows], brier[rows] = nll_by_row(block), brier_by_row(block)
            counts += _counts(probs, block.labels)
        forecasts = Forecasts(confidence, 1.0 * (predicted == data.labels), weights)
        calibration, losses = forecasts, {"nll": nll, "brier": brier}
        if len(data.classes) == 2:
            calibration = calibration_forecasts(data.take(slice(None)), event)
        return cls(forecasts, calibration, predicted, data.classes, losses, counts)

    def __len__(self) -> int:
        return len(self.predicted)


def _counts(probs: Floats, labels: Indices) -> Floats:
    count, classes = probs.shape
    probs = probs / probs.sum(axis=1, keepdims=True)  # they may have been rounded
    observed, variance = np.bincount(labels, minlength=classes), (probs * (1 - probs)).sum(axis=0)
    by_class = np.array([np.full(classes, count), observed, probs.sum(axis=0), variance])
    tail = np.vecdot(probs, is_unlikely := probs < UNLIKELY).clip(max=1)
    in_tail = is_unlikely[np.arange(count), labels].sum()
    return np.column_stack([by_class, [count, in_tail, tail.sum(), tail @ (1 - tail)]])
