"""Predicting from logits that have been checked, and are in the order of the classes."""

from typing import TYPE_CHECKING

import numpy as np

from calibayes.errors import InputError
from calibayes.predictions import PROBABILITY_FLOOR, Floats, Predictions

if TYPE_CHECKING:
    from calibayes.calibrators.base import Calibrator


def predict_logits(calibrator: "Calibrator", logits: Floats) -> Floats:
    return finish_prediction(calibrator, calibrator._predict(logits))


def calibrate(calibrator: "Calibrator", data: Predictions) -> Predictions:
    return data.with_probabilities(predict_logits(calibrator, data.logits))


def finish_prediction(calibrator: "Calibrator", probs: Floats) -> Floats:
    """A method's raw probabilities, with any correction of the priors and with no exact zero."""
    if (overflowed := np.isnan(probs).any(axis=1)).any():
        raise InputError(f"The scores of row {overflowed.argmax()} are too large to work with.")
    return np.maximum(calibrator._correct_priors(probs), PROBABILITY_FLOOR)
