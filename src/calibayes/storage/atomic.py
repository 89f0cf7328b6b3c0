"""Atomic writes: if a write fails or the process dies, the destination keeps its old content."""

import errno
import os
import secrets
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from calibayes.errors import InputError

_MAX_IDLE_SECONDS = 24 * 3600  # A temporary file that is unchanged for this long is abandoned.


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path beside `path`, and rename it to `path` if the block succeeds.

    An existing file keeps its permissions, and a symbolic link is followed.
    """
    target, old = _destination(path)
    # The `tempfile` module ignores the umask, so other users could not read a new output.
    temporary = target.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned_files(target.parent)
        temporary.touch(0o600 if old else 0o666)  # The file that is replaced may be private.
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        if old:
            _copy_permissions(old, temporary)
        temporary.replace(target)
    except OSError as error:
        # The user needs the name of the destination. The error of a full disk names no file.
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        if error.errno and (is_full or error.filename == str(temporary)):
            raise OSError(error.errno, os.strerror(error.errno), str(path)) from None
        raise
    finally:
        with suppress(OSError):
            temporary.unlink()


def _destination(path: Path) -> tuple[Path, os.stat_result | None]:
    """Return the file that a write to `path` replaces, and that file's status if it exists."""
    try:
        old = path.stat()
    except FileNotFoundError:
        return path.resolve(), None
    if stat.S_ISDIR(old.st_mode):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(path))
    if not stat.S_ISREG(old.st_mode):
        raise InputError(f"{path} is a device or a pipe. Give the path of a regular file to write.")
    if path.is_symlink() and not old.st_mode & 0o222:
        return path, None  # A read-only file may be in DVC's cache, so only the link is replaced.
    return path.resolve(), old


@lru_cache(maxsize=1024)
def _remove_abandoned_files(folder: Path) -> None:
    """Delete the temporary files that killed processes left in a folder, once per process."""
    with suppress(OSError):
        for path in folder.glob(f".{'[0-9a-f]' * 16}.partial"):
            if time.time() - path.stat().st_mtime > _MAX_IDLE_SECONDS:
                path.unlink()


def _copy_permissions(old: os.stat_result, path: Path) -> None:
    new = path.stat()
    if (new.st_uid, new.st_gid) != (old.st_uid, old.st_gid):
        with suppress(OSError):  # A group's members may set the group, but only root the owner.
            os.chown(path, -1, old.st_gid)
            os.chown(path, old.st_uid, -1)
    with suppress(OSError):  # Some file systems do not support permissions.
        path.chmod(stat.S_IMODE(old.st_mode))


def write_bytes(path: Path, content: bytes) -> None:
    """Write bytes to a file atomically."""
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    """Write text to a file atomically, in UTF-8."""
    write_bytes(path, text.encode())


def write_npz(path: Path, **arrays: Any) -> None:
    """Write named arrays to an .npz file atomically, without pickling any of them."""
    with replacing(path) as temporary, temporary.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)
