"""Labels that are corrected, that need time to mature, or that pruning must wait for."""

import os
import shutil
import sys
from datetime import timedelta
from pathlib import Path
from subprocess import run

import numpy as np
import pandas as pd
import pytest

from calibayes.io.batches import ProductionBatch
from calibayes.monitor import check as checking
from calibayes.monitor.inbox import Inbox
from calibayes.monitor.ledger import open_ledger
from calibayes.monitor.maturity import find_maturity
from calibayes.monitor.records import Entry
from calibayes.monitor.rows import RowStore
from calibayes.shift import Check
from monitors import CLASSES, START, batch, drop, fit_a_model, watch

LEDGER = Path("m/state/ledger.db")


@pytest.fixture
def passed(monkeypatch):
    """Record the labels, their rows' check numbers and the corrections that each step receives."""
    steps, advance = [], checking.advance

    def record(memory, new, logits, labels, arrived, rival, corrected, **origins):
        steps.append((labels.tolist(), arrived.tolist(), corrected[1].tolist()))
        return advance(memory, new, logits, labels, arrived, rival, corrected=corrected, **origins)

    monkeypatch.setattr(checking, "advance", record)
    return steps


def labels():
    with open_ledger(LEDGER) as ledger:
        rows = ledger.execute("SELECT label FROM rows ORDER BY id")
        return [CLASSES[label] for (label,) in rows]


def let_days_pass(days):
    with open_ledger(LEDGER) as ledger:
        for entry in ledger.latest(1000):
            entry.time -= timedelta(days=days)
            values = entry.model_dump_json(), entry.number
            ledger.execute("UPDATE entries SET json = ? WHERE number = ?", values)


def test_one_corrected_label_does_not_reject_the_other_labels_of_its_file(started, passed):
    old, new = batch(1), batch(2, 3000)
    watch(started, old)
    watch(started, new.drop(columns="label"))
    correction = old[old.label == "dog"][:1].assign(label="cat")
    rows = pd.concat([new.assign(label=np.roll(new.label, 1)), correction])
    found = watch(started, rows[["id", "label"]])
    assert (found.status, found.evidence["labelled_rows"]) == ("harmful", 3000)
    assert ("1 label(s) were corrected" in found.notes, passed[-1][2]) == (True, [1])


def test_an_old_file_does_not_undo_a_correction_but_a_new_one_may(started, passed):
    rows = batch(1).assign(label=["dog", *batch(1).label[1:]])
    watch(started, rows.drop(columns="label"))
    watch(started, rows[["id", "label"]])
    watch(started, "id,label\n1000,cat\n")
    for name, old in (("a.csv", rows[["id", "label"]]), ("a.parquet", rows[["label", "id"]])):
        drop(name, old)
        assert "1 label(s) would undo a later correction" in watch(started).notes
    assert "would undo" in watch(started, rows).notes
    assert labels()[0] == "cat"
    watch(started, "id,label\n1000,dog\n")
    assert "would undo" in watch(started, "id,label\n1000,cat\n").notes
    assert (labels()[0], [label for step in passed for label in step[2]]) == ("dog", [1, 0])


def test_the_later_file_of_a_check_wins_and_one_file_may_not_contradict_itself(started, passed):
    os.utime(drop("z.csv", batch(1).assign(label="dog")[:3]), (1e9, 1e9))
    found = watch(started, "id,label\n1000,cat\n1001,cat\n1001,fish\n1002,dog\n")
    assert (labels(), passed[-1]) == (["cat", "dog", "dog"], ([1, 0, 0], [2, 2, 2], []))
    assert "different labels in this file" in found.notes


def test_files_that_a_kill_left_in_the_inbox_change_nothing(started, monkeypatch):
    watch(started, batch(1))
    drop("a.csv", "id,label\n1000,cat\n1001,cat\n1002,cow\n")
    drop("b.csv", "id,label\n1000,fish\n")
    drop("c.csv", "nothing")
    with monkeypatch.context() as patch:
        patch.setattr(Inbox, "clear", lambda *_: None)
        watch(started)
    before, found = labels(), watch(started)
    assert (labels(), found.notes, found.status) == (before, "", "too little data")
    moved = sorted(each.as_posix() for each in Path("m").glob("[dr]*/4/*"))
    names = ["a.csv.rows.csv", "c.csv", "c.csv.reason.txt"]
    assert moved == ["m/done/4/a.csv", "m/done/4/b.csv", *(f"m/rejected/4/{x}" for x in names)]
    shutil.move("m/rejected/4/c.csv", "m/inbox")
    assert watch(started).status == "unusable input"


def test_a_label_waits_for_the_stated_maturity_and_is_used_once_with_its_last_value(
    started, passed
):
    rows = batch(1)
    found = watch(started, rows.assign(label="dog"), "--label-maturity 30d")
    assert "400 label(s) are maturing: they wait until their rows are 30 day(s)" in found.notes
    let_days_pass(29)
    drop("corrections.csv", rows[["id", "label"]])
    assert "800 label(s) are maturing" in watch(started, batch(2)).notes
    started("prune m --keep-days 0")
    let_days_pass(2)
    assert "400 label(s) are maturing" in watch(started).notes
    watch(started)
    assert "maturing" not in watch(started, flags="--label-maturity 0").notes
    first, second = (list(map(CLASSES.index, batch(number).label)) for number in (1, 2))
    none = [], [], []
    assert passed == [none, none, (first, [2] * 400, []), none, (second, [3] * 400, [])]


