"""The monitor's checks in this process, against a real ledger and a real MLflow."""

import json
import re
import shutil
import sqlite3
import sys
import threading
import time
from contextlib import closing
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from filelock import FileLock
from PIL import Image

import calibayes as cb
from calibayes.errors import InputError, TransientError
from calibayes.io.batches import ProductionBatch
from calibayes.monitor.ledger import open_ledger
from calibayes.monitor.rows import RowStore
from calibayes.project.monitor import champions, checking, retraining
from calibayes.project.params import load_params
from calibayes.project.tracking import monitor as tracked
from calibayes.vision.images import Images
from monitors import UP_TO_SELECTION, batch, drop, score_project, settle, webhook
from projects import (
    CALIBAYES,
    REPOSITORY,
    new_project,
    refusing_port,
    run,
    run_stages,
    tracking,
    write_params,
)

pytestmark = pytest.mark.slow

ROOT = Path("monitor/mine")


def check():
    return checking.check(load_params())


def counts(entry):
    return entry.check.evidence["new_rows"], entry.check.evidence["labelled_rows"]


def aliases(name="mine"):
    model = tracking(Path.cwd()).get_registered_model(f"calibayes-{name}")
    return {alias: int(version) for alias, version in model.aliases.items()}


def monitor_runs():
    client = tracking(Path.cwd())
    return client.search_runs([client.get_experiment_by_name("calibayes-monitor").experiment_id])


def served(name, inputs):
    client = tracking(Path.cwd())
    version = client.get_model_version_by_alias(f"calibayes-{name}", "champion")
    folder = client.download_artifacts(version.run_id, version.source.rpartition("/")[2])
    return mlflow.pyfunc.load_model(folder).predict(inputs)


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    folder = score_project(tmp_path_factory.mktemp("watched"))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        run_stages(UP_TO_SELECTION)
        assert check().check.status == "too little data"
    return folder


@pytest.fixture
def project(watched, tmp_path, monkeypatch):
    monkeypatch.chdir(folder := shutil.copytree(watched, tmp_path / "a project"))
    return folder


def test_each_row_counts_once_whenever_its_label_comes(project):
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


def test_bad_files_are_rejected_whole_with_their_reasons(project):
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


def test_odd_names_and_links_block_nothing_and_lose_nothing(project):
    (archive := project / "archive").mkdir()
    batch(2).to_csv(archive / "kept.csv", index=False)
    for name, target in (("linked", archive), ("broken.csv", project / "gone")):
        (ROOT / "inbox" / name).symlink_to(target)
    for name in ("caf\udce9.csv", "n" * 251 + ".csv"):
        drop(name, "nothing")
    drop("good.csv", batch(1))
    assert counts(check()) == (400, 400)
    assert (list((ROOT / "inbox").iterdir()), (archive / "kept.csv").exists()) == ([], True)
    assert len(list(ROOT.glob("rejected/*/*.reason.txt"))) == 4


def test_files_that_are_being_written_wait(project):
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


def test_a_refit_moves_the_aliases_and_one_command_rolls_it_back(project):
    logits = batch(9).filter(like="logit").to_numpy()
    first = cb.load(ROOT / "champion.safetensors").predict_proba(logits)
    drop("1.csv", batch(1, scale=9))
    assert (check().check.action, aliases()) == ("refit", {"champion": 1, "challenger": 2})
    for number, verdict in ((2, "waiting"), (4, "promoted")):
        drop("rows.csv", batch(number, scale=9))
        assert check().check.challenger == verdict
    assert aliases() == {"champion": 2}
    promoted = cb.load(ROOT / "champion.safetensors").predict_proba(logits)
    np.testing.assert_allclose(served("mine", logits), promoted)
    assert np.abs(promoted - first).max() > 0.1

    drop("3.csv", batch(3, scale=9, mix=(20, 4, 1, 1)).drop(columns="label"))
    assert (check().check.action, aliases()) == ("correct priors", {"champion": 4})
    assert "again, in place of model 6" in run(project, CALIBAYES, "rollback")
    assert aliases() == {"champion": 1}
    np.testing.assert_array_equal(
        cb.load(ROOT / "champion.safetensors").predict_proba(logits), first
    )
    assert "Nothing was changed" in run(project, CALIBAYES, "rollback", status=2)

    status = json.loads(run(project, CALIBAYES, "status", "--json"))
    assert (status["champion"]["number"], status["challenger"], status["held"]) == (1, None, True)
    assert [(x["number"], x["mlflow_version"]) for x in status["versions"]] == [
        (6, 4),
        (4, 3),
        (3, 2),
        (1, 1),
    ]
    assert status["history"][-3]["check"]["challenger"] == "promoted"
    assert "Check 4: harmful" in run(project, CALIBAYES, "status")
    assert "Challenger: promoted" in (ROOT / "timeline.html").read_text()
    found = {each.info.run_name: each for each in monitor_runs()}
    assert len(found) == 7
    assert found["mine check 2"].data.tags["action"] == "refit"
    assert found["mine check 4"].data.metrics["challenger_rows"] == 800
    summary = status["history"][-3]["check"]["summary"]
    assert found["mine check 4"].data.tags["mlflow.note.content"].startswith(f"{summary}\n")

    assert "its version 3 is model 4" in run(project, CALIBAYES, "rollback", "3")
    assert "its version 2 is model 3" in run(project, CALIBAYES, "rollback", "2", status=2)
    assert aliases() == {"champion": 2}


