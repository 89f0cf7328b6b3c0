"""A monitor's memory as one safetensors file: a tree of JSON whose leaves may name arrays."""

from collections.abc import Sequence
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from calibayes._errors import InputError
from calibayes.calibrators.base import Calibrator
from calibayes.calibrators.methods import METHODS
from calibayes.files.model_file import Format

MONITOR_FILE = Format("monitor", version=1)


def write(path: Path, memory: object) -> None:
    arrays = {}

    def encoded(value: Any, place: str) -> object:
        if isinstance(value, np.ndarray):
            arrays[place] = value
            return {"array": place}
        if isinstance(value, Calibrator):
            state = {k: encoded(np.asarray(v), f"{place}.{k}") for k, v in value._state.items()}
            return {"calibrator": value._header(), "fields": state}
        if isinstance(value, BaseModel) or is_dataclass(value):
            fields = {key: encoded(each, f"{place}.{key}") for key, each in vars(value).items()}
            return {"type": type(value).__name__, "fields": fields}
        if isinstance(value, list | tuple):
            return [encoded(each, f"{place}.{index}") for index, each in enumerate(value)]
        return value

    MONITOR_FILE.write(path, {"memory": encoded(memory, "memory")}, arrays)


def read(path: Path, types: Sequence[type]) -> Any:
    """Only the `types` and the calibrators are ever made."""
    header, arrays = MONITOR_FILE.read(path)
    by_name = {each.__name__: each for each in types}

    def decoded(value: Any) -> Any:
        if not isinstance(value, dict):
            return list(map(decoded, value)) if isinstance(value, list) else value
        if "array" in value:
            return arrays[value["array"]]
        fields = {key: decoded(each) for key, each in value["fields"].items()}
        if about := value.get("calibrator"):
            return METHODS[about["method"]]._from_file(about, fields)
        return by_name[value["type"]](**fields)

    try:
        return decoded(header["memory"])
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged: {error}") from None
