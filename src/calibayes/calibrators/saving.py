"""A calibrator as a header and arrays, for its own file or within another."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from calibayes.calibrators.inputs import InputLayout, check_fitted
from calibayes.settings import schema_of, settings_of, validate
from calibayes.storage.model_file import Arrays, Format, json_names

if TYPE_CHECKING:
    from calibayes.calibrators.base import Calibrator

CALIBRATOR_FILE = Format("calibrator", version=3)


def to_stored(calibrator: "Calibrator") -> tuple[dict[str, Any], Arrays]:
    check_fitted(calibrator)
    header = {
        "method": calibrator._traits.method,
        "settings": settings_of(calibrator).model_dump(mode="json", exclude={"classes", "device"}),
        "classes": json_names(calibrator.classes_),
        "classes_given": calibrator.classes is not None,
        "features": calibrator.n_features_in_,
        "columns": calibrator._columns,
    }
    return header, calibrator._state


def from_stored(cls: "type[Calibrator]", header: Mapping[str, Any], arrays: Arrays) -> "Calibrator":
    settings = dict(validate(schema_of(cls), header["settings"], "settings"))
    settings["classes"] = header["classes"] if header["classes_given"] else None
    calibrator = cls(**settings)
    layout = InputLayout(np.array(header["classes"]), header["features"], header["columns"])
    calibrator._adopt(arrays, layout)
    return calibrator
