"""`calibayes.load`, for every kind of estimator."""

from os import PathLike
from pathlib import Path
from typing import Any

from calibayes.calibrators import methods
from calibayes.calibrators.aware.estimator import wrap
from calibayes.ensembles.base import ENSEMBLE_FILE, load_ensemble_file
from calibayes.ensembles.classifier import DeepEnsembleClassifier
from calibayes.ensembles.regressor import DeepEnsembleRegressor
from calibayes.storage.model_file import reporting_damage


def load(path: str | PathLike[str]) -> Any:
    """Read a calibrator, a `ShiftAware` or an ensemble that `save` wrote. Nothing is unpickled.

    Examples
    --------
    >>> import calibayes as cb
    >>> cb.PlattScaling().fit([-2.0, 1.0, -1.0, 3.0], [0, 0, 1, 1]).save("model.safetensors")
    >>> cb.load("model.safetensors")
    PlattScaling()
    """
    if ENSEMBLE_FILE.holds(file := Path(path).expanduser()):
        return load_ensemble_file(file, [DeepEnsembleClassifier, DeepEnsembleRegressor])
    calibrator = methods.load(path)
    with reporting_damage(path):
        return wrap(calibrator)
