"""The monitor's SQLite file: its entries and models, and the tables of `RowBook`.

Every query goes through an index, so that none reads the history.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Literal, TypeAlias

from calibayes.errors import explaining
from calibayes.monitoring.records import Entry, Model
from calibayes.storage.model_file import check_version

VERSION = 1

Reader: TypeAlias = Literal["mlflow", "prefect"]

_SCHEMA = f"""
BEGIN;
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
PRAGMA user_version = {VERSION};
COMMIT;
"""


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
        table = "entries" if isinstance(record, Entry) else "models"
        values = record.number, record.model_dump_json()
        self.database.execute(f"INSERT INTO {table} VALUES (?, ?)", values)

    def latest(self, count: int) -> list[Entry]:
        """Oldest first."""
        query = "SELECT json FROM entries ORDER BY number DESC LIMIT ?"
        found = self.database.execute(query, [count])
        return [Entry.model_validate_json(text) for (text,) in found][::-1]

    def entry(self, number: int) -> Entry:
        [(text,)] = self.database.execute("SELECT json FROM entries WHERE number = ?", [number])
        return Entry.model_validate_json(text)

    def model(self, number: int) -> Model:
        [(text,)] = self.database.execute("SELECT json FROM models WHERE number = ?", [number])
        return Model.model_validate_json(text)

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
        [(version,)] = database.execute("PRAGMA user_version")
        if version == 0:
            database.execute("PRAGMA journal_mode = WAL")  # so that reading waits for no check
            database.executescript(_SCHEMA)
        else:
            check_version(path, version, VERSION)
        yield Ledger(database)
