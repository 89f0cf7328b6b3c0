"""Types of prediction problem, each with its own input validation, loss and predictions."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from calibayes.data import arrays, multilabel
from calibayes.data.arrays import PROBABILITY_FLOOR, Declared, Floats, Indices, ScoreKind, namespace
from calibayes.data.class_names import as_json_lists, check_lone_column, checked_labels
from calibayes.data.column_matching import fitted_names
from calibayes.data.containers import ArrayLike, Table, as_table
from calibayes.data.scores import checked_rows, scores_as_fitted
from calibayes.errors import InputError

Event: TypeAlias = tuple[Floats, Floats]  # The log-odds of a yes/no event, and its 0/1 outcomes.

_MAX_LOGIT = 1e30


class Fitted(NamedTuple):
    """The form of the scores that a model was fitted on, which new scores must also have."""

    kind: ScoreKind
    classes: NDArray[Any]
    columns: list[str] | None  # The fitted data frame's column names, in the order of the classes.
    width: int  # The number of columns: C, or 1 if only the second of two classes was scored.
    span: list[float] | None = None  # The result of `Task.span` for the fitted scores.


class Summary(NamedTuple):
    """One or two numbers for each row, as its probabilities expect them and as its label has them.

    Both arrays have the shape (k, n). The first number is a yes/no event.
    """

    expected: Floats
    observed: Floats

    @property
    def residuals(self) -> Floats:
        """The observed minus the expected numbers."""
        return self.observed - self.expected


@dataclass(frozen=True)
class Task(ABC):
    """A stateless type of prediction problem, which defines what a row's scores and labels mean."""

    name: ClassVar[str]
    #: Whether exactly one column is true in each row, so that the probabilities sum to 1.
    is_exclusive: ClassVar[bool]
    #: Whether a row forecasts a number, so that it has quantiles in place of probabilities.
    is_forecast: ClassVar[bool] = False
    #: Auto-accept never takes a less confident row, even if the error rate leaves room for it.
    min_accepted: ClassVar[float] = 0.0
    #: Whether a row's prediction is the same whatever its probabilities, and so after any repair.
    has_fixed_prediction: ClassVar[bool] = False

    @abstractmethod
    def checked(
        self, scores: ArrayLike, labels: ArrayLike, kind: ScoreKind, classes: ArrayLike
    ) -> tuple[Floats, NDArray[Any], NDArray[Any]]:
        """Validate a user's input, and return the scores, the labels and the column names."""

    @abstractmethod
    def new_scores(self, scores: ArrayLike, fit: Fitted) -> Floats:
        """Validate scores for a fitted model, and return them as an (n, C) matrix."""

    @abstractmethod
    def new_labels(self, scores: Floats, labels: ArrayLike, fit: Fitted) -> NDArray[Any]:
        """Validate the true labels that accompany new scores for a fitted model."""

    @abstractmethod
    def logits(self, scores: Floats, kind: ScoreKind) -> Floats:
        """Return (n, C) logits for validated scores. Only the array API is used."""

    @abstractmethod
    def probabilities(self, logits: Floats) -> Floats:
        """Return (n, C) probabilities for logits. Only the array API is used."""

    @abstractmethod
    def losses(self, probs: Floats, labels: NDArray[Any]) -> tuple[Floats, Floats]:
        """Return each row's summed negative log-likelihood, and its number of known labels."""

    @abstractmethod
    def event(self, scores: Floats, kind: ScoreKind, labels: NDArray[Any], column: int) -> Event:
        """Return the log-odds and 0/1 outcomes of the yes/no event whose calibration is tested.

        `column` selects a class or a label.
        """

    @abstractmethod
    def summary(self, probs: Floats, labels: NDArray[Any]) -> Summary:
        """Summarise each row's prediction and label, to measure the dependence between rows."""

    def top_class(self, probs: Floats) -> tuple[Indices, Floats]:
        """Return the column number and the probability of each row's most probable class."""
        predicted = probs.argmax(axis=1)
        return predicted, probs[np.arange(len(probs)), predicted]

    def confidence(self, probs: Floats) -> Floats:
        """Return the probability that each row's prediction is right, using only the array API."""
        highest: Floats = namespace(probs).max(probs, axis=1)
        return highest

    def widened(self, column: Floats, kind: ScoreKind) -> Floats:
        """Return the (n, 2) scores for a user's single column. Only the array API is used."""
        return arrays.two_columns(column, kind)

    def narrowed(self, scores: Floats) -> Floats:
        """Return scores in the form that a user gives them."""
        return scores

    def declared(self, kind: ScoreKind) -> Declared:
        """Return the value of the setting `scores` that describes a user's scores."""
        return kind

    def span(self, scores: Floats) -> list[float] | None:
        """Summarise the range of fitted scores, if the task compares new scores with it."""
        return None

    def probability_columns(self, probs: Floats, classes: NDArray[Any]) -> dict[str, Floats]:
        """Return the named (n,) output columns that hold the probabilities."""
        return {f"prob_{name}": probs[:, place] for place, name in enumerate(classes)}

    @abstractmethod
    def outcomes(self, classes: NDArray[Any]) -> list[Any]:
        """Return the names of a row's possible true outcomes, which a cost table must cover."""

    @abstractmethod
    def distributions(self, probs: Floats) -> Floats:
        """Return the probability of each possible true outcome of a row, along the last axis."""

    @abstractmethod
    def predicted(self, probs: Floats, classes: NDArray[Any]) -> NDArray[Any]:
        """Return each row's prediction, in the form that a calibrator's `predict` returns."""

    @abstractmethod
    def predictions(self, probs: Floats, classes: NDArray[Any]) -> dict[str, NDArray[Any]]:
        """Return the named (n,) output columns that state each row's prediction."""


