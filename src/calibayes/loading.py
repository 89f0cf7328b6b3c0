"""`calibayes.load`, which opens the file of any estimator."""

from os import PathLike
from pathlib import Path
from typing import Any

from sklearn.base import BaseEstimator, clone

import calibayes.calibrators.methods  # noqa: F401 (The import registers every method's steps.)
from calibayes.calibrators.base import calibrator_of
from calibayes.migrations.calibrators import read_model_tree
from calibayes.model.model import MODEL_FILE, Model
from calibayes.storage.model_file import reporting_damage
from calibayes.storage.tree import from_tree


def load(path: str | PathLike[str]) -> Any:
    """Load any model that `save`, `calibayes fit` or the pipeline wrote.

    Nothing is unpickled, and no code from the file runs. Files of earlier releases are converted
    as they are read.

    Parameters
    ----------
    path : str or path
        A safetensors file.

    Returns
    -------
    estimator
        A fitted estimator of the class that saved the file.

    Examples
    --------
    >>> import calibayes as cb
    >>> cb.PlattScaling().fit([-2.0, 1.0, -1.0, 3.0], [0, 0, 1, 1]).save("model.safetensors")
    >>> cb.load("model.safetensors")
    PlattScaling()
    """
    # Commands call only `load_model`, and start sooner without these imports.
    from calibayes.calibrators.features.calibrator import estimator_of
    from calibayes.decisions.estimators import as_estimator
    from calibayes.ensembles.base import ENSEMBLE_FILE, load_ensemble_file
    from calibayes.ensembles.classifier import DeepEnsembleClassifier
    from calibayes.ensembles.regressor import DeepEnsembleRegressor
    from calibayes.wrappers.shift_aware import ShiftAware

    if ENSEMBLE_FILE.holds(file := Path(path).expanduser()):
        return load_ensemble_file(file, [DeepEnsembleClassifier, DeepEnsembleRegressor])
    estimator = as_estimator(model := load_model(file))
    if not model.adapter:
        return estimator
    # A model with several decision rules cannot be refitted.
    can_fit = isinstance(estimator, BaseEstimator)
    return ShiftAware.holding(model, clone(estimator if can_fit else estimator_of(model)))


def load_model(path: Path) -> Model:
    """Return the model in a calibrator's file, after checking its settings and its arrays."""
    tree = read_model_tree(path, MODEL_FILE)
    with reporting_damage(path):
        return calibrator_of(from_tree(tree)).model_.check()
