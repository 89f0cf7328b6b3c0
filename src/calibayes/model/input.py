"""`Input`: the description of the scores that a model takes, and the validation of new scores."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import (
    MASK_DEPTH,
    PROBABILITY_FLOOR,
    Array,
    Declared,
    Floats,
    ScoreKind,
    floor_masks,
    namespace,
)
from calibayes.data.containers import ArrayLike, as_table, is_one_column
from calibayes.data.features import Cut, Features, checked_features, is_numeric
from calibayes.data.flattening import Flat, flattened, flattened_scores
from calibayes.data.forecasts import Forecast
from calibayes.data.layout import Layout
from calibayes.data.rows import Reference, Rows, task_named
from calibayes.data.sampling import Sampling
from calibayes.data.score_kinds import refuse_percentages, refuse_probabilities, share_in_unit_range
from calibayes.data.tasks import Fitted, Task
from calibayes.data.varying_options import (
    have_varying_options,
    is_ragged,
    mask_depth,
    refuse_missing_options,
    unmasked,
    with_masked_options,
)
from calibayes.errors import InputError
from calibayes.storage.tree import Stored


class Front(Stored, ABC):
    """A fitted stage that combines a row's raw logits and its features into new logits.

    Everything after that stage, such as a repair or a decision, needs only those logits.
    """

    @property
    @abstractmethod
    def cuts(self) -> Sequence[Cut]:
        """The ways in which the stage cuts the feature columns into cells."""

    @abstractmethod
    def __call__(self, logits: Array, cells: Sequence[Array]) -> Array:
        """Return new logits, given each row's cell in each cut. Only the array API is used."""

    @abstractmethod
    def share_fitted_on(self, rows: Rows) -> float:
        """Estimate the share of the raw rows that any calibrator inside the stage was fitted on."""

    @abstractmethod
    def is_valid(self, classes: int) -> bool:
        """Return whether a stage loaded from a file suits a model with `classes` classes."""


