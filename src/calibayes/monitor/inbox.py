"""The folder that batches are dropped into: which files are whole, reading them, moving them on."""

import csv
import json
import os
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from io import StringIO
from pathlib import Path

import psutil

from calibayes.data.rows import Reference
from calibayes.errors import InputError
from calibayes.execution.progress import log
from calibayes.io.agreement import ReferenceColumns
from calibayes.io.faults import Message, ReadFault, Setting, format_message
from calibayes.io.options import ReadOptions
from calibayes.io.usable_rows import RejectedRow, UsableRows
from calibayes.monitor.ledger import Ledger
from calibayes.monitor.records import Entry
from calibayes.monitor.rows import NoScores, RowStore
from calibayes.monitor.settings import MonitorPaths
from calibayes.storage.atomic import write_text
from calibayes.storage.hashing import content_hash
from calibayes.storage.spreadsheets import escape_formula
from calibayes.vision.data.decoding import SUFFIXES
from calibayes.vision.data.unlabelled import as_pixels
from calibayes.vision.images import Shape

SECONDS_TO_SETTLE = 2.0

_UNFINISHED = (".part", ".partial", ".tmp", ".temp", ".crdownload", ".filepart", "._copying_")
_NO_BATCHES = (".", "__MACOSX", "_temporary")  # Spark writes its parts in the last
_MARKS_OF_WRITERS = ("_SUCCESS", "_metadata", "_common_metadata", "_committed_", "_started_")
_SECONDS_TO_KEEP_A_FOLDER = 86_400
_UNMOVED = "unmoved files"  # the ledger's fact that names the files read but not yet moved
MAX_NAMED_FILES = 5
MAX_NAME_BYTES = 235  # This leaves room for the suffix of a report.

_Stamp = tuple[int, int, int, int]


@dataclass(frozen=True)
class BatchReader:
    """What a dropped file must agree with."""

    options: ReadOptions
    like: Reference
    shape: Shape
    expected: ReferenceColumns

    def read(self, path: Path, name: Path, store: RowStore) -> list[RejectedRow]:
        """Store a file's good rows, and return its bad ones. `name` is its path in the inbox."""
        if not path.is_file():
            raise InputError("It is no file. Links to folders are not followed.")
        if path.suffix.lower() in SUFFIXES:
            self._read_image(path, name, store)
        elif not _is_marker(path):
            rows = UsableRows(path, self.options, self.like, self.expected)
            rows.reject(store.add_batch(rows.batch, content_hash(path)))
            return rows.rejected
        return []

    def _read_image(self, path: Path, name: Path, store: RowStore) -> None:
        if not self.shape:
            raise InputError("It is an image, and this data set has scores but no network.")
        folder, classes = name.parent.name, list(map(str, self.like.classes))
        # inbox/7/ is more likely the seventh batch than the class 7.
        is_class = folder in classes and (len(name.parts) > 2 or not folder.isdigit())
        names = list(dict.fromkeys(map(_as_text, [name.name, name.stem, name.as_posix()])))
        label = classes.index(folder) if is_class else None
        store.add_image(as_pixels([path], self.shape)[0], names, label)


