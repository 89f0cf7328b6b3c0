"""Copies of a calibrator for another mix of classes. The mathematics is in `priors`."""

from copy import copy

import numpy as np

from calibayes.calibrators import priors
from calibayes.calibrators.fitting import C
from calibayes.calibrators.predicting import predict_logits
from calibayes.calibrators.priors import PRIOR_WEIGHTS, Adaptation, SourceSummary
from calibayes.errors import InputError, warn
from calibayes.predictions import PROBABILITY_FLOOR, ArrayLike, Floats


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
    if found.refused:
        warn(f"{found.reason} Refit the calibrator on new labels.")
    weights = found.priors / source.source_priors if found.applied else None
    adapted = with_prior_weights(plain, weights)
    adapted.adaptation_ = found
    return adapted


def with_prior_weights(calibrator: C, weights: Floats | None) -> C:
    """A copy that multiplies each class's probability by its weight, or that corrects nothing."""
    new = copy(calibrator)
    new._state = {name: each for name, each in calibrator._state.items() if name != PRIOR_WEIGHTS}
    if weights is not None:
        new._state[PRIOR_WEIGHTS] = np.maximum(weights, PROBABILITY_FLOOR)
    return new


def is_adapted(calibrator: C) -> bool:
    return PRIOR_WEIGHTS in calibrator._state


def source_of(calibrator: C) -> SourceSummary | None:
    return SourceSummary.stored_in(calibrator._state)
