"""The labelled rows that a monitor keeps, and the losses and counts of their labels.

Labels have the form that the model's task defines: (n,) class numbers, or for a multi-label task an
(n, L) array of 1, 0 and NaN (unknown). An *event* is a row that belongs to a given class, or that
has a given label. The functions here accept both forms, so that the monitor's tests are written
once. A row has one loss however many labels it has, because the labels of a row are dependent.
The labels of forecasts are (n,) floats, which `as_events` turns into two classes.
"""

from dataclasses import dataclass, field
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import Floats, Indices
from calibayes.data.quantiles import LEVELS
from calibayes.model.model import Model
from calibayes.monitor.step.forecasts import are_outcomes, as_events
from calibayes.storage.tree import Stored

Labels: TypeAlias = NDArray[Any]
Mask: TypeAlias = NDArray[np.bool_]

MIN_ROWS = 100  # No statistical test runs on fewer rows.
MAX_LOSS = 10.0  # The loss is capped at this many nats, because betting needs a bounded loss.

_MAX_ROWS, _MAX_NUMBERS = 5000, 2_000_000


def _no_rows() -> NDArray[Any]:
    return np.empty(0, np.int64)


@dataclass(frozen=True)
class LabelledRows(Stored):
    """Labelled rows, with the probabilities that the served calibrator gave them on arrival.

    A row's *effective count* is the number of independent rows that it is worth: its weight divided
    by a design effect. `History.with_labels` sets the counts. By default, rows are independent.
    """

    logits: Floats
    labels: Labels
    arrived: Indices  # The number of the check that received each row's scores.
    served: Floats  # The champion's probabilities, including its repairs.
    plain: Floats  # The champion's probabilities without its repairs.
    weights: Floats = field(default_factory=_no_rows)  # The weights that the user gave.
    #: The effective counts for statistics of the calibration, of the loss, and of the scores.
    counts: Floats = field(default_factory=_no_rows)
    loss_counts: Floats = field(default_factory=_no_rows)
    score_counts: Floats = field(default_factory=_no_rows)
    #: The factor by which dependence alone, without the weights, raises the variance of errors.
    dependence: Floats = field(default_factory=_no_rows)
    groups: Indices = field(default_factory=_no_rows)  # The keys of the named groups.
    places: Indices = field(default_factory=_no_rows)  # Numbers that restore the order in time.
    within: Indices = field(default_factory=_no_rows)  # The cells of `Model.within`.
    segments: Indices = field(default_factory=_no_rows)  # (n, k), the cells of the watched columns.

    def __post_init__(self) -> None:
        if len(self.weights) != len(self):
            ones = "weights", "counts", "loss_counts", "score_counts", "dependence"
            vars(self).update(dict.fromkeys(ones, np.ones(len(self))))
            vars(self).update(dict.fromkeys(("groups", "places"), np.zeros(len(self), np.int64)))
        for name in [x for x in ("within", "segments") if len(vars(self)[x]) != len(self)]:
            vars(self)[name] = np.zeros(len(self), np.int64)

    @classmethod
    def empty(cls, model: Model) -> Self:
        """Return zero rows whose arrays have the shapes that the model needs."""
        scores, numbers = np.empty((0, len(model.classes))), np.empty(0, np.int64)
        if model.task.is_forecast:
            return cls(scores, np.empty(0), numbers, *np.empty((2, 0, len(LEVELS))))
        return cls(scores, numbers if model.task.is_exclusive else scores, numbers, scores, scores)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def size(self) -> float:
        """The number of independent rows that these rows are worth, for fitting a calibrator."""
        return float(self.counts.sum())

    @property
    def is_plain(self) -> bool:
        """Whether the rows are independent and all have the weight 1."""
        return bool((self.weights == 1).all() and (self.dependence == 1).all())

    @property
    def events(self) -> tuple[Floats, Labels]:
        """The unrepaired probabilities and the labels, as `as_events` gives them."""
        return as_events(self.plain, self.labels)

    def mean(self, values: NDArray[Any]) -> float:
        """Return the weighted mean of one value for each row."""
        return float(np.average(values, weights=self.weights))

    def take(self, rows: Indices | slice | Mask) -> Self:
        """Return the rows that an index array, a slice or a boolean array selects."""
        return type(self)(*(column[rows] for column in vars(self).values()))

    def since(self, check: int) -> Self:
        """Return the rows that arrived at the given monitor check or later."""
        return self.take(self.arrived >= check)

    def latest(self, size: float) -> Self:
        """Return the last rows that are together worth `size` independent rows, or all rows."""
        return self.take(self.counts[::-1].cumsum()[::-1] - self.counts < size)

    def followed_by(self, others: Self) -> Self:
        """Return these rows and then the other rows."""
        if not len(self) or not len(others):  # Zero rows do not know their number of segments.
            return others if len(others) else self
        pairs = zip(vars(self).values(), vars(others).values(), strict=True)
        return type(self)(*(np.concatenate(pair) for pair in pairs))

    def latest_with(self, others: Self) -> Self:
        """Add the other rows, sort by arrival, and drop the oldest rows beyond `max_rows`."""
        both = self.followed_by(others)
        return both.take(np.argsort(both.arrived, kind="stable")[-max_rows(both.logits) :])


