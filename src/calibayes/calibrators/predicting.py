"""Predicting from logits that have been checked, and are in the order of the classes.

A logit of -inf masks its class. A method never sees one: it gets a very low logit instead, and the
class is then taken out of its answer.
"""

import math
from typing import TYPE_CHECKING

import numpy as np

from calibayes.calibrators.repairs import KEEPS_TOP, REPAIRS, mix_repairs
from calibayes.calibrators.top_class import is_decided_otherwise, keep_top_class
from calibayes.data.arrays import PROBABILITY_FLOOR, Floats, floor_masks, namespace
from calibayes.data.rows import Rows
from calibayes.errors import InputError
from calibayes.storage.model_file import Arrays

if TYPE_CHECKING:
    from calibayes.calibrators.base import Calibrator

_TRUSTS_MASKS = "trusts_masks"  # in a state. Files from before format version 3 lack it.
_TIE_BREAK = 1e-4  # so that rows which were pooled keep their order


def predict_logits(calibrator: "Calibrator", logits: Floats) -> Floats:
    """Return the (n, C) calibrated probabilities. An export traces this function too."""
    predict = calibrator._predict if namespace(logits) is np else calibrator._trace
    return finish_prediction(calibrator, predict(floor_masks(logits)), logits)


def calibrate(calibrator: "Calibrator", data: Rows) -> Rows:
    return data.with_probabilities(predict_logits(calibrator, data.logits))


def finish_prediction(calibrator: "Calibrator", probs: Floats, logits: Floats) -> Floats:
    """A method's raw probabilities, under any repairs, masks and correction of the priors.

    Only a masked class gets exactly 0. It keeps to the array API.
    """
    xp = namespace(probs)
    if xp is np and math.isnan(probs.sum()):
        row = np.isnan(probs).any(axis=1).argmax()
        raise InputError(f"The scores of row {row} are too large to work with.")
    if (table := calibrator._state.get(REPAIRS)) is not None:
        probs = _repair(calibrator, table, probs, logits)
    probs = apply_masks(calibrator._state, probs, logits)
    finished: Floats = xp.maximum(calibrator._correct_priors(probs), PROBABILITY_FLOOR)
    if _has_masks(calibrator._state, logits):
        finished = xp.where(logits == -xp.inf, 0.0, finished)
    return finished


def _repair(calibrator: "Calibrator", table: Floats, plain: Floats, logits: Floats) -> Floats:
    """Return the repaired probabilities, with the unrepaired top class wherever that must stay.

    `KEEPS_TOP` is either a flag for all rows, or the thresholds of `is_decided_otherwise`.
    """
    state, xp = calibrator._state, namespace(plain)
    probs = mix_repairs(calibrator, table, floor_masks(logits), plain)
    if KEEPS_TOP not in state:
        return probs
    masked = apply_masks(state, plain, logits)
    kept: Floats = (1 - _TIE_BREAK) * keep_top_class(probs, masked) + _TIE_BREAK * plain
    if state[KEEPS_TOP].ndim:
        conflicts = is_decided_otherwise(
            apply_masks(state, probs, logits), masked, state[KEEPS_TOP]
        )
        kept = xp.where(conflicts, kept, probs)
    return kept


def trust_in_masks(data: Rows) -> Arrays:
    """For a fit's state: a mask rules a class out, unless a masked class was ever the label.

    The monitor refits on floored logits, so a label that lies where its mask would counts too.
    """
    of_labels = data.scores[np.arange(len(data)), data.labels]
    is_deep = of_labels <= data.scores.max(axis=1) + math.log(PROBABILITY_FLOOR)
    deep = data.take(is_deep)
    labelled, masked = (np.arange(len(deep)), deep.labels), deep.scores.copy()
    masked[labelled] = -np.inf
    was_wrong = floor_masks(masked)[labelled] == floor_masks(deep.scores)[labelled]
    return {_TRUSTS_MASKS: np.array(not was_wrong.any())}


def apply_masks(state: Arrays, probs: Floats, logits: Floats) -> Floats:
    """The probabilities, given that the label is no masked class. Other rows stay as they are."""
    if not _has_masks(state, logits):
        return probs
    xp = namespace(probs)
    masked = logits == -xp.inf
    left = xp.where(masked, 0.0, xp.maximum(probs, PROBABILITY_FLOOR))
    shares = left / xp.sum(left, axis=1, keepdims=True)
    given: Floats = xp.where(xp.min(logits, axis=1, keepdims=True) == -xp.inf, shares, probs)
    return given


def _has_masks(state: Arrays, logits: Floats) -> bool:
    """Whether there may be masks to follow. A graph that is being traced cannot tell."""
    may_have = namespace(logits) is not np or logits.min(initial=0) == -np.inf
    return bool(state.get(_TRUSTS_MASKS, False) and may_have)
