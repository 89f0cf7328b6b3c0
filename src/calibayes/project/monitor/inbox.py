"""The folder that batches are dropped into: which files are whole, reading them, moving them on."""

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

import psutil

from calibayes._errors import InputError
from calibayes.files.atomic import write_text
from calibayes.files.batches import read_batch
from calibayes.files.options import ReadOptions
from calibayes.predictions import Reference
from calibayes.project.monitor.ledger import Ledger
from calibayes.project.monitor.rows import RowBook
from calibayes.project.monitor.settings import Places
from calibayes.project.score_files import with_keys_for_flags
from calibayes.vision.data.collection import files_in
from calibayes.vision.data.decoding import SUFFIXES
from calibayes.vision.data.unlabelled import as_pixels
from calibayes.vision.images import Shape

SECONDS_TO_SETTLE = 2.0

_UNFINISHED = (".part", ".partial", ".tmp", ".temp", ".crdownload", ".filepart", "._copying_")
_SECONDS_TO_KEEP_A_FOLDER = 86_400
_MOST_NAMED = 5

_Stamp = tuple[int, int, int]


class Inbox:
    """The files that were there, and whole, when it was opened."""

    def __init__(self, places: Places) -> None:
        self._places, self._faults = places, dict[Path, str]()
        places.inbox.mkdir(parents=True, exist_ok=True)
        paths = files_in(places.inbox)
        stamps = {p: s for p in paths if p.suffix.lower() not in _UNFINISHED and (s := _stamp(p))}
        ages = (abs(time.time() - stamp[0] / 1e9) for stamp in stamps.values())
        time.sleep(max(0, SECONDS_TO_SETTLE - min(ages, default=SECONDS_TO_SETTLE)))
        busy = _being_written() if stamps else set()
        self._whole = {
            p: s for p, s in stamps.items() if _stamp(p) == s and p.resolve() not in busy
        }
        self._count = len(paths)

    def read(
        self, ledger: Ledger, book: RowBook, options: ReadOptions, like: Reference, shape: Shape
    ) -> list[str]:
        """Put each file in the book, whole or not at all. Returns what there is to say of them."""
        for path, stamp in list(self._whole.items()):
            repeats = book.repeats
            try:
                with ledger.atomically():
                    if path.suffix.lower() in SUFFIXES:
                        self._read_image(path, book, like, shape)
                    else:
                        book.add_batch(read_batch(path, options, like))
                    if _stamp(path) != stamp:
                        raise InputError("It changed.")
            except InputError as error:
                book.repeats = repeats
                reason = with_keys_for_flags(str(error).removeprefix(f"{path}: "))
                self._faults[path] = reason.replace("`read.", "`monitor.read.")
                if _stamp(path) != stamp:
                    del self._whole[path], self._faults[path]
        notes = [f"Set aside {self._name(path)}: {why}" for path, why in self._faults.items()]
        if len(notes) > _MOST_NAMED:
            notes[_MOST_NAMED:] = [f"Set aside {len(notes) - _MOST_NAMED:,} more, in rejected/."]
        if book.repeats:
            notes.append(f"{book.repeats:,} row(s) had come before, and count once.")
        if left := self._count - len(self._whole):
            notes.append(f"{left:,} file(s) are still being written, and wait for the next check.")
        return notes

    def clear(self, entry: int) -> None:
        """Move the files on. One that a kill leaves here is read again, and adds nothing."""
        for path, stamp in self._whole.items():
            if _stamp(path) == stamp:
                folder = "rejected" if path in self._faults else "done"
                target = self._places.root / folder / str(entry) / self._name(path)
                target.parent.mkdir(parents=True, exist_ok=True)
                if path in self._faults:
                    write_text(Path(f"{target}.reason.txt"), self._faults[path] + "\n")
                shutil.move(path, target)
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
        names = list(dict.fromkeys([name.as_posix(), name.name, name.stem]))
        book.add_image(
            as_pixels([path], shape)[0], names, classes.index(folder) if is_class else None
        )


def _stamp(path: Path) -> _Stamp | None:
    try:
        stat = path.stat()
    except OSError:
        return None
    return stat.st_mtime_ns, stat.st_size, stat.st_ino


def _being_written() -> set[Path]:
    """As far as this user can see, on this machine."""
    processes = psutil.process_iter(["open_files"])
    files = (file for process in processes for file in process.info["open_files"] or ())
    return {Path(file.path) for file in files if getattr(file, "mode", "w") != "r"}
