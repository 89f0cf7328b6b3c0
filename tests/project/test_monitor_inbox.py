"""How a project's monitor reads the files in its inbox."""

import re
import threading
import time

import pytest

from monitors import UP_TO_SELECTION, batch, drop
from project_monitors import ROOT, check, counts
from projects import new_project, run_stages

pytestmark = pytest.mark.slow


def test_each_row_counts_once_whenever_its_label_comes(monitored):
    rows, later = batch(1), batch(2)
    drop("a.csv", rows.assign(label=rows.label.where(rows.index < 100)))
    drop("renamed/b.parquet", rows.drop(columns="label").round(3).iloc[::-1, ::-1])
    drop("early.csv", later[["id", "label"]][:50].to_csv(index=False).replace(",", ", "))
    assert counts(first := check()) == (400, 100)
    assert [note[:16] for note in first.notes] == ["400 row(s) had c", "50 label(s) came"]

    drop(
        "labels.csv",
        rows[["label", "id"]].sample(frac=1, random_state=0).assign(by="me", weight=0.5),
    )
    drop("c.csv", later.drop(columns="label"))
    assert counts(second := check()) == (400, 350)
    assert second.check.status == "stable"
    drop("again.csv", rows)
    assert counts(check()) == (0, 0)
    assert not list(ROOT.glob("inbox/**/*.*"))
    assert len(list(ROOT.glob("done/**/*.*"))) == 6


def test_bad_files_are_rejected_whole_with_their_reasons(monitored):
    drop("good.csv", good := batch(1))
    check()
    rows = batch(2, scale=9)
    bad = {
        "no ids.csv": (rows.drop(columns="id"), "`monitor.read.id_columns`"),
        "three.csv": (rows.drop(columns="logit_cat"), "3 classes"),
        "gap.csv": (rows.assign(logit_cat=rows.logit_cat.where(rows.index < 9)), "line 11"),
        "cow.csv": (rows.assign(label=[None] * 9 + ["cow"] * 391), "line 11.*cow"),
        "reused.csv": (rows.assign(id=good.id), "'1000' came before"),
        "empty.csv": ("", "empty"),
        "photo.png": ("", "no network"),
    }
    for name, (content, _) in bad.items():
        drop(name, content)
    entry = check()
    assert (counts(entry), entry.check.action) == ((0, 0), "nothing")
    for name, (_, reason) in bad.items():
        assert (ROOT / f"rejected/{entry.number}/{name}").exists()
        assert re.search(reason, (ROOT / f"rejected/{entry.number}/{name}.reason.txt").read_text())


def test_odd_names_and_links_block_nothing_and_lose_nothing(monitored):
    (archive := monitored / "archive").mkdir()
    batch(2).to_csv(archive / "kept.csv", index=False)
    for name, target in (("linked", archive), ("broken.csv", monitored / "gone")):
        (ROOT / "inbox" / name).symlink_to(target)
    for name in ("caf\udce9.csv", "n" * 251 + ".csv"):
        drop(name, "nothing")
    drop("good.csv", batch(1))
    assert counts(check()) == (400, 400)
    assert (list((ROOT / "inbox").iterdir()), (archive / "kept.csv").exists()) == ([], True)
    assert len(list(ROOT.glob("rejected/*/*.reason.txt"))) == 4


def test_files_that_are_being_written_wait(monitored):
    lines = batch(1).to_csv(index=False).splitlines(keepends=True)
    drop("named.csv.part", batch(2))
    growing, stop = drop("growing.csv", batch(3)), threading.Event()

    def keep_touching():
        while not stop.wait(0.1):
            growing.touch()

    (writer := threading.Thread(target=keep_touching)).start()
    with drop("open.csv", "".join(lines[:200])).open("a") as file:
        time.sleep(0.3)
        entry = check()
        stop.set()
        file.writelines(lines[200:])
    writer.join()
    assert (counts(entry), entry.notes[0][:9]) == ((0, 0), "3 file(s)")
    assert counts(check()) == (800, 800)


def test_batches_must_have_the_columns_of_the_validation_file(tmp_path, monkeypatch):
    def rows(number):
        return batch(number, mix=(1, 1, 0, 0)).drop(columns=["logit_bird", "logit_fish"])

    datasets = "{mine: {scores: {validation: validation.csv, test: test.csv}}}"
    monkeypatch.chdir(new_project(tmp_path, datasets=datasets, fit="{temperature: {}}"))
    for number, split in enumerate(("validation", "test")):
        rows(number).to_csv(f"{split}.csv", index=False)
    run_stages(UP_TO_SELECTION)
    drop("bad.csv", rows(2).drop(columns="logit_dog"))
    drop("good.csv", rows(3))
    assert counts(entry := check()) == (400, 400)
    assert "bad.csv: The batch lacks 'logit_dog'" in entry.notes[0]
