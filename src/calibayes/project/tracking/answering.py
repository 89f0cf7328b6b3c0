"""A served model's answer to scores. Registered models import `answer`, so it has to stay."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from mlflow.exceptions import MlflowException

from calibayes.data.arrays import Floats
from calibayes.data.containers import short_list
from calibayes.errors import InputError
from calibayes.io.requests import Reading
from calibayes.model.model import Model


def answer(estimator: Any, request: Any, reading: Mapping[str, Any]) -> Floats | pd.DataFrame:
    """Columns with names are read by name, as the validation file was, and arrays by position.

    A shift-aware model adapts to the request. One with decisions answers with `apply`'s columns.
    """
    model = estimator.model_
    try:
        if (named := _named_columns(request)) is None:
            logits = model.input.logits(request)
            if np.shape(request) != logits.shape:  # A single column could be either class's.
                classes = short_list(model.classes.tolist())
                raise InputError(f"Without names, each row needs a score for each of {classes}.")
        else:
            logits = Reading.model_validate(reading).logits(
                named, model.input.reference("the model")
            )
        return as_answer(model.adapter.adapt(model, logits)[0] if model.adapter else model, logits)
    except InputError as error:  # MLflow's server hides the message of any other class
        raise MlflowException.invalid_parameter_value(str(error)) from None


def as_answer(model: Model, logits: Floats) -> Floats | pd.DataFrame:
    """Return the probabilities, or for a model with decisions the columns that `apply` writes."""
    probs = model.predict(logits)
    if not model.policies:
        return probs
    frame = pd.DataFrame(probs, columns=[f"prob_{name}" for name in model.classes])
    added = model.task.predictions(probs, model.classes) | model.decision_columns(probs, logits)
    return pd.concat([frame, pd.DataFrame(added)], axis=1)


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
