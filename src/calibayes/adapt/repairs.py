"""Repairs: scale-and-bias adjustments of probabilities, applied by a monitor or `ShiftAware`.

With p(z) the model's probabilities for the logits z, a repaired model returns the mixture

    sum over repairs of  share * softmax(scale * log p(input_scale * z) + biases)

For a multi-label task, log-odds and the sigmoid replace the logarithm and the softmax. A table of
repairs has the shape (K, 3 + C), with one repair in each row.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import numpy as np

from calibayes.adapt.priors import NewPriors
from calibayes.adapt.top_class import keep_top_class
from calibayes.data.arrays import Array, Floats, is_top, namespace
from calibayes.model.model import Correction, Model
from calibayes.model.policies import NEVER, Acceptance, Sets
from calibayes.model.steps import run

SHARE, INPUT_SCALE, SCALE, BIASES = 0, 1, 2, slice(3, None)  # The columns of a table of repairs.

_MAX_REPAIRS = 100
_TIE_BREAK = 1e-4  # This share of the unrepaired probabilities keeps pooled rows in their order.


@dataclass(frozen=True, eq=False)
class Repair(Correction):
    """A weighted mixture of scale-and-bias adjustments, which can preserve each row's top class."""

    table: Floats
    keeps_top: bool = False  # Whether the top class is kept in all rows.
    #: The acceptance threshold, followed by the thresholds of the prediction sets. If these are
    #: given, the top class is kept wherever a change would contradict the row's decisions.
    thresholds: Floats | None = None

    def __call__(self, plain: Floats, logits: Floats, model: Model) -> Array:
        """Return the probabilities after the mixture of scale-and-bias adjustments."""
        probs = mix_repairs(model, self.table, model.input.floored(logits), plain)
        if model.task.has_fixed_prediction or (not self.keeps_top and self.thresholds is None):
            return probs
        xp, masked = namespace(plain), model.input.masked(plain, logits)
        kept = (1 - _TIE_BREAK) * keep_top_class(probs, masked) + _TIE_BREAK * plain
        if self.thresholds is not None:
            is_accepted = xp.max(masked, axis=1, keepdims=True) >= float(self.thresholds[0])
            is_ruled_out = (is_accepted | (masked < self.thresholds[1:])) & ~is_top(masked)
            conflicts = is_ruled_out & is_top(model.input.masked(probs, logits))
            kept = xp.where(xp.any(conflicts, axis=1, keepdims=True), kept, probs)
        return kept

    def is_valid(self, classes: int) -> bool:
        """Check that the adjustments are finite, with a bias per class and a total weight of 1."""
        table = self.table
        is_whole = table.shape[1:] == (3 + classes,) and 0 < len(table) <= _MAX_REPAIRS
        return bool(is_whole and np.isfinite(table).all() and np.isclose(table[:, SHARE].sum(), 1))


def repaired(model: Model, table: Floats | None) -> Model:
    """Apply a monitor's probability adjustments, keeping the prediction sets and accepted rows.

    The thresholds continue to apply to the unrepaired probabilities. No repair changes the
    prediction of an accepted row, or moves a prediction outside its prediction set.
    """
    model = model.with_correction(None)
    if table is None or not model.thresholds:
        return model.with_correction(None if table is None else Repair(table))
    gate, sets = model.policy(Acceptance), model.policy(Sets)
    # A repair does not know a row's segment, so it respects the decisions of every segment.
    lowest = gate.table.min() if gate else NEVER
    thresholds = np.append(lowest, sets.table.max(axis=0) if sets else 0.0)
    repair = Repair(table, thresholds=thresholds)
    return replace(model, correction=repair, decides_before_correction=True)


def repairs_of(model: Model) -> Floats | None:
    """Return the model's correction as a table of scales and biases, or None if it has none."""
    if isinstance(model.correction, NewPriors):
        table = no_repairs(len(model.classes))
        table[0, BIASES] = np.log(model.correction.weights)
        return table
    return model.correction.table if isinstance(model.correction, Repair) else None


def no_repairs(classes: int, count: int = 1) -> Floats:
    """Return `count` scale-and-bias adjustments that change nothing; the first has weight 1."""
    table = np.zeros((count, 3 + classes))
    table[:, [INPUT_SCALE, SCALE]], table[0, SHARE] = 1, 1
    return table


def each_repair(model: Model, table: Floats, logits: Floats, plain: Floats) -> Iterator[Floats]:
    """Yield the probabilities under each scale-and-bias adjustment in the table.

    The logits must be finite, and `plain` holds the unadjusted probabilities.
    """
    for repair in table:
        input_scale = float(repair[INPUT_SCALE])
        probs = plain if input_scale == 1 else run(model.steps, input_scale * logits)
        scaled = float(repair[SCALE]) * model.task.logits(probs, "probabilities") + repair[BIASES]
        yield model.steps[-1].constrain(model.task.probabilities(scaled), plain)


def mix_repairs(model: Model, table: Floats | None, logits: Floats, plain: Floats) -> Array:
    """Return the weighted mean of the adjusted probabilities, or `plain` without adjustments."""
    if table is None:
        return plain
    parts = zip(table[:, SHARE].tolist(), each_repair(model, table, logits, plain), strict=True)
    return reduce(add, (share * probs for share, probs in parts))
