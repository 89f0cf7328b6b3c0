"""Policies, which turn probabilities into decisions. `calibayes.decisions` fits them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import Array, Floats, Indices, is_top, namespace
from calibayes.data.class_names import as_json_lists
from calibayes.data.features import Categories
from calibayes.data.quantiles import at_probit, probits_of
from calibayes.data.tasks import Task
from calibayes.errors import InputError
from calibayes.storage.tree import Stored

NEVER = 2.0  # A probability threshold above 1, which no row reaches.
WITHDRAWN = (
    "The decision thresholds are withdrawn, because the calibrator changed after they were set. "
    "No row is accepted, and each prediction set contains every class. To get new thresholds, fit "
    "again on labelled rows that are like the current data."
)


class Policy(Stored, ABC):
    """A frozen dataclass that turns each row's probabilities into one kind of decision."""

    @abstractmethod
    def outputs(self, probs: Floats, task: Task, segments: Array = None) -> dict[str, Any]:
        """Return the decisions as named arrays of numbers or flags, using only the array API.

        `segments` holds each row's cell in `Threshold.within`, for a policy that has segments.
        """

    def columns(
        self, probs: Floats, task: Task, classes: NDArray[Any], segments: Array = None
    ) -> dict[str, NDArray[Any]]:
        """Return the decisions as the named (n,) columns of a table."""
        return self.outputs(probs, task, segments)

    def withdrawn(self) -> Self:
        """Return the decision policy without its thresholds, which a changed model invalidates."""
        return self

    def is_valid(self, task: Task, classes: NDArray[Any]) -> bool:
        """Return whether a policy loaded from a file suits the model's classes and problem type."""
        return True


@dataclass(frozen=True, eq=False, kw_only=True)
class Threshold(Policy):
    """A decision policy whose guarantee depends on a threshold that was set on held-out rows."""

    seed: int = 0  # The seed of the split between the calibrator's rows and the threshold's rows.
    rows: int = 0  # The number of rows that set the threshold.
    is_renewed: bool = False  # Whether a monitor has replaced the first threshold.
    within: Categories | None = None  # The segments in each of which the guarantee holds.
    #: A policy without segments for each value of `within`, unless the thresholds are withdrawn.
    parts: Sequence[Self] = ()

    @property
    def is_withdrawn(self) -> bool:
        """Whether the threshold is missing, because the probabilities changed after it was set."""
        return not self.rows

    @property
    def of_segments(self) -> list[Self]:
        """The policy of each cell of `within`, or just this policy if there are no segments.

        The last cell holds the unseen values, and its policy has no threshold.
        """
        if self.within is None:
            return [self]
        blank = replace(self.withdrawn(), within=None)
        return [*(self.parts or [blank] * (self.within.size - 1)), blank]

    def is_valid(self, task: Task, classes: NDArray[Any]) -> bool:
        """Check that each segment has a valid policy of the same kind."""
        count = self.within.size - 1 if self.within and not self.is_withdrawn else 0
        return len(self.parts) == count and all(
            type(each) is type(self) and not each.within and each.is_valid(task, classes)
            for each in self.parts
        )

    def _of_rows(self, table: Floats, segments: Array) -> Array:
        """Look up each row's thresholds in a table that has one row for each of `of_segments`."""
        if segments is None:
            name = self.within and self.within.name
            raise InputError(f"The thresholds depend on the column {name!r}, which was not given.")
        xp = namespace(segments)
        return xp.take(xp.asarray(table), segments, axis=0)


@dataclass(frozen=True, eq=False)
class Sets(Threshold):
    """Prediction sets: the top class, and every class whose probability reaches a threshold."""

    coverage: float
    per_class: bool = False
    #: One threshold for all classes or one for each class, and the number of rows behind each.
    thresholds: Floats = field(default_factory=lambda: np.zeros(1))
    counts: Indices = field(default_factory=lambda: np.zeros(1, np.int64))

    @property
    def table(self) -> Floats:
        """The (segments, 1) or (segments, C) thresholds, with one row for each of `of_segments`."""
        return np.array(np.broadcast_arrays(*(each.thresholds for each in self.of_segments)))

    def outputs(self, probs: Floats, task: Task, segments: Array = None) -> dict[str, Any]:
        """Flag the classes in each row's prediction set. A row of NaN gets every class."""
        lowest = self._of_rows(self.table, segments) if self.within else self.thresholds
        return {"in_set": ~(probs < lowest) | is_top(probs)}

    def columns(
        self, probs: Floats, task: Task, classes: NDArray[Any], segments: Array = None
    ) -> dict[str, NDArray[Any]]:
        """Return each row's prediction set as a JSON list, and the size of the set."""
        in_set = self.outputs(probs, task, segments)["in_set"]
        return {"prediction_set": as_json_lists(in_set, classes), "set_size": in_set.sum(axis=1)}

    def scores(self, probs: Floats, labels: NDArray[Any]) -> Floats:
        """Return each row's conformal score: the largest threshold that keeps its label covered."""
        of_label = probs[np.arange(len(labels)), labels]
        return np.where(probs.argmax(axis=1) == labels, NEVER, of_label)

    def outcomes(self, outputs: Mapping[str, Any], labels: NDArray[Any]) -> dict[str, Any]:
        """Return whether each row's prediction set `missed` its label, and the set's `size`."""
        in_set = outputs["in_set"]
        return {"missed": ~in_set[np.arange(len(labels)), labels], "size": in_set.sum(axis=1)}

    def withdrawn(self) -> Self:
        """Return a policy without thresholds, whose prediction sets contain every class."""
        return type(self)(self.coverage, self.per_class, seed=self.seed, within=self.within)

    def is_valid(self, task: Task, classes: NDArray[Any]) -> bool:
        """Check that the prediction sets have one threshold, or one for each class."""
        is_whole = len(self.thresholds) == len(self.counts) in (1, len(classes))
        return is_whole and super().is_valid(task, classes)


