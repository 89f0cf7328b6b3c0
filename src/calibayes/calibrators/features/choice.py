"""Choosing the calibrator of an estimator that wraps one, given the user's features."""

from sklearn.exceptions import NotFittedError

from calibayes.calibrators.anchored.calibrator import AnchoredBNN
from calibayes.calibrators.base import Calibrator
from calibayes.calibrators.estimator import ModelEstimator
from calibayes.calibrators.features.calibrator import FeatureAware
from calibayes.data.containers import ArrayLike
from calibayes.data.features import named_columns
from calibayes.errors import InputError


def calibrator_for(
    given: ModelEstimator | None, features: ArrayLike, within: str | None = None, seed: int = 0
) -> ModelEstimator:
    """Return the user's calibrator or the default one, and refuse features that nothing would use.

    The default calibrator takes the features, unless they are only the column `within`.
    """
    names = set(named_columns(features, None, "features"))
    if given is None:
        default = AnchoredBNN(random_state=seed)
        return FeatureAware(default) if names - {within} else default
    if names and within is None and _ignores_features(given):
        name = type(given).__name__
        raise InputError(
            f"features: the calibrator {name} would ignore them. Leave them out, or wrap the "
            f"calibrator, as in calibrator=FeatureAware({name}())."
        )
    return given


def _ignores_features(given: ModelEstimator) -> bool:
    try:
        return isinstance(given, ModelEstimator) and not given.model_.takes_features
    except NotFittedError:  # An unfitted wrapper checks the features in its own `fit`.
        return isinstance(given, Calibrator) and not isinstance(given, FeatureAware)
