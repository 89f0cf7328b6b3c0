"""Rebuilding a damaged monitor from the files that can still be read.

The ledger is rebuilt beside the old one and then replaces it, so a kill only needs another try.
"""

import shutil
import sqlite3
import uuid
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeVar

from calibayes.calibrators.adapting import repairs_of, with_repairs
from calibayes.calibrators.base import Calibrator
from calibayes.calibrators.methods import load
from calibayes.data.rows import Rows
from calibayes.errors import InputError
from calibayes.monitor.check import read_again
from calibayes.monitor.ledger import Ledger, open_database, open_ledger
from calibayes.monitor.records import Entry, Model
from calibayes.monitor.session import Checkpoint, Session
from calibayes.monitor.settings import MonitorPaths
from calibayes.monitor.step import monitor as pure
from calibayes.monitor.step.state import Baseline, Memory, load_memory, save_memory

_T = TypeVar("_T")
_LOST = "This entry was lost."
_SQLITE_FILES = ("-shm", "-wal", "")

#: Returns the rows from which a baseline is measured again, if no stored state has it.
ReadReference = Callable[[Calibrator], Rows]


def is_whole(paths: MonitorPaths) -> bool:
    """Return whether every entry, model and state that the monitor may need can be read."""
    try:
        with open_ledger(paths.ledger) as ledger:
            if ledger.database.execute("PRAGMA integrity_check").fetchall() != [("ok",)]:
                return False
            for head in ledger.latest(1):
                for number in range(1, head.number):
                    ledger.entry(number)
                load_memory(paths.state(head.number))
                ledger.model(head.champion)
            for number, stored in ledger.models().items():
                if not stored.is_pruned:
                    load(paths.calibrator(number))
                if stored.was_served and not stored.is_pruned:
                    load_memory(paths.first_state(stored.model.base or number))
    except (InputError, FileNotFoundError):
        return False
    return True


def salvage_ledger(paths: MonitorPaths) -> tuple[Path, bool]:
    """Copy what is readable into a new ledger. Return its path, and whether rows may be lost."""
    scratch = paths.private / "recovering"
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir(parents=True)
    _copy_ledger(paths.ledger, old := scratch / "old.db")
    with open_database(new := scratch / "new.db") as ledger, ledger.atomically():
        query = "SELECT name FROM sqlite_schema WHERE type = 'table'"
        tables = [name for (name,) in ledger.database.execute(query)]
        with suppress(InputError), open_database(old):
            pass  # This migrates a ledger of an earlier version, if it can still be written.
        is_copied = {name: _copy_table(old, ledger.database, name) for name in tables}
        is_behind = max(_numbers(ledger, "entries"), default=0) < _last_entry(paths)
        has_lost_rows = is_behind or not is_copied["rows"]
        with suppress(OSError, ValueError):
            _restore_checkpoint(ledger, Checkpoint.path(paths).read_text())
    return new, has_lost_rows


def recover(
    monitor: Session, has_lost_rows: bool, unknown: Model, read_reference: ReadReference
) -> Entry:
    """Make a salvaged ledger and the stored files agree, and record that as a new entry.

    `unknown` stands in for the champion's record, if neither the ledger nor its copy has it.
    """
    paths, ledger = monitor.paths, monitor.ledger
    head, lost = _fill_entries(monitor, unknown.number)
    entry = head.next("recovery")
    entry.notes += [f"{lost:,} entries of the history were lost."] if lost else []
    memory = _readable(load_memory, paths.state(head.number))
    champion = _recover_champion(monitor, entry, memory, unknown)
    model = ledger.model(entry.champion)
    plain = model.base or model.number
    first = _readable(load_memory, paths.first_state(plain))
    if not memory:
        normal = first.normal if first else _measure(champion, read_reference)
        memory = _restart(monitor, entry, champion, normal)
    entry.is_held = memory.is_held
    if not first:
        save_memory(paths.first_state(plain), memory)
    if not _readable(load, paths.calibrator(plain)):
        memory.calibrator.save(paths.calibrator(plain))
    if plain not in _numbers(ledger, "models"):
        ledger.add(model.model_copy(update={"number": plain, "base": None}))
    if memory.trial and entry.challenger in _numbers(ledger, "models"):
        memory.trial.calibrator.save(paths.calibrator(entry.challenger or 0))
    else:
        memory, entry.challenger = replace(memory, trial=None), None
    _retire_unreadable_models(monitor, entry)
    if has_lost_rows:
        count = read_again(monitor, model, memory)
        entry.notes.append(f"The ledger has {count:,} rows, after reading done/ again.")
    entry.notes.insert(0, f"The champion is still {model}.")
    monitor.record(entry, memory)
    return entry


