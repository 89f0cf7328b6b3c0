"""`calibayes.load`, for every kind of estimator."""

from os import PathLike
from pathlib import Path
from typing import Any

from calibayes import calibrators
from calibayes._errors import InputError
from calibayes.ensembles.base import ENSEMBLE_FILE
from calibayes.ensembles.classifier import DeepEnsembleClassifier
from calibayes.ensembles.regressor import DeepEnsembleRegressor


def load(path: str | PathLike[str]) -> Any:
    """Read a calibrator or an ensemble that `save` wrote. Nothing is unpickled."""
    if not ENSEMBLE_FILE.holds(file := Path(path).expanduser()):
        return calibrators.load(path)
    header, arrays = ENSEMBLE_FILE.read(file)
    kinds = {each._task: each for each in (DeepEnsembleClassifier, DeepEnsembleRegressor)}
    try:
        return kinds[header["task"]]._from_file(header, arrays)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged: {error}") from None
