"""The container of every stored model: a safetensors file with a JSON header and a checksum."""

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

Arrays: TypeAlias = Mapping[str, NDArray[Any]]

# The header is a single metadata entry, because safetensors writes several entries in a random
# order and DVC compares files byte by byte.
_METADATA_KEY = "calibayes"

_DAMAGE = LookupError, TypeError, ValueError, AttributeError, OverflowError
_MAX_HEADER_BYTES, _MAX_VALUES, _MAX_DEPTH = 20_000_000, 1_000_000, 32
_MAX_ARRAYS = 100_000  # A multi-label model may have a few arrays for each label.
_MAX_PADDED_CHARACTERS = 50_000_000  # NumPy pads each name in an array to the longest name.


@dataclass(frozen=True)
class Format:
    """A type of model file, and the newest format version of it that calibayes writes and reads."""

    kind: str
    version: int

    def write(self, path: Path, header: Mapping[str, Any], arrays: Arrays) -> None:
        """Write a model file atomically, or raise InputError if it could not be read back."""
        contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
        header = {"format": self.kind, "format_version": self.version, **header}
        text = json.dumps(header | {"checksum": _checksum(contiguous)})
        content = save(contiguous, {_METADATA_KEY: text})
        _check_length(path, content[:8], len(content))
        _check_count(path, len(arrays))
        _parse_header(path, text)
        write_bytes(path, content)

    def read(self, path: Path) -> tuple[dict[str, Any], Arrays]:
        """Return a file's header and arrays. An unusable file raises InputError with the cause."""
        try:
            with _open(path) as file:
                header = _header_of(path, file)
                if (kind := header.get("format")) != self.kind:
                    other = f" It holds a {quote(kind)}." if kind else ""
                    raise InputError(
                        f"{path} is safetensors, but holds no calibayes {self.kind}.{other}"
                    )
                check_version(path, header.get("format_version"), self.version)
                _check_count(path, len(names := file.offset_keys()))
                with reporting_damage(path):
                    arrays = {name: file.get_tensor(name) for name in names}
                    _check_arrays(header.pop("checksum", None), arrays)
                return header, arrays
        except SafetensorError as error:
            raise InputError(
                f"{path} is not a complete calibayes {self.kind} file: it is truncated, damaged "
                f"or of another kind, such as a pickle ({shorten(str(error))})."
            ) from None

    def holds(self, path: Path) -> bool:
        """Return whether the header of the file at `path` declares this type of model file."""
        try:
            with _open(path) as file:
                return _header_of(path, file).get("format") == self.kind
        except (OSError, SafetensorError, InputError):
            return False


def _open(path: Path) -> Any:
    with path.open("rb") as file:  # A missing file raises a clearer OSError here than below.
        _check_length(path, file.read(8), path.stat().st_size)
    return safe_open(path, framework="numpy")


def _check_length(path: Path, start: bytes, size: int) -> None:
    """Refuse a model file whose header is too long, as stated by the file's first eight bytes."""
    if _MAX_HEADER_BYTES < (length := int.from_bytes(start, "little")) < size:
        raise InputError(
            f"{path} has a header of {length:,} bytes. The limit is {_MAX_HEADER_BYTES:,}."
        )


def _check_count(path: Path, count: int) -> None:
    if count > _MAX_ARRAYS:
        raise InputError(f"{path} has more arrays than the limit of {_MAX_ARRAYS:,}.")


def _header_of(path: Path, file: Any) -> dict[str, Any]:
    header = _parse_header(path, (file.metadata() or {}).get(_METADATA_KEY, "{}"))
    return header if isinstance(header, dict) else {}


def _parse_header(path: Path, text: str) -> object:
    too_deep = InputError(f"{path} has a header that is nested more than {_MAX_DEPTH} levels deep.")
    if sum(map(text.count, ",[{")) > _MAX_VALUES:
        raise InputError(f"{path} has a header of more than {_MAX_VALUES:,} values, the limit.")
    try:
        with explaining(f"{path} is damaged", ValueError):
            header = json.loads(text)
    except RecursionError:
        raise too_deep from None
    level = [header]
    for _ in range(_MAX_DEPTH + 1):
        blocks = [each for each in level if isinstance(each, dict | list)]
        level = []
        for block in blocks:
            values = block.values() if isinstance(block, dict) else block
            longest = max((len(each) for each in values if isinstance(each, str)), default=0)
            if len(values) * longest > _MAX_PADDED_CHARACTERS:
                raise InputError(
                    f"{path} has {len(values):,} names of up to {longest:,} characters. The "
                    f"product of those two numbers may be at most {_MAX_PADDED_CHARACTERS:,}."
                )
            level += values
    if blocks:
        raise too_deep
    return header


def _checksum(arrays: Arrays) -> str:
    return content_hash({name: [a.dtype.name, a.shape, a] for name, a in arrays.items()})


def _check_arrays(checksum: object, arrays: Arrays) -> None:
    """Refuse a model file's arrays if they do not match the checksum in its header, if any."""
    if any(side > _MAX_VALUES for each in arrays.values() if not each.size for side in each.shape):
        raise InputError(f"an empty array has a side longer than the limit of {_MAX_VALUES:,}.")
    if checksum not in (None, _checksum(arrays)):
        raise InputError(
            "the arrays do not match their checksum. Copy the file again, or fit again."
        )


def check_version(path: object, version: object, newest: int) -> None:
    """Raise InputError unless this version of calibayes can read the file's format version."""
    if version not in range(1, newest + 1):
        raise InputError(
            f"{path} has format version {quote(version)}, and this calibayes reads up to version "
            f"{newest}. Upgrade calibayes."
        )


def reporting_damage(path: object) -> AbstractContextManager[None]:
    """Return a context that reports any error in interpreting a file as damage to that file."""
    return explaining(f"{path} is damaged", *_DAMAGE)


def json_names(names: NDArray[Any]) -> list[str | float]:
    """Return class or column names as a list, or raise InputError if JSON would change them."""
    listed = list(names.tolist())
    if names.dtype.kind in "mM" or not all(isinstance(each, str | int | float) for each in listed):
        raise InputError(
            f"Only names that are text or numbers can be saved, not {quote(names[0])}. Convert "
            "the names, and fit again."
        )
    return listed
