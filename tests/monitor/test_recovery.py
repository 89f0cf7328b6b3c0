"""Damaged state is reported as damage, never replaces the champion, and can be recovered."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import calibayes as cb
from calibayes.monitor.ledger import VERSION, open_ledger
from monitors import START, batch, fit_a_model, watch

STORED, STATE = Path(__file__).parents[1] / "stored", Path("m/state")
CHAMPION, LEDGER = Path("m/champion.safetensors"), STATE / "ledger.db"


def cut(pattern, share=0.5):
    for path in STATE.glob(pattern):
        path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])


def execute(statement):
    with closing(sqlite3.connect(LEDGER)) as database, database:
        database.execute(statement)


def status(cli):
    return json.loads(cli("status m --json").out)


@pytest.fixture
def repaired(cli):
    """A monitor whose champion is no longer the first, and whose last rows await their labels."""
    fit_a_model(cli)
    cli(f"{START} --method vector --horizon 99")
    for number in (1, 2):
        watch(cli, batch(number, scale=3))
    assert watch(cli, batch(3, scale=3).drop(columns="label")).champion["number"] > 1
    return cli


DAMAGE = {
    "a cut model": lambda: cut("models/*[0-9].safetensors"),
    "no models": lambda: shutil.rmtree(STATE / "models"),
    "a cut state": lambda: cut("states/*"),
    "no state": lambda: shutil.rmtree(STATE / "states"),
    "an empty ledger": lambda: cut("ledger.db", 0),
    "no ledger": LEDGER.unlink,
    "a cut ledger": lambda: cut("ledger.db", 0.6),
    "a ledger of text": lambda: LEDGER.write_text("no database " * 99),
    "no entries": lambda: execute("DELETE FROM entries"),
    "a cut entry": lambda: execute(
        "UPDATE entries SET json = substr(json, 1, 40) WHERE number > 3"
    ),
    "a cut model record": lambda: execute("UPDATE models SET json = substr(json, 1, 9)"),
    "cut settings": lambda: execute("UPDATE facts SET value = substr(value, 1, 9)"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_reported_and_recovered(damage, repaired):
    served, before = CHAMPION.read_bytes(), status(repaired)["champion"]
    DAMAGE[damage]()
    for command in ("watch m", START, f"{START} --adopt", "status m", "prune m"):
        error = " ".join(repaired(command, 2).err.split())
        assert ("is damaged" in error, "`calibayes recover m`" in error) == (True, True)
    assert CHAMPION.read_bytes() == served
    repaired("recover m")
    assert (CHAMPION.read_bytes(), status(repaired)["champion"]) == (served, before)
    assert "Nothing is damaged" in repaired("recover m").out
    repaired(START)
    found = watch(repaired, batch(3, scale=3))
    assert (found.number, found.evidence["new_rows"]) == (6, 0)
    assert found.evidence["labelled_rows"] == 400
    with open_ledger(LEDGER) as ledger:
        assert ledger.fact("watch")["settings"]["horizon"] == 99


@pytest.mark.parametrize(
    "damage", [lambda: cut("*/*.safetensors"), lambda: shutil.rmtree(STATE)], ids=["cut", "gone"]
)
def test_without_any_state_the_reference_is_needed(damage, repaired):
    served = CHAMPION.read_bytes()
    damage()
    assert "is damaged" in repaired(START, 2).err
    assert "--reference" in repaired("recover m", 2).err
    assert "held until" in repaired("recover m --reference reference.csv").out
    found = watch(repaired, batch(3, scale=3))
    assert (found.evidence["new_rows"], found.evidence["labelled_rows"]) == (0, 400)
    assert CHAMPION.read_bytes() == served


def test_a_damaged_earlier_model_is_never_served(repaired):
    served = CHAMPION.read_bytes()
    cut("models/1.safetensors")
    assert "is damaged" in repaired("rollback 1 --folder m", 2).err
    assert CHAMPION.read_bytes() == served
    repaired("recover m")
    repaired("rollback 1 --folder m")
    assert CHAMPION.read_bytes() == Path("model.safetensors").read_bytes()


def test_a_start_that_was_killed_is_not_reported_as_damage(started):
    for name in ("champion.safetensors", "metrics.prom"):
        Path("m", name).unlink()
    for table in ("entries", "models", "facts"):
        execute(f"DELETE FROM {table}")
    (STATE / "states/2.safetensors").rename(STATE / "states/1.safetensors")
    started(START)


@pytest.mark.parametrize("damage", [None, "no ledger", "a cut ledger", "a cut entry"])
def test_a_folder_of_version_2_migrates_or_recovers(damage, cli, monkeypatch):
    shutil.unpack_archive(STORED / "watched-v2.tar.xz", filter="data")
    monkeypatch.chdir("repairing")
    if damage:
        shutil.copy(STATE / "models/4.safetensors", CHAMPION)
        served = cb.load(CHAMPION).predict_proba(logits := 3 * np.eye(4))
        DAMAGE[damage]()
        cli("recover m")
        np.testing.assert_array_equal(cb.load(CHAMPION).predict_proba(logits), served)
    found = watch(cli, batch(3, 300, scale=3))
    assert (found.number, found.evidence["labelled_rows"]) == (4, 300)
    with open_ledger(LEDGER) as ledger:
        assert ledger.execute("PRAGMA user_version").fetchone() == (VERSION,)
    if not damage:
        assert "were corrected" in watch(cli, batch(1, 300)[["id"]].assign(label="cat")).notes
