"""The inbox: the folder in which batches arrive. This module reads its files and moves them out."""

import csv
import os
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from io import StringIO
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
from numpy.typing import NDArray

from calibayes.data.rows import Reference
from calibayes.errors import InputError
from calibayes.execution.progress import log
from calibayes.io.faults import Setting, format_message
from calibayes.io.options import ReadOptions
from calibayes.io.plan import Plan
from calibayes.io.usable_rows import RejectedRow, UsableRows
from calibayes.monitor.ledger import Ledger
from calibayes.monitor.records import Entry
from calibayes.monitor.rows import NoScores, RowStore
from calibayes.monitor.settings import MonitorPaths
from calibayes.storage.atomic import write_text
from calibayes.storage.hashing import content_hash
from calibayes.storage.spreadsheets import escape_formula

SECONDS_TO_SETTLE = 2.0  # A file is read only after it has been unchanged for this long.

_UNFINISHED = (".part", ".partial", ".tmp", ".temp", ".crdownload", ".filepart", "._copying_")
_IGNORED_FOLDERS = (".", "__MACOSX", "_temporary")  # Spark writes unfinished files to _temporary.
_MARKER_FILES = ("_SUCCESS", "_metadata", "_common_metadata", "_committed_", "_started_")
_SECONDS_TO_KEEP_A_FOLDER = 86_400
_UNMOVED = "unmoved files"  # This fact in the ledger lists the files that were read but not moved.
_MAX_NAMED_FILES = 5
_MAX_NAME_BYTES = 235  # A file name of this length leaves room for the suffix of a report.


class BatchReader(NamedTuple):
    """The read options and the expected columns for the batch files in a monitor's inbox."""

    options: ReadOptions
    like: Reference
    expected: Plan
    #: This function returns the pixels of an image file, or None for any other file.
    read_image: Callable[[Path], NDArray[np.uint8] | None] = lambda _: None
    by: Sequence[str] = ()  # The columns of the watched segments.

    def read(self, path: Path, name: Path, store: RowStore) -> list[RejectedRow]:
        """Store a file's good rows, and return its bad rows. `name` is its path in the inbox."""
        if not path.is_file():
            raise InputError("This is not a regular file. Links to folders are not followed.")
        if (pixels := self.read_image(path)) is not None:
            folder, classes = name.parent.name, list(map(str, self.like.classes))
            # A folder such as inbox/7/ is more likely the seventh batch than the class 7.
            is_class = folder in classes and (len(name.parts) > 2 or not folder.isdigit())
            names = list(dict.fromkeys(map(_as_text, [name.name, name.stem, name.as_posix()])))
            store.add_image(pixels, names, classes.index(folder) if is_class else None)
        elif not _is_marker(path):
            rows = UsableRows(path, self.options, self.like, self.expected, self.by)
            rows.reject(store.add_batch(rows.batch, content_hash(path)))
            return rows.rejected
        return []


