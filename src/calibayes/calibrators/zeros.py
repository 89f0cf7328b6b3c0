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
_MIN_GAIN = 1.0  # Lifting zeros must lower the summed NLL by this many nats.


@dataclass(frozen=True, eq=False)
class LiftZeros(Step):
    """Replace zero probabilities with small ones: map logits to log(p / largest p + share)."""

    share: float

    def __call__(self, logits: Array) -> Array:
        """Return the logits after adding a small amount to every probability, so none is zero."""
        xp = namespace(logits)
        return xp.log(xp.exp(logits - xp.max(logits, axis=1, keepdims=True)) + self.share)

    def is_valid(self, classes: int) -> bool:
        """Check that the amount that is added to each probability lies between 0 and 1."""
        return 0 < self.share < 1


def fit_zeros(rows: Rows, *, with_bias: bool, always: bool = False) -> list[Step]:
    """Fit a step that replaces zero probabilities with small ones, or return none if useless.

    The step is the best one for a later softmax(a * logits + b). Zeros that are masks or
    underflowed numbers, and that were never the label, do not move the maximum of the likelihood,
    so they get no step. A method with smoothed targets passes `always`.
    """
    logits = rows.logits
    at_floor = logits == np.log(PROBABILITY_FLOOR)
    # The zeros include logits of -inf that were replaced by a finite floor.
    zeros = at_floor | (logits == logits.max(axis=1, keepdims=True) - _DEPTH)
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
