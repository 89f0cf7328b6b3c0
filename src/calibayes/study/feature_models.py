"""Feature-aware models as the commands and the pipeline fit and name them."""

from calibayes.calibrators.features.calibrator import with_features
from calibayes.data.rows import Rows
from calibayes.model.features import FeatureTables
from calibayes.model.forecasts import ToQuantiles
from calibayes.model.model import Model
from calibayes.model.steps import PerLabel, Step, Temperature
from calibayes.study.candidate import UNCALIBRATED


def with_useful_features(model: Model, rows: Rows) -> Model:
    """Return a fitted model corrected by the rows' features, or unchanged if none has an effect."""
    if not rows.features:
        return model
    aware = with_features(model, rows)
    return aware if aware.input.feature_columns else model


def without_features(model: Model) -> Model:
    """Return the calibrator of the scores alone that a model corrects, or else the model itself."""
    return front.calibrator if isinstance(front := model.input.front, FeatureTables) else model


def name_with_features(name: str) -> str:
    """Return the name under which a calibrator's feature-aware version is ranked."""
    return f"{name} with features"


def method_name(model: Model) -> str:
    """Return the name of a fitted model's method, such as "anchored with features"."""
    plain = without_features(model)
    name = UNCALIBRATED if all(map(_changes_nothing, plain.steps)) else plain.method
    return name_with_features(name) if model.input.front else name


def _changes_nothing(step: Step) -> bool:
    """Return whether a step keeps the raw scores, as the temperature 1 does."""
    if isinstance(step, PerLabel):
        return all(_changes_nothing(each) for chain in step.chains for each in chain)
    is_one = isinstance(step, Temperature) and step.temperature == 1
    return is_one or isinstance(step, ToQuantiles)
