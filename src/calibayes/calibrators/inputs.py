"""Checking what a user passes to a calibrator, against its settings and what it was fitted on."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from calibayes.data.arrays import Floats, floor_masks, to_logits
from calibayes.data.class_names import check_lone_column
from calibayes.data.column_matching import other_names
from calibayes.data.containers import ArrayLike, Table, as_table, feature_names, is_one_column
from calibayes.data.rows import Reference, Rows
from calibayes.data.score_kinds import refuse_percentages, refuse_probabilities, share_in_unit_range
from calibayes.data.scores import checked_labels, scores_as_fitted
from calibayes.errors import DivergedError, InputError
from calibayes.settings import prediction_settings, settings_of
from calibayes.storage.model_file import Arrays

if TYPE_CHECKING:
    from calibayes.calibrators.base import Calibrator

_UNIT_SHARE = "unit_share"  # in the state of a fit on two classes' logits. Older files lack it.


class InputLayout(NamedTuple):
    """The input that a calibrator was fitted on."""

    classes: NDArray[Any]
    features: int  # C, or 1 for a single column of two classes
    columns: list[str] | None = None  # a frame's column names, unless they are the classes
    feature_names: list[str] | None = None  # a frame's column names, in its own order


def layout_of(calibrator: "Calibrator") -> InputLayout:
    names = list(getattr(calibrator, "feature_names_in_", ())) or None
    return InputLayout(calibrator.classes_, calibrator.n_features_in_, calibrator._columns, names)


def reference_of(calibrator: "Calibrator", name: str) -> Reference:
    return Reference(name, calibrator.classes_, calibrator.scores, calibrator._columns)


def check_fitted(calibrator: "Calibrator") -> None:
    if failure := getattr(calibrator, "failure_", None):
        raise DivergedError(failure)
    if not hasattr(calibrator, "_state"):
        check_is_fitted(calibrator)  # raises scikit-learn's error


def rows_to_fit(
    calibrator: "Calibrator", scores: ArrayLike, labels: ArrayLike, weights: ArrayLike
) -> tuple[Rows, InputLayout]:
    kind, classes = settings_of(calibrator).scores, calibrator.classes
    scores = as_table(scores)
    data = Rows.checked(scores, labels, kind=kind, classes=classes, weights=weights)
    features = 1 if is_one_column(scores) else len(data.classes)
    columns = other_names(scores, data.classes.tolist())
    return data, InputLayout(data.classes, features, columns, feature_names(scores))


def summarise_range(data: Rows) -> Arrays:
    """Return what a fit's state needs to tell a single column of probabilities from log-odds."""
    if data.kind != "logits" or len(data.classes) != 2:
        return {}
    return {_UNIT_SHARE: np.array(share_in_unit_range(data.scores[:, 1] - data.scores[:, 0]))}


def checked_logits(calibrator: "Calibrator", scores: ArrayLike) -> Floats:
    """`masked_logits`, made finite."""
    return floor_masks(masked_logits(calibrator, scores))


def masked_logits(calibrator: "Calibrator", scores: ArrayLike) -> Floats:
    """(n, C) logits in the order of the classes, from scores as they were fitted. -inf stays."""
    return to_logits(_checked_scores(calibrator, scores), calibrator.scores)


def _checked_scores(
    calibrator: "Calibrator", scores: ArrayLike, is_selection: bool = False
) -> Floats:
    check_fitted(calibrator)
    classes, features, columns = calibrator.classes_, calibrator.n_features_in_, calibrator._columns
    kind, scores = prediction_settings(calibrator).scores, as_table(scores)
    if features == 1 and isinstance(scores, Table) and len(scores.names) == 1:
        if not scores.may_be_truncated or scores.names[0] not in map(str, classes):
            check_lone_column(scores, classes.tolist())
            scores = scores.values
    elif features == len(classes) and _is_one_flat_row(scores, classes):
        raise InputError(
            f"Scores must have the shape (rows, classes), not {(features,)}. "
            "For one row, pass [row]; for one column, column[:, None]."
        )
    matrix = scores_as_fitted(scores, kind, classes, columns)
    is_lone = len(classes) == 2 and is_one_column(scores)
    if kind == "logits" and not (is_lone and is_selection):
        share = float(calibrator._state.get(_UNIT_SHARE, 0))
        refuse_probabilities(matrix[:, 1:] if is_lone else matrix, share, are_exclusive=not is_lone)
        if (means := calibrator._state.get("source_means")) is not None and not is_lone:
            refuse_percentages(matrix, means[:, -1].max())
    return matrix


def labelled_rows(
    calibrator: "Calibrator", scores: ArrayLike, labels: ArrayLike, *, is_selection: bool = False
) -> Rows:
    """Return checked rows. In a selection by score, a column of log-odds may lie within [0, 1]."""
    matrix, classes = _checked_scores(calibrator, scores, is_selection), calibrator.classes_
    labels = checked_labels(matrix, calibrator.scores, labels, classes, calibrator._columns)
    return Rows(matrix, calibrator.scores, labels, classes, np.ones(len(labels)))


def _is_one_flat_row(scores: ArrayLike, classes: NDArray[Any]) -> bool:
    if isinstance(scores, list | tuple):
        return len(scores) == len(classes) and np.isscalar(scores[0])
    return not isinstance(scores, Table) and np.shape(scores) == classes.shape
