"""The container of every stored model: safetensors with a JSON header."""

import json
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from calibayes.errors import InputError, explaining
from calibayes.storage.atomic import write_bytes

Arrays: TypeAlias = Mapping[str, NDArray[Any]]

# One entry, because safetensors writes several in random order and DVC compares bytes.
_METADATA_KEY = "calibayes"


@dataclass(frozen=True)
class Format:
    """A kind of file, and the newest version of it that this release writes and reads."""

    kind: str
    version: int

    def write(self, path: Path, header: Mapping[str, Any], arrays: Arrays) -> None:
        header = {"format": self.kind, "format_version": self.version, **header}
        contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
        write_bytes(path, save(contiguous, {_METADATA_KEY: json.dumps(header)}))

    def read(self, path: Path) -> tuple[dict[str, Any], Arrays]:
        path.open("rb").close()  # for the usual OSError, where safetensors' own is obscure
        try:
            with safe_open(path, framework="numpy") as file:
                header = json.loads((file.metadata() or {}).get(_METADATA_KEY, "{}"))
                if not isinstance(header, dict) or header.get("format") != self.kind:
                    raise InputError(f"{path} is safetensors, but holds no calibayes {self.kind}.")
                check_version(path, header.get("format_version"), self.version)
                return header, {name: file.get_tensor(name) for name in file.offset_keys()}
        except (SafetensorError, json.JSONDecodeError) as error:
            raise InputError(
                f"{path} is not a whole calibayes {self.kind} file: it is truncated, damaged "
                f"or of another kind, such as a pickle ({error})."
            ) from None

    def holds(self, path: Path) -> bool:
        try:
            with safe_open(path, framework="numpy") as file:
                return bool(json.loads(file.metadata()[_METADATA_KEY])["format"] == self.kind)
        except (OSError, SafetensorError, ValueError, LookupError, TypeError):
            return False


def check_version(path: Path, version: object, newest: int) -> None:
    if version not in range(1, newest + 1):
        raise InputError(
            f"{path} has format version {version}, and this calibayes reads up to version "
            f"{newest}. Upgrade calibayes."
        )


def reporting_damage(path: object) -> AbstractContextManager[None]:
    """For a block that builds an object from a file's header and arrays."""
    return explaining(f"{path} is damaged", KeyError, TypeError, ValueError)


def json_names(names: NDArray[Any]) -> list[str | float]:
    """Class or column names, if JSON will give them back as they are."""
    listed = list(names.tolist())
    if names.dtype.kind in "mM" or not all(isinstance(each, str | int | float) for each in listed):
        raise InputError(
            f"Only names that are text or numbers can be saved, not {names[0]!r}. Convert them, "
            "and fit again."
        )
    return listed
