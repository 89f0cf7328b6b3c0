"""Copying the readable parts of a monitor's damaged SQLite ledger into a new ledger."""

import shutil
import sqlite3
import uuid
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path

from calibayes.errors import InputError
from calibayes.monitor.ledger import Ledger, open_database
from calibayes.monitor.records import Entry, ModelRecord
from calibayes.monitor.session import Checkpoint
from calibayes.monitor.settings import MonitorPaths

LOST = "This entry was lost."


def salvage_ledger(paths: MonitorPaths, new: Ledger, old: Path) -> bool:
    """Fill a new ledger from a copy of the damaged one, and return whether rows may be missing.

    The last entry, its models and the settings are restored from the monitor's checkpoint.
    """
    with suppress(InputError), open_database(old):
        pass  # Opening converts a ledger of an earlier version, if it can still be written.
    tables = new.execute("SELECT name FROM sqlite_schema WHERE type = 'table'").fetchall()
    is_complete = {name: _copy_table(old, new, name) for (name,) in tables}
    is_behind = max(stored_numbers(new, "entries"), default=0) < _last_entry_in_files(paths)
    new.execute("DELETE FROM facts WHERE NOT json_valid(value)")
    for table, read in (("entries", new.entry), ("models", new.model)):
        for number in stored_numbers(new, table):
            try:
                read(number)
            except InputError:
                new.execute(f"DELETE FROM {table} WHERE number = ?", [number])
    with suppress(OSError, ValueError):
        checkpoint = Checkpoint.model_validate_json(paths.checkpoint.read_text())
        for fact in checkpoint.facts.items():
            new.execute("INSERT OR IGNORE INTO facts VALUES (?, ?)", fact)
        records: list[Entry | ModelRecord] = [*checkpoint.models, checkpoint.head]
        for record in records:
            with suppress(sqlite3.IntegrityError):  # The ledger still has this record.
                new.add(record)
    return is_behind or not (is_complete["rows"] and is_complete["origins"])


def fill_lost_entries(paths: MonitorPaths, ledger: Ledger, champion: int) -> int:
    """Add a placeholder for each lost entry of a monitor's history, and return their count."""
    known = stored_numbers(ledger, "entries")
    last = max([*known, _last_entry_in_files(paths)])
    entry = Entry(monitor=uuid.uuid4().hex, kind="adoption", champion=champion, promoted=[champion])
    entry = ledger.entry(min(known)) if known else entry
    for number in range(1, last + 1):
        if number not in known:
            own = {"number": number, "time": entry.time, "notes": [LOST]}
            ledger.add(entry.next("recovery").model_copy(update=own))
        entry = ledger.entry(number)
    for name in ("delivered to mlflow", "delivered to prefect"):
        ledger.set_fact(name, ledger.fact(name, [last, last]))  # Do not send the history again.
    return last - len(known)


def copy_ledger(source: Path, target: Path) -> None:
    """Copy a ledger's file together with SQLite's write-ahead log, as far as they exist."""
    target.parent.mkdir(parents=True, exist_ok=True)
    for suffix in ("-wal", ""):
        with suppress(FileNotFoundError):
            shutil.copyfile(f"{source}{suffix}", f"{target}{suffix}")


def stored_numbers(ledger: Ledger, table: str) -> set[int]:
    """Return the ids in the monitor database's table of history entries or of models."""
    return {number for (number,) in ledger.execute(f"SELECT number FROM {table}")}


def file_numbers(files: Iterable[Path]) -> list[int]:
    """Return the numbers of the files and folders whose name is a number, such as 7.safetensors."""
    return [int(each.stem) for each in files if each.stem.isdecimal()]


def _last_entry_in_files(paths: MonitorPaths) -> int:
    """Return the number of a monitor's last history entry, as inferred from its file names.

    If there are two state files, the later one may belong to an entry that was never recorded.
    """
    state = min(file_numbers(paths.private.glob("states/*.safetensors")), default=1)
    return max([state, *file_numbers(paths.root.glob("done/*"))])


def _copy_table(old: Path, new: Ledger, table: str) -> bool:
    """Copy a table's rows up to the first unreadable row, and return whether all were copied."""
    try:
        with closing(sqlite3.connect(old)) as source:
            source.execute("PRAGMA writable_schema = ON")  # SQLite then reads a truncated file.
            source.text_factory = lambda content: content.decode(errors="replace")
            rows = source.execute(f"SELECT * FROM {table}")
            names = [each[0] for each in rows.description]
            insert = f"REPLACE INTO {table} ({', '.join(names)}) VALUES (?{', ?' * len(names[1:])})"
            for row in rows:
                with suppress(sqlite3.IntegrityError):  # A truncated page ends in zeros.
                    new.execute(insert, row)
    except sqlite3.DatabaseError as error:
        is_missing = getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_ERROR
        if isinstance(error, sqlite3.OperationalError) and not is_missing:
            raise  # A full disk, for example, is no damage, and must not cost any rows.
        return False
    return True
