"""Whole runs, through the real Prefect, DVC and MLflow."""

import json
import os
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pytest

import calibayes as cb
from calibayes.execution.processes import is_alive
from projects import (
    DVC,
    FLOW,
    WORKING_STAGES,
    blocks,
    logged,
    new_project,
    run,
    stages_run,
    started,
    tracking,
    wait_until,
    write_params,
)

pytestmark = pytest.mark.slow

DIGITS = {
    "datasets": "{digits: {images: digits, validation_share: 0.4}}",
    "train": "{architecture: mlp, epochs: 3}",
}
#: For the project's stages/__init__.py: a stage waits, once, where it logs a line with $PAUSE_AT.
PAUSING = """
import logging, os, pathlib, time

def pause(record):
    if os.environ.get("PAUSE_AT", "no line") in record.getMessage() and not PAUSED.exists():
        PAUSED.write_text(str(os.getpid()))
        time.sleep(600)
    return True

PAUSED = pathlib.Path(".calibayes/paused")
logging.getLogger("calibayes").addFilter(pause)
"""


def paused_stage(folder, launcher):
    marker = folder / ".calibayes/paused"
    wait_until(lambda: (marker.exists() and marker.read_text()) or launcher.poll() is not None)
    assert launcher.poll() is None, (folder / "log.txt").read_text()
    return psutil.Process(int(marker.read_text()))


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """A `dvc repro` killed in training, then a flow whose `fit` is killed and retried.

    All tests of this file share that project.
    """
    folder = new_project(tmp_path_factory.mktemp("pipeline") / "my project", **DIGITS)
    (folder / "stages/__init__.py").write_text(PAUSING)
    log, seen = folder / "log.txt", {"folder": folder}

    with started(folder, *DVC, "repro", env={"PAUSE_AT": "Epoch 2/3"}) as dvc:
        trainer = paused_stage(folder, dvc)
        seen["second dvc"] = run(folder, *DVC, "repro", status=255)
        seen["second flow"] = run(folder, *FLOW, status=2)
        dvc.kill()
        wait_until(lambda: not is_alive(trainer))
        seen["left by the kill"] = list(folder.glob("outputs/digits/network/*"))
        seen["checkpoints"] = list(folder.glob(".calibayes/cache/*/checkpoint*"))

    (folder / ".calibayes/paused").unlink()
    with started(folder, *FLOW, env={"PAUSE_AT": "Fitting 5"}) as flow:
        paused_stage(folder, flow).kill()
        assert flow.wait(timeout=600) == 0, log.read_text()
    seen["flow"] = log.read_text()
    seen["training"] = (folder / ".calibayes/logs/train@digits.log").read_text()
    with closing(sqlite3.connect(Path(os.environ["PREFECT_HOME"], "prefect.db"))) as database:
        latest = "SELECT id FROM flow_run ORDER BY created DESC LIMIT 1"
        query = f"SELECT name, run_count, state_type FROM task_run WHERE flow_run_id = ({latest})"
        seen["tasks"] = set(database.execute(query))
    return seen


def test_a_second_run_is_refused(history):
    assert "is busy" in history["second dvc"]
    assert history["second flow"].startswith("Error: Another pipeline run is using")


def test_killed_training_leaves_no_result_and_resumes(history):
    assert history["left by the kill"] == []
    assert "Resuming after epoch 2" in history["training"]
    assert re.findall(r"Epoch (\d)/3", history["training"]) == ["3"]
    assert [path.exists() for path in history["checkpoints"]] == [False]


def test_dead_runs_are_marked_killed(history):
    folder = history["folder"]
    parents = [(each.info.status, each.data.tags["stage"]) for each in logged(folder, "pipeline")]
    assert parents[:3] == [
        ("KILLED", "train@digits"),
        ("KILLED", "fit@digits"),
        ("FINISHED", "track"),
    ]
    networks = logged(folder, "network")
    assert networks[0].info.status == "KILLED"
    curve = tracking(folder).get_metric_history(networks[-1].info.run_id, "train_nll")
    assert sorted(point.step for point in curve) == [1, 2, 3]
    assert not logged(folder, status="RUNNING")


def test_prefect_has_a_task_per_stage_and_retried_the_killed_one(history):
    stages = run(history["folder"], *DVC, "stage", "list", "--name-only").split()
    assert history["tasks"] == {(name, 1 + (name == "fit@digits"), "COMPLETED") for name in stages}


