"""Policies, which turn probabilities into decisions. `calibayes.decisions` fits them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import Floats, Indices, is_top, namespace
from calibayes.data.class_names import as_json_lists
from calibayes.data.tasks import Task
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
    def outputs(self, probs: Floats, task: Task) -> dict[str, Any]:
        """Return the decisions as named arrays of numbers or flags, using only the array API."""

    def columns(self, probs: Floats, task: Task, classes: NDArray[Any]) -> dict[str, NDArray[Any]]:
        """Return the decisions as the named (n,) columns of a table."""
        return self.outputs(probs, task)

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

    @property
    def is_withdrawn(self) -> bool:
        """Whether the threshold is missing, because the probabilities changed after it was set."""
        return not self.rows


@dataclass(frozen=True, eq=False)
class Sets(Threshold):
    """Prediction sets: the top class, and every class whose probability reaches a threshold."""

    coverage: float
    per_class: bool = False
    #: One threshold for all classes or one for each class, and the number of rows behind each.
    thresholds: Floats = field(default_factory=lambda: np.zeros(1))
    counts: Indices = field(default_factory=lambda: np.zeros(1, np.int64))

    def outputs(self, probs: Floats, task: Task) -> dict[str, Any]:
        """Flag the classes in each row's prediction set. A row of NaN gets every class."""
        return {"in_set": ~(probs < self.thresholds) | is_top(probs)}

    def columns(self, probs: Floats, task: Task, classes: NDArray[Any]) -> dict[str, NDArray[Any]]:
        """Return each row's prediction set as a JSON list, and the size of the set."""
        in_set = self.outputs(probs, task)["in_set"]
        return {"prediction_set": as_json_lists(in_set, classes), "set_size": in_set.sum(axis=1)}

    def withdrawn(self) -> Self:
        """Return a policy without thresholds, whose prediction sets contain every class."""
        return type(self)(self.coverage, self.per_class, seed=self.seed)

    def is_valid(self, task: Task, classes: NDArray[Any]) -> bool:
        """Check that the prediction sets have one threshold, or one for each class."""
        return len(self.thresholds) == len(self.counts) in (1, len(classes))


@dataclass(frozen=True, eq=False)
class Acceptance(Threshold):
    """Auto-accept: a row is accepted if the probability of its top class reaches a threshold."""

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
    def accepts_none(self) -> bool:
        """Whether the auto-accept threshold is above 1, so that no row is accepted."""
        return self.threshold > 1

    def outputs(self, probs: Floats, task: Task) -> dict[str, Any]:
        """Return (n,) flags that mark the rows whose prediction is accepted automatically."""
        return {"accepted": namespace(probs).max(probs, axis=1) >= self.threshold}

    def withdrawn(self) -> Self:
        """Return an auto-accept policy without a threshold, which accepts no row."""
        return type(self)(self.max_error, self.confidence, seed=self.seed)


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

    def outputs(self, probs: Floats, task: Task) -> dict[str, Any]:
        """Return the indices of the cheapest actions, and each row's total expected cost."""
        xp, (action, cost) = namespace(probs), self.cheapest(task.distributions(probs))
        # An exported graph cannot refuse a row of NaN, so such a row gets an invalid action.
        action = xp.where(xp.isnan(cost), len(self.actions), action)
        return {"action": action, "expected_cost": xp.sum(cost, axis=1) if cost.ndim > 1 else cost}

    def columns(self, probs: Floats, task: Task, classes: NDArray[Any]) -> dict[str, NDArray[Any]]:
        """Return the cheapest actions by name, in one column or in one column for each label."""
        found = self.outputs(probs, task)
        names = np.array(self.actions, dtype=object)[found.pop("action")]
        if names.ndim == 1:
            return {"action": names, **found}
        return {f"action_{x}": each for x, each in zip(classes, names.T, strict=True)} | found

    def is_valid(self, task: Task, classes: NDArray[Any]) -> bool:
        """Check that the cost table has a finite cost for each action and true outcome."""
        shape = len(self.actions), len(task.outcomes(classes))
        return self.costs.shape == shape and bool(np.isfinite(self.costs).all())