class Classification(Task):
    """Each row belongs to exactly one class. Labels are (n,) column numbers."""

    name, is_exclusive = "classes", True

    def checked(
        self, scores: ArrayLike, labels: ArrayLike, kind: ScoreKind, classes: ArrayLike
    ) -> tuple[Floats, NDArray[Any], NDArray[Any]]:
        """Validate scores with one column per class, or one column for the second of two."""
        return checked_rows(scores, labels, kind, classes)

    def new_scores(self, scores: ArrayLike, fit: Fitted) -> Floats:
        """Match score columns to classes. Refuse a flat list that may be a row or a column."""
        kind, classes, columns, width, _ = fit
        if width == 1 and isinstance(scores, Table) and len(scores.names) == 1:
            if not scores.may_be_truncated or scores.names[0] not in map(str, classes):
                check_lone_column(scores, classes.tolist())
                scores = scores.values
        elif width == len(classes) and _is_flat(scores, width):
            raise InputError(
                f"Scores must have the shape (rows, classes), not {(width,)}. "
                "For one row, pass [row]; for one column, pass column[:, None]."
            )
        return scores_as_fitted(scores, kind, classes, columns)

    def new_labels(self, scores: Floats, labels: ArrayLike, fit: Fitted) -> NDArray[Any]:
        """Return labels, given as class names or as column numbers, as column numbers."""
        return checked_labels(scores, fit.kind, labels, fit.classes, fit.columns)

    def logits(self, scores: Floats, kind: ScoreKind) -> Floats:
        """Return logits as they are, and the logarithms of probabilities."""
        return arrays.to_logits(scores, kind)

    def probabilities(self, logits: Floats) -> Floats:
        """Return the softmax of each row."""
        return arrays.softmax(logits)

    def losses(self, probs: Floats, labels: NDArray[Any]) -> tuple[Floats, Floats]:
        """Return -log of the true class's probability, and a count of 1 for each row."""
        of_label = probs[np.arange(len(labels)), labels]
        return -np.log(np.maximum(of_label, PROBABILITY_FLOOR)), np.ones(len(labels))

    def event(self, scores: Floats, kind: ScoreKind, labels: NDArray[Any], column: int) -> Event:
        """Return log-odds and 0/1 outcomes: of class `column` of two, or else of being correct.

        With more than two classes, the outcome is whether the most probable class is the true one.
        """
        if scores.shape[1] > 2:
            probs = scores if kind == "probabilities" else self.probabilities(scores)
            predicted, confidence = self.top_class(probs)
            return _log_odds(confidence, 1 - confidence), 1.0 * (predicted == labels)
        yes, no = scores[:, column], scores[:, 1 - column]
        with np.errstate(over="ignore"):
            return yes - no if kind == "logits" else _log_odds(yes, no), 1.0 * (labels == column)

    def summary(self, probs: Floats, labels: NDArray[Any]) -> Summary:
        """Summarise the second of two classes, or else being correct and the class's number."""
        if probs.shape[1] == 2:
            return Summary(probs[None, :, 1], 1.0 * labels[None])
        (predicted, confidence), places = self.top_class(probs), np.linspace(0, 1, probs.shape[1])
        expected = np.stack([confidence, probs @ places])
        return Summary(expected, np.stack([predicted == labels, places[labels]]))

    def outcomes(self, classes: NDArray[Any]) -> list[Any]:
        """Return the class names, since each row's true state is one of the classes."""
        return list(classes.tolist())

    def distributions(self, probs: Floats) -> Floats:
        """Return the (n, C) probabilities unchanged, as the possible outcomes are the classes."""
        return probs

    def predicted(self, probs: Floats, classes: NDArray[Any]) -> NDArray[Any]:
        """Return the name of each row's most probable class."""
        return np.asarray(classes[probs.argmax(axis=1)])

    def predictions(self, probs: Floats, classes: NDArray[Any]) -> dict[str, NDArray[Any]]:
        """Return the most probable class and its probability."""
        return {"predicted": self.predicted(probs, classes), "confidence": probs.max(axis=1)}


