"""`Rows`: a model's scores with their labels, weights and features, validated once."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import Floats, Indices, ScoreKind, floor_masks, two_columns
from calibayes.data.containers import ArrayLike, per_row, refuse_rows
from calibayes.data.tasks import CLASSES, TOP_CLASS, Task
from calibayes.errors import InputError


@dataclass(frozen=True)
class Rows:
    """The scores of n rows in C columns, and everything else that is known about each row."""

    scores: Floats  # (n, C)
    kind: ScoreKind
    labels: NDArray[Any]  # Each task defines the shape and the type of its labels.
    classes: NDArray[Any]  # (C,) column names
    weights: Floats  # (n,)
    task: Task = CLASSES
    features: Mapping[str, NDArray[Any]] = field(default_factory=dict)  # other (n,) columns

    @classmethod
    def checked(
        cls,
        scores: ArrayLike,
        labels: ArrayLike,
        *,
        kind: ScoreKind,
        classes: ArrayLike = None,
        weights: ArrayLike = None,
        task: Task = CLASSES,
    ) -> Self:
        """Validate a user's input. An InputError names the offending row or the cause."""
        matrix, labels, names = task.checked(scores, labels, kind, classes)
        return cls(matrix, kind, labels, names, checked_weights(weights, len(matrix)), task)

    @classmethod
    def of_top_class(
        cls, labels: Indices, predicted: Indices, confidence: Floats, classes: NDArray[Any]
    ) -> Self:
        """Return rows that have only a predicted class and its confidence, and no other scores."""
        scores = np.column_stack([predicted, confidence])
        return cls(scores, "probabilities", labels, classes, np.ones(len(labels)), TOP_CLASS)

    def __len__(self) -> int:
        """Return the number of rows."""
        return len(self.labels)

    def take(self, rows: NDArray[Any] | slice) -> Self:
        """Return the rows that an index array, a mask or a slice selects."""
        parts = {name: getattr(self, name)[rows] for name in ("scores", "labels", "weights")}
        return replace(self, **parts, features={k: v[rows] for k, v in self.features.items()})

    def random_order(self, seed: int) -> Indices:
        """Return a permutation of the row numbers. Random splits of rows start from this order."""
        return np.random.RandomState(seed).permutation(len(self))

    def folds(self, count: int, seed: int) -> Iterator[NDArray[np.bool_]]:
        """Yield a mask of the held-out rows for each of `count` cross-validation folds."""
        numbers = self.random_order(seed) % count
        return (numbers == fold for fold in range(count))

    def with_count_weights(self) -> Self:
        """Return the rows with their weights rescaled to sum to the effective sample size."""
        return replace(self, weights=count_weights(self.weights))

    def with_finite_scores(self) -> Self:
        """Return the rows with each logit of -inf replaced by a very low finite value."""
        return replace(self, scores=floor_masks(self.scores)) if self.task.is_exclusive else self

    def with_probabilities(self, probs: Floats) -> Self:
        """Return the same rows with `probs` as their scores."""
        return replace(self, scores=probs, kind="probabilities")

    @property
    def logits(self) -> Floats:
        """The scores as (n, C) logits."""
        return self.task.logits(self.scores, self.kind)

    @property
    def probabilities(self) -> Floats:
        """The scores as (n, C) probabilities."""
        return self.scores if self.kind == "probabilities" else self.task.probabilities(self.scores)

    @property
    def predicted(self) -> Indices:
        """The column number of each row's most probable class."""
        return self.task.top_class(self.scores)[0]

    @property
    def label_names(self) -> NDArray[Any]:
        """The name of each row's true class."""
        return np.asarray(self.classes[self.labels])

    def content(self) -> list[Any]:
        """Return the rows' scores, labels, weights and other inputs of a fit, for hashing."""
        return [self.scores, self.kind, self.labels, self.classes, self.weights, self.task.name]

    def mean_loss(self) -> float:
        """Return the weighted mean negative log-likelihood of a known label."""
        losses, counts = self.task.losses(self.probabilities, self.labels)
        return float(self.weights @ losses / (self.weights @ counts))

    def of_label(self, column: int) -> "Rows":
        """Return one label of multi-label rows as two-class rows, omitting unknown targets."""
        alone = replace(self, scores=self.scores[:, column, None], labels=self.labels[:, column])
        known = alone.take(~np.isnan(alone.labels))
        return replace(
            known,
            scores=two_columns(known.scores.clip(-1e30, 1e30), self.kind),
            labels=known.labels.astype(np.int64),
            classes=np.array([f"not {self.classes[column]}", str(self.classes[column])]),
            task=CLASSES,
        )


class Reference(NamedTuple):
    """The classes and score kind (logits or probabilities) that a new file must match.

    They come from a fitted model or from another file.
    """

    name: str
    classes: NDArray[Any]
    kind: ScoreKind
    columns: list[str] | None = None  # The fitted frame's column names, if not the class names.
    task: Task = CLASSES
    plan: dict[str, Any] | None = None  # how the file that a model was fitted on was read


def count_weights(weights: Floats) -> Floats:
    """Rescale row weights so that they act as row counts, as priors and standard errors need.

    Whole numbers are counts already. Other weights are scaled so that they sum to Kish's effective
    sample size, (sum w)^2 / sum w^2.
    """
    if (weights == weights.round()).all():
        return weights
    shares: Floats = weights / weights.sum()
    return shares / float(shares @ shares)


def checked_weights(weights: ArrayLike, rows: int) -> Floats:
    """Validate one weight for each row. None gives every row the weight 1."""
    if weights is None:
        return np.ones(rows)
    checked = per_row(weights, "weights").astype(np.float64)
    if len(checked) != rows:
        raise InputError(f"There are {rows} rows of scores but {len(checked)} weights.")
    bad = ~np.isfinite(checked) | (checked < 0)
    refuse_rows(bad, checked, "Weights must be finite and not negative")
    if not checked.any():
        raise InputError("All weights are zero.")
    return checked
