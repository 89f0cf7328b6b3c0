"""Checking what a user passes to a calibrator, against its settings and what it was fitted on."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from calibayes import predictions
from calibayes.calibrators import scikit_learn
from calibayes.containers import column_names, column_numbers, own_order, per_row
from calibayes.errors import DivergedError, InputError, warn
from calibayes.predictions import ArrayLike, Floats, Predictions, Reference
from calibayes.settings import prediction_settings, settings_of

if TYPE_CHECKING:
    from calibayes.calibrators.base import Calibrator


class InputLayout(NamedTuple):
    """The input that a calibrator was fitted on."""

    classes: NDArray[Any]
    features: int  # C, or 1 for a single column of two classes
    columns: list[str] | None = None  # a frame's column names, unless they are the classes

    @property
    def names(self) -> list[Any]:
        """What the user calls the classes: with labels 0, 1, ..., a frame's columns may tell."""
        classes, columns = list(self.classes.tolist()), self.columns or []
        are_named = columns and column_numbers(columns) is None
        return columns if are_named and classes == [*range(len(classes))] else classes


def layout_of(calibrator: "Calibrator") -> InputLayout:
    return InputLayout(calibrator.classes_, calibrator.n_features_in_, calibrator._columns)


def reference_of(calibrator: "Calibrator", name: str) -> Reference:
    return Reference(name, calibrator.classes_, calibrator.scores)


def check_fitted(calibrator: "Calibrator") -> None:
    if failure := getattr(calibrator, "failure_", None):
        raise DivergedError(failure)
    if not hasattr(calibrator, "_state"):
        check_is_fitted(calibrator)  # raises scikit-learn's error


def rows_to_fit(
    calibrator: "Calibrator", scores: ArrayLike, labels: ArrayLike, weights: ArrayLike
) -> tuple[Predictions, InputLayout]:
    kind, classes = settings_of(calibrator).scores, calibrator.classes
    labels = per_row(labels, "labels")
    data = Predictions.checked(scores, labels, kind=kind, classes=classes, weights=weights)
    layout = InputLayout(data.classes, 1)
    if np.shape(scores)[1:] not in ((), (1,)):
        layout = InputLayout(data.classes, len(data.classes), _other_names(scores, data.classes))
    if labels.dtype.kind in "iuf":
        scikit_learn.warn_of_encoded_labels(data, layout.names)
    return data, layout


def checked_logits(calibrator: "Calibrator", scores: ArrayLike) -> Floats:
    """`masked_logits`, made finite."""
    return predictions.floor_masks(masked_logits(calibrator, scores))


def masked_logits(calibrator: "Calibrator", scores: ArrayLike) -> Floats:
    """(n, C) logits in the order of the classes, from scores as they were fitted. -inf stays."""
    return predictions.to_logits(_checked_scores(calibrator, scores), calibrator.scores)


def _checked_scores(calibrator: "Calibrator", scores: ArrayLike) -> Floats:
    check_fitted(calibrator)
    classes, features, columns = layout_of(calibrator)
    kind = prediction_settings(calibrator).scores
    if features == len(classes) and _is_one_flat_row(scores, classes):
        raise InputError(
            f"Scores must have the shape (rows, classes), not {(features,)}. "
            "For one row, pass [row]; for one column, column[:, None]."
        )
    names = columns if columns and _other_names(scores, classes) else classes
    matrix = predictions.checked_scores(scores, kind, names, is_sure=True)
    is_one_column = len(classes) == 2 and not matrix[:, 0].any()
    given = matrix[:, 1:] if is_one_column else matrix
    if kind == "logits" and predictions.look_like_probabilities(given):
        warn(
            "These scores look like probabilities, but are read as logits, as in the fit. If they "
            "are probabilities, fit with scores='probabilities'."
        )
    return matrix


def labelled_rows(calibrator: "Calibrator", scores: ArrayLike, labels: ArrayLike) -> Predictions:
    matrix = _checked_scores(calibrator, scores)
    # Zeros stand in while the labels are checked, so that the scores are not judged again.
    zeros = np.broadcast_to(0.0, matrix.shape)
    rows = Predictions.checked(zeros, labels, kind="logits", classes=calibrator.classes_)
    return replace(rows, scores=matrix, kind=calibrator.scores)


def _other_names(scores: ArrayLike, classes: NDArray[Any]) -> list[str] | None:
    """A frame's column names in the order of the classes, unless they are the classes."""
    names = column_names(scores)
    if not names or set(names) == set(map(str, classes)):
        return None
    return [names[index] for index in own_order(names)]


def _is_one_flat_row(scores: ArrayLike, classes: NDArray[Any]) -> bool:
    if isinstance(scores, list | tuple):
        return len(scores) == len(classes) and np.isscalar(scores[0])
    return np.shape(scores) == classes.shape
