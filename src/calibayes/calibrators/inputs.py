"""Checking what a user passes to a calibrator, against its settings and what it was fitted on."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from calibayes import predictions
from calibayes.errors import DivergedError, InputError
from calibayes.predictions import ArrayLike, Floats, Predictions, Reference
from calibayes.settings import settings_of

if TYPE_CHECKING:
    from calibayes.calibrators.base import Calibrator


class InputLayout(NamedTuple):
    """The input that a calibrator was fitted on."""

    classes: NDArray[Any]
    features: int  # C, or 1 for a single column of two classes
    columns: list[str] | None = None  # a frame's column names, unless they are the classes


def layout_of(calibrator: "Calibrator") -> InputLayout:
    return InputLayout(calibrator.classes_, calibrator.n_features_in_, calibrator._columns)


def reference_of(calibrator: "Calibrator", name: str) -> Reference:
    return Reference(name, calibrator.classes_, calibrator.scores)


def check_fitted(calibrator: "Calibrator") -> None:
    if failure := getattr(calibrator, "failure_", None):
        raise DivergedError(failure)
    check_is_fitted(calibrator)


def rows_to_fit(
    calibrator: "Calibrator", scores: ArrayLike, labels: ArrayLike, weights: ArrayLike
) -> tuple[Predictions, InputLayout]:
    kind, classes = settings_of(calibrator).scores, calibrator.classes
    data = Predictions.checked(scores, labels, kind=kind, classes=classes, weights=weights)
    if np.shape(scores)[1:] in ((), (1,)):
        return data, InputLayout(data.classes, 1)
    return data, InputLayout(data.classes, len(data.classes), _other_names(scores, data.classes))


def checked_logits(calibrator: "Calibrator", scores: ArrayLike) -> Floats:
    """Finite (n, C) logits in the order of the classes, from scores as they were fitted."""
    check_fitted(calibrator)
    (classes, features, columns), kind = layout_of(calibrator), settings_of(calibrator).scores
    if features == len(classes) and _is_one_flat_row(scores, classes):
        raise InputError(
            f"Scores must have the shape (rows, classes), not {(features,)}. "
            "For one row, pass [row]; for one column, column[:, None]."
        )
    names = columns if columns and _other_names(scores, classes) else classes
    return predictions.to_logits(predictions.checked_scores(scores, kind, names), kind)


def labelled_rows(calibrator: "Calibrator", scores: ArrayLike, labels: ArrayLike) -> Predictions:
    logits = checked_logits(calibrator, scores)
    # Zeros stand in while the labels are checked, so that the scores are not judged again.
    rows = Predictions.checked(0 * logits, labels, kind="logits", classes=calibrator.classes_)
    return replace(rows, scores=logits)


def _other_names(scores: ArrayLike, classes: NDArray[Any]) -> list[str] | None:
    """A frame's column names, unless they are the classes."""
    names = predictions.column_names(scores)
    return names if names and set(names) != set(map(str, classes)) else None


def _is_one_flat_row(scores: ArrayLike, classes: NDArray[Any]) -> bool:
    if isinstance(scores, list | tuple):
        return len(scores) == len(classes) and np.isscalar(scores[0])
    return np.shape(scores) == classes.shape
