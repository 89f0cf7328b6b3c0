"""Copies of a calibrator for another mix of classes. The mathematics is in `priors`."""

from copy import copy

import numpy as np

from calibayes.calibrators import priors
from calibayes.calibrators.fitting import C
from calibayes.calibrators.predicting import predict_logits
from calibayes.calibrators.priors import PRIOR_WEIGHTS, Adaptation, SourceSummary
from calibayes.calibrators.repairs import BIASES, KEEPS_TOP, REPAIRS, no_repairs
from calibayes.data.arrays import PROBABILITY_FLOOR, Floats
from calibayes.data.containers import ArrayLike
from calibayes.errors import InputError, warn

_AMBIGUOUS = (
    "The scores have changed, but with so few distinct classes a new mix looks the same as other "
    "drift, so the priors were left alone. If you know the new mix, state the priors."
)


def adapt(calibrator: C, logits: Floats | None, stated: ArrayLike = None) -> C:
    """A copy for the mix of these unlabelled rows or, without any, for the `stated` one."""
    plain = with_prior_weights(calibrator, None)
    if (source := source_of(plain)) is None:
        raise InputError(
            "This calibrator's file has format version 1, which lacks the mix of classes that "
            "it was fitted on. Fit it again, or in Python pass reference=(scores, labels)."
        )
    if logits is None:
        shares = priors.stated_priors(stated, calibrator.classes_)
        found = Adaptation(True, "The priors were stated.", shares)
    elif len(logits):
        found = priors.estimate_adaptation(source, predict_logits(plain, logits), logits)
    else:
        raise InputError("There are no rows.")
    if found.applied and logits is not None and not priors.can_tell_a_new_mix(source):
        found = Adaptation(False, _AMBIGUOUS, source.source_priors, refused=True)
    if found.refused:
        warn(f"{found.reason} To correct other drift, refit the calibrator on new labels.")
    weights = found.priors / source.source_priors if found.applied else None
    adapted = with_prior_weights(plain, weights)
    adapted.adaptation_ = found
    return adapted


def with_prior_weights(calibrator: C, weights: Floats | None) -> C:
    """A copy that multiplies each class's probability by its weight, or that corrects nothing."""
    floored = None if weights is None else np.maximum(weights, PROBABILITY_FLOOR)
    return _corrected(calibrator, PRIOR_WEIGHTS, floored)


def with_repairs(calibrator: C, table: Floats | None) -> C:
    return _corrected(calibrator, REPAIRS, table)


def repairs_of(calibrator: C) -> Floats | None:
    """Its repairs, or its correction of the priors as one."""
    if (weights := calibrator._state.get(PRIOR_WEIGHTS)) is None:
        return calibrator._state.get(REPAIRS)
    table = no_repairs(len(weights))
    table[0, BIASES] = np.log(weights)
    return table


def _corrected(calibrator: C, name: str, array: Floats | None) -> C:
    """A copy with this correction in place of any earlier one."""
    new = copy(calibrator)
    earlier = PRIOR_WEIGHTS, REPAIRS, KEEPS_TOP
    own = {k: each for k, each in calibrator._state.items() if k not in earlier}
    new._state = own if array is None else {**own, name: array}
    return new


def source_of(calibrator: C) -> SourceSummary | None:
    return SourceSummary.stored_in(calibrator._state)
