"""Turning scores with leading axes, such as those of tokens or pixels, into rows.

The last axis of the scores holds the classes. A position with the label -100 is left out, and the
positions of one sequence or image form a group. Scores that are already rows pass unchanged.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from calibayes.data import misalignment
from calibayes.data.containers import (
    ArrayLike,
    as_table,
    column_names,
    count_axes,
    is_list,
    to_numpy,
)
from calibayes.data.dependence import with_sampling
from calibayes.data.features import checked_features
from calibayes.data.forecasts import Forecast
from calibayes.data.layout import IGNORED, Layout
from calibayes.data.row_columns import checked_weights
from calibayes.data.rows import Rows
from calibayes.data.score_kinds import as_floats
from calibayes.data.spellings import without_affixes
from calibayes.errors import InputError

_Check = Callable[[ArrayLike, ArrayLike], Rows]

_ONE_SCORE_EACH = (
    "If each position has one score, for the second of two classes, pass scores[..., None]."
)


class Flat(NamedTuple):
    """A user's scores and labels with one row for each labelled position. Neither is validated."""

    scores: ArrayLike
    labels: ArrayLike
    layout: Layout

    def sampled(
        self,
        check: _Check,
        weights: ArrayLike = None,
        groups: ArrayLike = None,
        times: ArrayLike = None,
        *,
        features: ArrayLike = None,
    ) -> Rows:
        """Validate the rows with `check`, and return them with their features and sampling."""
        rows, layout = self._checked(check, features), self.layout
        weights, times = layout.column(weights, "weights"), layout.column(times, "times")
        with layout.locating():
            return with_sampling(rows, weights, layout.groups(groups), times)

    def weighted(self, check: _Check, weights: ArrayLike, features: ArrayLike = None) -> Rows:
        """Validate the rows with `check` for a weighted mean, which needs no groups."""
        rows, weights = self._checked(check, features), self.layout.column(weights, "weights")
        with self.layout.locating():
            return rows.with_weights(checked_weights(weights, len(rows)))

    def _checked(self, check: _Check, features: ArrayLike) -> Rows:
        with self.layout.locating():
            rows = check(self.scores, self.labels)
        features = checked_features(self.layout.columns(features, "features"), len(rows))
        return replace(rows, features=features)


def flattened(
    scores: ArrayLike, labels: ArrayLike, classes: ArrayLike = None, *, is_multi_label: bool = False
) -> Flat:
    """Return the scores and labels of the labelled positions as rows.

    The scores are an array of the shape (sequences, ..., C), or a list with an array for each
    sequence. The labels have the same shape without the last axis, or with it if they are
    multi-label. -100 is an ordinary label if it is one of the `classes`.
    """
    if isinstance(scores, Forecast):
        return Flat(scores, labels, Layout())
    scores, labels = as_table(scores), as_table(labels)
    if (axes := count_axes(scores)) <= 2 or _are_outputs_by_label(scores, labels, is_multi_label):
        return _without_ignored_rows(scores, labels, classes, is_multi_label)
    layout, scores = Layout.of(scores, 1)
    if not count_axes(labels):
        raise InputError("The labels must be an array, with a label for each position.")
    if is_multi_label and count_axes(labels) != axes:
        raise InputError("Multi-label scores need labels of the same shape as the scores.")
    given, labels = Layout.of(labels, int(is_multi_label))
    if given.shapes not in (layout.shapes, [(*shape, 1) for shape in layout.shapes or ()]):
        raise InputError(_describe_mismatch(layout, scores.shape[1], given))
    is_ignored = _is_ignored(labels, classes, None)
    if is_multi_label:
        labels, is_ignored = (
            np.where(is_ignored, np.nan, labels),
            np.asarray(is_ignored.all(axis=1)),
        )
    else:
        misalignment.refuse_misaligned_labels(layout, scores, labels, classes)
    return _keeping(layout, scores, labels, ~is_ignored)


def flattened_scores(
    scores: ArrayLike, widths: tuple[int, ...] = (), *, is_multi_label: bool = False
) -> tuple[ArrayLike, Layout]:
    """Return unlabelled scores as rows, and the layout that restores their leading axes.

    `widths` has the lengths that the axis of the classes is expected to have, if they are known. A
    position is padding, and no row, if its scores are all NaN or all -inf.
    """
    scores = as_table(scores)
    if (
        isinstance(scores, Forecast)
        or count_axes(scores) <= 2
        or (is_multi_label and _is_list_of_pairs(scores))
    ):
        return scores, Layout()
    layout, scores = Layout.of(scores, 1)
    scores = scores if scores.dtype.kind == "f" else as_floats(scores)
    misalignment.refuse_classes_first(layout, scores, widths)
    is_padding = np.isnan(scores).all(axis=1)
    if scores.shape[1] > 1 and not is_multi_label:
        is_padding |= scores.max(axis=1) == -np.inf
    layout = layout.keeping(~is_padding)
    return layout.rows_of(scores), layout