def test_provisional_labels_wait_as_long_as_their_corrections_take(started, passed):
    def corrections(number):
        return batch(number).query("label == 'cat'")[["id", "label"]]

    for number in range(1, 8):
        if number > 2:
            drop("corrections.csv", corrections(number - 2))
        found = watch(started, batch(number).replace({"label": {"cat": "dog"}}))
    assert "800 label(s) are maturing: they wait until their rows are 2 check(s)" in found.notes
    assert [len(step[0]) for step in passed] == [400, 400, 0, 0, 400, 400, 400]
    for number, step in enumerate(passed[4:], start=3):
        assert step == (list(map(CLASSES.index, batch(number).label)), [number + 1] * 400, [])


@pytest.mark.parametrize("delays", [[3], [1, 2, 3]])
def test_provisional_labels_without_drift_never_change_what_is_served(delays, cli, passed):
    def rows(number, count=1500):
        random = np.random.default_rng(number)
        risk = 1 / (1 + np.exp(-random.normal(-3.3, 1.2, count)))
        label, ids = 1 * (random.random(count) < risk), 10_000 * number + np.arange(count)
        return pd.DataFrame({"id": ids, "prob_1": risk, "label": label})

    fit_a_model(cli, rows(0, 4000))
    cli(START)
    statuses = []
    for number in range(1, 9):
        for place, delay in enumerate(each for each in delays if each < number):
            events = rows(number - delay).query("label == 1")[place :: len(delays)]
            drop(f"events {delay}.csv", events[["id", "label"]])
        found = watch(cli, rows(number).assign(label=0))
        statuses.append(found.status)
        assert found.champion["number"] == 1
    assert (statuses[0], statuses[-1], "harmful" in statuses) == ("unusable input", "stable", False)
    expected = [label for number in range(1, 6) for label in rows(number).label]
    assert [label for step in passed for label in step[0]] == expected


def delay_after(tmp_path, corrections, checks):
    """Return the estimated label delay after checks of 200 rows with the given corrections."""
    with open_ledger(tmp_path / "ledger.db") as ledger, ledger.atomically():
        for number in range(1, checks + 1):
            store, ids = (
                RowStore(ledger, number, ""),
                [f"{number} {x}" for x in range(200)],
            )
            store.add_batch(ProductionBatch(ids, np.ones((200, 2)), np.arange(200) % 2))
            for arrived, row in corrections(number):
                store.labels.receive(f"{arrived} {row}", 1 - row % 2)
            check = Check(number, "stable", "nothing", None, {}, [])
            entry = Entry(monitor="m", number=number, kind="check", check=check, promoted=[0])
            ledger.add(entry)
        return checks - find_maturity(ledger, None, checks, entry.time).last_mature


@pytest.mark.parametrize(
    ("corrections", "delay"),
    [
        (lambda now: [(now - 3, row) for row in range(0, 40, 2) if now > 3], 3),
        (lambda now: [(now - 3, row) for row in range(40) if now > 3], 0),
        (lambda now: [(now - 3, 0)] * (now > 3), 0),
        (lambda now: [(now - 3, row) for row in range(0, 40, 2) if 3 < now < 8], 0),
        (lambda now: [(x, row) for x in range(1, 20) for row in range(0, 40, 2) if now == 20], 0),
    ],
    ids=["one way", "both ways", "too few to matter", "long ago", "one relabelling"],
)
def test_only_lasting_corrections_to_one_class_make_labels_wait(corrections, delay, tmp_path):
    assert delay_after(tmp_path, corrections, checks=32) == delay


def test_pruning_keeps_rejected_files_and_rows_whose_labels_are_not_yet_overdue(started):
    def unlabelled(number):
        return batch(number).drop(columns="label")

    drop("bad.csv", "nothing")
    watch(started, pd.concat([unlabelled(1), unlabelled(2)]))
    let_days_pass(150)
    watch(started, batch(1)[["id", "label"]])
    let_days_pass(50)
    watch(started, unlabelled(3))
    let_days_pass(120)
    for _ in range(3):
        watch(started)
    started("prune m")
    assert (Path("m/rejected/3/bad.csv").exists(), list(Path("m/done").iterdir())) == (True, [])
    found = watch(started, pd.concat([batch(2), batch(3)])[["id", "label"]])
    assert found.evidence["labelled_rows"] == 400
    assert "400 label(s) are for rows that were pruned" in found.notes


def test_pruning_keeps_unlabelled_rows_for_the_stated_maturity(started):
    watch(started, batch(1).drop(columns="label"), "--label-maturity 120d")
    let_days_pass(100)
    started("prune m")
    let_days_pass(21)
    assert watch(started, batch(1)[["id", "label"]]).evidence["labelled_rows"] == 400


KILLED = """
import os, sys
from calibayes.cli import main

step = sys.argv.pop()

def kill(frame, event, argument):
    if event == "return" and frame.f_code.co_name == step:
        os.kill(os.getpid(), 9)

import calibayes.cli.watching
sys.setprofile(kill)
main()
"""


@pytest.mark.slow
def test_each_label_is_used_once_although_checks_are_killed(started):
    watch(started, batch(1), "--label-maturity 1d")
    let_days_pass(2)
    drop("a.csv", batch(2).assign(label=["cow", *batch(2).label[1:]]))
    drop("b.csv", batch(1)[["id"]].assign(label="cat")[:5])
    for step in ("release_mature", "record", "move"):
        assert run([sys.executable, "-c", KILLED, "watch", "m", step], check=False).returncode == -9
    let_days_pass(2)
    watch(started)
    with open_ledger(LEDGER) as ledger:
        entries = ledger.latest(100)[1:]
    assert [each.check.evidence["labelled_rows"] for each in entries] == [0, 0, 400, 399]
    assert sum(each.rejected_rows for each in entries) == 1
    assert labels()[:5] == ["cat"] * 5