def install_ledger(paths: MonitorPaths, new: Path) -> Path:
    """Replace the ledger, and return the folder that keeps a copy of the old one."""
    kept = paths.private / "damaged" / f"{datetime.now(UTC):%Y-%m-%d-%H%M%S-%f}"
    kept.mkdir(parents=True)
    _copy_ledger(paths.ledger, kept / paths.ledger.name)
    for suffix in _SQLITE_FILES[:-1]:
        Path(f"{paths.ledger}{suffix}").unlink(missing_ok=True)
    new.replace(paths.ledger)
    shutil.rmtree(new.parent)
    return kept


def _readable(read: Callable[[Path], _T], path: Path) -> _T | None:
    try:
        return read(path)
    except (InputError, FileNotFoundError):
        return None


def _copy_ledger(source: Path, target: Path) -> None:
    for suffix in _SQLITE_FILES[1:]:
        with suppress(FileNotFoundError):
            shutil.copyfile(f"{source}{suffix}", f"{target}{suffix}")


def _copy_table(old: Path, new: sqlite3.Connection, table: str) -> bool:
    """Copy a table's rows up to the first unreadable one, and return whether there was none."""
    try:
        with closing(sqlite3.connect(old)) as source:
            source.execute("PRAGMA writable_schema = ON")  # SQLite then reads a truncated file.
            source.text_factory = lambda content: content.decode(errors="replace")
            rows = source.execute(f"SELECT * FROM {table}")
            names = [each[0] for each in rows.description]
            insert = f"REPLACE INTO {table} ({', '.join(names)}) VALUES (?{', ?' * len(names[1:])})"
            for row in rows:
                with suppress(sqlite3.IntegrityError):  # The page that was cut ends in zeros.
                    new.execute(insert, row)
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_ERROR:  # Anything but a missing table.
            raise
        return False
    except sqlite3.DatabaseError:
        return False
    return True


def _numbers(ledger: Ledger, table: str) -> set[int]:
    return {number for (number,) in ledger.database.execute(f"SELECT number FROM {table}")}


def _drop_unreadable(ledger: Ledger, table: str, read: Callable[[int], object]) -> None:
    for number in _numbers(ledger, table):
        try:
            read(number)
        except InputError:
            ledger.database.execute(f"DELETE FROM {table} WHERE number = ?", [number])


def _restore_checkpoint(ledger: Ledger, text: str) -> None:
    checkpoint = Checkpoint.model_validate_json(text)
    _drop_unreadable(ledger, "entries", ledger.entry)
    _drop_unreadable(ledger, "models", ledger.model)
    for name, value in checkpoint.facts.items():
        ledger.set_fact(name, value)
    known = _numbers(ledger, "models")
    for model in (each for each in checkpoint.models if each.number not in known):
        ledger.add(model)
    if checkpoint.head.number not in _numbers(ledger, "entries"):
        ledger.add(checkpoint.head)


def _stored_numbers(files: Iterable[Path]) -> list[int]:
    return [int(each.stem) for each in files if each.stem.isdecimal()]


def _last_entry(paths: MonitorPaths) -> int:
    """Return the last entry that the files show. Of two states, the later may be unrecorded."""
    state = min(_stored_numbers(paths.state(0).parent.glob("*.safetensors")), default=1)
    return max([state, *_stored_numbers(paths.root.glob("done/*"))])


def _is_lost(entry: Entry) -> bool:
    return entry.notes == [_LOST]


