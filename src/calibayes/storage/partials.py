"""The temporary files of atomic writes, and how none outlives its writer for long.

A writer holds a lock beside its file. The system frees that when the process ends, however it ends,
so a free lock marks a leftover. The lock is a file of its own because on Windows shares a locked
file cannot be written.
"""

import os
import re
import secrets
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_NAME = re.compile(r"(\.[0-9a-f]{16}\.partial)(\.lock)?")
_SMALL_FOLDER = 100  # entries

_writing: dict[Path, int] = {}  # with the process's id, since a fork inherits this
_next_search: dict[Path, float] = {}  # of large folders


@contextmanager
def partial_file(folder: Path) -> Iterator[Path]:
    """Yield an unused path in `folder`. Whatever lies there when the block ends is removed."""
    _remove_leftovers(folder)
    path = folder / f".{secrets.token_hex(8)}.partial"
    with _removing_on_sigterm(), ExitStack() as stack:
        _writing[path] = os.getpid()
        stack.callback(_writing.pop, path)
        stack.callback(_remove, path)
        with suppress(OSError, NotImplementedError):  # without locks, nobody can remove it either
            stack.enter_context(_locked(path))
        yield path


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Raises OSError at once if another holds the lock."""
    from filelock import FileLock  # here, since a served model writes nothing

    with FileLock(f"{path}.lock", timeout=0):
        yield


def _remove(path: Path) -> None:
    for each in (path, Path(f"{path}.lock")):
        with suppress(OSError):
            each.unlink()


def _remove_leftovers(folder: Path) -> None:
    """Listing a large folder before each write would be quadratic, so it gets 5% of the time."""
    if (started := time.monotonic()) < _next_search.get(folder, 0):
        return
    names = []
    with suppress(OSError):  # a folder can be writable and yet not readable
        names = [each.name for each in os.scandir(folder)]
    found = {folder / match[1] for match in map(_NAME.fullmatch, names) if match}
    if len(names) > _SMALL_FOLDER:
        _next_search[folder] = started + 20 * (time.monotonic() - started)
    for path in found.difference(_writing.copy()):
        with suppress(OSError, NotImplementedError):
            with _locked(path):
                path.unlink(missing_ok=True)
            _remove(path)


@contextmanager
def _removing_on_sigterm() -> Iterator[None]:
    """Only while a file is written, and never in place of a handler of the program's own."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, _remove_and_die)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGTERM) is _remove_and_die:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _remove_and_die(number: int, frame: object) -> None:
    for path, writer in _writing.copy().items():
        if writer == os.getpid():
            _remove(path)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)  # the first process of a container survives that
