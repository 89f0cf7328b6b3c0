"""Reading the bytes of a file, which are decompressed if the file's suffix names a compression."""

import io
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any

from calibayes.errors import InputError, explaining
from calibayes.io.limits import MAX_UNPACKED_BYTES, check_unpacked

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz", ".zst": "zstd", ".zip": "zip"}

# Every compression library has its own types of error for a damaged file.
_DAMAGE = "The file cannot be decompressed", Exception
_BLOCK_BYTES = 10**6


def is_compressed(path: Path) -> bool:
    """Return whether the suffix of a file names a supported compression."""
    return path.suffix.lower() in COMPRESSIONS


@contextmanager
def open_bytes(path: Path) -> Iterator[io.BufferedReader]:
    """Open a file for reading bytes, and decompress them if the file is compressed."""
    with path.open("rb") as file:
        yield _decompress(file, path) if is_compressed(path) else file


def uncompressed_size(path: Path) -> int:
    """Return a file's size after decompression, which is extrapolated for a large file."""
    size = path.stat().st_size
    if not is_compressed(path):
        return size
    with path.open("rb") as file:
        blocks = iter(partial(_decompress(file, path).read, _BLOCK_BYTES), b"")
        count = sum(map(len, islice(blocks, MAX_UNPACKED_BYTES // _BLOCK_BYTES + 1)))
        return count if count <= MAX_UNPACKED_BYTES else count * size // file.tell()


def _decompress(file: IO[bytes], path: Path) -> io.BufferedReader:
    from fsspec.compression import compr

    options, kind = {}, COMPRESSIONS[path.suffix.lower()]
    with explaining(*_DAMAGE):
        if kind == "zip":
            listed = zipfile.ZipFile(file).namelist()
            names = [name for name in listed if not (name.endswith("/") or "__MACOSX" in name)]
            if len(names) != 1:
                raise InputError(f"a zip archive must hold one file, but it has {len(names)}.")
            options["filename"] = names[0]
        return io.BufferedReader(_Limited(compr[kind](file, mode="rb", **options), file), 2**16)


class _Limited(io.RawIOBase):
    """A decompressed stream that raises an error if a small file expands beyond the limit."""

    def __init__(self, stream: IO[bytes], compressed: IO[bytes]) -> None:
        self._stream, self._compressed, self._count = stream, compressed, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with explaining(*_DAMAGE):
            data = self._stream.read(len(buffer))
        self._count += len(data)
        check_unpacked(self._count, self._compressed.tell(), "Decompress the file first.")
        buffer[: len(data)] = data
        return len(data)
