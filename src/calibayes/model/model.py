"""`Model`, the fitted object with which every estimator, command and monitor predicts."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr

from calibayes.data.arrays import PROBABILITY_FLOOR, Array, Floats, Indices, by_blocks, namespace
from calibayes.data.containers import ArrayLike
from calibayes.data.features import Categories, Features, checked_features, is_numeric
from calibayes.data.rows import Reference, Rows
from calibayes.data.tasks import Task
from calibayes.errors import InputError
from calibayes.model.class_mix import ClassMix
from calibayes.model.input import Front, Input
from calibayes.model.policies import Policy, Threshold
from calibayes.model.row_hashes import RowHashes
from calibayes.model.steps import Step, run
from calibayes.storage.model_file import Format
from calibayes.storage.tree import Stored, to_tree, write_tree

MODEL_FILE = Format("calibrator", version=4)

_NUMBERS_AT_ONCE, _MIN_ROWS_AT_ONCE = 2**14, 256  # Small blocks stay in the processor's cache.

P = TypeVar("P", bound=Policy)


class Correction(Stored, ABC):
    """A final adjustment of a model's probabilities, for data that changed after the fit.

    A correction may use the raw logits, and may rerun the model's steps.
    """

    @abstractmethod
    def __call__(self, probs: Floats, logits: Floats, model: "Model") -> Floats:
        """Correct the model's calibrated probabilities, using only array API functions."""

    @abstractmethod
    def is_valid(self, classes: int) -> bool:
        """Return whether a correction loaded from a file suits a model with `classes` classes."""


class Adapter(Stored, ABC):
    """A fitted rule that chooses how to correct a model for a batch of unlabelled rows."""

    @abstractmethod
    def adapt(self, model: "Model", logits: Floats) -> tuple["Model", Any]:
        """Return the model corrected for an unlabelled batch, and a report on the batch's shift."""


