"""Scores, labels, class names and weights, validated once. Private."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from types import SimpleNamespace
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from calibayes.column_matching import are_numbered, column_order, completed, fitted_names
from calibayes.containers import ArrayLike as ArrayLike
from calibayes.containers import Table, as_table, own_order, per_row, refuse_rows
from calibayes.containers import short_list as short_list
from calibayes.containers import to_numpy as to_numpy
from calibayes.errors import InputError, explaining
from calibayes.labels import (
    check_lone_column,
    implied_classes,
    label_columns,
    refuse_other_numbering,
)
from calibayes.labels import checked_classes as checked_classes

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.int64]
Array: TypeAlias = Any  # of any library that `namespace` knows
ScoreKind: TypeAlias = Literal["logits", "probabilities"]

#: Stands in for a probability of 0 wherever a logarithm is taken. It fits in float32.
PROBABILITY_FLOOR = 1e-30
_OR_LOGITS = " Are these logits?"
_CELLS_TO_CHECK_NUMBERING = 2**20

# Until glibc has freed one large array, it hands each block's memory back to the system, and a loop
# over blocks spends nine tenths of its time on page faults: see M_MMAP_THRESHOLD in mallopt(3).
np.empty(30_000_000, np.uint8)

#: NumPy, with shortcuts past its wrappers in Python, which take a quarter of one row's prediction.
NUMPY: Any = SimpleNamespace(**vars(np))
NUMPY.sum, NUMPY.max, NUMPY.min = np.add.reduce, np.maximum.reduce, np.minimum.reduce
NUMPY.clip, NUMPY.reshape = np.ndarray.clip, np.ndarray.reshape
NUMPY.permute_dims, NUMPY.matrix_transpose = np.ndarray.transpose, attrgetter("mT")


@dataclass(frozen=True)
class Predictions:
    """A classifier's scores for n rows of C classes, with the true labels."""

    scores: Floats  # (n, C)
    kind: ScoreKind
    labels: Indices  # (n,), column numbers
    classes: NDArray[Any]  # (C,), the columns' names
    weights: Floats  # (n,)

    @classmethod
    def checked(
        cls,
        scores: ArrayLike,
        labels: ArrayLike,
        *,
        kind: ScoreKind,
        classes: ArrayLike = None,
        weights: ArrayLike = None,
    ) -> Self:
        """Validate what a user passed. Raises InputError with the row or the cause."""
        labels = per_row(labels, "labels")
        names = None if classes is None else checked_classes(classes)
        scores = _whole(scores, kind, names)
        matrix = _checked_matrix(scores, kind, is_sure=False)
        if names is None and (found := implied_classes(scores, matrix.shape[1], labels)):
            names = checked_classes(found)
        order = _order_of(scores, matrix.shape[1], names)
        matrix = _in_order(matrix, kind, order)
        rows, columns = matrix.shape
        if rows == 0:
            raise InputError("There are no rows.")
        if len(labels) != rows:
            raise InputError(f"There are {rows} rows of scores but {len(labels)} labels.")
        data = cls(
            scores=matrix,
            kind=kind,
            labels=label_columns(labels, names, columns),
            classes=np.arange(columns) if names is None else names,
            weights=checked_weights(weights, rows),
        )
        if labels.dtype.kind in "iuf":
            given = scores.names if isinstance(scores, Table) and len(order) > 1 else []
            data.check_numbering([given[place] for place in order] if given else None, given)
        return data

    def check_numbering(self, columns: list[str] | None, given: Sequence[str] = ()) -> None:
        """Refuse labels that came as column numbers, if they evidently follow another order.

        `columns` has the columns' names in the order of the classes, and `given` as they came.
        """
        names = self.classes.tolist() if self.classes.dtype.kind == "U" else columns
        if not names or (self.classes.dtype.kind != "U" and are_numbered(names)):
            return
        name_of = dict(zip(columns or (), names, strict=False))
        as_given = (
            [name_of[column] for column in given] if given and not are_numbered(given) else names
        )
        if names != sorted(names) or names != as_given:
            count = min(len(self), max(2000, _CELLS_TO_CHECK_NUMBERING // len(names)))
            some = self.take(np.random.default_rng(0).choice(len(self), count, replace=False))
            refuse_other_numbering(some.probabilities, some.labels, names, as_given)

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: NDArray[Any] | slice) -> Self:
        return replace(
            self, scores=self.scores[rows], labels=self.labels[rows], weights=self.weights[rows]
        )

    def with_count_weights(self) -> Self:
        return replace(self, weights=count_weights(self.weights))

    def with_finite_scores(self) -> Self:
        return replace(self, scores=floor_masks(self.scores))

    @property
    def logits(self) -> Floats:
        return to_logits(self.scores, self.kind)

    @property
    def probabilities(self) -> Floats:
        return self.scores if self.kind == "probabilities" else softmax(self.scores)

    @property
    def label_names(self) -> NDArray[Any]:
        return self.classes[self.labels]

    def with_probabilities(self, probs: Floats) -> Self:
        return replace(self, scores=probs, kind="probabilities")


@dataclass(frozen=True)
class TopClass:
    """Only each row's label, predicted label and confidence: enough to measure, not to fit."""

    labels: Indices  # (n,), numbers into `classes`
    predicted: Indices
    confidence: Floats
    classes: NDArray[Any]


class Reference(NamedTuple):
    """What a file must agree with: a fitted calibrator, or another file."""

    name: str
    classes: NDArray[Any]
    kind: ScoreKind
    columns: list[str] | None = None  # the fitted frame's names, unless they are the classes


def namespace(array: ArrayLike) -> Any:
    """NumPy, torch or the library that traces to ONNX, under the names of the array API."""
    if type(array) is np.ndarray:
        return NUMPY
    if not hasattr(type(array), "__torch_function__"):
        return array.__array_namespace__()
    from calibayes import torch_names

    return torch_names


def softmax(logits: Floats) -> Floats:
    """exp(z) / sum(exp(z)) along the second axis, as in (n, C) logits."""
    xp = namespace(logits)
    odds: Floats = xp.exp(logits - xp.max(logits, axis=1, keepdims=True))
    odds /= xp.sum(odds, axis=1, keepdims=True)
    return odds


def is_top(scores: Floats) -> NDArray[np.bool_]:
    """(n, C) flags that mark each row's top class. A tie goes to the first."""
    xp = namespace(scores)
    columns = xp.cumulative_sum(xp.ones_like(scores[:1, :], dtype=xp.int64), axis=1) - 1
    flags: NDArray[np.bool_] = columns == xp.argmax(scores, axis=1, keepdims=True)
    return flags


def row_blocks(matrix: NDArray[Any], numbers: int) -> list[slice]:
    """Runs of rows that hold about `numbers` entries each. An empty matrix has one."""
    size = max(1, numbers // matrix.shape[1])
    return [slice(start, start + size) for start in range(0, max(len(matrix), 1), size)]


def to_logits(scores: Floats, kind: ScoreKind) -> Floats:
    """(n, C) logits. Those of probabilities are finite, so -inf is always a masked class."""
    if kind == "logits":
        return scores
    xp = namespace(scores)
    logits: Floats = xp.log(xp.maximum(scores, PROBABILITY_FLOOR))
    return logits


def floor_masks(logits: Floats) -> Floats:
    """Finite logits, as a method needs them. A masked class gets the floor, and stays last."""
    xp = namespace(logits)
    if xp is NUMPY and logits.min(initial=0) > -np.inf:
        return logits
    masked = logits == -xp.inf
    lowest = xp.min(xp.where(masked, xp.inf, logits), axis=1, keepdims=True)
    floor = xp.max(logits, axis=1, keepdims=True) + math.log(PROBABILITY_FLOOR)
    finite: Floats = xp.where(masked, xp.minimum(floor, lowest), logits)
    return finite


def checked_scores(
    scores: ArrayLike,
    kind: ScoreKind,
    names: Sequence[Any] | NDArray[Any] | None = None,
    *,
    is_sure: bool = False,
) -> Floats:
    """Scores as an (n, C) matrix, a frame's columns put in the order of `names`.

    One column stands for two classes, and is the second class's score. Unless one `is_sure`, logits
    that look like probabilities are refused.
    """
    scores = _whole(scores, kind, names)
    matrix = _checked_matrix(scores, kind, is_sure)
    return _in_order(matrix, kind, _order_of(scores, matrix.shape[1], names))


def with_fitted_names(
    scores: ArrayLike, classes: NDArray[Any], columns: list[str] | None
) -> tuple[ArrayLike, ArrayLike]:
    """Return new scores, and the names under which to find each fitted class in them."""
    scores = as_table(scores)
    is_named = isinstance(scores, Table)
    return scores, fitted_names(scores, classes.tolist(), columns) if is_named else classes


def scores_as_fitted(
    scores: ArrayLike, kind: ScoreKind, classes: NDArray[Any], columns: list[str] | None
) -> Floats:
    """Return new scores as an (n, C) matrix, matched to the classes or the columns of a fit."""
    scores, names = with_fitted_names(scores, classes, columns)
    return checked_scores(scores, kind, names, is_sure=True)


def _whole(scores: ArrayLike, kind: ScoreKind, names: ArrayLike) -> ArrayLike:
    scores = as_table(scores)
    if isinstance(scores, Table):
        return completed(scores, names, sums_to_one=kind == "probabilities")
    return scores


def as_floats(scores: ArrayLike) -> Floats:
    with explaining("Scores must be numbers, in rows of equal length", TypeError, ValueError):
        return to_numpy(scores).astype(np.float64, copy=False)


def _checked_matrix(scores: ArrayLike, kind: ScoreKind, is_sure: bool) -> Floats:
    matrix = as_floats(scores)
    if matrix.ndim == 1:
        matrix = matrix[:, None]
    if matrix.ndim != 2 or matrix.shape[1] == 0:
        raise InputError(f"Scores must have the shape (rows, classes), not {matrix.shape}.")
    if not matrix.max(initial=0) < np.inf:
        refuse_rows(~(matrix < np.inf), matrix, "Scores cannot be NaN or +inf")
    if kind == "probabilities":
        _check_probabilities(matrix)
    else:
        _check_logits(matrix, is_sure)
    return matrix


def _order_of(scores: ArrayLike, width: int, names: ArrayLike) -> Sequence[int]:
    """Return the position of each class's column. A single column has only its own."""
    if names is not None and max(width, 2) != len(names):
        raise InputError(f"Expected scores for {len(names)} classes, but got {width} column(s).")
    if width == 1 and names is not None and type(scores) is not np.ndarray:
        check_lone_column(scores, np.asarray(names).tolist())
    if width == 1 or not isinstance(scores, Table):
        return range(width)
    return own_order(scores.names) if names is None else column_order(scores, names)


def _in_order(matrix: Floats, kind: ScoreKind, order: Sequence[int]) -> Floats:
    if len(order) == 1:
        return two_columns(matrix, kind)
    return matrix if isinstance(order, range) or order == sorted(order) else matrix[:, order]


def two_columns(second: Floats, kind: ScoreKind) -> Floats:
    """Both classes' scores, from the (n, 1) scores of the second."""
    xp = namespace(second)
    first = 1 - second if kind == "probabilities" else xp.zeros_like(second)
    both: Floats = xp.concat([first, second], axis=1)
    return both


def sums_to_one(matrix: Floats, total: float = 1) -> NDArray[np.bool_]:
    # Room for bfloat16, and for every entry having been rounded to three places.
    tolerance = min(0.01 + 0.0005 * matrix.shape[1], 0.1)
    return np.asarray(np.abs(matrix.sum(axis=1) / total - 1) <= tolerance)


def check_range(probs: Floats) -> None:
    if probs.min(initial=0) < 0 or probs.max(initial=0) > 1 + 1e-6:
        outside = (probs < 0) | (probs > 1 + 1e-6)
        refuse_rows(outside, probs, "Probabilities must lie in [0, 1]", _OR_LOGITS)


def _check_probabilities(matrix: Floats) -> None:
    check_range(matrix)
    if matrix.shape[1] > 1:
        rule = "Each row of probabilities must have a sum of 1"
        refuse_rows(~sums_to_one(matrix), matrix.sum(axis=1), rule, _OR_LOGITS)


def look_like_probabilities(matrix: Floats) -> bool:
    """A few logits can by chance, and 0s and 1s could be either. Those do not count."""
    one_column = matrix.shape[1] == 1
    if matrix.size < (30 if one_column else 5) or not (matrix.min() >= 0 and matrix.max() <= 1):
        return False
    return bool((one_column or sums_to_one(matrix).all()) and not np.isin(matrix, (0, 1)).all())


def _refuse_marker(column: Floats) -> None:
    """One whole number, such as -1 or -999, among what look like probabilities."""
    outside = (column < 0) | (column > 1)
    markers, inside = np.unique(column[outside]), column[~outside][:, None]
    is_marked = len(markers) == 1 and markers[0].is_integer() and len(np.unique(inside)) > 2
    if is_marked and look_like_probabilities(inside):
        rule = "Probabilities cannot have a marker for no score"
        refuse_rows(outside, column, rule, " Leave those out, and pass scores='probabilities'.")


def _check_logits(matrix: Floats, is_sure: bool) -> None:
    one_column = matrix.shape[1] == 1
    if not one_column and matrix.min(initial=0) == -np.inf:
        best = matrix.max(axis=1)
        refuse_rows(np.isneginf(best), best, "A row's largest logit must be finite")
    if not is_sure and one_column:
        _refuse_marker(matrix)
    if not is_sure and look_like_probabilities(matrix):
        raise InputError(
            "These scores were declared as logits, but they look like probabilities: "
            f"all lie in [0, 1]{'' if one_column else ' and each row sums to 1'}. "
            "Pass scores='probabilities'."
        )


def count_weights(weights: Floats) -> Floats:
    """Weights that count rows, as priors and standard errors need.

    Whole numbers do. Any others are scaled to Kish's effective number, (sum w)^2 / sum w^2.
    """
    if (weights == weights.round()).all():
        return weights
    shares: Floats = weights / weights.sum()
    return shares / float(shares @ shares)


def checked_weights(weights: ArrayLike, rows: int) -> Floats:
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
