"""Writing a file so that it is either whole or absent, whenever the process dies."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from calibayes.errors import InputError
from calibayes.storage.partials import partial_file


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path beside `path`, and rename it to `path` if the block succeeds.

    A file that was there keeps its permissions, and a symbolic link is followed.
    """
    target, old = _destination(path)
    with _naming_when_full(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        with partial_file(target.parent) as temporary:
            try:
                temporary.touch(0o600 if old else 0o666)  # what replaces a private file is private
            except OSError as error:
                raise OSError(error.errno, error.strerror, str(path)) from None
            yield temporary
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
            if old:
                _copy_permissions(old, temporary)
            temporary.replace(target)


@contextmanager
def _naming_when_full(path: Path) -> Iterator[None]:
    """Add `path` to the error of a full disk, which names no file or only the temporary file."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise OSError(error.errno, os.strerror(error.errno), str(path)) from None


def _destination(path: Path) -> tuple[Path, os.stat_result | None]:
    """Where a write to `path` goes, and the status of the file that it replaces."""
    try:
        old = path.stat()
    except FileNotFoundError:
        return path.resolve(), None
    if stat.S_ISDIR(old.st_mode):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(path))
    if not stat.S_ISREG(old.st_mode):
        raise InputError(f"{path} is a device or a pipe. Name an ordinary file to write.")
    if path.is_symlink() and not old.st_mode & 0o222:
        return path, None  # a read-only file may be in DVC's cache, so only the link is replaced
    return path.resolve(), old


def _copy_permissions(old: os.stat_result, path: Path) -> None:
    new = path.stat()
    if (new.st_uid, new.st_gid) != (old.st_uid, old.st_gid):
        with suppress(OSError):  # any member may set the group, but only root the owner
            os.chown(path, -1, old.st_gid)
            os.chown(path, old.st_uid, -1)
    with suppress(OSError):  # some file systems have no permissions
        path.chmod(stat.S_IMODE(old.st_mode))


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_npz(path: Path, **arrays: Any) -> None:
    with replacing(path) as temporary, temporary.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)