class Inbox:
    """The files that were there, and whole, when it was opened."""

    def __init__(self, paths: MonitorPaths, spell: Callable[[Setting], str] = str) -> None:
        """`spell` names a setting in a file's reason, as a flag or as a key."""
        self._paths, self._spell = paths, spell
        self._folders = dict[Path, str]()  # where each file that has been read goes
        self._ledger: Ledger | None = None
        paths.inbox.mkdir(parents=True, exist_ok=True)
        files = list(files_in(paths.inbox))
        stamps = {p: s for p in files if p.suffix.lower() not in _UNFINISHED and (s := _stamp(p))}
        ages = (abs(time.time() - stamp[0] / 1e9) for stamp in stamps.values())
        time.sleep(max(0, SECONDS_TO_SETTLE - min(ages, default=SECONDS_TO_SETTLE)))
        busy = _being_written() if stamps else set()
        whole = [p for p, s in stamps.items() if _stamp(p) == s and os.path.realpath(p) not in busy]
        # The oldest file comes first, so that a later label corrects an earlier one.
        self._whole = {path: stamps[path] for path in sorted(whole, key=lambda x: stamps[x][0])}
        self._count = len(files)

    def read(self, ledger: Ledger, store: RowStore, reader: BatchReader, entry: Entry) -> int:
        """Put the files' rows in the store, and note what was rejected. Return the files' number.

        A file that an earlier check read, but did not move, is only moved.
        """
        self._ledger, unmoved = ledger, json.loads(ledger.fact(_UNMOVED) or "{}")
        for path, stamp in self._whole.items():
            if (known := unmoved.get(str(self._name(path)))) and tuple(known[0]) == stamp:
                self._folders[path] = known[1]
        queue = [path for path in self._whole if path not in self._folders]
        count, notes = len(queue), []
        for place, path in enumerate(queue):
            oddities = store.oddities.copy()
            try:
                with ledger.atomically():
                    rejected = reader.read(path, self._name(path), store)
                    if _stamp(path) != self._whole[path]:
                        raise InputError("It changed.")
            except (ValueError, OSError) as error:  # No fault of one file may block the others.
                store.oddities.clear()
                store.oddities.update(oddities)
                if _stamp(path) != self._whole[path]:
                    del self._whole[path]
                elif isinstance(error, NoScores) and place < count:
                    queue.append(path)
                else:
                    notes.append(self._reject_file(path, error, entry))
                continue
            self._folders[path] = f"done/{entry.number}"
            notes += [self._reject_rows(path, rejected, entry)] if rejected else []
        for note in notes[:MAX_NAMED_FILES]:
            entry.add_local_note(note)
        if more := len(notes[MAX_NAMED_FILES:]):
            entry.add_local_note(f"Rejected all or part of {more:,} more file(s).")
        if left := self._count - len(self._whole):
            entry.notes.append(
                f"{left:,} file(s) are still being written, and wait for the next check."
            )
        self._note_unmoved()
        return sum(path in self._whole and not _is_marker(path) for path in queue[:count])

    def clear(self, entry: int) -> None:
        """Move the files out of the inbox, once the check `entry` is recorded."""
        for path, folder in list(self._folders.items()):
            target = self._paths.root / folder / self._name(path)
            try:
                if _stamp(path) == self._whole[path]:
                    target.parent.mkdir(parents=True, exist_ok=True)
                    shutil.move(path, target)
                del self._folders[path]
            except OSError as error:
                log.warning(
                    f"Warning: a file of entry {entry} stays in the inbox: {_as_text(error)}"
                )
        self._note_unmoved()
        for name, _, _ in list(os.walk(self._paths.inbox, topdown=False))[:-1]:
            with suppress(OSError):  # it is not empty
                if time.time() - Path(name).stat().st_mtime > _SECONDS_TO_KEEP_A_FOLDER:
                    Path(name).rmdir()

    def _note_unmoved(self) -> None:
        unmoved = {str(self._name(x)): [self._whole[x], to] for x, to in self._folders.items()}
        if self._ledger:
            self._ledger.set_fact(_UNMOVED, json.dumps(unmoved))

    def _reject_file(self, path: Path, error: Exception, entry: Entry) -> str:
        parts = error.args if isinstance(error, ReadFault) else (str(error),)
        reason = self._as_sentence(parts).removeprefix(_as_text(f"{path}: "))
        self._folders[path] = f"rejected/{entry.number}"
        self._write_report(path, entry, "reason.txt", reason + "\n")
        entry.set_aside += 1
        return f"Rejected {_as_text(self._name(path))}: {reason}"

    def _reject_rows(self, path: Path, rows: Sequence[RejectedRow], entry: Entry) -> str:
        columns = list(dict.fromkeys(name for row in rows for name in row.cells))
        reasons = [self._as_sentence(row.reason) for row in rows]
        lines = [[*columns, "rejection_reason"]]
        for row, reason in zip(rows, reasons, strict=True):
            values = (row.cells.get(name) for name in columns)
            lines.append([*("" if each is None else _as_text(each) for each in values), reason])
        csv.writer(text := StringIO()).writerows(map(escape_formula, each) for each in lines)
        self._write_report(path, entry, "rows.csv", text.getvalue())
        entry.rejected_rows += len(rows)
        name = _as_text(self._name(path))
        return f"Rejected {len(rows):,} row(s) of {name}. The first: {reasons[0]}"

    def _write_report(self, path: Path, entry: Entry, suffix: str, text: str) -> None:
        """Write it before the check is recorded, so that a kill cannot lose it."""
        name = os.fsdecode(os.fsencode(path.name)[:MAX_NAME_BYTES])
        folder = self._paths.root / "rejected" / str(entry.number) / self._name(path).parent
        write_text(folder / f"{name}.{suffix}", text)

    def _as_sentence(self, message: Message) -> str:
        return _as_text(format_message(message, self._spell))

    def _name(self, path: Path) -> Path:
        return path.relative_to(self._paths.inbox)


def files_in(folder: Path) -> Iterator[Path]:
    """Yield the files, and links to folders. Those are not entered, or their files would move."""
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith(_NO_BATCHES))
        links = [name for name in folders if Path(parent, name).is_symlink()]
        yield from (Path(parent, name) for name in sorted(files + links) if name[0] != ".")


def _is_marker(path: Path) -> bool:
    return not path.suffix and path.name.startswith(_MARKS_OF_WRITERS)


def _as_text(name: object) -> str:
    """A file's name may be any bytes."""
    return str(name).encode(errors="backslashreplace").decode()


def _stamp(path: Path) -> _Stamp | None:
    try:
        stat = path.stat() if path.is_file() else path.lstat()
    except OSError:
        return None
    return stat.st_mtime_ns, stat.st_size, stat.st_ino, stat.st_ctime_ns


def _being_written() -> set[str]:
    """As far as this user can see, on this machine."""
    processes = psutil.process_iter(["open_files"])
    files = (file for process in processes for file in process.info["open_files"] or ())
    return {file.path for file in files if getattr(file, "mode", "w") != "r"}