def test_the_registry_keeps_the_latest_repairs_and_a_rollback_brings_one_back(
    project, run_cli, monkeypatch
):
    monkeypatch.setattr(tracked, "_MOST_REPAIRED", 1)
    repaired = []
    for number, mix in enumerate([(20, 4, 1, 1), (1, 1, 4, 20), (1, 20, 4, 1)], start=1):
        drop("rows.csv", batch(number, mix=mix).drop(columns="label"))
        repaired.append((check().champion, cb.load(ROOT / "champion.safetensors")))
    assert sorted(int(x.version) for x in tracking(project).search_model_versions()) == [1, 4]
    assert len(list(Path("mlruns").glob("**/model-*/MLmodel"))) == 2
    (number, calibrator), logits = repaired[0], batch(9).filter(like="logit").to_numpy()
    run_cli(f"rollback {number}")
    np.testing.assert_allclose(served("mine", logits), calibrator.predict_proba(logits))


def test_alerts_that_fail_are_tried_again_and_fail_no_check(project):
    told = []

    def announce(entry, dataset):
        if hook.is_down:
            raise TransientError("Prefect is down.")
        told.append(entry.number)

    with webhook() as hook:
        write_params(project, fit="{temperature: {}}")
        Path(".calibayes/notify").write_text(f"# On call\r\n\r\n{hook.url}\r\n")
        drop("1.csv", batch(1, scale=9).drop(columns="label"))
        for hook.is_down in (True, False, False):
            last = checking.check(load_params(), announce)
    assert told == list(range(1, last.number + 1))
    assert [each["title"] for each in hook.messages] == ["calibayes mine: shifted, harm unknown"]


def test_prune_takes_the_cache_but_not_from_a_running_pipeline(project, run_cli):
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


def test_batches_are_held_to_the_columns_of_the_validation_file(tmp_path, monkeypatch):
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
    assert "bad.csv: It lacks 'logit_dog'" in entry.notes[0]


def test_with_scores_alone_it_asks_for_a_model_and_adopts_it(project):
    for number in range(1, 5):
        rows = batch(number)
        drop("rows.csv", rows.assign(label=np.roll(rows.label, 1)))
        entry = check()
    assert (entry.check.status, entry.check.action, entry.request) == ("harmful", "retrain", None)
    assert "calibayes adopt" in entry.notes[-1]
    champions.adopt(load_params())
    drop("rows.csv", batch(5))
    assert check().check.status == "stable"


def test_overlapping_checks_do_not_both_act(project):
    path = drop("1.csv", batch(1))
    with FileLock(ROOT / "state/lock"):
        assert check() is None
    assert path.exists()


def test_mlflow_catches_up_after_an_outage(project):
    drop("1.csv", batch(1, scale=9))
    with refusing_port() as port:
        env = {
            "MLFLOW_TRACKING_URI": f"http://127.0.0.1:{port}",
            "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
        }
        assert "Action: refit" in run(project, sys.executable, "-c", KILLED, "0", env=env)
    assert aliases() == {"champion": 1}
    check()
    assert (aliases(), len(monitor_runs())) == ({"champion": 1, "challenger": 2}, 4)


# A check that kills itself at the n-th of its steps that change a file, the ledger or MLflow.
KILLED = """
import os, sys
from calibayes.project.monitor import checking
from calibayes.project.params import load_params

left = int(sys.argv[1])
steps = {"replacing", "add", "add_batch", "move", "write_timeline", "create_run", "log_batch",
         "create_model_version", "set_registered_model_alias", "set_terminated"}

def watch(frame, event, argument):
    global left
    module = frame.f_globals.get("__name__", "")
    is_ours = module.startswith(("calibayes", "shutil", "mlflow.tracking.client"))
    if event == "return" and frame.f_code.co_name in steps and is_ours:
        left -= 1
        if left == 0:
            os.kill(os.getpid(), 9)

params = load_params()
import calibayes.project.tracking.monitor, calibayes.report.page
sys.setprofile(watch if left else None)
checking.check(params)
"""