def test_the_flow_ends_with_the_table_and_prints_no_noise(history):
    progress, ending = history["flow"].split("\ntrack ")
    stages = re.findall(r"(?m)^(\w+)\S* +\d+ s", progress)
    assert sorted(stages) == sorted(["check", "fit", *{*WORKING_STAGES} - {"corrupt", "shift"}])
    assert len(progress.splitlines()) <= len(stages) + 3
    assert re.search(r"On test rows.*uncalibrated.*temperature.*mlflow ui", ending, re.DOTALL)
    assert len(ending.splitlines()) <= 40
    assert not re.search(r"INFO|WARNING|Traceback|dvc push|git add", history["flow"])


def test_the_network_learned_and_dvc_shows_it(history):
    folder = history["folder"]
    shown = json.loads(run(folder, *DVC, "metrics", "show", "--json"))[""]["data"]
    assert shown["outputs/_metrics/digits.json"]["data"]["accuracy"] > 0.6
    assert json.loads((folder / "outputs/digits/metrics/uncalibrated.json").read_text())["nll"] > 0
    run(folder, *DVC, "plots", "show")
    page = (folder / "dvc_plots/index.html").read_text()
    assert all(name in page for name in ("reliability_csv", "beta.png", "k.png", "training.png"))


def test_a_new_beta_refits_and_a_cached_run_is_still_logged(history):
    folder = history["folder"]
    run(folder, "git", "add", "--all")
    run(folder, "git", "commit", "--message", "Baseline")
    output = run(folder, *DVC, "exp", "run", "-n", "other", "-S", "fit.decoupled.beta=50")
    assert stages_run(output) == [
        "check",
        "fit",
        "select_k",
        "evaluate",
        "shift",
        "report",
        "track",
    ]
    assert logged(folder, "pipeline", "FINISHED")[-1].info.run_name == "other"
    grids = [f"outputs/digits/metrics/{name}.json" for name in ("decoupled", "temperature")]
    changes = json.loads(run(folder, *DVC, "metrics", "diff", "--json", "--targets", *grids))
    assert list(changes) == grids[:1]

    write_params(folder, **DIGITS)
    output = run(folder, *DVC, "repro", env={"MLFLOW_EXPERIMENT_NAME": "fresh"})
    assert stages_run(output) == ["check", "track"]
    assert "is cached" in output
    client = tracking(folder)
    assert len(client.search_runs([client.get_experiment_by_name("fresh").experiment_id])) == 8

    count = len(logged(folder))
    assert "Already in MLflow" in run(folder, *DVC, "repro")
    assert len(logged(folder)) == count


def test_force_really_retrains_and_refits(history):
    folder, targets = history["folder"], ("train@digits", "fit@digits", "evaluate@digits")
    before = (folder / "outputs/digits/network/mlp.safetensors").read_bytes()
    output = run(folder, *DVC, "repro", "--force", "-s", *targets)
    for work in ("Epoch 1/3", "Fitting 5 calibrator(s)", "Scoring 6 new model(s)"):
        assert work in output
    assert (folder / "outputs/digits/network/mlp.safetensors").read_bytes() == before

    shutil.rmtree(folder / ".dvc/cache")
    shutil.rmtree(folder / "outputs/digits/fitted")
    assert "of which 5 are done" in run(folder, *DVC, "repro", "-s", "fit@digits")


def test_the_projects_scores_are_fitted_exported_and_served(history, monkeypatch, run_cli):
    monkeypatch.chdir(history["folder"])
    run_cli("fit outputs/digits/logits/validation.npz -o model.safetensors")
    run_cli("export model.safetensors -o model.onnx")
    test = np.load("outputs/digits/logits/test.npz")
    expected = cb.load("model.safetensors").predict_proba(test["logits"])
    assert cb.metrics.accuracy(expected, test["labels"]) > 0.9

    [example] = blocks("docs/commands.md", "python")
    exec(example, names := {})
    np.testing.assert_allclose(names["probs"], expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize(("command", "status"), [((*DVC, "repro"), 255), (FLOW, 2)])
def test_bad_params_stop_the_run_before_any_work(command, status, tmp_path):
    new_project(tmp_path, datasets=None, dataset=DIGITS["datasets"])
    output = run(tmp_path, *command, status=status)
    assert "dataset: unknown key. Did you mean 'datasets'?" in output
    assert "Traceback" not in output
    assert not (tmp_path / "outputs").exists()
