"""`Step`, one transformation in a calibration model, and the steps that several methods share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from calibayes.data.arrays import Array, Floats, namespace, reweight, softmax, two_columns
from calibayes.data.rows import Rows
from calibayes.storage.tree import Stored


class Step(Stored, ABC):
    """One fitted transformation in a calibration model, which maps a matrix row by row.

    A step is a frozen dataclass of fitted arrays. A model's first step gets finite logits, and its
    last step returns probabilities. The call takes its functions from `namespace(values)` and
    branches on no value or shape, so the same code runs in NumPy and is traced to ONNX and torch. A
    field that is named after a constructor argument of the calibrator follows that argument when
    the user changes it after the fit.

    The methods other than `__call__` have defaults, and most apply only to a model's last step.
    """

    #: Whether a call has a large fixed cost, so that the step should get all rows at once.
    takes_all_rows: ClassVar[bool] = False

    @abstractmethod
    def __call__(self, values: Floats, /) -> Floats:
        """Transform an (n, C) matrix, without changing the given matrix."""

    def is_valid(self, classes: int) -> bool:
        """Return whether a step loaded from a file suits a model with `classes` classes."""
        return True

    def approximate(self, values: Floats) -> Floats:
        """Return cheaper, approximate probabilities whose mean over many rows is still accurate."""
        return self(values)

    def with_epistemic(self, values: Floats) -> tuple[Floats, Floats | None]:
        """Return the probabilities and, for a Bayesian step, each row's epistemic uncertainty."""
        return self(values), None

    def constrain(self, corrected: Floats, probs: Floats) -> Floats:
        """Make `corrected` keep what this step guarantees of `probs`, such as the top class."""
        return corrected

    def reweight(self, probs: Floats, weights: Floats) -> Floats:
        """Multiply each class's probability by its weight and renormalise, as for new priors."""
        return self.constrain(reweight(probs, weights), probs)


def run(steps: Iterable[Step], values: Floats) -> Floats:
    """Apply a model's calibration steps to a matrix, in order."""
    for step in steps:
        values = step(values)
    return values


def transformed(rows: Rows, steps: Sequence[Step]) -> Rows:
    """Return the rows with their logits transformed by `steps`, to fit the next step on."""
    return replace(rows, scores=run(steps, rows.logits), kind="logits") if steps else rows


@dataclass(frozen=True, eq=False)
class Rescale(Step):
    """Subtract an offset from each column of logits, and optionally divide each by a scale."""

    offsets: Floats  # (C,)
    units: Floats | None = None  # (C,)

    def __call__(self, logits: Floats) -> Floats:
        """Return the logits minus their class's offset, divided by any scale for the class."""
        return logits - self.offsets if self.units is None else (logits - self.offsets) / self.units

    def is_valid(self, classes: int) -> bool:
        """Check that each class has a finite logit offset and a positive scale."""
        units = np.ones(classes) if self.units is None else self.units
        is_whole = self.offsets.shape == units.shape == (classes,)
        return bool(is_whole and np.isfinite(self.offsets).all() and units.min() > 0)


@dataclass(frozen=True, eq=False)
class Temperature(Step):
    """Return the softmax of the logits divided by a temperature."""

    temperature: float = 1.0

    def __call__(self, logits: Floats) -> Floats:
        """Return the temperature-scaled probabilities."""
        top = namespace(logits).max(logits, axis=1, keepdims=True)
        return softmax((logits - top) / self.temperature)

    def is_valid(self, classes: int) -> bool:
        """Check that the temperature is positive and finite."""
        return 0 < self.temperature < np.inf


@dataclass(frozen=True, eq=False)
class PerLabel(Step):
    """Calibrate each label of a multi-label task with its own chain of two-class steps."""

    chains: Sequence[Sequence[Step]]

    def __call__(self, log_odds: Array) -> Array:
        """Return each label's calibrated probability, given multi-label log-odds."""
        probs = [
            run(chain, two_columns(log_odds[:, label : label + 1], "logits"))[:, 1:]
            for label, chain in enumerate(self.chains)
        ]
        return namespace(log_odds).concat(probs, axis=1)

    def is_valid(self, classes: int) -> bool:
        """Check that each label has its own valid chain of two-class calibration steps."""
        is_whole = len(self.chains) == classes
        return is_whole and all(step.is_valid(2) for chain in self.chains for step in chain)
