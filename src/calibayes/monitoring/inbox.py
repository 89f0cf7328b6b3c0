"""The folder that batches are dropped into: which files are whole, reading them, moving them on."""

import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from calibayes.errors import InputError
from calibayes.execution.progress import log
from calibayes.monitoring.ledger import Ledger
from calibayes.monitoring.rows import NoScores, RowStore
from calibayes.monitoring.settings import MonitorPaths
from calibayes.predictions import Reference
from calibayes.scorefiles.agreement import ReferenceColumns
from calibayes.scorefiles.batches import read_batch
from calibayes.scorefiles.faults import ReadFault, Setting, format_message
from calibayes.scorefiles.options import ReadOptions
from calibayes.storage.atomic import write_text
from calibayes.vision.data.decoding import SUFFIXES
from calibayes.vision.data.unlabelled import as_pixels
from calibayes.vision.images import Shape

SECONDS_TO_SETTLE = 2.0

_UNFINISHED = (".part", ".partial", ".tmp", ".temp", ".crdownload", ".filepart", "._copying_")
_NO_BATCHES = (".", "__MACOSX", "_temporary")  # Spark writes its parts in the last
_MARKS_OF_WRITERS = ("_SUCCESS", "_metadata", "_common_metadata", "_committed_", "_started_")
_SECONDS_TO_KEEP_A_FOLDER = 86_400
_MOST_NAMED = 5
_LONGEST_NAME = 240  # bytes, which leaves room for the suffix of a reason

_Stamp = tuple[int, int, int]


class Inbox:
    """The files that were there, and whole, when it was opened."""

    def __init__(self, paths: MonitorPaths, spell: Callable[[Setting], str] = str) -> None:
        """`spell` names a setting in a file's reason, as a flag or as a key."""
        self._paths, self._spell, self._faults = paths, spell, dict[Path, str]()
        paths.inbox.mkdir(parents=True, exist_ok=True)
        files = list(_files_in(paths.inbox))
        stamps = {p: s for p in files if p.suffix.lower() not in _UNFINISHED and (s := _stamp(p))}
        ages = (abs(time.time() - stamp[0] / 1e9) for stamp in stamps.values())
        time.sleep(max(0, SECONDS_TO_SETTLE - min(ages, default=SECONDS_TO_SETTLE)))
        busy = _being_written() if stamps else set()
        self._whole = {
            p: s for p, s in stamps.items() if _stamp(p) == s and os.path.realpath(p) not in busy
        }
        self._count = len(files)

    @property
    def set_aside(self) -> int:
        return len(self._faults)

    def read(
        self,
        ledger: Ledger,
        store: RowStore,
        options: ReadOptions,
        like: Reference,
        shape: Shape,
        expected: ReferenceColumns | None = None,
    ) -> list[str]:
        """Put each file in the store, whole or not at all. Returns what there is to say of them."""
        queue, count = list(self._whole.items()), len(self._whole)
        for place, (path, stamp) in enumerate(queue):
            oddities = store.oddities.copy()
            try:
                with ledger.atomically():
                    if not path.is_file():
                        raise InputError("It is no file. Links to folders are not followed.")
                    if path.suffix.lower() in SUFFIXES:
                        self._read_image(path, store, like, shape)
                    elif path.suffix or not path.name.startswith(_MARKS_OF_WRITERS):
                        store.add_batch(read_batch(path, options, like, expected))
                    if _stamp(path) != stamp:
                        raise InputError("It changed.")
            except (ValueError, OSError) as error:  # whatever it is, it must not block the rest
                store.oddities = oddities
                if isinstance(error, NoScores) and place < count:  # its rows may be in a later file
                    queue.append((path, stamp))
                    continue
                parts = error.args if isinstance(error, ReadFault) else [error]
                reason = format_message(parts, self._spell)
                self._faults[path] = _as_text(reason.removeprefix(f"{path}: "))
                if _stamp(path) != stamp:
                    del self._whole[path], self._faults[path]
        notes = [f"Set aside {_as_text(self._name(p))}: {why}" for p, why in self._faults.items()]
        if len(notes) > _MOST_NAMED:
            notes[_MOST_NAMED:] = [f"Set aside {len(notes) - _MOST_NAMED:,} more, in rejected/."]
        if left := self._count - len(self._whole):
            notes.append(f"{left:,} file(s) are still being written, and wait for the next check.")
        return notes

    def clear(self, entry: int) -> None:
        """Move the files on. One that a kill leaves here is read again, and adds nothing."""
        for path, stamp in self._whole.items():
            folder = "rejected" if path in self._faults else "done"
            target = self._paths.root / folder / str(entry) / self._name(path)
            try:
                if _stamp(path) == stamp:
                    target.parent.mkdir(parents=True, exist_ok=True)
                    if reason := self._faults.get(path):
                        name = os.fsdecode(os.fsencode(path.name)[:_LONGEST_NAME])
                        write_text(target.with_name(f"{name}.reason.txt"), reason + "\n")
                    shutil.move(path, target)
            except OSError as error:
                log.warning(f"Warning: a file stays in the inbox: {_as_text(error)}")
        for name, _, _ in list(os.walk(self._paths.inbox, topdown=False))[:-1]:
            with suppress(OSError):  # it is not empty
                if time.time() - Path(name).stat().st_mtime > _SECONDS_TO_KEEP_A_FOLDER:
                    Path(name).rmdir()

    def _name(self, path: Path) -> Path:
        return path.relative_to(self._paths.inbox)

    def _read_image(self, path: Path, store: RowStore, like: Reference, shape: Shape) -> None:
        if not shape:
            raise InputError("It is an image, and this data set has scores but no network.")
        name, classes = self._name(path), list(map(str, like.classes))
        folder = name.parent.name
        # inbox/7/ is more likely the seventh batch than the class 7.
        is_class = folder in classes and (len(name.parts) > 2 or not folder.isdigit())
        names = list(dict.fromkeys(map(_as_text, [name.name, name.stem, name.as_posix()])))
        label = classes.index(folder) if is_class else None
        store.add_image(as_pixels([path], shape)[0], names, label)


def _files_in(inbox: Path) -> Iterator[Path]:
    """With links to folders, but not what is in those: it would be moved out."""
    for parent, folders, files in os.walk(inbox):
        folders[:] = sorted(name for name in folders if not name.startswith(_NO_BATCHES))
        links = [name for name in folders if Path(parent, name).is_symlink()]
        yield from (Path(parent, name) for name in sorted(files + links) if name[0] != ".")


def _as_text(name: object) -> str:
    """A file's name may be any bytes."""
    return str(name).encode(errors="backslashreplace").decode()


def _stamp(path: Path) -> _Stamp | None:
    try:
        stat = path.stat() if path.is_file() else path.lstat()
    except OSError:
        return None
    return stat.st_mtime_ns, stat.st_size, stat.st_ino


def _being_written() -> set[str]:
    """As far as this user can see, on this machine."""
    processes = psutil.process_iter(["open_files"])
    files = (file for process in processes for file in process.info["open_files"] or ())
    return {file.path for file in files if getattr(file, "mode", "w") != "r"}
