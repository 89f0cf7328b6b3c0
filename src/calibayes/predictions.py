"""Scores, labels, class names and weights, validated once. Private."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from calibayes.errors import BadRow, InputError, explaining

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.int64]
ScoreKind: TypeAlias = Literal["logits", "probabilities"]
ArrayLike: TypeAlias = Any  # a NumPy array, tensor, data frame or (nested) list

#: Stands in for a probability of 0 wherever a logarithm is taken. It fits in float32.
PROBABILITY_FLOOR = 1e-30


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
        labels = _per_row(labels, "labels")
        if classes is None:
            classes = _classes_from_columns(column_names(scores), labels)
        names = None if classes is None else checked_classes(classes)
        matrix = checked_scores(scores, kind, names)
        rows, columns = matrix.shape
        if rows == 0:
            raise InputError("There are no rows.")
        if len(labels) != rows:
            raise InputError(f"There are {rows} rows of scores but {len(labels)} labels.")
        return cls(
            scores=matrix,
            kind=kind,
            labels=_label_columns(labels, names, columns),
            classes=np.arange(columns) if names is None else names,
            weights=_checked_weights(weights, rows),
        )

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: NDArray[Any] | slice) -> Self:
        return replace(
            self, scores=self.scores[rows], labels=self.labels[rows], weights=self.weights[rows]
        )

    def with_count_weights(self) -> Self:
        """With weights that count rows, as priors and standard errors need.

        Whole numbers do. Any others are scaled to Kish's effective number, (sum w)^2 / sum w^2.
        """
        if (self.weights == self.weights.round()).all():
            return self
        shares = self.weights / self.weights.sum()
        return replace(self, weights=shares / (shares @ shares))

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


def namespace(array: ArrayLike) -> Any:
    """NumPy, or the library that traces to ONNX. Code that calls this keeps to the array API."""
    return array.__array_namespace__()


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
    """Finite (n, C) logits. A class that was ruled out gets the floor, and stays last."""
    xp, logits = namespace(scores), scores
    if kind == "probabilities":
        logits = xp.log(xp.maximum(scores, PROBABILITY_FLOOR))
    elif xp is not np or scores.min(initial=0) == -np.inf:
        ruled_out = scores == -xp.inf
        lowest = xp.min(xp.where(ruled_out, xp.inf, scores), axis=1, keepdims=True)
        floor = xp.max(scores, axis=1, keepdims=True) + math.log(PROBABILITY_FLOOR)
        logits = xp.where(ruled_out, xp.minimum(floor, lowest), scores)
    return logits


def column_names(scores: ArrayLike) -> list[str] | None:
    """A data frame's column names. The default 0, 1, 2, ... name nothing."""
    columns = list(getattr(scores, "columns", ()))
    return None if columns == list(range(len(columns))) else [str(name) for name in columns]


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
    with explaining("Scores must be numbers, in rows of equal length", TypeError, ValueError):
        matrix = to_numpy(scores).astype(np.float64, copy=False)
    if matrix.ndim == 1:
        matrix = matrix[:, None]
    if matrix.ndim != 2 or matrix.shape[1] == 0:
        raise InputError(f"Scores must have the shape (rows, classes), not {matrix.shape}.")
    _refuse_rows(~(matrix < np.inf), matrix, "Scores cannot be NaN or +inf")
    if kind == "probabilities":
        _check_probabilities(matrix)
    else:
        _check_logits(matrix, is_sure)

    columns = matrix.shape[1]
    if names is not None and max(columns, 2) != len(names):
        raise InputError(f"Expected scores for {len(names)} classes, but got {columns} column(s).")
    if columns == 1:
        return two_columns(matrix, kind)
    given = column_names(scores)
    return matrix if names is None or given is None else matrix[:, column_order(given, names)]


def two_columns(second: Floats, kind: ScoreKind) -> Floats:
    """Both classes' scores, from the (n, 1) scores of the second."""
    xp = namespace(second)
    first = 1 - second if kind == "probabilities" else xp.zeros_like(second)
    both: Floats = xp.concat([first, second], axis=1)
    return both


def column_order(given: Sequence[Any], wanted: Sequence[Any] | NDArray[Any]) -> list[int]:
    """Where each wanted column is. Columns that share no name with them stay in place."""
    given, wanted = [str(name) for name in given], [str(name) for name in wanted]
    position = {name: index for index, name in enumerate(given)}
    missing = [name for name in wanted if name not in position]
    if len(missing) == len(wanted):
        return list(range(len(wanted)))
    if missing:
        raise InputError(f"There is no column for {missing[0]!r} among {short_list(given)}.")
    return [position[name] for name in wanted]


def to_numpy(values: ArrayLike) -> NDArray[Any]:
    if hasattr(values, "detach"):  # a tensor; NumPy has no bfloat16
        values = values.detach().cpu()
        values = values.double() if values.is_floating_point() else values
    return np.asarray(values)