@dataclass(frozen=True, eq=False)
class Model(Stored):
    """A fitted chain of steps from scores to probabilities, with any decision policies.

    A model is immutable. A method that changes the probabilities returns a model whose thresholds
    are withdrawn, because a threshold's guarantee holds only for the probabilities it was set on.
    """

    input: Input
    method: str
    # The calibrator's arguments as JSON, except `scores`, `classes` and `device`.
    settings: dict[str, Any]
    steps: Sequence[Step]
    correction: Correction | None = None
    policies: Sequence[Policy] = ()
    #: Whether the thresholds apply to the probabilities before the correction.
    decides_before_correction: bool = False
    adapter: Adapter | None = None
    class_mix: ClassMix | None = None
    row_hashes: RowHashes | None = None
    changed_share: float = 0.0  # The share of fitted rows whose top class the steps changed.

    @property
    def task(self) -> Task:
        """The kind of prediction problem, such as multi-class or multi-label."""
        return self.input.task

    @property
    def classes(self) -> NDArray[Any]:
        """The names of the classes or labels, in the order of the output's columns."""
        return self.input.classes

    @property
    def thresholds(self) -> list[Threshold]:
        """The decision policies that carry a guarantee: prediction sets and auto-accept."""
        return [each for each in self.policies if isinstance(each, Threshold)]

    @property
    def is_withdrawn(self) -> bool:
        """Whether the decision thresholds are invalid, because the probabilities have changed."""
        return any(each.is_withdrawn for each in self.thresholds)

    @property
    def within(self) -> Categories | None:
        """The segments that each have their own thresholds, or None if all rows share them."""
        return next((each.within for each in self.thresholds), None)

    @property
    def feature_columns(self) -> list[str]:
        """The names of all the feature columns that the probabilities and the decisions need."""
        of_decisions = [self.within.name] if self.within else []
        return list(dict.fromkeys(self.input.feature_columns + of_decisions))

    @property
    def takes_features(self) -> bool:
        """Whether the model was fitted with features, even if none of them proved useful."""
        return bool(self.input.front or self.within)

    def reference(self, name: str) -> Reference:
        """Return what a new file must match to get decisions, which includes `feature_columns`."""
        found = self.input.reference(name)
        own = {self.within.name: is_numeric(self.within)} if self.within else {}
        return found._replace(features=own | dict(found.features or {}))

    def segments(self, features: Features) -> Indices | None:
        """Return each row's cell in `within`, which `decide` takes, or None without segments."""
        return self.within.cells(features) if self.within else None

    def decision_inputs(
        self, scores: ArrayLike, features: ArrayLike = None
    ) -> tuple[Floats, Floats, Indices | None]:
        """Validate a user's new rows, and return the three arguments that `decide` takes."""
        logits = self.input.logits(scores, features)
        given = checked_features(features, len(logits), [self.within.name]) if self.within else {}
        return self.predict(logits), logits, self.segments(given)

    def require_classes(self, what: str) -> None:
        """Raise InputError if the model is one of forecasts, which `what` cannot work with."""
        if self.task.is_forecast:
            raise InputError(
                f"{what} needs a model of classes, and this model calibrates forecasts. It "
                "predicts quantiles and intervals from the forecasts alone, and exports to ONNX."
            )

    def policy(self, kind: type[P]) -> P | None:
        """Return the model's decision policy of the type `kind`, or None if it has none."""
        return next((each for each in self.policies if isinstance(each, kind)), None)

    def predict(self, logits: Floats) -> Floats:
        """Return (n, C) probabilities for the logits that `Input` gives. Exports run this too."""
        probs = self._by_blocks(
            lambda z: self.finish(run(self.steps, self.input.floored(z)), z), logits
        )
        return self.checked(probs, logits)

    def finish(self, probs: Floats, logits: Floats) -> Floats:
        """Apply any correction to calibrated probabilities, and zero classes with -inf logits.

        The steps see a very low logit in place of -inf. Only a masked class ends at exactly 0.
        """
        xp, may_mask = namespace(probs), self.input.may_mask(logits)
        probs = self.correction(probs, logits, self) if self.correction else probs
        probs = self.input.masked(probs, logits) if may_mask else probs
        if self.task.is_forecast:
            return probs
        floored: Floats = xp.maximum(probs, PROBABILITY_FLOOR)
        return xp.where(logits == -xp.inf, 0.0, floored) if may_mask else floored

    def checked(self, probs: Floats, logits: Floats) -> Floats:
        """Raise InputError if a probability is NaN. In an exported graph, return NaN instead.

        A graph does not validate its scores, and a step such as a table lookup can turn NaN or
        +inf into a confident answer.
        """
        if (xp := namespace(probs)) is not np:
            is_invalid = ~(logits < xp.inf)
            if self.task.is_exclusive or self.task.is_forecast:
                is_invalid = xp.any(is_invalid, axis=1, keepdims=True)
            probs = xp.where(is_invalid, xp.nan, probs)
        elif math.isnan(probs.sum()):
            row = np.isnan(probs).any(axis=1).argmax()
            raise InputError(f"The scores of row {row} are too large to work with.")
        return probs

    def last_inputs(self, logits: Floats) -> Floats:
        """Run logits through all calibration steps but the last, and return the result."""
        return run(self.steps[:-1], self.input.floored(logits))

    def predict_with_uncertainty(self, logits: Floats) -> tuple[Floats, dict[str, Floats]]:
        """Return the probabilities, each row's entropy and, if known, its epistemic uncertainty."""
        raw, epistemic = self.steps[-1].with_epistemic(self.last_inputs(logits))
        probs = self.checked(self.finish(raw, logits), logits)
        if not self.task.is_exclusive:
            return probs, {}
        found = {"uncertainty": entr(probs).sum(axis=1)}
        if epistemic is not None:
            found["epistemic"] = np.clip(epistemic, 0, found["uncertainty"])
        return probs, found

    def predict_for_table(self, logits: Floats) -> tuple[Floats, dict[str, Floats]]:
        """Return the probabilities, and the measures of uncertainty that a table of them gets.

        An answer gets none, because its entropy is also low if the answer is surely wrong.
        """
        if self.input.declared == "confidence":
            return self.predict(logits), {}
        return self.predict_with_uncertainty(logits)

    def calibrate(self, rows: Rows) -> Rows:
        """Return the rows with calibrated probabilities as their scores."""
        return rows.with_probabilities(self.predict(self.input.prepared(rows).logits))

    def decide(self, probs: Floats, logits: Floats, segments: Array = None) -> dict[str, Any]:
        """Return each decision policy's output arrays, given `probs = predict(logits)`.

        A model with `within` also needs the rows' `segments`. The exports trace this method.
        """
        pairs = self._policy_inputs(probs, logits)
        parts = (each.outputs(x, self.task, segments) for each, x in pairs)
        return {name: values for part in parts for name, values in part.items()}

    def decision_columns(
        self, probs: Floats, logits: Floats, segments: Indices | None = None
    ) -> dict[str, NDArray[Any]]:
        """Return each policy's decisions as table columns, given the arguments of `decide`."""
        pairs = self._policy_inputs(probs, logits)
        parts = (each.columns(x, self.task, self.classes, segments) for each, x in pairs)
        return {name: values for part in parts for name, values in part.items()}

    def share_fitted_on(self, rows: Rows) -> float:
        """Estimate the share of the rows that the model was fitted on, or return 0 if unknown."""
        own = self.row_hashes.overlap(rows) if self.row_hashes else 0
        return max(own, self.input.front.share_fitted_on(rows)) if self.input.front else own

    def with_policies(self, policies: Sequence[Policy]) -> Self:
        """Return the model with decision policies that were fitted on its current probabilities."""
        return replace(self, policies=policies, decides_before_correction=False)

    def with_correction(self, correction: Correction | None) -> Self:
        """Return the model with a new correction for changed data, replacing any earlier one."""
        if correction is None and (self.correction is None or self.decides_before_correction):
            return replace(self, correction=None, decides_before_correction=False)
        return replace(self, correction=correction)._withdrawn()

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        """Return the model with new settings, copied into any step's field of the same name."""
        new, steps = replace(self, settings={**self.settings, **settings}), []
        for step in self.steps:
            names = {each.name for each in fields(step)} & settings.keys()  # type: ignore[arg-type]
            changes = {x: settings[x] for x in names if settings[x] != self.settings.get(x)}
            steps.append(replace(step, **changes) if changes else step)  # type: ignore[type-var]
        return new if steps == list(self.steps) else replace(new, steps=steps)._withdrawn()

    def with_class_mix(self, rows: Rows) -> Self:
        """Return the model with a per-class summary of the rows, for detecting label shift."""
        plain = self.with_correction(None)

        def predict(logits: Floats) -> Floats:
            return plain.finish(self.steps[-1].approximate(self.last_inputs(logits)), logits)

        mix, changed = ClassMix.of(rows, partial(self._by_blocks, predict))
        described = replace(self.input, spread=float(mix.means[:, -1].max()))
        return replace(self, input=described, class_mix=mix, changed_share=changed)

    def check(self) -> Self:
        """Return a loaded model, or raise InputError if its steps or policies are inconsistent."""
        if not self.steps:
            raise InputError("the model has no steps.")
        classes = len(self.classes)
        steps: list[Step | Correction | Front] = [*self.steps]
        steps += filter(None, [self.correction, self.input.front])
        for step in steps:
            if not step.is_valid(classes):
                name = type(step).__name__
                raise InputError(f"the model's step {name} is not valid for {classes} classes.")
        if not all(each.is_valid(self.task, self.classes) for each in self.policies):
            raise InputError(f"the model's decisions are not valid for {classes} classes.")
        return self

    def save(self, path: Path) -> None:
        """Write the model as one safetensors file."""
        write_tree(MODEL_FILE, path, {"model": to_tree(self)})

    def _by_blocks(self, function: Callable[[Floats], Floats], logits: Floats) -> Floats:
        size = max(_NUMBERS_AT_ONCE, _MIN_ROWS_AT_ONCE * len(self.classes))
        return (
            function(logits) if self.steps[-1].takes_all_rows else by_blocks(function, logits, size)
        )

    def _withdrawn(self) -> Self:
        return self.with_policies([each.withdrawn() for each in self.policies])

    def _policy_inputs(self, probs: Floats, logits: Floats) -> Iterator[tuple[Policy, Floats]]:
        """Yield each decision policy with its input: the corrected or uncorrected probabilities."""
        is_plain = not self.decides_before_correction
        uncorrected = probs if is_plain else self.with_correction(None).predict(logits)
        return ((x, uncorrected if isinstance(x, Threshold) else probs) for x in self.policies)
