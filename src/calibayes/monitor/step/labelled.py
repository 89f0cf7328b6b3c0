"""The labelled rows that a monitor keeps, and the losses and counts of their labels.

Labels have the form that the model's task defines: (n,) class numbers, or for a multi-label task an
(n, L) array of 1, 0 and NaN (unknown). An *event* is a row that belongs to a given class, or that
has a given label. The functions here accept both forms, so that the monitor's tests are written
once. A row has one loss however many labels it has, because the labels of a row are dependent.
"""

from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import Floats, Indices
from calibayes.model.model import Model
from calibayes.storage.tree import Stored

Labels: TypeAlias = NDArray[Any]
Mask: TypeAlias = NDArray[np.bool_]

MIN_ROWS = 100  # No statistical test runs on fewer rows.
MAX_LOSS = 10.0  # The loss is capped at this many nats, because betting needs a bounded loss.

_MAX_ROWS, _MAX_NUMBERS = 5000, 2_000_000


@dataclass(frozen=True)
class LabelledRows(Stored):
    """Labelled rows, with the probabilities that the served calibrator gave them on arrival."""

    logits: Floats
    labels: Labels
    arrived: Indices  # The number of the check that received each row's scores.
    served: Floats  # The champion's probabilities, including its repairs.
    plain: Floats  # The champion's probabilities without its repairs.

    @classmethod
    def empty(cls, model: Model) -> Self:
        """Return zero rows whose arrays have the shapes that the model needs."""
        scores, numbers = np.empty((0, len(model.classes))), np.empty(0, np.int64)
        return cls(scores, numbers if model.task.is_exclusive else scores, numbers, scores, scores)

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Indices | slice | Mask) -> Self:
        """Return the rows that an index array, a slice or a boolean array selects."""
        return type(self)(*(column[rows] for column in vars(self).values()))

    def since(self, check: int) -> Self:
        """Return the rows that arrived at the given monitor check or later."""
        return self.take(self.arrived >= check)

    def followed_by(self, others: Self) -> Self:
        """Return these rows and then the other rows."""
        pairs = zip(vars(self).values(), vars(others).values(), strict=True)
        return type(self)(*(np.concatenate(pair) for pair in pairs))

    def latest_with(self, others: Self) -> Self:
        """Add the other rows, sort by arrival, and drop the oldest rows beyond `max_rows`."""
        both = self.followed_by(others)
        return both.take(np.argsort(both.arrived, kind="stable")[-max_rows(both.logits) :])


def max_rows(logits: Floats) -> int:
    """Return how many rows of logits a monitor's buffer may hold, given the number of classes."""
    return min(_MAX_ROWS, max(10 * MIN_ROWS, _MAX_NUMBERS // logits.shape[1]))


def subsample(logits: Floats) -> Floats:
    """Return at most `max_rows` rows, chosen at random because rows may repeat in a pattern."""
    rows = np.random.default_rng(0).permutation(len(logits))[: max_rows(logits)]
    return logits[np.sort(rows)]


def event_flags(labels: Labels, column: int) -> Floats:
    """Return 1 for each row with the class or label `column`, 0 for others, NaN if unknown."""
    return np.asarray(1.0 * (labels == column) if labels.ndim == 1 else labels[:, column])


def count_events(labels: Labels, columns: int) -> Indices:
    """Return the number of rows of each class, or the number of rows that have each label."""
    return np.bincount(labels, minlength=columns) if labels.ndim == 1 else (labels == 1).sum(axis=0)


def count_known(labels: Labels) -> Indices:
    """Return the number of rows, or for multi-label rows each label's number of known values."""
    return np.asarray((~np.isnan(labels)).sum(axis=0))


def where_known(probs: Floats, labels: Labels) -> Floats:
    """Return the probabilities with 0 for each unknown label, which then adds nothing to a sum."""
    return probs if labels.ndim == 1 else probs * ~np.isnan(labels)


def label_probs(probs: Floats, labels: Labels) -> Floats:
    """Return the probabilities of the true outcomes, as (n, 1) or (n, L). Unknown ones are NaN."""
    if labels.ndim == 1:
        return probs[np.arange(len(labels)), labels, None]
    return np.asarray(labels * probs + (1 - labels) * (1 - probs))


def label_losses(probs: Floats, labels: Labels) -> Floats:
    """Return the negative logarithms of `label_probs`, capped at `MAX_LOSS`."""
    return np.asarray(-np.log(label_probs(probs, labels).clip(np.exp(-MAX_LOSS), 1)))


def row_losses(probs: Floats, labels: Labels, if_unknown: Floats | float = 0) -> Floats:
    """Return each row's mean of `label_losses`. An unknown label has the loss `if_unknown`."""
    losses = label_losses(probs, labels)
    return np.asarray(np.where(np.isnan(losses), if_unknown, losses).mean(axis=1))
