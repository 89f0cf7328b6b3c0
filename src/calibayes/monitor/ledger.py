"""The ledger: the SQLite file that holds a monitor's history, model descriptions and rows.

Every query of a check uses an index, so the cost of a check does not grow with the history.
"""

import json
import sqlite3
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

from calibayes.errors import InputError, TransientError
from calibayes.migrations.ledger import convert_ledger
from calibayes.monitor.damage import damage_error, has_started
from calibayes.monitor.records import Entry, ModelRecord
from calibayes.monitor.step.findings import Status
from calibayes.storage.model_file import check_version

VERSION = 3

# `arrived` is the number of the check that read a row's scores, and `received` the number of the
# check that read its label or a correction. `rows.labelled` is the check that passed the label to
# the statistical tests, and is NULL while the label matures. A label is stored as `labels.Label`,
# in a column of the type BLOB, which unlike INTEGER keeps an outcome such as 3.0 a float.
# `rows.features` is a JSON object with the values of a row's feature and segment columns, if any.
# `origins` has a row's weight, group and time if it came with any, and the weight of its label.
# `early_labels.keyed_by` is the name of the id column in the label's file.
# `facts` holds JSON values by name, and `marks` holds named sets of ids and of file hashes.
_SCHEMA = """
TABLE entries (number INTEGER PRIMARY KEY, json TEXT NOT NULL);
TABLE models (number INTEGER PRIMARY KEY, json TEXT NOT NULL,
    served INTEGER NOT NULL DEFAULT 0, pruned INTEGER NOT NULL DEFAULT 0, entry INTEGER);
TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);
TABLE marks (kind TEXT, key TEXT, PRIMARY KEY (kind, key)) WITHOUT ROWID;
TABLE rows (number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, arrived INTEGER NOT NULL,
    label BLOB, labelled INTEGER, network TEXT, content BLOB NOT NULL, features TEXT);
INDEX by_arrival ON rows (arrived);
INDEX by_labelling ON rows (labelled);
INDEX maturing ON rows (arrived) WHERE label IS NOT NULL AND labelled IS NULL;
TABLE names (name TEXT PRIMARY KEY, id TEXT) WITHOUT ROWID;
TABLE origins (id TEXT PRIMARY KEY, weight REAL, label_weight REAL, group_key INTEGER, time REAL)
    WITHOUT ROWID;
INDEX by_group ON origins (group_key) WHERE group_key IS NOT NULL;
TABLE early_labels (id TEXT PRIMARY KEY, label BLOB NOT NULL, keyed_by TEXT) WITHOUT ROWID;
TABLE corrections (number INTEGER PRIMARY KEY, id TEXT NOT NULL, old BLOB NOT NULL,
    new BLOB NOT NULL, arrived INTEGER, received INTEGER NOT NULL);
INDEX corrections_by_id ON corrections (id);
INDEX corrections_by_receipt ON corrections (received);
TABLE label_delays (arrived INTEGER, received INTEGER, PRIMARY KEY (arrived, received));
TABLE deferred_rows (id TEXT PRIMARY KEY, previous_id TEXT NOT NULL, received INTEGER NOT NULL,
    network TEXT NOT NULL, content BLOB, label BLOB, origin TEXT NOT NULL, features TEXT)
"""
_TRANSIENT_ERRORS = sqlite3.SQLITE_BUSY, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR
_DAMAGE_ERRORS = sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR
_T = TypeVar("_T")


class StoredModel(NamedTuple):
    """The description of a monitor's model, with whether it was ever served or was pruned."""

    model: ModelRecord
    entry: int  # The number of the entry that created the model.
    was_served: bool
    is_pruned: bool


