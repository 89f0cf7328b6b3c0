"""What an exact 0 stands for, as among a forest's votes or a language model's top few tokens.

Read as 1e-30, a zero lies 69 nats down, and the few that turn out to be the label set the slope for
every other row. So each class gets a fitted `pseudo_share` of its row's largest probability added,
as pseudo-counts are added to counts. That keeps the scores' order.
"""

import math
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize_scalar

from calibayes.calibrators.affine import fit_affine, sample_rows
from calibayes.data.arrays import PROBABILITY_FLOOR, Floats, namespace
from calibayes.data.rows import Rows
from calibayes.errors import InputError
from calibayes.storage.model_file import Arrays

_SHARE = "pseudo_share"  # in the state of a fit that needed one
_DEPTH = -math.log(PROBABILITY_FLOOR)
_LEAST_NATS = 1.0


def fit_zeros(data: Rows, *, with_bias: bool, always: bool = False) -> Arrays:
    """For a method's state: the share under which softmax(a * logits + b) has the lowest loss.

    There is none if no zero was a label and they are masks or numbers that underflowed, since such
    zeros move no maximum of the likelihood. A method with smoothed targets needs one `always`.
    """
    logits = data.logits
    at_floor = logits == np.log(PROBABILITY_FLOOR)
    zeros = at_floor | (logits == logits.max(axis=1, keepdims=True) - _DEPTH)  # or floored masks
    if not zeros.any():
        return {}
    are_votes = at_floor.any() and logits[~zeros].min() > -_DEPTH / 2
    if not (always or are_votes or zeros[np.arange(len(data)), data.labels].any()):
        return {}
    few, has_bias = sample_rows(data), np.full(len(data.classes), with_bias)
    logits, smoothing = few.logits, 1 / (data.weights.sum() + 1)

    def loss(inputs: Floats) -> float:
        """One made-up row of a uniform label keeps the share above 0 where no zero was a label."""
        return fit_affine(inputs / (inputs.std() or 1), few, has_bias, smoothing).loss

    def share_at(log_depth: float) -> float:
        return math.exp(-math.exp(log_depth))

    best = minimize_scalar(
        lambda log_depth: loss(_lift(logits, share_at(log_depth))),
        bounds=(math.log(0.1), math.log(_DEPTH)),
        method="bounded",
        options={"xatol": 0.02},
    )
    gain = loss(logits - logits.max(axis=1, keepdims=True)) - best.fun
    return {_SHARE: np.array(share_at(best.x))} if gain > _LEAST_NATS else {}


def lift_zeros(logits: Floats, state: Arrays) -> Floats:
    """log(p / the row's largest p + the share), or the same logits if the state has no share."""
    return _lift(logits, float(state[_SHARE])) if _SHARE in state else logits


def with_lifted_zeros(data: Rows, state: Arrays) -> Rows:
    if _SHARE not in state:
        return data
    return replace(data, scores=lift_zeros(data.logits, state), kind="logits")


def check_share(state: Arrays) -> None:
    if _SHARE in state and not 0 < float(state[_SHARE]) < 1:
        raise InputError(f"{_SHARE} must lie between 0 and 1, not {state[_SHARE]}.")


def _lift(logits: Floats, share: float) -> Floats:
    xp = namespace(logits)
    lifted: Floats = xp.log(xp.exp(logits - xp.max(logits, axis=1, keepdims=True)) + share)
    return lifted
