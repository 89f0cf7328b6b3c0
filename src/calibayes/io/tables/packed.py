"""A file's bytes, unpacked as they are read if its name says that it is compressed."""

import io
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any

from calibayes.errors import InputError, explaining
from calibayes.io.limits import FREELY_UNPACKED, check_unpacked

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz", ".zst": "zstd", ".zip": "zip"}

_DAMAGE = "It cannot be unpacked", Exception  # each format has errors of its own
_BLOCK = 10**6  # bytes


def is_packed(path: Path) -> bool:
    return path.suffix.lower() in COMPRESSIONS


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    with path.open("rb") as file:
        if is_packed(path):
            with _unpacking(file, path.suffix.lower()) as unpacked:
                yield unpacked
        else:
            yield file


def unpacked_size(path: Path) -> int:
    """For a large compressed file, an estimate from its start."""
    size = path.stat().st_size
    if not is_packed(path):
        return size
    with path.open("rb") as file, _unpacking(file, path.suffix.lower()) as unpacked:
        blocks = islice(iter(partial(unpacked.read, _BLOCK), b""), FREELY_UNPACKED // _BLOCK + 1)
        count = sum(map(len, blocks))
        return count if count <= FREELY_UNPACKED else count * size // file.tell()


@contextmanager
def _unpacking(file: IO[bytes], suffix: str) -> Iterator[IO[bytes]]:
    from fsspec.compression import compr

    with ExitStack() as stack:
        with explaining(*_DAMAGE):
            choice = {"filename": _only_member(file)} if suffix == ".zip" else {}
            stream = stack.enter_context(compr[COMPRESSIONS[suffix]](file, mode="rb", **choice))
        yield io.BufferedReader(_Metered(stream, file), 2**16)


def _only_member(file: IO[bytes]) -> str:
    with zipfile.ZipFile(file) as archive:
        names = [n for n in archive.namelist() if not (n.endswith("/") or "__MACOSX" in n)]
    if len(names) != 1:
        raise InputError(f"it must hold one file, and has {len(names)}.")
    return names[0]


class _Metered(io.RawIOBase):
    """Stops a small file that would unpack without end."""

    def __init__(self, unpacked: IO[bytes], packed: IO[bytes]) -> None:
        self._unpacked, self._packed, self._count = unpacked, packed, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with explaining(*_DAMAGE):
            data = self._unpacked.read(len(buffer))
        self._count += len(data)
        check_unpacked(self._count, self._packed.tell(), "Unpack it first.")
        buffer[: len(data)] = data
        return len(data)