class Ledger:
    """An open connection to a monitor's ledger, the SQLite file of its history and rows."""

    def __init__(self, database: sqlite3.Connection, path: Path) -> None:
        self.database, self.execute, self._path = database, database.execute, path

    def value(self, query: str, *parameters: object) -> Any:
        """Return the first value that an SQL query selects, or None if it selects no row."""
        return (self.execute(query, parameters).fetchone() or [None])[0]

    @contextmanager
    def atomically(self) -> Iterator[None]:
        """Run the `with` block in a transaction. Such blocks may be nested."""
        self.execute("SAVEPOINT block")
        try:
            yield
        except BaseException:
            if self.database.in_transaction:  # SQLite ends the transaction when the disk is full.
                self.execute("ROLLBACK TO block")
                self.execute("RELEASE block")
            raise
        self.execute("RELEASE block")

    def add(self, record: Entry | ModelRecord) -> None:
        """Store a monitor's history entry or model description. Add a model before its entry."""
        values = record.number, record.model_dump_json()
        if isinstance(record, ModelRecord):
            entry = "(SELECT ifnull(max(number), 0) + 1 FROM entries)"
            self.execute(f"INSERT INTO models (number, json, entry) VALUES (?, ?, {entry})", values)
        else:
            self.execute("INSERT INTO entries VALUES (?, ?)", values)
            served = record.champion, record.promoted[-1]
            self.execute("UPDATE models SET served = 1 WHERE number IN (?, ?)", served)

    def entry(self, number: int) -> Entry:
        """Return the entry of the monitor's history with this number, counting from 1."""
        return self._read("json FROM entries WHERE number", number, Entry.model_validate_json)

    def latest(self, count: int) -> list[Entry]:
        """Return the last `count` entries of the monitor's history, oldest first."""
        query = "SELECT number FROM entries ORDER BY number DESC LIMIT ?"
        return [self.entry(number) for (number,) in self.execute(query, [count])][::-1]

    def last_of(self, *kinds: str) -> Entry | None:
        """Return the latest history entry of the given kinds, such as "check", or else None."""
        entries = map(self.entry, range(self._count(), 0, -1))
        return next((each for each in entries if each.kind in kinds), None)

    def current_check(self) -> Entry | None:
        """Return the last monitor check's entry, or None if a model was adopted since then."""
        last = self.last_of("check", "adoption")
        return last if last and last.check else None

    def status(self) -> Status:
        """Return the monitor's latest status. Adopting a model resets it; a rollback does not."""
        last = self.current_check()
        return last.check.status if last and last.check else "too little data"

    def entries_before(self, time: datetime) -> int:
        """Return how many entries of the monitor's history were recorded before a time."""
        return bisect_left(range(1, self._count() + 1), time, key=lambda x: self.entry(x).time)

    def last_check_before(self, time: datetime) -> int:
        """Return the number of the last monitor check before a time, or 0 if there was none."""
        return self._checks_until(self.entries_before(time))

    def time_of_check(self, check: int) -> datetime:
        """Return the time of a monitor check, or the last recorded time if it has not ended."""
        numbers = range(1, self._count())
        return self.entry(1 + bisect_left(numbers, check, key=self._checks_until)).time

    def model(self, number: int) -> ModelRecord:
        """Return the stored description of the monitor's model with this number."""
        return self._read("json FROM models WHERE number", number, ModelRecord.model_validate_json)

    def models(self) -> dict[int, StoredModel]:
        """Return all of the monitor's models by number, oldest first, even the pruned ones."""
        rows = self.execute("SELECT number, entry, served, pruned FROM models ORDER BY number")
        return {number: StoredModel(self.model(number), *rest) for number, *rest in rows}

    def free_model_number(self, entry: Entry) -> int:
        """Return a number for a new model: that of its history entry, or the next free one."""
        return max(entry.number, int(self.value("SELECT max(number) FROM models") or 0) + 1)

    def fact(self, name: str, default: Any = None) -> Any:
        """Return the JSON value that is stored under a name, or `default` if there is none."""
        is_stored = self.value("SELECT 1 FROM facts WHERE name = ?", name)
        return self._read("value FROM facts WHERE name", name, json.loads) if is_stored else default

    def set_fact(self, name: str, value: object) -> None:
        """Store a JSON value under a name, and replace any earlier value."""
        self.execute("REPLACE INTO facts VALUES (?, ?)", [name, json.dumps(value)])

    def mark(self, kind: str, key: str) -> bool:
        """Add a key to the stored set called `kind`, and return whether the key is new to it."""
        return bool(self.execute("INSERT OR IGNORE INTO marks VALUES (?, ?)", [kind, key]).rowcount)

    def is_marked(self, kind: str, key: str) -> bool:
        """Return whether a key is in the stored set called `kind`."""
        return bool(self.value("SELECT 1 FROM marks WHERE kind = ? AND key = ?", kind, key))

    def mlflow_versions(self) -> dict[int, int]:
        """Return the version in MLflow's registry of each registered model, by model number."""
        return dict(self.fact("mlflow versions", []))

    def undelivered(self, service: Literal["mlflow", "prefect"]) -> Iterator[tuple[Entry, bool]]:
        """Yield each history entry not yet sent to a service, and whether sending was tried.

        An entry is recorded as delivered when the caller asks for the next one.
        """
        attempted, delivered = self.fact(name := f"delivered to {service}", [0, 0])
        for number in range(delivered + 1, self._count() + 1):
            self.set_fact(name, [number, number - 1])
            yield self.entry(number), number <= attempted
            self.set_fact(name, [number, number])

    def _count(self) -> int:
        return int(self.value("SELECT max(number) FROM entries") or 0)

    def _checks_until(self, entry: int) -> int:
        """Return the number of the last monitor check up to a history entry, or 0 if none ran."""
        checks = (self.entry(number).check for number in range(entry, 0, -1))
        return next((each.number for each in checks if each), 0)

    def _read(self, selection: str, key: int | str, parse: Callable[[bytes], _T]) -> _T:
        """Parse one stored JSON value. It is read as bytes, since damaged text may not be UTF-8."""
        try:
            return parse(self.value(f"SELECT CAST((SELECT {selection} = ?) AS BLOB)", key) or b"")
        except ValueError:
            cause = f"record {key!r} of the {selection.split()[2]} in {self._path} cannot be read"
            raise damage_error(self._path.parent.parent, cause) from None


