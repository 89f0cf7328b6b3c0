"""The calibrators, one to a file. Import them from `calibayes`; these modules are private."""

from calibayes.calibrators.anchored import AnchoredBNN
from calibayes.calibrators.bbq import BBQ
from calibayes.calibrators.decoupled import DecoupledBNN
from calibayes.calibrators.histogram import HistogramBinning
from calibayes.calibrators.isotonic import IsotonicCalibration
from calibayes.calibrators.linear import MatrixScaling, VectorScaling
from calibayes.calibrators.many import fit_many
from calibayes.calibrators.methods import load
from calibayes.calibrators.platt import PlattScaling
from calibayes.calibrators.temperature import TemperatureScaling

__all__ = [
    "BBQ",
    "AnchoredBNN",
    "DecoupledBNN",
    "HistogramBinning",
    "IsotonicCalibration",
    "MatrixScaling",
    "PlattScaling",
    "TemperatureScaling",
    "VectorScaling",
    "fit_many",
    "load",
]