def _without_ignored_rows(
    scores: ArrayLike, labels: ArrayLike, classes: ArrayLike, is_multi_label: bool
) -> Flat:
    """Leave out the plain rows whose label is -100. Validation reports any other fault."""
    unchanged = Flat(scores, labels, Layout())
    if is_multi_label or not count_axes(labels) or not count_axes(scores):
        return unchanged
    if count_axes(labels) > 1 and is_list(labels) and len(set(map(np.size, labels))) > 1:
        raise InputError(f"The labels are sequences, but the scores are rows. {_ONE_SCORE_EACH}")
    given = to_numpy(labels)
    if not (is_ignored := _is_ignored(given, classes, column_names(scores))).any():
        return unchanged
    if given.size != len(given):
        raise InputError(
            f"The labels have the shape {given.shape} and include {IGNORED}, so the scores need "
            f"one more axis, for the classes. {_ONE_SCORE_EACH} An unknown label of multi-label "
            "rows is NaN."
        )
    if (count := len(scores) if is_list(scores) else len(to_numpy(scores))) != len(given):
        raise InputError(f"There are {count} rows of scores but {len(given)} labels.")
    return _keeping(Layout([()] * count, (count,)), scores, given.ravel(), ~is_ignored.ravel())


def _keeping(
    layout: Layout, scores: ArrayLike, labels: NDArray[Any], is_row: NDArray[np.bool_]
) -> Flat:
    if not is_row.any():
        raise InputError(
            f"There are no rows, because no position has a label other than {IGNORED}."
        )
    layout = layout.keeping(is_row)
    return Flat(layout.rows_of(scores), layout.rows_of(labels), layout)


def _is_ignored(
    labels: NDArray[Any], classes: ArrayLike, columns: list[str] | None
) -> NDArray[np.bool_]:
    """Mark the labels that are -100, unless a class or a score column has that name."""
    kind, spellings = labels.dtype.kind, [str(IGNORED), str(float(IGNORED))]
    if kind not in "ifOU":
        return np.zeros(labels.shape, bool)
    found = labels == IGNORED if kind in "if" else np.isin(labels.astype(str), spellings)
    if found.any():
        names = [] if classes is None else to_numpy(classes).astype(str).ravel().tolist()
        names += [*columns, *without_affixes(columns)] if columns else []
        found &= set(names).isdisjoint(spellings)
    return np.asarray(found)


def _is_list_of_pairs(scores: ArrayLike) -> bool:
    """Return whether the scores have the form that scikit-learn's MultiOutputClassifier gives."""
    if not isinstance(scores, list | tuple) or getattr(scores[0], "ndim", 0) != 2:
        return False
    return all(np.shape(x)[:1] == scores[0].shape[:1] and np.shape(x)[-1] <= 2 for x in scores)


def _are_outputs_by_label(scores: ArrayLike, labels: ArrayLike, is_multi_label: bool) -> bool:
    """Return whether a list holds an (n, 2) array for each of L labels, and not sequences."""
    if not _is_list_of_pairs(scores) or count_axes(labels) != 2:
        return False
    if is_multi_label:
        return True
    given, flat = Layout.of(labels, 0)
    return given.shape == (len(scores[0]), len(scores)) and not _is_ignored(flat, None, None).any()


def _describe_mismatch(layout: Layout, classes: int, given: Layout) -> str:
    """Return the message for labels whose layout is `given`, and differs from the scores'."""
    ours, theirs = layout.shapes or [], given.shapes or []
    if layout.shape is None or given.shape is None:
        if len(ours) != len(theirs):
            return f"There are {len(ours)} sequences of scores but {len(theirs)} of labels."
        at = next(number for number, shape in enumerate(ours) if shape != theirs[number])
        return (
            f"Sequence {at} has scores of the shape {(*ours[at], classes)}, so its labels must "
            f"have the shape {ours[at]}, not {theirs[at]}. The classes belong on the last axis, "
            f"and padding needs the label {IGNORED}."
        )
    whole = (*layout.shape, classes)
    advice = "For one label per row, the scores must have the shape (rows, classes)."
    if given.shape in ((whole[0], *whole[2:]), (whole[0], 1, *whole[2:])):
        advice = misalignment.MOVE_CLASSES
    elif given.shape == whole:
        advice = (
            f"{_ONE_SCORE_EACH} If the labels are one-hot, pass labels.argmax(-1). If a position "
            "can have several labels, use MultiLabel."
        )
    elif len(given.shape) > 1:
        advice = f"The classes belong on the last axis, and padding needs the label {IGNORED}."
    return (
        f"Scores of the shape {whole} need labels of the shape {layout.shape}, not {given.shape}. "
        + advice
    )