@contextmanager
def open_ledger(path: Path) -> Iterator[Ledger]:
    """Open or create a monitor's ledger. Raise InputError if a started monitor has lost it."""
    root = path.parent.parent
    if (not path.exists() or not path.stat().st_size) and has_started(root):
        raise damage_error(root, f"{path} is {'empty' if path.exists() else 'missing'}")
    with open_database(path) as ledger:
        # The entries are read twice, because another process may start the monitor in between.
        if not ledger.latest(1) and has_started(root) and not ledger.latest(1):
            raise damage_error(root, f"{path} has no entries")
        yield ledger


@contextmanager
def open_database(path: Path) -> Iterator[Ledger]:
    """Open or create a monitor's SQLite ledger, without testing whether history was lost."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as database:
            ledger = Ledger(database, path)
            check_version(path, (version := ledger.value("PRAGMA user_version")) or 1, VERSION)
            if version < VERSION:
                _create_or_convert(ledger)
            yield ledger
    except sqlite3.DatabaseError as error:
        code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
        if code in _DAMAGE_ERRORS:
            raise damage_error(path.parent.parent, f"{path} cannot be read ({error})") from None
        kind = TransientError if code in _TRANSIENT_ERRORS else InputError
        raise kind(f"The monitor's ledger {path} cannot be used: {error}.") from None


def _create_or_convert(ledger: Ledger) -> None:
    """Create the missing tables and convert the contents of an older ledger, in one transaction."""
    ledger.execute("PRAGMA journal_mode = WAL")  # Readers then never wait for a running check.
    ledger.execute("BEGIN IMMEDIATE")
    for kind, definition in (each.split(maxsplit=1) for each in _SCHEMA.split(";")):
        ledger.execute(f"CREATE {kind} IF NOT EXISTS {definition}")
    # The version is read again, since another process may have converted the ledger meanwhile.
    convert_ledger(ledger.database, ledger.value("PRAGMA user_version"))
    ledger.execute(f"PRAGMA user_version = {VERSION}")
    ledger.execute("COMMIT")
