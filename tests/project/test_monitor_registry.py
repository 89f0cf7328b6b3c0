"""How a project's monitor replaces its champion, in the ledger and in a real MLflow registry."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import calibayes as cb
from calibayes.errors import TransientError
from calibayes.project.monitor import checking, retraining
from calibayes.project.params import load_params
from calibayes.project.tracking import monitor as tracked
from calibayes.vision.images import Images
from monitors import UP_TO_SELECTION, batch, drop, settle, webhook
from project_monitors import ROOT, aliases, check, counts, monitor_runs, served
from projects import CALIBAYES, new_project, run, run_stages, tracking, write_params

pytestmark = pytest.mark.slow


def test_a_refit_moves_the_aliases_and_one_command_rolls_it_back(monitored):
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
    assert "again, in place of model 6" in run(monitored, CALIBAYES, "rollback")
    assert aliases() == {"champion": 1}
    np.testing.assert_array_equal(
        cb.load(ROOT / "champion.safetensors").predict_proba(logits), first
    )
    assert "Nothing was changed" in run(monitored, CALIBAYES, "rollback", status=2)

    status = json.loads(run(monitored, CALIBAYES, "status", "--json"))
    assert (status["champion"]["number"], status["challenger"], status["held"]) == (1, None, True)
    assert [(x["number"], x["mlflow_version"]) for x in status["versions"]] == [
        (6, 4),
        (4, 3),
        (3, 2),
        (1, 1),
    ]
    assert status["history"][-3]["check"]["challenger"] == "promoted"
    assert "Check 4: harmful" in run(monitored, CALIBAYES, "status")
    assert "Challenger: promoted" in (ROOT / "timeline.html").read_text()
    found = {each.info.run_name: each for each in monitor_runs()}
    assert len(found) == 7
    assert found["mine check 2"].data.tags["action"] == "refit"
    assert found["mine check 4"].data.metrics["challenger_rows"] == 800
    summary = status["history"][-3]["check"]["summary"]
    assert found["mine check 4"].data.tags["mlflow.note.content"].startswith(f"{summary}\n")

    assert "its version 3 is model 4" in run(monitored, CALIBAYES, "rollback", "3")
    assert "its version 2 is model 3" in run(monitored, CALIBAYES, "rollback", "2", status=2)
    assert aliases() == {"champion": 2}


def test_the_registry_keeps_the_latest_repairs_and_a_rollback_registers_one_again(
    monitored, run_cli, monkeypatch
):
    monkeypatch.setattr(tracked, "_MAX_REPAIRED", 1)
    repaired = []
    for number, mix in enumerate([(20, 4, 1, 1), (1, 1, 4, 20), (1, 20, 4, 1)], start=1):
        drop("rows.csv", batch(number, mix=mix).drop(columns="label"))
        repaired.append((check().champion, cb.load(ROOT / "champion.safetensors")))
    assert sorted(int(x.version) for x in tracking(monitored).search_model_versions()) == [1, 4]
    assert len(list(Path("mlruns").glob("**/model-*/MLmodel"))) == 2
    (number, calibrator), logits = repaired[0], batch(9).filter(like="logit").to_numpy()
    run_cli(f"rollback {number}")
    np.testing.assert_allclose(served("mine", logits), calibrator.predict_proba(logits))


def test_alerts_that_fail_are_tried_again_and_fail_no_check(monitored):
    told = []

    def announce(entry, dataset):
        if hook.is_down:
            raise TransientError("Prefect is down.")
        told.append(entry.number)

    with webhook() as hook:
        write_params(monitored, fit="{temperature: {}}")
        Path(".calibayes/notify").write_text(f"# On call\r\n\r\n{hook.url}\r\n")
        drop("1.csv", batch(1, scale=9).drop(columns="label"))
        for hook.is_down in (True, False, False):
            last = checking.check(load_params(), announce)
    assert told == list(range(1, last.number + 1))
    assert [each["title"] for each in hook.messages] == ["calibayes mine: shifted, harm unknown"]


def test_with_only_scores_the_monitor_asks_for_a_new_model_and_adopts_it(monitored):
    for number in range(1, 5):
        rows = batch(number)
        drop("rows.csv", rows.assign(label=np.roll(rows.label, 1)))
        entry = check()
    assert (entry.check.status, entry.check.action, entry.request) == ("harmful", "retrain", None)
    assert "calibayes adopt" in entry.notes[-1]
    checking.adopt(load_params())
    drop("rows.csv", batch(5))
    assert check().check.status == "stable"


def test_images_are_scored_and_a_retrained_network_is_served_with_its_calibrator(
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
        for row in rows:  # The first batch is in class folders, and the others have label files.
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