@dataclass(frozen=True, eq=False)
class Input(Stored):
    """A description of the scores that a model was fitted on, which new scores must match."""

    task_name: str
    kind: ScoreKind
    classes: NDArray[Any]
    width: int  # The number of columns: C, or 1 for the second of two classes alone.
    # A data frame's column name for each class, unless the column names are the class names.
    columns: list[str] | None = None
    feature_names: list[str] | None = None  # A data frame's column names, in the frame's own order.
    has_given_classes: bool = True  # Whether the calibrator's `classes` argument was set.
    # Which columns of the fitted file were read as scores and labels.
    plan: dict[str, Any] | None = None
    trusts_masks: bool = False  # Whether a logit of -inf rules its class out.
    unit_share: float = 0.0  # The share of the fitted log-odds that lay in [0, 1].
    # The mean standard deviation of a row's logits, in the class where it is largest.
    spread: float | None = None
    front: Front | None = None  # This is set if the model also takes features.
    has_varying_options: bool = False  # Whether some fitted rows had fewer than C options.
    mask_depth: float = MASK_DEPTH  # The steps see a mask this far below its row's largest logit.
    span: list[float] | None = None  # The result of `Task.span` for the fitted scores.

    @classmethod
    def of(cls, rows: Rows) -> Self:
        """Describe the model input for rows whose scores have one column for each class."""
        width = 1 if rows.declared == "confidence" else len(rows.classes)
        return cls(rows.task.name, rows.kind, rows.classes, width)

    @property
    def task(self) -> Task:
        """The kind of prediction problem, such as multi-class or multi-label."""
        return task_named(self.task_name, self.classes)

    @property
    def declared(self) -> Declared:
        """The value of the setting `scores` for a calibrator of such scores."""
        return self.task.declared(self.kind)

    def taking(self, declared: Declared) -> Self:
        """Return the description for the same scores as logits or as probabilities."""
        if declared == self.declared:
            return self
        if {declared, self.declared} != {"logits", "probabilities"}:
            raise InputError(f"scores: the calibrator was fitted on {self.declared}. Fit it again.")
        return replace(self, kind="logits" if declared == "logits" else "probabilities")

    def reference(self, name: str) -> Reference:
        """Return the classes and score kind that new files must match; messages use `name`."""
        features = {cut.name: is_numeric(cut) for cut in self.front.cuts} if self.front else {}
        given = self.classes, self.kind, self.columns, self.task, self.plan
        return Reference(name, *given, features, self.span, self.has_varying_options)

    def observing(self, rows: Rows) -> Self:
        """Return a copy that records how the fitted rows use -inf logits and the range [0, 1]."""
        if self.declared in ("confidence", "forecast"):  # A monitor's refit keeps the first span.
            return replace(self, span=self.span or rows.task.span(rows.scores))
        if not self.task.is_exclusive:
            return replace(self, unit_share=share_in_unit_range(rows.scores))
        is_binary = rows.kind == "logits" and len(rows.classes) == 2
        share = share_in_unit_range(rows.scores[:, 1] - rows.scores[:, 0]) if is_binary else 0.0
        trusts_masks = not _has_a_masked_label(rows, self.mask_depth)
        found = replace(self, trusts_masks=trusts_masks, unit_share=share)
        if not trusts_masks:
            return replace(found, has_varying_options=False)
        if not have_varying_options(rows.scores, rows.kind):
            return found
        depth = mask_depth(logits) if (logits := rows.logits).min() == -np.inf else MASK_DEPTH
        return replace(found, has_varying_options=True, mask_depth=depth)

    @property
    def feature_columns(self) -> list[str]:
        """The columns that the probabilities need. `Model.feature_columns` names all columns."""
        return list(dict.fromkeys(cut.name for cut in self.front.cuts)) if self.front else []

    def logits(self, scores: ArrayLike, features: ArrayLike = None) -> Floats:
        """Validate new rows, and return the (n, C) logits that the model's steps take.

        A logit of -inf rules its class out. Features that the model does not need are ignored.
        """
        logits = self.raw_logits(scores)
        if self.front is None:
            return logits
        return self.combined(logits, checked_features(features, len(logits), self.feature_columns))

    def raw_logits(self, scores: ArrayLike) -> Floats:
        """Validate new rows, and return their (n, C) logits before any front."""
        return self.task.logits(self._checked(scores), self.kind)

    def combined(self, logits: Floats, features: Features) -> Floats:
        """Return the logits that the model's steps take, given raw logits and the features."""
        if self.front is None:
            return logits
        return np.asarray(self.front(logits, [cut.cells(features) for cut in self.front.cuts]))

    def prepared(self, rows: Rows) -> Rows:
        """Return raw rows with the logits that the model's steps take as their scores."""
        if self.front is None:
            return rows
        return replace(rows, scores=self.combined(rows.logits, rows.features), kind="logits")

    def rows(
        self,
        scores: ArrayLike,
        labels: ArrayLike,
        *,
        features: ArrayLike = None,
        is_selection: bool = False,
    ) -> Rows:
        """Validate new scores and labels against the fitted ones, and return independent rows.

        If the rows are a selection by score, a single column of log-odds may lie wholly in [0, 1],
        so it is not mistaken for probabilities.
        """
        padded = self._padded(scores := as_table(scores))
        matrix, task = self._checked(padded, is_selection), self.task
        labels = task.new_labels(matrix, labels, self._fitted)
        if padded is not scores:
            refuse_missing_options(matrix, labels)
        rows = Rows(
            matrix, self.kind, labels, self.classes, Sampling.independent(len(labels)), task
        )
        return replace(rows, features=checked_features(features, len(rows)))

    def flattened(self, scores: ArrayLike, labels: ArrayLike) -> Flat:
        """Return labelled scores, which may have leading axes, in the form that `rows` takes."""
        return flattened(scores, labels, self.classes, is_multi_label=not self.task.is_exclusive)

    def flattened_scores(self, scores: ArrayLike) -> tuple[ArrayLike, Layout]:
        """Return scores, which may have leading axes, as rows, and the layout of those rows."""
        widths = self.width, len(self.classes)
        return flattened_scores(scores, widths, is_multi_label=not self.task.is_exclusive)

    def floored(self, logits: Floats) -> Floats:
        """Replace each logit of -inf by the very low logit that the steps were fitted with."""
        return floor_masks(logits, self.mask_depth)

    def may_mask(self, logits: Floats) -> bool:
        """Return whether any class may need the probability 0, because its logit is -inf.

        While an export is traced the values are unknown, so only `trusts_masks` decides.
        """
        is_traced = namespace(logits) is not np
        return self.trusts_masks and (is_traced or logits.min(initial=0) == -np.inf)

    def masked(self, probs: Floats, logits: Floats) -> Floats:
        """Give 0 to each class whose logit is -inf, and renormalise the other probabilities."""
        if not self.may_mask(logits):
            return probs
        xp = namespace(probs)
        left = xp.where(logits == -xp.inf, 0.0, xp.maximum(probs, PROBABILITY_FLOOR))
        shares = left / xp.sum(left, axis=1, keepdims=True)
        given: Floats = xp.where(xp.min(logits, axis=1, keepdims=True) == -xp.inf, shares, probs)
        return given

    @property
    def _fitted(self) -> Fitted:
        return Fitted(self.kind, self.classes, self.columns, self.width, self.span)

    def _padded(self, scores: ArrayLike) -> ArrayLike:
        """Mask missing options. Without such options in the fit, only a ragged list shows them."""
        if not self.has_varying_options and not (self.task.is_exclusive and is_ragged(scores)):
            return scores
        padded = with_masked_options(scores, self.kind, len(self.classes))
        if not self.trusts_masks:
            raise InputError(
                "The rows differ in length, but this calibrator cannot rule out a missing option. "
                "Fit it again, on rows whose true class never has the logit -inf."
            )
        if padded is not scores and self.kind == "logits":
            refuse_probabilities(unmasked(padded), self.unit_share, are_exclusive=True)
        return padded

    def _checked(self, scores: ArrayLike, is_selection: bool = False) -> Floats:
        scores, is_exclusive = self._padded(as_table(scores)), self.task.is_exclusive
        if isinstance(scores, Forecast) and not self.task.is_forecast:
            raise InputError(f"The calibrator was fitted on {self.declared}, and not on forecasts.")
        matrix = self.task.new_scores(scores, self._fitted)
        if self.declared != "logits":
            return matrix
        if is_exclusive and len(self.classes) == 2 and is_one_column(scores):
            if not is_selection:
                refuse_probabilities(matrix[:, 1:], self.unit_share, are_exclusive=False)
            return matrix
        refuse_probabilities(matrix, self.unit_share, are_exclusive=is_exclusive)
        if self.spread is not None:
            refuse_percentages(matrix, self.spread)
        return matrix


def _has_a_masked_label(rows: Rows, depth: float) -> bool:
    """Return whether any row's true class was masked, that is, had a logit of -inf.

    The monitor refits on logits whose masks were replaced by a floor, so a label whose logit lies
    exactly at that floor counts as masked too.
    """
    of_labels = rows.scores[np.arange(len(rows)), rows.labels]
    deep = rows.take(of_labels <= rows.scores.max(axis=1) + math.log(PROBABILITY_FLOOR))
    labelled, masked = (np.arange(len(deep)), deep.labels), deep.scores.copy()
    masked[labelled] = -np.inf
    return bool(np.any(np.equal(*(floor_masks(x, depth)[labelled] for x in (masked, deep.scores)))))
