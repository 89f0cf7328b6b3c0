"""The monitor's SQLite file: its entries and models, and the tables of `RowStore`.

Every query of a check goes through an index, so that none reads the history.
"""

import sqlite3
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias, TypeVar

from calibayes.errors import InputError, TransientError
from calibayes.monitor.damage import DamagedState, has_started
from calibayes.monitor.records import Entry, Model
from calibayes.monitor.step.state import Status
from calibayes.storage.model_file import check_version

VERSION = 3

Reader: TypeAlias = Literal["mlflow", "prefect"]
_Record = TypeVar("_Record")

#: The statements that lead from each version to the next. A new ledger goes through them all.
_TO_VERSION_1 = """
CREATE TABLE entries (number INTEGER PRIMARY KEY, json TEXT NOT NULL);
CREATE TABLE models (number INTEGER PRIMARY KEY, json TEXT NOT NULL);
CREATE TABLE told (reader TEXT PRIMARY KEY, begun INTEGER NOT NULL, done INTEGER NOT NULL);
INSERT INTO told VALUES ('mlflow', 0, 0), ('prefect', 0, 0);
CREATE TABLE rows (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, arrived INTEGER NOT NULL,
    label INTEGER, labelled INTEGER, network TEXT, content BLOB NOT NULL
);
CREATE INDEX by_arrival ON rows (arrived);
CREATE INDEX by_labelling ON rows (labelled);
CREATE INDEX labelled_images ON rows (arrived) WHERE network IS NULL AND label IS NOT NULL;
CREATE TABLE names (name TEXT PRIMARY KEY, id TEXT) WITHOUT ROWID;
CREATE TABLE early_labels (id TEXT PRIMARY KEY, label INTEGER NOT NULL) WITHOUT ROWID;
"""
_TO_VERSION_2 = """
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE notified (url_hash TEXT PRIMARY KEY, done INTEGER NOT NULL, status TEXT NOT NULL);
CREATE TABLE mlflow_versions (model INTEGER PRIMARY KEY, version INTEGER NOT NULL);
ALTER TABLE models ADD COLUMN served INTEGER NOT NULL DEFAULT 0;
ALTER TABLE models ADD COLUMN pruned INTEGER NOT NULL DEFAULT 0;
ALTER TABLE models ADD COLUMN entry INTEGER;
UPDATE models SET entry = number;
UPDATE models SET served = 1 WHERE number IN (SELECT json_extract(json, '$.champion') FROM entries);
UPDATE models SET json = json_set(json, '$.base', (
    SELECT json_extract(json, '$.promoted[#-1]') FROM entries WHERE entries.number = models.number
)) WHERE json_extract(json, '$.about') LIKE 'model % with the priors of check %';
"""
# `arrived` is the check that got a row, and `received` the one that got its label or correction.
# `rows.labelled` is the check that passed the label to the step, and NULL while the label matures.
_TO_VERSION_3 = """
CREATE INDEX maturing ON rows (arrived) WHERE label IS NOT NULL AND labelled IS NULL;
CREATE TABLE corrections (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL, old INTEGER NOT NULL, new INTEGER NOT NULL,
    arrived INTEGER, received INTEGER NOT NULL
);
CREATE INDEX corrections_by_id ON corrections (id);
CREATE INDEX corrections_by_receipt ON corrections (received);
CREATE TABLE label_delays (
    arrived INTEGER, received INTEGER, PRIMARY KEY (arrived, received)
) WITHOUT ROWID;
INSERT INTO label_delays SELECT DISTINCT arrived, labelled FROM rows WHERE labelled > arrived;
CREATE TABLE label_files (hash TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE reused_ids (id TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE unterminated_rows (id TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE deferred_rows (
    id TEXT PRIMARY KEY, previous_id TEXT NOT NULL, received INTEGER NOT NULL,
    network TEXT NOT NULL, content BLOB, label INTEGER NOT NULL
);
"""
_MIGRATIONS = _TO_VERSION_1, _TO_VERSION_2, _TO_VERSION_3

_PASSING_FAULTS = sqlite3.SQLITE_BUSY, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR
_DAMAGE = sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR


class StoredModel(NamedTuple):
    model: Model
    entry: int  # that made it
    was_served: bool
    is_pruned: bool