@pytest.mark.parametrize("kills", [(1, 3, 4, 6, 7), (8,), (11, 5, 6, 6, 6)])
def test_kill_9_loses_no_row_and_promotes_once(kills, project):
    for number in (1, 3):
        drop("1.csv", batch(number, scale=9))
        check()
    for name, rows in (("a.csv", slice(150)), ("b.csv", slice(150, None))):
        drop(name, batch(2, scale=9)[rows])
    for steps in kills:
        run(project, sys.executable, "-c", KILLED, str(steps), status=-9)
    check()
    with open_ledger(ROOT / "state/ledger.db") as ledger:
        entries = ledger.latest(100)
    assert np.sum([counts(each) for each in entries[1:]], axis=0).tolist() == [1200, 1200]
    assert [each.check.challenger for each in entries[1:]].count("promoted") == 1
    assert aliases() == {"champion": 2}
    assert len(tracking(project).search_model_versions()) == 3  # one is a repair
    assert [each.info.status for each in monitor_runs()] == ["FINISHED"] * len(entries)
    assert len(list(ROOT.glob("done/*/*.csv"))) == 4


def test_a_checks_queries_do_not_grow_with_the_history(project):
    def work(number):
        steps = []
        with open_ledger(ROOT / "state/ledger.db") as ledger, ledger.atomically():
            ledger.database.set_progress_handler(lambda: steps.append(1), 1)
            book = RowStore(ledger.database, number, "")
            book.add_batch(
                ProductionBatch(
                    [f"{number} {row}" for row in range(50)], np.ones((50, 4)), np.zeros(50)
                )
            )
            book.new(), book.newly_labelled(), book.labelled_images(number), ledger.latest(1)
        return len(steps)

    first, *_, last = map(work, range(10, 110))
    assert last < 1.1 * first


def test_a_stored_monitor_still_opens_and_goes_on(project, run_cli):
    shutil.rmtree(ROOT)
    shutil.copytree(REPOSITORY / "tests/stored/monitor-v1", ROOT / "state")
    with closing(sqlite3.connect(ROOT / "state/ledger.db")) as database:
        database.executescript((ROOT / "state/ledger.sql").read_text())
    assert "Challenger model 2 (vector" in run_cli("status").out
    drop("old.csv", batch(1, rows=250, scale=9))
    drop("new.csv", batch(2, scale=9))
    entry = check()
    assert (counts(entry), entry.check.challenger) == ((400, 400), "promoted")


def test_images_are_scored_and_a_retrained_network_moves_with_its_calibrator(
    tmp_path, monkeypatch, run_cli
):
    blocks = {
        "datasets": "{d: {images: digits, validation_share: 0.3}}",
        "fit": "{temperature: {}}",
    }
    train, monitor = "{architecture: mlp, epochs: 4}", "{method: temperature}"
    monkeypatch.chdir(new_project(tmp_path, train=train, monitor=monitor, **blocks))
    run_stages(UP_TO_SELECTION)
    before = {each: each.read_bytes() for each in Path("outputs").glob("**/*.*")}
    splits = [Images(Path(f"outputs/d/data/{split}.npz")) for split in ("train", "test")]
    flipped = np.concatenate([each.pixels(slice(None))[:, ::-1, :, 0] for each in splits])
    labels, params, entries = np.concatenate([each.labels for each in splits]), load_params(), []
    for number, rows in enumerate(np.split(np.arange(1050), 5)):
        for row in rows:  # in class folders, or else labelled by name
            folder = params.monitor_paths.inbox / f"{number}/{'any' if number else labels[row]}"
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(flipped[row]).save(path := folder / f"{row}.png")
            settle(path)
        shutil.copy2(path, path.with_name("copy.png"))
        if number:
            drop(
                "labels.csv",
                pd.DataFrame({"file": [f"{row}.png" for row in rows], "label": labels[rows]}),
            )
        entries.append(check())
        assert counts(entries[-1]) == (210, 210)
        retraining.retrain(params, print)
    assert [each.check.action for each in entries] == [
        "refit",
        "repair",
        "nothing",
        "retrain",
        "nothing",
    ]
    assert (entries[-1].check.challenger, aliases("d")) == ("promoted", {"champion": 4})
    assert cb.metrics.accuracy(served("d", flipped[rows]), labels[rows]) > 0.8
    assert before == {each: each.read_bytes() for each in Path("outputs").glob("**/*.*")}

    run_cli("rollback")
    assert aliases("d") == {"champion": 2}
    assert cb.metrics.accuracy(served("d", flipped[rows]), labels[rows]) < 0.6


def test_a_lost_ledger_is_recovered_with_its_champion_and_its_rows(project, run_cli):
    drop("1.csv", batch(1, scale=3))
    check()
    served = (ROOT / "champion.safetensors").read_bytes()
    (ROOT / "state/ledger.db").write_bytes(b"")
    with pytest.raises(InputError, match=r"is damaged.*`calibayes recover`"):
        check()
    assert "has 400 rows" in run_cli("recover").out
    assert (ROOT / "champion.safetensors").read_bytes() == served
    drop("1.csv", batch(1, scale=3))
    drop("2.csv", batch(2, scale=3))
    assert counts(check()) == (400, 400)
