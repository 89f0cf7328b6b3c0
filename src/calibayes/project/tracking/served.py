"""A calibrator as an MLflow model. MLflow stores this file and runs it, so nothing is pickled."""

from typing import Any

import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel

import calibayes
from calibayes.project.tracking.answering import answer


class Served(PythonModel):
    def load_context(self, context: Any) -> None:
        self.calibrator = calibayes.load(context.artifacts["calibrator"])

    # It takes arrays, lists and dicts too. MLflow would enforce another hint, or warn of it.
    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> Any:
        return answer(self.calibrator, model_input, context.model_config["reading"])


set_model(Served())
