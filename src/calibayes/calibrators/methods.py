"""The table of methods, by the names that params.yaml and saved files use."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, TypeGuard

from pydantic import AfterValidator

from calibayes.calibrators.anchored.calibrator import AnchoredBNN
from calibayes.calibrators.base import Calibrator
from calibayes.calibrators.bbq import BBQ
from calibayes.calibrators.decoupled.calibrator import DecoupledBNN
from calibayes.calibrators.histogram import HistogramBinning
from calibayes.calibrators.isotonic import IsotonicCalibration
from calibayes.calibrators.linear import MatrixScaling, VectorScaling
from calibayes.calibrators.platt import PlattScaling
from calibayes.calibrators.saving import CALIBRATOR_FILE, from_stored
from calibayes.calibrators.temperature import TemperatureScaling
from calibayes.data.rows import Rows
from calibayes.errors import InputError, quote
from calibayes.settings import schema_of
from calibayes.storage.model_file import reporting_damage

METHODS: dict[str, type[Calibrator]] = {
    method._traits.method: method
    for method in (
        AnchoredBNN,
        DecoupledBNN,
        TemperatureScaling,
        VectorScaling,
        MatrixScaling,
        PlattScaling,
        HistogramBinning,
        IsotonicCalibration,
        BBQ,
    )
}


def _is_method(name: str) -> str:
    if name not in METHODS:
        raise ValueError(f"must be one of {', '.join(METHODS)}")
    return name


MethodName = Annotated[str, AfterValidator(_is_method)]


def new_calibrator(
    method: str, data: Rows, seed: int, settings: Mapping[str, Any], device: str = "cpu"
) -> Calibrator:
    """An unfitted calibrator for such scores, with the seed and the device if it needs them."""
    fixed = {"scores": data.kind, "classes": data.classes.tolist(), "random_state": seed}
    if METHODS[method]._traits.fits_with_torch:
        fixed["device"] = device
    fields = schema_of(METHODS[method]).model_fields
    return METHODS[method](**{k: v for k, v in fixed.items() if k in fields} | dict(settings))


def load(path: str | PathLike[str]) -> Calibrator:
    """Read a calibrator that `save` wrote. Nothing is unpickled, and no code in the file runs."""
    header, arrays = CALIBRATOR_FILE.read(Path(path).expanduser())
    name = str(header.get("method"))
    if name not in METHODS:
        raise InputError(f"{path} holds the unknown method {quote(name)}. Upgrade calibayes.")
    with reporting_damage(path):
        return from_stored(METHODS[name], header, arrays)


def selects_samples(calibrator: Calibrator | None) -> TypeGuard[DecoupledBNN]:
    return calibrator is not None and calibrator._traits.selects_samples
