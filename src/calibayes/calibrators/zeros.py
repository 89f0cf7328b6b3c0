"""Handling of exact zeros in probabilities, as in a forest's votes or a model's top few tokens.

Read as 1e-30, a zero lies 69 nats below the top class, and the few zeros that turn out to be the
label would set the slope for every other row. So a fitted share of each row's largest probability
is added to every class, much as pseudo-counts are added to counts. The order of scores is kept.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar

from calibayes.calibrators.affine import fit_affine, sample_rows
from calibayes.data.arrays import PROBABILITY_FLOOR, Array, Floats, namespace
from calibayes.data.rows import Rows
from calibayes.model.steps import Step

_DEPTH = -math.log(PROBABILITY_FLOOR)
_MIN_GAIN = 1.0  # In nats, summed over the rows.


@dataclass(frozen=True, eq=False)
class LiftZeros(Step):
    """Map logits to log(p / the row's largest p + share)."""

    share: float

    def __call__(self, logits: Array) -> Array:
        """Return the lifted logits."""
        xp = namespace(logits)
        return xp.log(xp.exp(logits - xp.max(logits, axis=1, keepdims=True)) + self.share)

    def is_valid(self, classes: int) -> bool:
        """Check that the share lies between 0 and 1."""
        return 0 < self.share < 1


def fit_zeros(rows: Rows, *, with_bias: bool, always: bool = False) -> list[Step]:
    """Return the step that lifts zeros best for softmax(a * logits + b), or no step if none helps.

    Zeros that are masks or underflowed numbers, and that were never the label, do not move the
    maximum of the likelihood, so they get no step. A method with smoothed targets passes `always`.
    """
    logits = rows.logits
    at_floor = logits == np.log(PROBABILITY_FLOOR)
    zeros = at_floor | (logits == logits.max(axis=1, keepdims=True) - _DEPTH)  # Or floored masks.
    if not zeros.any():
        return []
    are_votes = at_floor.any() and logits[~zeros].min() > -_DEPTH / 2
    if not (always or are_votes or zeros[np.arange(len(rows)), rows.labels].any()):
        return []
    few, has_bias = sample_rows(rows), np.full(len(rows.classes), with_bias)
    # One extra row with a uniform label keeps the share above 0 if no zero was a label.
    logits, smoothing = few.logits, 1 / (rows.weights.sum() + 1)

    def loss(inputs: Floats) -> float:
        return fit_affine(inputs / (inputs.std() or 1), few, has_bias, smoothing).loss

    def step_at(log_depth: float) -> Step:
        return LiftZeros(math.exp(-math.exp(log_depth)))

    best = minimize_scalar(
        lambda log_depth: loss(step_at(log_depth)(logits)),
        bounds=(math.log(0.1), math.log(_DEPTH)),
        method="bounded",
        options={"xatol": 0.02},
    )
    gain = loss(logits - logits.max(axis=1, keepdims=True)) - best.fun
    return [step_at(best.x)] if gain > _MIN_GAIN else []