class MultiLabelClassification(Task):
    """Each row has any number of L labels. Labels are an (n, L) array of 1, 0 or NaN (unknown)."""

    name, is_exclusive = "multi-label", False

    def checked(
        self, scores: ArrayLike, labels: ArrayLike, kind: ScoreKind, classes: ArrayLike
    ) -> tuple[Floats, NDArray[Any], NDArray[Any]]:
        """Validate multi-label input, which has a score column and a 0/1 column per label."""
        return multilabel.checked_label_rows(scores, labels, kind, classes)

    def new_scores(self, scores: ArrayLike, fit: Fitted) -> Floats:
        """Validate multi-label scores, and match any named columns to the fitted labels."""
        names = fitted_names(scores := as_table(scores), fit.classes, fit.columns)
        return multilabel.checked_label_scores(scores, fit.kind, names)

    def new_labels(self, scores: Floats, labels: ArrayLike, fit: Fitted) -> NDArray[Any]:
        """Return multi-label targets as an (n, L) array of 1, 0 and NaN."""
        return multilabel.checked_label_rows(scores, labels, fit.kind, fit.classes, is_sure=True)[1]

    def logits(self, scores: Floats, kind: ScoreKind) -> Floats:
        """Return each label's log-odds, which are always finite."""
        xp = namespace(scores)
        if kind == "probabilities":
            yes, no = (xp.maximum(each, PROBABILITY_FLOOR) for each in (scores, 1 - scores))
            scores = xp.log(yes) - xp.log(no)
        clipped: Floats = xp.clip(scores, -_MAX_LOGIT, _MAX_LOGIT)
        return clipped

    def probabilities(self, logits: Floats) -> Floats:
        """Return the sigmoid of each log-odds. No probability is exactly 0 or 1."""
        xp = namespace(logits)
        probs: Floats = 1 / (1 + xp.exp(-xp.clip(logits, -69.0, 36.0)))
        return probs

    def losses(self, probs: Floats, labels: NDArray[Any]) -> tuple[Floats, Floats]:
        """Return the binary log loss summed over each row's known labels, and their number."""
        of_label, known = np.where(labels == 1, probs, 1 - probs), ~np.isnan(labels)
        return -np.vecdot(np.log(of_label.clip(PROBABILITY_FLOOR)), known), 1.0 * known.sum(axis=1)

    def event(self, scores: Floats, kind: ScoreKind, labels: NDArray[Any], column: int) -> Event:
        """Return the log-odds and 0/1 outcomes of the label in `column`, where it is known."""
        known = ~np.isnan(labels[:, column])
        own = scores[known, column].clip(-_MAX_LOGIT, _MAX_LOGIT)
        return own if kind == "logits" else _log_odds(own, 1 - own), labels[known, column]

    def summary(self, probs: Floats, labels: NDArray[Any]) -> Summary:
        """Summarise whether a row has any of its known labels, and the share that it has."""
        known, present = probs * ~np.isnan(labels), labels == 1
        expected = np.stack([1 - np.prod(1 - known, axis=1), known.mean(axis=1)])
        return Summary(expected, np.stack([present.any(axis=1), present.mean(axis=1)]))

    def outcomes(self, classes: NDArray[Any]) -> list[Any]:
        """Return the two outcomes of a label: 0 if a row lacks it, and 1 if the row has it."""
        return [0, 1]

    def distributions(self, probs: Floats) -> Floats:
        """Return the (n, L, 2) probabilities that each label is absent and present."""
        both: Floats = namespace(probs).stack([1 - probs, probs], axis=2)
        return both

    def predicted(self, probs: Floats, classes: NDArray[Any]) -> NDArray[Any]:
        """Return (n, L) flags that mark the labels whose probability is above 0.5."""
        return probs > 0.5

    def predictions(self, probs: Floats, classes: NDArray[Any]) -> dict[str, NDArray[Any]]:
        """Return the predicted labels as a JSON list for each row."""
        return {"predicted_labels": as_json_lists(self.predicted(probs, classes), classes)}


def _log_odds(yes: Floats, no: Floats) -> Floats:
    """Return log(yes / no). A probability that rounding has made negative counts as 0."""
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(yes.clip(0)) - np.log(no.clip(0)))


def _is_flat(scores: ArrayLike, length: int) -> bool:
    if isinstance(scores, list | tuple):
        return len(scores) == length and np.isscalar(scores[0])
    return not isinstance(scores, Table) and np.shape(scores) == (length,)


CLASSES, MULTI_LABEL = Classification(), MultiLabelClassification()
