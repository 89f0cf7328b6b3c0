"""The per-row values that the metrics need, computed in blocks to bound the memory use."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import Floats, Indices, two_columns
from calibayes.data.confidence import Confidence
from calibayes.data.rows import Rows
from calibayes.data.sampling import Sampling
from calibayes.data.tasks import CLASSES, MULTI_LABEL, Task
from calibayes.metrics.bins import Forecasts, calibration_forecasts
from calibayes.metrics.scores import brier_by_row, nll_by_row

UNLIKELY = 0.01  # The classes with a lower probability than this form the tail of a row.

_BLOCK_SIZE = 2**19  # the number of scores that are processed at once


@dataclass(frozen=True)
class Deferred:
    """Rows whose score matrix is too large to copy, so `take` computes blocks of it on demand."""

    labels: Indices
    classes: NDArray[Any]
    sampling: Sampling
    take: Callable[[Indices | slice], Rows]
    task: Task = CLASSES
    states_probabilities: bool = True

    def __len__(self) -> int:
        """Return the number of rows."""
        return len(self.labels)


AnyPredictions: TypeAlias = Rows | Deferred


def changed(data: Rows, change: Callable[[Rows], Rows]) -> AnyPredictions:
    """Apply the row-wise function `change` to the rows, lazily if their score matrix is large."""
    if not _is_large(data):
        return change(data)
    return Deferred(data.labels, data.classes, data.sampling, lambda rows: change(data.take(rows)))


def subset(data: AnyPredictions, rows: Indices, sampling: Sampling) -> AnyPredictions:
    """Return some rows with their own `sampling`, lazily if their score matrix may be large."""

    def take(some: Indices | slice) -> Rows:
        return replace(data.take(rows[some]), sampling=sampling.take(some))

    if not _is_large(data):
        return take(slice(None))
    return Deferred(data.labels[rows], data.classes, sampling, take)


def _is_large(data: AnyPredictions) -> bool:
    is_multi_class = data.task == CLASSES and len(data.classes) > 2
    return is_multi_class and len(data) * len(data.classes) > 8 * _BLOCK_SIZE


def pool_labels(data: Rows) -> Rows:
    """Return multi-label rows as one two-class problem, with a row for each known label."""
    known = ~np.isnan(data.labels)
    scores = two_columns(data.probabilities[known, None].clip(max=1), "probabilities")
    sampling, classes = data.sampling.take(np.nonzero(known)[0]), np.array(["absent", "present"])
    return Rows(scores, "probabilities", data.labels[known].astype(np.int64), classes, sampling)


@dataclass(frozen=True)
class Scored:
    """The prediction, the confidence and the losses of each row, without the full score matrix.

    For multi-label rows, each array has one entry per known label, and not one per row.
    """

    forecasts: Forecasts  # the forecasts that the top class is correct
    calibration: Forecasts  # the forecasts that the ECE measures: see `calibration_forecasts`
    log_odds: Floats  # the log-odds of the event that a verdict tests
    happened: Floats  # whether that event happened
    predicted: Indices  # the column number of the top class
    row_numbers: Indices  # Entries with the same number are resampled together.
    classes: NDArray[Any]
    losses: dict[str, Floats]  # "nll" and "brier"
    #: The first four fields of `Counts` as a (4, C + 1) array, with a column for each class and a
    #: last column for the tails.
    counts: Floats
    are_answers: bool = False  # whether the rows are answers with a confidence, and not classes

    @classmethod
    def of(cls, data: AnyPredictions, event: int = 1) -> Self:
        """Compute each row's prediction, confidence and losses.

        With two classes, `event` is the column of the positive class.
        """
        numbers = np.arange(len(data))
        if isinstance(data, Rows) and data.task == MULTI_LABEL:
            known = np.count_nonzero(~np.isnan(data.labels), axis=1)
            data, numbers = pool_labels(data), ((known > 0).cumsum() - 1).repeat(known)
        if isinstance(data, Rows) and len(data.classes) == 2:
            # NumPy sums over two columns many times faster if each column is contiguous.
            data = replace(data, scores=np.asfortranarray(data.scores))
        task, size = data.task, _BLOCK_SIZE // len(data.classes) + 1
        counts, predicted = np.zeros((4, len(data.classes) + 1)), np.empty(len(data), np.int64)
        confidence, nll, brier, log_odds, happened = np.empty((5, len(data)))
        for rows in (slice(start, start + size) for start in range(0, len(data), size)):
            raw = data.take(rows)
            block = raw.with_probabilities(probs := raw.probabilities)
            predicted[rows], confidence[rows] = task.top_class(probs)
            # Two-class logits keep their order even where their probabilities round to 1.
            own = raw if probs.shape[1] == 2 else block
            log_odds[rows], happened[rows] = task.event(own.scores, own.kind, own.labels, event)
            nll[rows], brier[rows] = nll_by_row(block), brier_by_row(block)
            counts += _counts(probs, block.labels, block.weights)
        calibration = top = Forecasts(confidence, 1.0 * (predicted == data.labels), data.sampling)
        if len(data.classes) == 2:
            calibration = calibration_forecasts(data.take(slice(None)), event)
        fields = log_odds, happened, predicted, numbers, data.classes, {"nll": nll, "brier": brier}
        return cls(top, calibration, *fields, counts, isinstance(task, Confidence))

    def __len__(self) -> int:
        """Return the number of scored rows, or of known labels for multi-label data."""
        return len(self.predicted)

    @property
    def is_binary(self) -> bool:
        """Whether there are two classes, of which one is the event. Answers have no event."""
        return self.calibration.event is not None


def count_effects(data: AnyPredictions) -> Floats:
    """Return the design effect of each column of `Scored.counts`."""

    def residuals(rows: Indices) -> Floats:
        probs = (block := data.take(rows)).probabilities
        gaps = (block.labels[:, None] == np.arange(probs.shape[1])) - probs
        return np.column_stack([gaps, np.vecdot(gaps, probs < UNLIKELY)])

    if data.sampling.is_independent:
        return np.ones(len(data.classes) + 1)
    return data.sampling.effects_in_columns(residuals, _BLOCK_SIZE // len(data.classes) + 1)


def _counts(probs: Floats, labels: Indices, weights: Floats) -> Floats:
    """Return observed and expected label counts for each class, and for all unlikely classes.

    The layout is that of `Scored.counts`.
    """
    total, classes = weights.sum(), probs.shape[1]
    probs = probs / probs.sum(axis=1, keepdims=True)  # Rounded probabilities need not sum to 1.
    observed, variance = np.bincount(labels, weights, classes), weights @ (probs * (1 - probs))
    by_class = np.array([np.full(classes, total), observed, weights @ probs, variance])
    tail = np.vecdot(probs, is_unlikely := probs < UNLIKELY).clip(max=1)
    of_tail = np.array([is_unlikely[np.arange(len(labels)), labels], tail, tail * (1 - tail)])
    return np.column_stack([by_class, [total, *of_tail @ weights]])