def _per_row(values: ArrayLike, what: str) -> NDArray[Any]:
    array = to_numpy(values)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise InputError(f"Expected {what} of the shape (rows,), not {array.shape}.")
    if array.dtype.kind == "S":
        return np.char.decode(array, "utf-8", "replace")
    if array.dtype != object:
        return array
    missing = np.array([_is_missing(value) for value in array])
    _refuse_rows(missing, array, f"The {what} cannot have gaps")
    return np.array(array.tolist())


def _is_missing(value: object) -> bool:
    return not isinstance(value, str) and str(value) in ("None", "nan", "<NA>")


def _refuse_rows(bad: NDArray[np.bool_], values: NDArray[Any], rule: str, hint: str = "") -> None:
    if bad.any():
        place = tuple(np.argwhere(bad)[0])
        found = np.asarray(values[place]).item()
        column = int(place[1]) if len(place) > 1 else None
        raise BadRow(rule, int(place[0]), found, column, hint)


def short_list(names: Sequence[Any]) -> str:
    return ", ".join(map(repr, names[:10])) + (", ..." if len(names) > 10 else "")


def sums_to_one(matrix: Floats) -> NDArray[np.bool_]:
    # Room for bfloat16, and for every entry having been rounded to three places.
    tolerance = min(0.01 + 0.0005 * matrix.shape[1], 0.1)
    return np.asarray(np.abs(matrix.sum(axis=1) - 1) <= tolerance)


def _check_probabilities(matrix: Floats) -> None:
    hint = " Are these logits?"
    outside = (matrix < 0) | (matrix > 1 + 1e-6)
    _refuse_rows(outside, matrix, "Probabilities must lie in [0, 1]", hint)
    if matrix.shape[1] > 1:
        rule = "Each row of probabilities must have a sum of 1"
        _refuse_rows(~sums_to_one(matrix), matrix.sum(axis=1), rule, hint)


def look_like_probabilities(matrix: Floats) -> bool:
    """A few logits can by chance, and 0s and 1s could be either. Those do not count."""
    one_column = matrix.shape[1] == 1
    if matrix.size < (30 if one_column else 5) or not (matrix.min() >= 0 and matrix.max() <= 1):
        return False
    return bool((one_column or sums_to_one(matrix).all()) and not np.isin(matrix, (0, 1)).all())


def _check_logits(matrix: Floats, is_sure: bool) -> None:
    one_column = matrix.shape[1] == 1
    if not one_column and matrix.min(initial=0) == -np.inf:
        best = matrix.max(axis=1)
        _refuse_rows(np.isneginf(best), best, "A row's largest logit must be finite")
    if not is_sure and look_like_probabilities(matrix):
        raise InputError(
            "These scores were declared as logits, but they look like probabilities: "
            f"all lie in [0, 1]{'' if one_column else ' and each row sums to 1'}. "
            "Pass scores='probabilities'."
        )


def _classes_from_columns(columns: list[str] | None, labels: NDArray[Any]) -> ArrayLike:
    """The classes, if a frame's columns are what the labels refer to."""
    if columns is None or len(columns) < 2:
        return None
    if labels.dtype.kind not in "biuf":
        return columns
    numbers = range(len(columns))
    return numbers if set(columns) == set(map(str, numbers)) else None


def checked_classes(classes: ArrayLike) -> NDArray[Any]:
    names = _per_row(classes, "class names")
    unique, counts = np.unique(names, return_counts=True)
    if counts.size and counts.max() > 1:
        raise InputError(f"The class name {unique[counts.argmax()].item()!r} appears twice.")
    return names


def _label_columns(labels: NDArray[Any], names: NDArray[Any] | None, columns: int) -> Indices:
    """Each label's column. Numbers are column numbers, unless the classes are numbers too."""
    numeric = labels.dtype.kind in "biuf"
    if numeric and (names is None or names.dtype.kind not in "biuf"):
        rule = f"Labels must be whole numbers from 0 to {columns - 1}"
        _refuse_rows(~np.isin(labels, np.arange(columns)), labels, rule)
        return labels.astype(np.int64)
    if names is None:
        raise InputError(
            f"The labels are names, such as {labels.tolist()[0]!r}, but the columns have none. "
            "Give the class names in column order as `classes`."
        )
    position = {name: index for index, name in enumerate(names.tolist())}
    found = np.array([position.get(label, -1) for label in labels.tolist()], dtype=np.int64)
    rule = f"Labels must be among the classes {short_list(names.tolist())}"
    _refuse_rows(found < 0, labels, rule)
    return found


def _checked_weights(weights: ArrayLike, rows: int) -> Floats:
    if weights is None:
        return np.ones(rows)
    checked = _per_row(weights, "weights").astype(np.float64)
    if len(checked) != rows:
        raise InputError(f"There are {rows} rows of scores but {len(checked)} weights.")
    bad = ~np.isfinite(checked) | (checked < 0)
    _refuse_rows(bad, checked, "Weights must be finite and not negative")
    if not checked.any():
        raise InputError("All weights are zero.")
    return checked
