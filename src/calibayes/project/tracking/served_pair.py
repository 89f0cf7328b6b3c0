"""A network and its calibrator as one MLflow model. MLflow stores this file and runs it."""

from pathlib import Path
from typing import Any

import numpy as np
from mlflow.exceptions import MlflowException
from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel

import calibayes
from calibayes.ensembles.pooling import pooled
from calibayes.project.networks import load_ensemble
from calibayes.project.tracking.answering import answer, has_names
from calibayes.vision.data.unlabelled import as_pixels
from calibayes.vision.images import in_batches


class ServedPair(PythonModel):
    """It takes (n, height, width[, channels]) pixels from 0 to 255, or (n, classes) logits."""

    def load_context(self, context: Any) -> None:
        self.calibrator = calibayes.load(context.artifacts["calibrator"])
        self.network = load_ensemble(Path(context.artifacts["network"]), "auto")
        self.shape = tuple(context.model_config["shape"])

    def predict(self, context: Any, model_input: np.ndarray, params: Any = None) -> Any:
        if has_names(model_input) or np.ndim(model_input) <= 2:
            return answer(self.calibrator, model_input, {})
        images = np.asarray(model_input).astype(np.uint8)
        if not np.array_equal(images, model_input):
            raise MlflowException.invalid_parameter_value(
                "Pixels must be whole numbers from 0 to 255."
            )
        images = images[..., None] if images.ndim == 3 else images
        parts = in_batches(np.arange(len(images)), self.shape)
        batches = (as_pixels(list(images[rows]), self.shape) for rows in parts)
        members = self.network.logits(batches, len(images)).astype(np.float64)
        return answer(self.calibrator, pooled(members, "logits"), {})


set_model(ServedPair())