class Ledger:
    def __init__(self, database: sqlite3.Connection, path: Path) -> None:
        self.database, self._path = database, path

    @contextmanager
    def atomically(self) -> Iterator[None]:
        """All of the block's changes, or none. Blocks may be nested."""
        self.database.execute("SAVEPOINT block")
        try:
            yield
        except BaseException:
            if self.database.in_transaction:  # SQLite ends it by itself when the disk is full
                self.database.execute("ROLLBACK TO block")
                self.database.execute("RELEASE block")
            raise
        self.database.execute("RELEASE block")

    def add(self, record: Entry | Model) -> None:
        """A model is added before the entry that makes it."""
        execute, values = self.database.execute, (record.number, record.model_dump_json())
        if isinstance(record, Model):
            entry = "(SELECT ifnull(max(number), 0) + 1 FROM entries)"
            execute(f"INSERT INTO models (number, json, entry) VALUES (?, ?, {entry})", values)
            return
        execute("INSERT INTO entries VALUES (?, ?)", values)
        served = record.champion, record.promoted[-1]
        execute("UPDATE models SET served = 1 WHERE number IN (?, ?)", served)

    def latest(self, count: int) -> list[Entry]:
        """Return the last `count` entries, oldest first."""
        query = "SELECT number FROM entries ORDER BY number DESC LIMIT ?"
        return [self.entry(number) for (number,) in self.database.execute(query, [count])][::-1]

    def entry(self, number: int) -> Entry:
        return self._read("entries", f"entry {number}", number, Entry.from_json)

    def model(self, number: int) -> Model:
        return self._read("models", f"model {number}", number, Model.model_validate_json)

    def _read(self, table: str, name: str, number: int, parse: Callable[[str], _Record]) -> _Record:
        query = f"SELECT CAST(json AS BLOB) FROM {table} WHERE number = ?"
        try:
            [(content,)] = self.database.execute(query, [number])
            return parse(content.decode())
        except ValueError:
            cause = f"{name} in {self._path} is missing or cut short"
            raise DamagedState.of(self._path.parent.parent, cause) from None

    def last_check_before(self, time: datetime) -> int:
        """Return the number of the last check before that time, or 0, by bisection."""
        numbers = range(1, self.latest(1)[0].number + 1)
        return self._checks_until(bisect_left(numbers, time, key=lambda x: self.entry(x).time))

    def time_of_check(self, check: int) -> datetime:
        """Return when a check ran, by bisection. A check that is not recorded yet gets the last."""
        numbers = range(1, self.latest(1)[0].number)
        return self.entry(1 + bisect_left(numbers, check, key=self._checks_until)).time

    def _checks_until(self, entry: int) -> int:
        checks = (self.entry(number).check for number in range(entry, 0, -1))
        return next((each.number for each in checks if each), 0)

    def free_model_number(self, entry: Entry) -> int:
        """One check can make two models: a challenger, and a repair of the champion."""
        [(last,)] = self.database.execute("SELECT ifnull(max(number), 0) FROM models")
        return max(entry.number, int(last) + 1)

    def models(self) -> dict[int, StoredModel]:
        """All that there ever were, oldest first."""
        query = "SELECT number, entry, served, pruned FROM models ORDER BY number"
        return {
            number: StoredModel(self.model(number), entry, bool(served), bool(pruned))
            for number, entry, served, pruned in self.database.execute(query)
        }

    def last_of(self, *kinds: str) -> Entry | None:
        for (number,) in self.database.execute("SELECT number FROM entries ORDER BY number DESC"):
            if (entry := self.entry(number)).kind in kinds:
                return entry
        return None

    def status(self) -> Status:
        """The last check's. It outlasts a rollback, but says nothing of a model adopted since."""
        last = self.last_of("check", "adoption")
        return last.check.status if last and last.check else "too little data"

    def fact(self, name: str) -> str | None:
        found = self.database.execute("SELECT value FROM facts WHERE name = ?", [name]).fetchone()
        return str(found[0]) if found else None

    def set_fact(self, name: str, value: str) -> None:
        self.database.execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", [name, value])

    def mlflow_versions(self) -> dict[int, int]:
        """The number that MLflow's registry gave each model that it holds."""
        return dict(self.database.execute("SELECT model, version FROM mlflow_versions"))

    def set_mlflow_versions(self, versions: Mapping[int, int]) -> None:
        with self.atomically():
            self.database.execute("DELETE FROM mlflow_versions")
            self.database.executemany("INSERT INTO mlflow_versions VALUES (?, ?)", versions.items())

    def last_told(self, reader: Reader) -> int:
        [(done,)] = self.database.execute("SELECT done FROM told WHERE reader = ?", [reader])
        return int(done)

    def unreported(self, reader: Reader) -> Iterator[tuple[Entry, bool]]:
        """The entries that it lacks, and whether telling each was begun before.

        An entry counts as told once the next one is asked for.
        """
        execute = self.database.execute
        [(begun, done)] = execute("SELECT begun, done FROM told WHERE reader = ?", [reader])
        for number in range(done + 1, self.latest(1)[0].number + 1):
            execute("UPDATE told SET begun = ? WHERE reader = ?", [number, reader])
            yield self.entry(number), number <= begun
            execute("UPDATE told SET done = ? WHERE reader = ?", [number, reader])


@contextmanager
def open_ledger(path: Path) -> Iterator[Ledger]:
    """Open a monitor's ledger, or create one. Raise DamagedState if its entries are lost."""
    root = path.parent.parent
    is_new = not path.exists() or not path.stat().st_size
    if is_new and has_started(root):
        raise DamagedState.of(root, f"{path} is {'empty' if path.exists() else 'missing'}")
    with open_database(path) as ledger:
        # The second look is for a monitor that another process has started in the meantime.
        if not ledger.latest(1) and has_started(root) and not ledger.latest(1):
            raise DamagedState.of(root, f"{path} has no entries")
        yield ledger


@contextmanager
def open_database(path: Path) -> Iterator[Ledger]:
    """Open or create a ledger's file at the present version, whatever lies beside it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as database:
            if _version(database, path) < VERSION:
                _migrate(database, path)
            yield Ledger(database, path)
    except sqlite3.DatabaseError as error:
        code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
        if code in _DAMAGE:
            raise DamagedState.of(path.parent.parent, f"{path} cannot be read ({error})") from None
        kind = TransientError if code in _PASSING_FAULTS else InputError
        raise kind(f"{path} cannot be used: {error}.") from None


def _version(database: sqlite3.Connection, path: Path) -> int:
    [(version,)] = database.execute("PRAGMA user_version")
    if version:
        check_version(path, version, VERSION)
    return int(version)


def _migrate(database: sqlite3.Connection, path: Path) -> None:
    """In one transaction. Another process may have done it while this one waited for the lock."""
    database.execute("PRAGMA journal_mode = WAL")  # so that reading waits for no check
    database.execute("BEGIN IMMEDIATE")
    for statement in "".join(_MIGRATIONS[_version(database, path) :]).split(";"):
        database.execute(statement)
    database.execute(f"PRAGMA user_version = {VERSION}")
    database.execute("COMMIT")
