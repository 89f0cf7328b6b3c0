"""Folders with a ledger and a state of version 2 can be opened, and their monitors continue."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import calibayes as cb
from monitors import batch, watch

STORED = Path(__file__).parents[1] / "stored"


def unpack(name, monkeypatch):
    """Unpack a monitor that has checked two batches whose logits were three times too large."""
    shutil.unpack_archive(STORED / "watched-v2.tar.xz", filter="data")
    monkeypatch.chdir(name)


@pytest.mark.parametrize("name", ["repairing", "promising"])
def test_a_stored_state_gives_its_recorded_probabilities(name, cli, monkeypatch):
    unpack(name, monkeypatch)
    expected = json.loads((STORED / "watched-v2.json").read_text())
    state = cb.shift.State.load("m/state/states/4.safetensors")
    np.testing.assert_allclose(state.champion.predict_proba(expected["logits"]), expected[name])


def test_a_stored_repair_continues_and_can_be_rolled_back(cli, monkeypatch):
    unpack("repairing", monkeypatch)
    assert "repaired at check 3" in cli("status m").out
    found = watch(cli, batch(3, 300, scale=3))
    assert (found.number, found.champion["base"]) == (4, 1)
    cli("rollback 1 --folder m")
    assert watch(cli).champion["number"] == 1


def test_promises_are_still_checked(cli, monkeypatch):
    unpack("promising", monkeypatch)
    found = watch(cli, batch(3, 300, scale=3))
    assert found.number == 4
    assert {"coverage_alarm", "accepted_error"} <= found.evidence.keys()
