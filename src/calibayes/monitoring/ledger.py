"""The monitor's SQLite file: its entries and models, and the tables of `RowStore`.

Every query of a check goes through an index, so that none reads the history.
"""

import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from calibayes.errors import explaining
from calibayes.monitoring.records import Entry, Model
from calibayes.shift.state import Status
from calibayes.storage.model_file import check_version

VERSION = 2

Reader: TypeAlias = Literal["mlflow", "prefect"]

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
_MIGRATIONS = _TO_VERSION_1, _TO_VERSION_2


class StoredModel(NamedTuple):
    model: Model
    entry: int  # that made it
    was_served: bool
    is_pruned: bool


class Ledger:
    def __init__(self, database: sqlite3.Connection) -> None:
        self.database = database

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
        """Oldest first."""
        query = "SELECT json FROM entries ORDER BY number DESC LIMIT ?"
        found = self.database.execute(query, [count])
        return [Entry.from_json(text) for (text,) in found][::-1]

    def entry(self, number: int) -> Entry:
        [(text,)] = self.database.execute("SELECT json FROM entries WHERE number = ?", [number])
        return Entry.from_json(text)

    def model(self, number: int) -> Model:
        [(text,)] = self.database.execute("SELECT json FROM models WHERE number = ?", [number])
        return Model.model_validate_json(text)

    def free_model_number(self, entry: Entry) -> int:
        """One check can make two models: a challenger, and a repair of the champion."""
        [(last,)] = self.database.execute("SELECT ifnull(max(number), 0) FROM models")
        return max(entry.number, int(last) + 1)

    def models(self) -> dict[int, StoredModel]:
        """All that there ever were, oldest first."""
        query = "SELECT number, json, entry, served, pruned FROM models ORDER BY number"
        return {
            number: StoredModel(Model.model_validate_json(text), entry, bool(served), bool(pruned))
            for number, text, entry, served, pruned in self.database.execute(query)
        }

    def last_of(self, *kinds: str) -> Entry | None:
        for (text,) in self.database.execute("SELECT json FROM entries ORDER BY number DESC"):
            if (entry := Entry.from_json(text)).kind in kinds:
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
    path.parent.mkdir(parents=True, exist_ok=True)
    unusable = explaining(f"{path} cannot be used", sqlite3.DatabaseError)
    with unusable, closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as database:
        if _version(database, path) < VERSION:
            _migrate(database, path)
        yield Ledger(database)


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
