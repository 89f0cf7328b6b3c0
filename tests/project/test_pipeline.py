"""Whole runs, through the real Prefect, DVC and MLflow."""

import json
import os
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from calibayes.project.processes import is_alive
from projects import (
    DVC,
    FLOW,
    logged,
    new_project,
    run,
    started,
    tracking,
    wait_until,
    write_params,
)

pytestmark = pytest.mark.slow

DIGITS = {
    "datasets": "{digits: {images: digits, validation_share: 0.8}}",
    "train": "{epochs: 3, batch_size: 60}",
}


def stage_processes(launcher, stage):
    found = []
    for process in psutil.Process(launcher.pid).children(recursive=True):
        try:
            if process.cmdline()[1:4] == ["-m", "stages", stage]:
                found.append(process)
        except psutil.Error:
            continue
    return found


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """A `dvc repro` killed in training, then a flow whose `fit` is killed and retried."""
    folder = new_project(tmp_path_factory.mktemp("pipeline") / "my project", **DIGITS)
    log, seen = folder / "log.txt", {"folder": folder}

    with started(folder, *DVC, "repro") as dvc:
        wait_until(lambda: "Epoch 1/3" in log.read_text() or dvc.poll() is not None)
        [trainer] = stage_processes(dvc, "train")
        trainer.suspend()  # however slow the second run is, the first is still training
        seen["second dvc"] = run(folder, *DVC, "repro", status=255)
        seen["second flow"] = run(folder, *FLOW, status=2)
        dvc.kill()
        trainer.resume()
        wait_until(lambda: not is_alive(trainer))
        seen["left by the kill"] = list(folder.glob("outputs/digits/network/*"))

    with started(folder, *FLOW) as flow:
        wait_until(lambda: "Fitting 5" in log.read_text() or flow.poll() is not None)
        stage_processes(flow, "fit")[0].kill()
        assert flow.wait(timeout=600) == 0, log.read_text()
    seen["flow"] = log.read_text()
    return seen


def test_a_second_run_is_refused(history):
    assert "is busy" in history["second dvc"]
    assert history["second flow"].startswith("Error: Another pipeline run is using")


def test_killed_training_leaves_no_result_and_resumes(history):
    assert history["left by the kill"] == []
    assert "Resuming after epoch 1" in history["flow"]
    assert "Epoch 1/3" not in history["flow"]
    assert not list(history["folder"].glob(".calibayes/checkpoints/*"))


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
    with closing(sqlite3.connect(Path(os.environ["PREFECT_HOME"], "prefect.db"))) as database:
        tasks = database.execute("SELECT name, run_count, state_type FROM task_run").fetchall()
    stages = run(history["folder"], *DVC, "stage", "list", "--name-only").split()
    assert set(tasks) == {(name, 1 + (name == "fit@digits"), "COMPLETED") for name in stages}


def test_the_flow_ends_with_the_table_and_prints_no_noise(history):
    ending = history["flow"].split("==> track")[1]
    assert re.search(r"uncalibrated.*temperature.*beta=5.*mlflow ui", ending, re.DOTALL)
    assert not re.search(r"INFO|WARNING|Traceback|dvc push|git add", history["flow"])


def test_the_network_learned_and_dvc_shows_it(history):
    folder = history["folder"]
    shown = json.loads(run(folder, *DVC, "metrics", "show", "--json"))[""]["data"]
    assert shown["outputs/digits/metrics/uncalibrated.json"]["data"]["accuracy"] > 0.6
    run(folder, *DVC, "plots", "show")
    page = (folder / "dvc_plots/index.html").read_text()
    assert all(name in page for name in ("reliability_csv", "beta.png", "k.png", "training.png"))


def test_a_new_beta_refits_and_a_cached_run_is_still_logged(history):
    folder = history["folder"]

    def stages_run(output):
        return re.findall(r"Running stage '(\w+)", output)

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
    changes = json.loads(run(folder, *DVC, "metrics", "diff", "--json"))
    assert "outputs/digits/metrics/decoupled.json" in changes
    assert "outputs/digits/metrics/temperature.json" not in changes

    write_params(folder, **DIGITS)
    output = run(folder, *DVC, "repro", env={"MLFLOW_EXPERIMENT_NAME": "fresh"})
    assert stages_run(output) == ["check", "track"]
    assert "is cached" in output
    client = tracking(folder)
    assert len(client.search_runs([client.get_experiment_by_name("fresh").experiment_id])) == 8

    count = len(logged(folder))
    assert "Already in MLflow" in run(folder, *DVC, "repro")
    assert len(logged(folder)) == count


@pytest.mark.parametrize(("command", "status"), [((*DVC, "repro"), 255), (FLOW, 2)])
def test_bad_params_stop_the_run_before_any_work(command, status, tmp_path):
    new_project(tmp_path, datasets=None, dataset=DIGITS["datasets"])
    output = run(tmp_path, *command, status=status)
    assert "dataset: unknown key. Did you mean 'datasets'?" in output
    assert "Traceback" not in output
    assert not (tmp_path / "outputs").exists()
