"""The calibrators, one to a file. Import them from `calibayes`; these modules are private."""

from calibayes.calibrators.base import fit_many
from calibayes.calibrators.decoupled import DecoupledBNN
from calibayes.calibrators.methods import load
from calibayes.calibrators.temperature import TemperatureScaling

__all__ = ["DecoupledBNN", "TemperatureScaling", "fit_many", "load"]
