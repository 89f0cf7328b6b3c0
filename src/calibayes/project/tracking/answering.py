"""A served model's answer to scores. Registered models import `answer`, so it has to stay."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from mlflow.exceptions import MlflowException

from calibayes.calibrators.aware import attaching
from calibayes.calibrators.aware.estimator import unwrap
from calibayes.calibrators.base import Calibrator
from calibayes.calibrators.inputs import masked_logits, reference_of
from calibayes.calibrators.predicting import predict_logits
from calibayes.data.arrays import Floats
from calibayes.data.containers import short_list
from calibayes.decisions.estimators import carrier_of
from calibayes.decisions.rules import rules_of, unrepaired_probs
from calibayes.errors import InputError
from calibayes.io.requests import Reading


def answer(model: Any, request: Any, reading: Mapping[str, Any]) -> Floats | pd.DataFrame:
    """Columns with names are read by name, as the validation file was, and arrays by position.

    A shift-aware model adapts to the request. One with decisions answers with `apply`'s columns.
    """
    calibrator, response = attaching.detach(unwrap(carrier_of(model)))
    try:
        if (named := _named_columns(request)) is None:
            logits = masked_logits(calibrator, request)
            if np.shape(request) != logits.shape:  # one column could be either class's
                classes = short_list(calibrator.classes_.tolist())
                raise InputError(f"Without names, each row needs a score for each of {classes}.")
        else:
            logits = Reading.model_validate(reading).logits(
                named, reference_of(calibrator, "the model")
            )
        if response:
            calibrator = attaching.adapt(calibrator, response, logits)
        probs = predict_logits(calibrator, logits)
        return as_answer(calibrator, probs, unrepaired_probs(calibrator, logits))
    except InputError as error:  # MLflow's server hides the message of any other class
        raise MlflowException.invalid_parameter_value(str(error)) from None


def as_answer(
    calibrator: Calibrator, probs: Floats, unrepaired: Floats | None = None
) -> Floats | pd.DataFrame:
    if (rules := rules_of(calibrator)) is None:
        return probs
    classes = calibrator.classes_
    frame = pd.DataFrame(probs, columns=[f"prob_{name}" for name in classes])
    own = {"predicted": classes[probs.argmax(axis=1)], "confidence": probs.max(axis=1)}
    return frame.assign(**own, **rules.columns(probs, classes, unrepaired))


def has_names(request: Any) -> bool:
    if isinstance(request, pd.DataFrame):
        return list(request.columns) != list(range(request.shape[1]))
    is_records = isinstance(request, list) and request and isinstance(request[0], Mapping)
    return bool(is_records or isinstance(request, Mapping))


def _named_columns(request: Any) -> Mapping[str, Any] | None:
    if not has_names(request):
        return None
    if isinstance(request, list):
        if not all(isinstance(row, Mapping) for row in request):
            raise InputError("The request has rows with names and rows without.")
        names = dict.fromkeys(name for row in request for name in row)
        return {str(x): [np.asarray(row.get(x)).tolist() for row in request] for x in names}
    if isinstance(request, pd.DataFrame) and request.columns.has_duplicates:
        raise InputError("The request has two columns of one name.")
    return {str(name): values for name, values in request.items()}