@dataclass(frozen=True, eq=False)
class Intervals(Sets):
    """The prediction sets of forecasts: the interval between the quantiles at the probits -z and z.

    The threshold is 1 / (1 + z), so that a threshold of 0 covers every outcome. See Chernozhukov,
    Wuthrich and Zhu, "Distributional conformal prediction".
    """

    def outputs(self, probs: Floats, task: Task, segments: Array = None) -> dict[str, Any]:
        """Return the `lower` and the `upper` end of each row's interval."""
        xp = namespace(probs)
        lowest = self._of_rows(self.table, segments) if self.within else self.thresholds
        lowest = xp.zeros_like(probs[:, :1]) + lowest
        reach, is_set = 1 / xp.where(lowest > 0, lowest, 1.0) - 1, lowest[:, 0] > 0
        return {
            name: xp.where(is_set, at_probit(probs, sign * reach), sign * xp.inf)
            for name, sign in (("lower", -1), ("upper", 1))
        }

    def columns(
        self, probs: Floats, task: Task, classes: NDArray[Any], segments: Array = None
    ) -> dict[str, NDArray[Any]]:
        """Return the ends of the intervals."""
        return self.outputs(probs, task, segments)

    def scores(self, probs: Floats, labels: NDArray[Any]) -> Floats:
        """Return each row's conformal score: the largest threshold that covers its outcome."""
        below, up_to = probits_of(probs, labels)
        return np.asarray(1 / (1 + np.maximum(below, -up_to).clip(0)))

    def outcomes(self, outputs: Mapping[str, Any], labels: NDArray[Any]) -> dict[str, Any]:
        """Return whether each interval `missed` its outcome, and its width as its `size`."""
        lower, upper = outputs["lower"], outputs["upper"]
        return {"missed": (labels < lower) | (labels > upper), "size": upper - lower}


@dataclass(frozen=True, eq=False)
class Acceptance(Threshold):
    """Auto-accept: a row is accepted if its prediction is likely enough to be right."""

    max_error: float
    confidence: float = 0.95
    threshold: float = NEVER
    # The remaining fields explain a fit that could accept no row.
    rows_needed: int = 0  # About how many labelled rows would be needed to guarantee `max_error`.
    is_out_of_reach: bool = False  # Whether even the most confident rows are wrong too often.
    is_refuted: bool = False  # Whether only the errors of the latest rows prevent a threshold.
    provable_error: float | None = None  # A higher error rate that the same rows can guarantee.
    provable_share: float | None = None  # The share accepted at that rate, or 0 if there is none.

    @property
    def table(self) -> Floats:
        """The threshold of each of `of_segments`."""
        return np.array([each.threshold for each in self.of_segments])

    @property
    def accepts_none(self) -> bool:
        """Whether every auto-accept threshold is above 1, so that no row is accepted."""
        return bool(self.table.min() > 1)

    def outputs(self, probs: Floats, task: Task, segments: Array = None) -> dict[str, Any]:
        """Return (n,) flags that mark the rows whose prediction is accepted automatically."""
        lowest = self._of_rows(self.table, segments) if self.within else self.threshold
        return {"accepted": task.confidence(probs) >= lowest}

    def withdrawn(self) -> Self:
        """Return an auto-accept policy without a threshold, which accepts no row."""
        return type(self)(self.max_error, self.confidence, seed=self.seed, within=self.within)


@dataclass(frozen=True, eq=False)
class Costs(Policy):
    """Choose the action with the lowest expected cost, for each row or for each label of a row."""

    actions: list[Any]
    costs: Floats  # (actions, outcomes), with the outcomes in the order of `Task.outcomes`.

    def cheapest(self, distributions: Floats) -> tuple[Indices, Floats]:
        """Return the index and expected cost of each row's cheapest action; the first if tied."""
        xp = namespace(distributions)
        expected = distributions @ xp.asarray(self.costs.T)
        lowest = xp.min(expected, axis=-1, keepdims=True)
        # Rounding differs between batches, and must not break a tie.
        is_lowest = expected <= lowest + 1e-12 * xp.abs(lowest)
        return xp.argmax(xp.astype(is_lowest, xp.int64), axis=-1), lowest[..., 0]

    def outputs(self, probs: Floats, task: Task, segments: Array = None) -> dict[str, Any]:
        """Return the indices of the cheapest actions, and each row's total expected cost."""
        xp, (action, cost) = namespace(probs), self.cheapest(task.distributions(probs))
        # An exported graph cannot refuse a row of NaN, so such a row gets an invalid action.
        action = xp.where(xp.isnan(cost), len(self.actions), action)
        return {"action": action, "expected_cost": xp.sum(cost, axis=1) if cost.ndim > 1 else cost}

    def columns(
        self, probs: Floats, task: Task, classes: NDArray[Any], segments: Array = None
    ) -> dict[str, NDArray[Any]]:
        """Return the cheapest actions by name, in one column or in one column for each label."""
        found = self.outputs(probs, task, segments)
        names = np.array(self.actions, dtype=object)[found.pop("action")]
        if names.ndim == 1:
            return {"action": names, **found}
        return {f"action_{x}": each for x, each in zip(classes, names.T, strict=True)} | found

    def is_valid(self, task: Task, classes: NDArray[Any]) -> bool:
        """Check that the cost table has a finite cost for each action and true outcome."""
        shape = len(self.actions), len(task.outcomes(classes))
        return self.costs.shape == shape and bool(np.isfinite(self.costs).all())
