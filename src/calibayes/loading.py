"""`calibayes.load`, for every kind of estimator."""

from os import PathLike
from pathlib import Path
from typing import Any

from calibayes.calibrators import methods
from calibayes.calibrators.aware.estimator import ShiftAware, wrap
from calibayes.calibrators.base import Calibrator
from calibayes.decisions.estimators import as_estimator
from calibayes.ensembles.base import ENSEMBLE_FILE, load_ensemble_file
from calibayes.ensembles.classifier import DeepEnsembleClassifier
from calibayes.ensembles.regressor import DeepEnsembleRegressor
from calibayes.storage.model_file import reporting_damage
from calibayes.wrappers.multilabel.estimator import MULTI_LABEL_FILE, MultiLabel, load_multi_label


def load(path: str | PathLike[str]) -> Any:
    """Read any model that `save`, `calibayes fit` or the pipeline wrote. Nothing is unpickled.

    Examples
    --------
    >>> import calibayes as cb
    >>> cb.PlattScaling().fit([-2.0, 1.0, -1.0, 3.0], [0, 0, 1, 1]).save("model.safetensors")
    >>> cb.load("model.safetensors")
    PlattScaling()
    """
    if ENSEMBLE_FILE.holds(file := Path(path).expanduser()):
        return load_ensemble_file(file, [DeepEnsembleClassifier, DeepEnsembleRegressor])
    if MULTI_LABEL_FILE.holds(file):
        return load_multi_label(file)
    calibrator = methods.load(path)
    with reporting_damage(path):
        aware = wrap(calibrator)
        return aware if isinstance(aware, ShiftAware) else as_estimator(aware)


def load_for_scores(path: Path) -> Calibrator | MultiLabel:
    """For the commands. A calibrator carries any decisions and any response to shift."""
    return load_multi_label(path) if MULTI_LABEL_FILE.holds(path) else methods.load(path)
