"""A calibrator as an MLflow model. MLflow stores this file and runs it, so nothing is pickled."""

from typing import Any

import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel

import calibayes


class Served(PythonModel):
    def load_context(self, context: Any) -> None:
        self.calibrator = calibayes.load(context.artifacts["calibrator"])

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> Any:
        return self.calibrator.predict_proba(model_input)


set_model(Served())