def max_rows(logits: Floats) -> int:
    """Return how many rows of logits a monitor's buffer may hold, given the number of classes."""
    return min(_MAX_ROWS, max(10 * MIN_ROWS, _MAX_NUMBERS // logits.shape[1]))


def subsample(logits: Floats, weights: Floats, effect: float) -> tuple[Floats, float]:
    """Return at most `max_rows` equally weighted rows that represent weighted rows.

    `effect` is the number of the given rows that equal one independent row. The same number is
    returned for the sample. Rows are chosen at random, because they may repeat in a pattern.
    """
    order, count = np.random.default_rng(0).permutation(len(logits)), max_rows(logits)
    count = min(count, len(logits))
    share = count / len(logits)
    if weights.min() == weights.max():
        return logits[np.sort(order[:count])], 1 + (effect - 1) * share
    # Systematic resampling in the order of the scores adds hardly any noise.
    order = order[np.argsort((logits[:, -1] - logits[:, 0])[order], kind="stable")]
    rows = np.searchsorted(
        weights[order].cumsum(), (np.arange(count) + 0.5) * weights.sum() / count
    )
    return logits[np.sort(order[rows])], max(1, effect * share)


def event_flags(labels: Labels, column: int) -> Floats:
    """Return 1 for each row with the class or label `column`, 0 for others, NaN if unknown."""
    return np.asarray(1.0 * (labels == column) if labels.ndim == 1 else labels[:, column])


def count_events(labels: Labels, columns: int, weights: Floats) -> Floats:
    """Return the total weight of the rows of each class, or of the rows that have each label."""
    sums = np.bincount(labels, weights, columns) if labels.ndim == 1 else weights @ (labels == 1)
    return np.asarray(sums, float)


def count_known(labels: Labels, weights: Floats | None = None) -> Floats:
    """Return the weight of all rows, or for multi-label rows that of each label's known values."""
    return np.asarray((np.ones(len(labels)) if weights is None else weights) @ ~np.isnan(labels))


def where_known(probs: Floats, labels: Labels) -> Floats:
    """Return the probabilities with 0 for each unknown label, which then adds nothing to a sum."""
    return probs if labels.ndim == 1 else probs * ~np.isnan(labels)


def label_probs(probs: Floats, labels: Labels) -> Floats:
    """Return the probabilities of the true outcomes, as (n, 1) or (n, L). Unknown ones are NaN."""
    if labels.ndim == 1:
        return probs[np.arange(len(labels)), labels, None]
    return np.asarray(labels * probs + (1 - labels) * (1 - probs))


def label_losses(probs: Floats, labels: Labels) -> Floats:
    """Return the negative logarithms of `label_probs`, capped at `MAX_LOSS`, or else misses."""
    if are_outcomes(labels):
        return as_events(probs, labels)[1][:, None].astype(float)
    return np.asarray(-np.log(label_probs(probs, labels).clip(np.exp(-MAX_LOSS), 1)))


def row_losses(probs: Floats, labels: Labels, if_unknown: Floats | float = 0) -> Floats:
    """Return each row's mean of `label_losses`. An unknown label has the loss `if_unknown`."""
    losses = label_losses(probs, labels)
    return np.asarray(np.where(np.isnan(losses), if_unknown, losses).mean(axis=1))