def _fill_entries(monitor: Session, champion: int) -> tuple[Entry, int]:
    """Put a placeholder where an entry is lost. Return the last entry, and their number."""
    ledger, paths = monitor.ledger, monitor.paths
    _drop_unreadable(ledger, "entries", ledger.entry)
    _drop_unreadable(ledger, "models", ledger.model)
    known = _numbers(ledger, "entries")
    last = max([*known, _last_entry(paths)])
    entry = Entry(monitor=uuid.uuid4().hex, kind="adoption", champion=champion, promoted=[champion])
    entry = ledger.entry(min(known)) if known else entry
    for number in range(1, last + 1):
        if number in known:
            entry = ledger.entry(number)
            continue
        own = {"number": number, "time": entry.time, "notes": [_LOST]}
        ledger.add(entry := entry.next("recovery").model_copy(update=own))
    if len(known) < last:  # The lost entries are not news for MLflow or Prefect.
        ledger.database.execute("UPDATE told SET begun = ?1, done = ?1 WHERE done = 0", [last])
    return entry, last - len(known)


def _recover_champion(
    monitor: Session, entry: Entry, memory: Memory | None, unknown: Model
) -> Calibrator:
    """Return the champion, once the entry names a whole stored copy of it."""
    paths, ledger = monitor.paths, monitor.ledger
    is_known = entry.champion in _numbers(ledger, "models")
    stored = _readable(load, paths.calibrator(entry.champion)) if is_known else None
    if stored and not _is_lost(monitor.head):
        return stored
    served = _readable(load, paths.champion) or (memory and memory.champion) or stored
    if not served:
        raise InputError(
            f"No copy of the champion is whole. Put one at {paths.champion}, and try again."
        )
    if stored and paths.champion.exists():
        if paths.champion.read_bytes() == paths.calibrator(entry.champion).read_bytes():
            return stored
        is_known = False  # The entry that named the present champion is lost.
    if is_known:
        served.save(paths.calibrator(entry.champion))
        return served
    like = ledger.model(entry.champion) if stored else unknown
    files = _stored_numbers(paths.calibrator(0).parent.glob("*.safetensors"))
    number = max(ledger.free_model_number(entry), max(files, default=0) + 1)
    plain = like.model_copy(update={"number": number, "about": unknown.about, "base": None})
    entry.champion = monitor.store_model(plain, with_repairs(served, None))
    entry.promoted = [*entry.promoted, number]
    if repairs_of(served) is not None:
        repaired = {"number": number + 1, "about": f"model {number}, repaired", "base": number}
        entry.champion = monitor.store_model(plain.model_copy(update=repaired), served)
    return served


def _measure(champion: Calibrator, read_reference: ReadReference) -> Baseline:
    plain = with_repairs(champion, None)
    return pure.prepare_champion(plain, read_reference(plain))[1]


def _restart(monitor: Session, entry: Entry, champion: Calibrator, normal: Baseline) -> Memory:
    """Return a state without evidence, which goes on counting the checks."""
    last = monitor.ledger.last_of("check")
    query = "SELECT max(ifnull(max(arrived), 0), ifnull(max(labelled), 0)) FROM rows"
    [(checks,)] = monitor.ledger.database.execute(query)
    lost = monitor.head.number - (last.number if last else 1) if _is_lost(monitor.head) else 0
    checks = max(checks, lost + (last.check.number if last and last.check else 0))
    memory = Memory.new(monitor.settings.policy, with_repairs(champion, None), normal)
    memory = pure.hold(replace(memory, checks=checks), champion, normal)
    entry.notes.append("The alarms' evidence was lost, so it is gathered again from new rows.")
    if memory.is_repaired and not entry.is_held:  # Without their records, its repairs would end.
        entry.is_held = True
        entry.notes.append(f"The champion is held until {monitor.paths.command('release')}.")
    return memory if entry.is_held else pure.release(memory)


def _retire_unreadable_models(monitor: Session, entry: Entry) -> None:
    """Mark the models whose files are damaged as pruned, so that no rollback takes them."""
    paths, models = monitor.paths, monitor.ledger.models()
    lost = [
        number
        for number, each in models.items()
        if not each.is_pruned
        and not (
            _readable(load, paths.calibrator(number))
            and (each.model.base or number) in models
            and (
                not each.was_served
                or _readable(load_memory, paths.first_state(each.model.base or number))
            )
        )
    ]
    lost += [number for number, each in models.items() if each.model.base in lost]
    monitor.ledger.database.executemany("UPDATE models SET pruned = 1 WHERE number = ?", zip(lost))
    entry.promoted = [number for number in entry.promoted if number in models]
    if lost:
        entry.notes.append(f"{len(set(lost)):,} earlier model(s) can no longer be rolled back to.")