class Inbox:
    """The files in the inbox that were completely written when this object was created.

    `name_setting` spells a setting as a flag or as a params key, in the reason for a rejection.
    """

    def __init__(
        self, paths: MonitorPaths, ledger: Ledger, name_setting: Callable[[Setting], str] = str
    ) -> None:
        self._root, self._inbox = paths.root, paths.inbox
        self._ledger, self._name_setting = ledger, name_setting
        paths.inbox.mkdir(parents=True, exist_ok=True)
        files = list(files_in(paths.inbox))
        self._stamps, self._count = _completely_written(files), len(files)
        self._targets = dict[Path, str]()  # The folder to which each file that was read will move.
        unmoved = ledger.fact(_UNMOVED, {})
        for path, stamp in self._stamps.items():
            if (known := unmoved.get(str(self._name(path)))) and known[0] == stamp:
                self._targets[path] = known[1]

    def read(self, store: RowStore, reader: BatchReader, entry: Entry) -> int:
        """Store the rows of all inbox files, note any rejections, and return the file count.

        A file that an earlier check read but did not move is not read again.
        """
        queue = [path for path in self._stamps if path not in self._targets]
        count, notes = len(queue), []
        for place, path in enumerate(queue):
            counts = store.counts.copy()
            try:
                with self._ledger.atomically():
                    rejected = reader.read(path, self._name(path), store)
                    if _stamp(path) != self._stamps[path]:
                        raise InputError("The file changed while it was being read.")
            except (ValueError, OSError) as error:  # A bad file must not block the other files.
                store.counts.clear()
                store.counts.update(counts)
                if _stamp(path) != self._stamps[path]:
                    del self._stamps[path]
                elif isinstance(error, NoScores) and place < count:
                    queue.append(path)
                else:
                    notes.append(self._reject_file(path, error, entry))
                continue
            self._targets[path] = f"done/{entry.number}"
            notes += [self._reject_rows(path, rejected, entry)] if rejected else []
        entry.notes += map(_as_text, notes[:_MAX_NAMED_FILES])
        if more := len(notes[_MAX_NAMED_FILES:]):
            entry.notes.append(f"Rejected all or part of {more:,} more file(s).")
        if left := self._count - len(self._stamps):
            entry.add_note(f"{left:,} file(s) are still being written, and will be read later.")
        self._store_unmoved()
        return sum(path in self._stamps and not _is_marker(path) for path in queue[:count])

    def clear(self) -> None:
        """Move the inbox files that a recorded monitor check has read to done/ or rejected/."""
        for path, folder in list(self._targets.items()):
            target = self._root / folder / self._name(path)
            try:
                if _stamp(path) == self._stamps[path]:
                    target.parent.mkdir(parents=True, exist_ok=True)
                    shutil.move(path, target)
                del self._targets[path]
            except OSError as error:
                log.warning(f"Warning: a file cannot be moved out of the inbox: {_as_text(error)}")
        self._store_unmoved()
        for name, _, _ in list(os.walk(self._inbox, topdown=False))[:-1]:
            with suppress(OSError):  # A folder that is not empty cannot be removed, and remains.
                if time.time() - Path(name).stat().st_mtime > _SECONDS_TO_KEEP_A_FOLDER:
                    Path(name).rmdir()

    def _store_unmoved(self) -> None:
        unmoved = {str(self._name(x)): [self._stamps[x], to] for x, to in self._targets.items()}
        self._ledger.set_fact(_UNMOVED, unmoved)

    def _reject_file(self, path: Path, error: Exception, entry: Entry) -> str:
        reason = _as_text(format_message(error, self._name_setting))
        reason = reason.removeprefix(_as_text(f"{path}: "))
        self._targets[path] = f"rejected/{entry.number}"
        self._write_report(path, entry, "reason.txt", reason + "\n")
        entry.rejected_files += 1
        return f"Rejected {self._name(path)}: {reason}"

    def _reject_rows(self, path: Path, rows: Sequence[RejectedRow], entry: Entry) -> str:
        columns = list(dict.fromkeys(name for row in rows for name in row.cells))
        lines = [[*columns, "rejection_reason"]]
        for row in rows:
            cells = ("" if (cell := row.cells.get(x)) is None else str(cell) for x in columns)
            lines.append([*cells, format_message(row.reason, self._name_setting)])
        csv.writer(text := StringIO()).writerows(map(escape_formula, each) for each in lines)
        self._write_report(path, entry, "rows.csv", text.getvalue())
        entry.rejected_rows += len(rows)
        return f"Rejected {len(rows):,} row(s) of {self._name(path)}. The first: {lines[1][-1]}"

    def _write_report(self, path: Path, entry: Entry, suffix: str, text: str) -> None:
        """Write a report under rejected/ that says why a file or some rows were rejected.

        The report is written before the check is recorded, so a killed process loses no reason.
        """
        name = os.fsdecode(os.fsencode(path.name)[:_MAX_NAME_BYTES])
        folder = self._root / "rejected" / str(entry.number) / self._name(path).parent
        write_text(folder / f"{name}.{suffix}", _as_text(text))

    def _name(self, path: Path) -> Path:
        return path.relative_to(self._inbox)


def files_in(folder: Path) -> Iterator[Path]:
    """Yield the visible files under a folder. A link to a folder is yielded and not followed."""
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith(_IGNORED_FOLDERS))
        links = [name for name in folders if Path(parent, name).is_symlink()]
        yield from (Path(parent, name) for name in sorted(files + links) if name[0] != ".")


def _completely_written(files: Sequence[Path]) -> dict[Path, list[int]]:
    """Return the size and times of each file that has stopped changing and has no open writer.

    The oldest file comes first, so that a later label corrects an earlier one. Only the open files
    that this user can see on this machine are known.
    """
    stamps = {
        x: stamp for x in files if x.suffix.lower() not in _UNFINISHED and (stamp := _stamp(x))
    }
    ages = (abs(time.time() - stamp[0] / 1e9) for stamp in stamps.values())
    time.sleep(max(0, SECONDS_TO_SETTLE - min(ages, default=SECONDS_TO_SETTLE)))
    processes = psutil.process_iter(["open_files"]) if stamps else ()
    opened = (file for process in processes for file in process.info["open_files"] or ())
    busy = {file.path for file in opened if getattr(file, "mode", "w") != "r"}
    complete = [x for x in stamps if _stamp(x) == stamps[x] and os.path.realpath(x) not in busy]
    return {path: stamps[path] for path in sorted(complete, key=lambda x: stamps[x][0])}


def _stamp(path: Path) -> list[int]:
    """Return numbers that change whenever a file changes, or an empty list if the file is gone."""
    try:
        stat = path.stat() if path.is_file() else path.lstat()
    except OSError:
        return []
    return [stat.st_mtime_ns, stat.st_size, stat.st_ino, stat.st_ctime_ns]


def _is_marker(path: Path) -> bool:
    return not path.suffix and path.name.startswith(_MARKER_FILES)


def _as_text(value: object) -> str:
    """Convert a value to valid Unicode text. A file name may contain bytes that are not UTF-8."""
    return str(value).encode(errors="backslashreplace").decode()
