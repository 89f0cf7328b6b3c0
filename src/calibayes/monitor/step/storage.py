"""A monitor's memory as one safetensors file: a tree of JSON whose leaves may name arrays."""

from collections.abc import Callable, Mapping
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from calibayes.calibrators.base import Calibrator
from calibayes.calibrators.methods import METHODS
from calibayes.calibrators.saving import from_stored, to_stored
from calibayes.storage.model_file import Format, reporting_damage

MONITOR_FILE = Format("monitor", version=3)


def write(path: Path, memory: object, types: Mapping[str, type]) -> None:
    arrays, names = {}, {each: name for name, each in types.items()}

    def encode(value: Any, place: str) -> object:
        if isinstance(value, np.ndarray):
            arrays[place] = value
            return {"array": place}
        if isinstance(value, Calibrator):
            header, state = to_stored(value)
            fields = {k: encode(np.asarray(v), f"{place}.{k}") for k, v in state.items()}
            return {"calibrator": header, "fields": fields}
        if isinstance(value, BaseModel) or is_dataclass(value):
            fields = {key: encode(each, f"{place}.{key}") for key, each in vars(value).items()}
            return {"type": names[type(value)], "fields": fields}
        if isinstance(value, list | tuple):
            return [encode(each, f"{place}.{index}") for index, each in enumerate(value)]
        return value

    MONITOR_FILE.write(path, {"memory": encode(memory, "memory")}, arrays)


def read(path: Path, types: Mapping[str, Callable[..., Any]]) -> Any:
    """Only the `types` and the calibrators are ever made."""
    header, arrays = MONITOR_FILE.read(path)

    def decode(value: Any) -> Any:
        if not isinstance(value, dict):
            return list(map(decode, value)) if isinstance(value, list) else value
        if "array" in value:
            return arrays[value["array"]]
        fields = {key: decode(each) for key, each in value["fields"].items()}
        if about := value.get("calibrator"):
            return from_stored(METHODS[about["method"]], about, fields)
        return types[value["type"]](**fields)

    with reporting_damage(path):
        return decode(header["memory"])
