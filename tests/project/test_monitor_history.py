"""Pruning a project's monitor, the cost of a long history, and a monitor of an earlier release."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock

from calibayes.io.batches import ProductionBatch
from calibayes.monitor.ledger import open_ledger
from calibayes.monitor.rows import RowStore
from monitors import batch, drop
from project_monitors import ROOT, check, counts
from projects import REPOSITORY

pytestmark = pytest.mark.slow


def test_prune_removes_the_cache_unless_a_pipeline_is_running(monitored, run_cli):
    cached = list(Path(".calibayes/cache").iterdir())
    assert "Nothing is older" in run_cli("prune").out
    with FileLock(".calibayes/run.lock"):
        assert "a pipeline is running" in run_cli("prune --keep-days 0").err
    assert f"{len(cached)} cached" in run_cli("prune --keep-days 0 --dry-run").out
    assert all(each.exists() for each in cached)
    run_cli("prune --keep-days 0")
    assert not any(each.exists() for each in cached)
    drop("1.csv", batch(1))
    assert check().check.status == "stable"
    assert "belongs to a project" in run_cli(f"watch {ROOT}", 2).err


def test_a_checks_queries_do_not_grow_with_the_history(monitored):
    def work(number):
        steps = []
        with open_ledger(ROOT / "state/ledger.db") as ledger, ledger.atomically():
            ledger.database.set_progress_handler(lambda: steps.append(1), 1)
            store = RowStore(ledger, number, "")
            store.add_batch(
                ProductionBatch(
                    [f"{number} {row}" for row in range(50)], np.ones((50, 4)), np.zeros(50)
                )
            )
            store.new(), store.newly_labelled(), store.labelled_since(number), ledger.latest(1)
        return len(steps)

    first, *_, last = map(work, range(10, 110))
    assert last < 1.1 * first


def test_a_monitor_of_version_1_opens_and_continues(monitored, run_cli):
    shutil.rmtree(ROOT)
    shutil.copytree(REPOSITORY / "tests/stored/monitor-v1", ROOT / "state")
    with closing(sqlite3.connect(ROOT / "state/ledger.db")) as database:
        database.executescript((ROOT / "state/ledger.sql").read_text())
    assert "Challenger model 2 (vector" in run_cli("status").out
    drop("old.csv", batch(1, rows=250, scale=9))
    drop("new.csv", batch(2, scale=9))
    entry = check()
    assert (counts(entry), entry.check.challenger) == ((400, 400), "promoted")
