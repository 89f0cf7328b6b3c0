"""Predicting for the requests that a registered MLflow model receives.

Models in users' registries import `Served`, `answer` and `has_names`, so those names cannot change.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.pyfunc.model import PythonModel

import calibayes
from calibayes.data.arrays import Floats, Indices
from calibayes.data.containers import short_list
from calibayes.data.features import Features
from calibayes.errors import InputError, explaining
from calibayes.execution.progress import log
from calibayes.io.requests import Reading
from calibayes.model.model import Model
from calibayes.model.unseen import UnseenCategories


class Served(PythonModel):
    """A calibrator as an MLflow model, with the pipeline's network if it was trained on images.

    A request holds (n, classes) scores, or (n, height, width[, channels]) pixels for a network. A
    model with features needs a table that names its columns.
    """

    def load_context(self, context: Any) -> None:
        """Load the calibrator and any network from the model's artifacts."""
        self.calibrator = calibayes.load(context.artifacts["calibrator"])
        self.shape = tuple(context.model_config["shape"])
        if self.shape:
            from calibayes.vision.summaries import load_ensemble

            self.network = load_ensemble(Path(context.artifacts["network"]), "auto")

    # Arrays, lists and dicts work too. MLflow would enforce any other type hint, or warn about it.
    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> Any:
        """Return the calibrated probabilities for a request, with any decisions."""
        if self.shape and not has_names(model_input) and np.ndim(model_input) > 2:
            model_input = self._score_images(model_input)
        reading = {} if self.shape else context.model_config["reading"]
        return answer(self.calibrator, model_input, reading)

    def _score_images(self, pixels: Any) -> Floats:
        """Return the network's logits for images. Only these imports need Pillow."""
        from calibayes.ensembles.pooling import pooled
        from calibayes.vision.data.unlabelled import as_pixels
        from calibayes.vision.images import in_batches

        images = np.asarray(pixels).astype(np.uint8)
        if not np.array_equal(images, pixels):
            message = "Pixels must be whole numbers from 0 to 255."
            raise MlflowException.invalid_parameter_value(message)
        images = images[..., None] if images.ndim == 3 else images
        parts = in_batches(np.arange(len(images)), self.shape)
        batches = (as_pixels(list(images[rows]), self.shape) for rows in parts)
        return pooled(self.network.logits(batches, len(images)).astype(np.float64), "logits")


def answer(estimator: Any, request: Any, reading: Mapping[str, Any]) -> Floats | pd.DataFrame:
    """Return a fitted estimator's predictions for the scores in an MLflow serving request.

    Named columns are matched by name, as `reading` describes, and arrays are read by position. A
    shift-aware model first adapts to the request's rows.
    """
    model = estimator.model_
    try:
        features: Features = {}
        named = _named_columns(request)
        if named is None and model.task.is_forecast and not model.feature_columns:
            named = _named_by_position(request, model, Reading.model_validate(reading))
        if named is not None:
            like = model.reference("the model")
            logits, features = Reading.model_validate(reading).rows(named, like)
            logits = model.input.combined(logits, features)
        elif model.feature_columns:
            raise InputError(
                f"The model needs the features {short_list(model.feature_columns)} beside the "
                "scores. Send a table with named columns."
            )
        else:
            logits = model.input.logits(request)
            # A single column could be either class's, unless it is a confidence.
            if np.shape(request) != logits.shape and model.input.declared != "confidence":
                classes = short_list(model.classes.tolist())
                raise InputError(f"Without names, each row needs a score for each of {classes}.")
        for note in UnseenCategories(model).add(features).describe():
            log.warning(note)
        model = model.adapter.adapt(model, logits)[0] if model.adapter else model
        return as_answer(model, logits, model.segments(features))
    except InputError as error:  # MLflow's server hides the message of any other exception.
        raise MlflowException.invalid_parameter_value(str(error)) from None


def is_answered_in_a_table(model: Model) -> bool:
    """Return whether a response has named columns, and not only the classes' probabilities."""
    return bool(model.policies) or model.input.declared in ("confidence", "forecast")


def as_answer(model: Model, logits: Floats, segments: Indices | None) -> Floats | pd.DataFrame:
    """Return a served model's probabilities, with its predictions and decisions in a table.

    An unbounded interval ends at the lowest and the highest finite float.
    """
    probs = model.predict(logits)
    if not is_answered_in_a_table(model):
        return probs
    frame = pd.DataFrame(model.task.probability_columns(probs, model.classes))
    added = model.task.predictions(probs, model.classes)
    added |= model.decision_columns(probs, logits, segments)
    if model.task.is_forecast:  # JSON has no infinity, and many clients would read a null as 0.
        added = {name: np.nan_to_num(each) for name, each in added.items()}
    return pd.concat([frame, pd.DataFrame(added)], axis=1)


def has_names(request: Any) -> bool:
    """Return whether a request names its columns, as a data frame, a dict or a list of dicts."""
    if isinstance(request, pd.DataFrame):
        return list(request.columns) != list(range(request.shape[1]))
    is_records = isinstance(request, list) and request and isinstance(request[0], Mapping)
    return bool(is_records or isinstance(request, Mapping))


def _named_by_position(request: Any, model: Model, reading: Reading) -> dict[str, Floats]:
    """Name the columns of plain rows of forecasts as they are named in the validation file."""
    with explaining("The rows must be lists of numbers, of equal length", TypeError, ValueError):
        matrix = np.asarray(request, float).reshape(len(request), -1)
    names, width = list(reading.example(model.reference("the model"))), len(model.classes)
    if matrix.shape[1] != width:
        raise InputError(f"Without names, each row needs {width} number(s): {short_list(names)}.")
    return dict(zip(names, matrix.T if len(names) == width else [matrix], strict=True))


def _named_columns(request: Any) -> Mapping[str, Any] | None:
    """Return a request's columns by name, or None if the request is a plain array."""
    if not has_names(request):
        return None
    if isinstance(request, list):
        if not all(isinstance(row, Mapping) for row in request):
            raise InputError("The request mixes rows that have column names with rows that do not.")
        names = dict.fromkeys(name for row in request for name in row)
        return {str(x): [np.asarray(row.get(x)).tolist() for row in request] for x in names}
    if isinstance(request, pd.DataFrame) and request.columns.has_duplicates:
        raise InputError("The request has two columns with the same name.")
    return {str(name): values for name, values in request.items()}
