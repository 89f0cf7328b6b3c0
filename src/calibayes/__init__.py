"""Make a classifier's confidence trustworthy.

The public surface is this module's `__all__`, and those of `calibayes.metrics`, `calibayes.plots`,
`calibayes.shift` and `calibayes.gvi`. Names load on first use, so that importing is instant.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from calibayes._errors import DivergedError

__version__ = "0.1.0"
__all__ = [
    "BBQ",
    "AnchoredBNN",
    "DecoupledBNN",
    "DeepEnsembleClassifier",
    "DeepEnsembleRegressor",
    "DivergedError",
    "HistogramBinning",
    "IsotonicCalibration",
    "MatrixScaling",
    "PlattScaling",
    "TemperatureScaling",
    "VectorScaling",
    "fit_many",
    "gvi",
    "load",
    "metrics",
    "plots",
    "shift",
]

if TYPE_CHECKING:
    from calibayes import gvi, metrics, plots, shift
    from calibayes._loading import load
    from calibayes.calibrators import (
        BBQ,
        AnchoredBNN,
        DecoupledBNN,
        HistogramBinning,
        IsotonicCalibration,
        MatrixScaling,
        PlattScaling,
        TemperatureScaling,
        VectorScaling,
        fit_many,
    )
    from calibayes.ensembles.classifier import DeepEnsembleClassifier
    from calibayes.ensembles.regressor import DeepEnsembleRegressor
else:
    _HOMES = {
        "DeepEnsembleClassifier": "ensembles.classifier",
        "DeepEnsembleRegressor": "ensembles.regressor",
        "load": "_loading",
    }

    def __getattr__(name: str) -> object:
        if name in ("gvi", "metrics", "plots", "shift"):
            return import_module(f"calibayes.{name}")
        if name in __all__:
            return getattr(import_module(f"calibayes.{_HOMES.get(name, 'calibrators')}"), name)
        raise AttributeError(f"module 'calibayes' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
