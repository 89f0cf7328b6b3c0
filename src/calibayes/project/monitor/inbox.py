"""The folder that batches are dropped into: which files are whole, reading them, moving them on."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from calibayes._errors import InputError
from calibayes._progress import log
from calibayes.files.atomic import write_text
from calibayes.files.batches import read_batch
from calibayes.files.options import ReadOptions
from calibayes.predictions import Reference
from calibayes.project.monitor.ledger import Ledger
from calibayes.project.monitor.rows import RowBook
from calibayes.project.monitor.settings import Places
from calibayes.project.score_files import with_keys_for_flags
from calibayes.vision.data.decoding import SUFFIXES
from calibayes.vision.data.unlabelled import as_pixels
from calibayes.vision.images import Shape

SECONDS_TO_SETTLE = 2.0

_UNFINISHED = (".part", ".partial", ".tmp", ".temp", ".crdownload", ".filepart", "._copying_")
_SECONDS_TO_KEEP_A_FOLDER = 86_400
_MOST_NAMED = 5
_LONGEST_NAME = 240  # bytes, which leaves room for the suffix of a reason

_Stamp = tuple[int, int, int]


class Inbox:
    """The files that were there, and whole, when it was opened."""

    def __init__(self, places: Places) -> None:
        self._places, self._faults = places, dict[Path, str]()
        places.inbox.mkdir(parents=True, exist_ok=True)
        paths = list(_files_in(places.inbox))
        stamps = {p: s for p in paths if p.suffix.lower() not in _UNFINISHED and (s := _stamp(p))}
        ages = (abs(time.time() - stamp[0] / 1e9) for stamp in stamps.values())
        time.sleep(max(0, SECONDS_TO_SETTLE - min(ages, default=SECONDS_TO_SETTLE)))
        busy = _being_written() if stamps else set()
        self._whole = {
            p: s for p, s in stamps.items() if _stamp(p) == s and os.path.realpath(p) not in busy
        }
        self._count = len(paths)

    def read(
        self, ledger: Ledger, book: RowBook, options: ReadOptions, like: Reference, shape: Shape
    ) -> list[str]:
        """Put each file in the book, whole or not at all. Returns what there is to say of them."""
        for path, stamp in list(self._whole.items()):
            oddities = book.oddities.copy()
            try:
                with ledger.atomically():
                    if not path.is_file():
                        raise InputError("It is no file. Links to folders are not followed.")
                    if path.suffix.lower() in SUFFIXES:
                        self._read_image(path, book, like, shape)
                    else:
                        book.add_batch(read_batch(path, options, like))
                    if _stamp(path) != stamp:
                        raise InputError("It changed.")
            except (ValueError, OSError) as error:  # whatever it is, it must not block the rest
                book.oddities = oddities
                reason = with_keys_for_flags(_as_text(str(error).removeprefix(f"{path}: ")))
                self._faults[path] = reason.replace("`read.", "`monitor.read.")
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
            target = self._places.root / folder / str(entry) / self._name(path)
            try:
                if _stamp(path) == stamp:
                    target.parent.mkdir(parents=True, exist_ok=True)
                    if reason := self._faults.get(path):
                        name = os.fsdecode(os.fsencode(path.name)[:_LONGEST_NAME])
                        write_text(target.with_name(f"{name}.reason.txt"), reason + "\n")
                    shutil.move(path, target)
            except OSError as error:
                log.warning(f"Warning: a file stays in the inbox: {_as_text(error)}")
        for name, _, _ in list(os.walk(self._places.inbox, topdown=False))[:-1]:
            with suppress(OSError):  # it is not empty
                if time.time() - Path(name).stat().st_mtime > _SECONDS_TO_KEEP_A_FOLDER:
                    Path(name).rmdir()

    def _name(self, path: Path) -> Path:
        return path.relative_to(self._places.inbox)

    def _read_image(self, path: Path, book: RowBook, like: Reference, shape: Shape) -> None:
        if not shape:
            raise InputError("It is an image, and this data set has scores but no network.")
        name, classes = self._name(path), list(map(str, like.classes))
        folder = name.parent.name
        # inbox/7/ is more likely the seventh batch than the class 7.
        is_class = folder in classes and (len(name.parts) > 2 or not folder.isdigit())
        names = list(dict.fromkeys(map(_as_text, [name.name, name.stem, name.as_posix()])))
        book.add_image(
            as_pixels([path], shape)[0], names, classes.index(folder) if is_class else None
        )


def _files_in(inbox: Path) -> Iterator[Path]:
    """With links to folders, but not what is in those: it would be moved out."""
    for parent, folders, files in os.walk(inbox):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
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
