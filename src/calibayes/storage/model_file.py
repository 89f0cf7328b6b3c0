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

from calibayes.errors import InputError, explaining, quote, shorten
from calibayes.storage.atomic import write_bytes
from calibayes.storage.hashing import content_hash
from calibayes.storage.old_files import zeroed_array

Arrays: TypeAlias = Mapping[str, NDArray[Any]]

# One entry, because safetensors writes several in random order and DVC compares bytes.
_METADATA_KEY = "calibayes"

_DAMAGE = LookupError, TypeError, ValueError, AttributeError, OverflowError
_MOST_HEADER_BYTES, _MOST_VALUES, _DEEPEST = 20_000_000, 1_000_000, 32
_MOST_ARRAYS = 10_000  # a checkpoint of DenseNet-121 has about 1,100
_MOST_PADDED = 50_000_000  # characters in an array of names, each as long as the longest


@dataclass(frozen=True)
class Format:
    """A kind of file, and the newest version of it that this release writes and reads."""

    kind: str
    version: int

    def write(self, path: Path, header: Mapping[str, Any], arrays: Arrays) -> None:
        contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
        header = {"format": self.kind, "format_version": self.version, **header}
        text = json.dumps(header | {"checksum": _checksum(contiguous)})
        content = save(contiguous, {_METADATA_KEY: text})
        _check_length(path, content[:8], len(content))  # never write what cannot be read
        _parse_header(path, text)
        write_bytes(path, content)

    def read(self, path: Path) -> tuple[dict[str, Any], Arrays]:
        try:
            with _open(path) as file:
                header = _header_of(path, file)
                if (kind := header.get("format")) != self.kind:
                    other = f" It holds a {quote(kind)}." if kind else ""
                    raise InputError(
                        f"{path} is safetensors, but holds no calibayes {self.kind}.{other}"
                    )
                check_version(path, header.get("format_version"), self.version)
                if len(names := file.offset_keys()) > _MOST_ARRAYS:
                    raise InputError(f"{path} has more arrays than the limit of {_MOST_ARRAYS:,}.")
                with reporting_damage(path):
                    arrays = {name: file.get_tensor(name) for name in names}
                    _check_arrays(header.pop("checksum", None), header, arrays)
                return header, arrays
        except SafetensorError as error:
            raise InputError(
                f"{path} is not a whole calibayes {self.kind} file: it is truncated, damaged "
                f"or of another kind, such as a pickle ({shorten(str(error))})."
            ) from None

    def holds(self, path: Path) -> bool:
        try:
            with _open(path) as file:
                return _header_of(path, file).get("format") == self.kind
        except (OSError, SafetensorError, InputError):
            return False


def _open(path: Path) -> Any:
    with path.open("rb") as file:  # also for the usual OSError, where safetensors' own is obscure
        _check_length(path, file.read(8), path.stat().st_size)
    return safe_open(path, framework="numpy")


def _check_length(path: Path, start: bytes, size: int) -> None:
    """A file starts with its header's length. One longer than the file is no safetensors."""
    if _MOST_HEADER_BYTES < (length := int.from_bytes(start, "little")) < size:
        raise InputError(
            f"{path} has a header of {length:,} bytes. The limit is {_MOST_HEADER_BYTES:,}."
        )


def _header_of(path: Path, file: Any) -> dict[str, Any]:
    header = _parse_header(path, (file.metadata() or {}).get(_METADATA_KEY, "{}"))
    return header if isinstance(header, dict) else {}


def _parse_header(path: Path, text: str) -> object:
    too_deep = InputError(f"{path} has a header that is nested more than {_DEEPEST} levels deep.")
    if sum(map(text.count, ",[{")) > _MOST_VALUES:
        raise InputError(f"{path} has a header of more than {_MOST_VALUES:,} values, the limit.")
    try:
        with explaining(f"{path} is damaged", ValueError):
            header = json.loads(text)
    except RecursionError:
        raise too_deep from None
    level = [header]
    for _ in range(_DEEPEST + 1):
        blocks = [each for each in level if isinstance(each, dict | list)]
        level = []
        for block in blocks:
            values = block.values() if isinstance(block, dict) else block
            longest = max((len(each) for each in values if isinstance(each, str)), default=0)
            if len(values) * longest > _MOST_PADDED:
                raise InputError(
                    f"{path} has {len(values):,} names of up to {longest:,} characters. The "
                    f"limit for the two multiplied is {_MOST_PADDED:,}."
                )
            level += values
    if blocks:
        raise too_deep
    return header


def _checksum(arrays: Arrays) -> str:
    return content_hash({name: [a.dtype.name, a.shape, a] for name, a in arrays.items()})


def _check_arrays(checksum: object, header: Mapping[str, Any], arrays: Arrays) -> None:
    if any(side > _MOST_VALUES for each in arrays.values() if not each.size for side in each.shape):
        raise InputError(f"an empty array has a side longer than the limit of {_MOST_VALUES:,}.")
    if checksum is None:
        if name := zeroed_array(header, arrays):
            raise InputError(f"its array {quote(name)} ends in zeros or holds NaN.")
    elif checksum != _checksum(arrays):
        raise InputError("its arrays do not match their checksum. Copy it again, or fit again.")


def check_version(path: Path, version: object, newest: int) -> None:
    if version not in range(1, newest + 1):
        raise InputError(
            f"{path} has format version {quote(version)}, and this calibayes reads up to version "
            f"{newest}. Upgrade calibayes."
        )


def reporting_damage(path: object) -> AbstractContextManager[None]:
    """For a block that builds an object from a file's header and arrays."""
    return explaining(f"{path} is damaged", *_DAMAGE)


def json_names(names: NDArray[Any]) -> list[str | float]:
    """Class or column names, if JSON will give them back as they are."""
    listed = list(names.tolist())
    if names.dtype.kind in "mM" or not all(isinstance(each, str | int | float) for each in listed):
        raise InputError(
            f"Only names that are text or numbers can be saved, not {quote(names[0])}. Convert "
            "them, and fit again."
        )
    return listed
