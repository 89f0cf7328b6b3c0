"""`Rows`: a model's scores with their labels, sampling and features, validated once."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import (
    MASK_DEPTH,
    MASKED_PROBABILITY,
    Declared,
    Floats,
    Indices,
    ScoreKind,
    floor_masks,
    two_columns,
)
from calibayes.data.confidence import CONFIDENCES, Confidence
from calibayes.data.containers import ArrayLike
from calibayes.data.features import Features, numeric_columns
from calibayes.data.forecasts import FORECAST, POINT, Forecast, Forecasting, as_forecast
from calibayes.data.sampling import Sampling, Selection
from calibayes.data.tasks import CLASSES, MULTI_LABEL, Task
from calibayes.data.varying_options import have_varying_options

#: The types of problem that a calibrator can be fitted on, by name.
TASKS = {task.name: task for task in (CLASSES, MULTI_LABEL, FORECAST, *CONFIDENCES)}


def task_named(name: str, classes: NDArray[Any]) -> Task:
    """Return the task of stored rows or of a model. A forecast's columns give its form."""
    return Forecasting(tuple(classes.tolist())) if name == FORECAST.name else TASKS[name]


@dataclass(frozen=True)
class Rows:
    """The scores of n rows in C columns, and everything else that is known about each row."""

    scores: Floats  # (n, C)
    kind: ScoreKind
    labels: NDArray[Any]  # Each task defines the shape and the type of its labels.
    classes: NDArray[Any]  # (C,) column names
    sampling: Sampling  # the weights, groups and times
    task: Task = CLASSES
    segments: Features = field(default_factory=dict)  # text columns by which the rows are judged
    features: Features = field(
        default_factory=dict
    )  # columns that a calibrator or a search may use

    @classmethod
    def checked(
        cls,
        scores: ArrayLike,
        labels: ArrayLike,
        *,
        kind: Declared,
        classes: ArrayLike = None,
        task: Task = CLASSES,
    ) -> Self:
        """Validate a user's scores and labels, and return them as independent rows.

        An InputError names the offending row or the cause. `with_sampling` adds weights and groups.
        The scale of confidences is inferred, unless `task` states it.
        """
        if kind == "forecast" or isinstance(scores, Forecast):
            task, kind = (scores := as_forecast(scores)).task, "logits"
        elif kind == "confidence":
            task = task if isinstance(task, Confidence) else Confidence.of(scores)
            kind = task.kind
        matrix, labels, names = task.checked(scores, labels, kind, classes)
        return cls(matrix, kind, labels, names, Sampling.independent(len(matrix)), task)

    def __len__(self) -> int:
        """Return the number of rows."""
        return len(self.labels)

    def take(self, rows: Selection) -> Self:
        """Return the rows that an index array, a mask or a slice selects."""
        return replace(
            self,
            scores=self.scores[rows],
            labels=self.labels[rows],
            sampling=self.sampling.take(rows),
            segments={name: values[rows] for name, values in self.segments.items()},
            features={name: values[rows] for name, values in self.features.items()},
        )

    def with_weights(self, counts: Floats) -> Self:
        """Return the same rows, with each one counting as the given number of independent rows."""
        return replace(self, sampling=Sampling(counts))

    def with_finite_scores(self, depth: float = MASK_DEPTH) -> Self:
        """Return the rows with each logit of -inf replaced by a very low finite value."""
        if self.kind == "probabilities" and (self.scores == MASKED_PROBABILITY).any():
            return replace(self, scores=floor_masks(self.logits, depth), kind="logits")
        return (
            replace(self, scores=floor_masks(self.scores, depth))
            if self.task.is_exclusive
            else self
        )

    def with_probabilities(self, probs: Floats) -> Self:
        """Return the same rows with `probs` as their scores."""
        return replace(self, scores=probs, kind="probabilities")

    @property
    def weights(self) -> Floats:
        """The weight of each row."""
        return self.sampling.weights

    @property
    def declared(self) -> Declared:
        """The value of the setting `scores` for a calibrator of these rows."""
        return self.task.declared(self.kind)

    @property
    def states_probabilities(self) -> bool:
        """Whether the scores claim probabilities, unlike raw ratings and point predictions."""
        is_rating = isinstance(self.task, Confidence) and self.task.is_rating
        return self.kind == "probabilities" or not (is_rating or self.task == POINT)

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
        """The column number of each row's predicted class."""
        return self.task.top_class(self.scores)[0]

    @property
    def label_names(self) -> NDArray[Any]:
        """The name of each row's true class."""
        return np.asarray(self.classes[self.labels])

    def reference(self, name: str) -> "Reference":
        """Return what another file must match to be used with these rows. Messages use `name`."""
        features, span = numeric_columns(self.features), self.task.span(self.scores)
        varies = self.task.is_exclusive and have_varying_options(self.scores, self.kind)
        given = self.classes, self.kind, None, self.task, None
        return Reference(name, *given, features, span, varies)

    def content(self) -> list[Any]:
        """Return the rows' scores, labels, weights and other inputs of a fit, for hashing."""
        own = [self.scores, self.kind, self.labels, self.classes, self.weights, self.task.name]
        for name, column in self.features.items():
            own += [name, column.astype(str) if column.dtype == object else column]
        if (sampling := self.sampling).is_independent:
            return own
        return [*own, sampling.are_counts, sampling.units, sampling.inflation]

    def mean_loss(self) -> float:
        """Return the weighted mean negative log-likelihood of a known label, or the mean CRPS."""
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
    #: The feature columns that the new file must have, and whether each one holds numbers.
    features: dict[str, bool] | None = None
    span: list[float] | None = None  # The result of `Task.span` for the reference's scores.
    has_varying_options: bool = False  # Whether a new row may have fewer options than classes.
