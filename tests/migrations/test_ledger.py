"""Ledgers of the format versions 1 and 2 are converted when they are opened."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from calibayes.monitor.folder import read_watched
from calibayes.monitor.ledger import VERSION, open_ledger
from calibayes.monitor.records import Entry

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture
def version_2(tmp_path):
    """Return the path of a version 2 ledger with four entries, and a function that edits it."""
    shutil.unpack_archive(STORED / "watched-v2.tar.xz", tmp_path, filter="data")
    path = tmp_path / "repairing/m/state/ledger.db"

    def edit(script):
        with closing(sqlite3.connect(path)) as database:
            database.executescript(script)

    return path, edit


def test_a_ledger_of_version_1_keeps_its_rows_entries_and_models(tmp_path):
    path = tmp_path / "ledger.db"

    def contents(database):
        rows = "number, id, arrived, label, labelled, network, content FROM rows"
        tables = rows, "* FROM names", "id, label FROM early_labels"
        notes = database.execute("SELECT number, json_extract(json, '$.notes') FROM entries")
        return [
            notes.fetchall(),
            *(database.execute(f"SELECT {x}").fetchall() for x in tables),
        ]

    with closing(sqlite3.connect(path)) as database, database:
        database.executescript((STORED / "monitor-v1/ledger.sql").read_text())
        about = "model 1 with the priors of check 2"
        corrected = {"number": 3, "about": about, "network": "n", "shape": []}
        entry = Entry(monitor="m", number=3, kind="check", champion=3, promoted=[1])
        database.execute("INSERT INTO models VALUES (3, ?)", [json.dumps(corrected)])
        database.execute("INSERT INTO entries VALUES (3, ?)", [entry.model_dump_json()])
        before = contents(database)
    for _ in range(2):
        with open_ledger(path) as ledger:
            assert contents(ledger.database) == before
            assert ledger.value("PRAGMA user_version") == VERSION
            found = [(each.was_served, each.model.base) for each in ledger.models().values()]
            assert found == [(True, None), (False, None), (True, 1)]
            assert ledger.entry(2).headline == "The status was: shifted, harm unknown."


def test_deliveries_and_counts_of_version_2_are_kept(version_2):
    path, edit = version_2
    edit("""
        UPDATE told SET begun = 3, done = 2 WHERE reader = 'mlflow';
        INSERT INTO mlflow_versions VALUES (1, 7), (4, 9);
        INSERT INTO notified VALUES ('abc', 4, 'harmful');
        UPDATE entries SET json = json_set(json, '$.set_aside', 2, '$.requested_images', 300);
    """)
    with open_ledger(path) as ledger:
        pending = [(entry.number, attempted) for entry, attempted in ledger.undelivered("mlflow")]
        assert pending == [(3, True), (4, False)]
        assert ledger.mlflow_versions() == {1: 7, 4: 9}
        assert ledger.fact("notified abc") == {"entry": 4, "status": "harmful"}
        entry = ledger.entry(1)
    assert (entry.rejected_files, entry.requested_rows) == (2, 300)
    assert entry.notes
    assert (
        entry.for_other_services().notes == []
    )  # Version 2 did not mark the notes that quote data.


@pytest.mark.parametrize(("horizon", "is_chosen"), [(52, False), (100, True)])
def test_only_a_horizon_other_than_52_counts_as_the_users_choice(horizon, is_chosen, version_2):
    path, edit = version_2
    edit(f"UPDATE facts SET value = json_set(value, '$.settings.horizon', {horizon})")
    settings = read_watched(path.parent.parent).settings
    assert (settings.horizon, "horizon" in settings.model_fields_set) == (horizon, is_chosen)
