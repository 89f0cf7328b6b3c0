"""A study through the stage scripts: kept work, local workers and a real Dask cluster."""

import json
import logging
import operator
import os
import shutil
import sys
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import pytest

from calibayes.errors import InputError, TransientError
from calibayes.execution.runner import Compute, Runner, Task
from calibayes.project import launcher
from calibayes.project.params import load_params
from calibayes.storage.cache import CacheEntry
from calibayes.study import fitting
from projects import (
    WORKING_STAGES,
    refusing_port,
    run_stages,
    started,
    wait_until,
    write_params,
    write_score_files,
)

pytestmark = pytest.mark.slow

FIT = "{temperature: {}, decoupled: {hidden: [[], [4], [6]], beta: %s, epochs: 60, seed: [0, 1]}}"


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    write_score_files(tmp_path)
    caplog.set_level(logging.INFO, "calibayes")


def study(betas="[1, 5]", **blocks):
    """Every table that the study writes."""
    shutil.rmtree("outputs", ignore_errors=True)
    params = load_params(write_params(Path(), fit=FIT % betas, **blocks))
    for stage in WORKING_STAGES:
        import_module(f"stages.{stage}").main(params, "mine")
    return {path.name: path.read_text("utf-8") for path in Path("outputs").rglob("*.csv")}


def test_an_interrupted_study_continues_and_a_new_beta_costs_its_own_fits(caplog, monkeypatch):
    whole, calls = study(), []
    shutil.rmtree(".calibayes/cache")

    def interrupted(*arguments, real=fitting._fit):
        calls.append(arguments)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return real(*arguments)

    monkeypatch.setattr(fitting, "_fit", interrupted)
    with pytest.raises(KeyboardInterrupt):
        study()
    assert study() == whole
    finished = sum(len(group) for _, (_, group) in calls[:2])
    assert f"holds 13 fit(s), of which {finished} are done" in caplog.text

    caplog.clear()
    assert set(whole["appendix.csv"].splitlines()) < set(
        study("[1, 5, 9]")["appendix.csv"].splitlines()
    )
    for work in ("Fitting 6 calibrator(s): about", "Validating 6 new", "Scoring 6 new"):
        assert work in caplog.text

    caplog.clear()
    monkeypatch.setattr(launcher, "hash_code", lambda _: "edited")
    study("1")
    assert "Fitting 7 calibrator(s)" in caplog.text


@pytest.fixture
def cluster(tmp_path):
    """A scheduler and two workers on loopback, each in a process of its own."""
    file, dask = tmp_path / "scheduler.json", (sys.executable, "-m", "dask")
    local = ("--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard")
    commands = {
        "scheduler": ("scheduler", "--port", "0"),
        "first": ("worker", "--nthreads", "1", "--no-nanny"),
        "second": ("worker", "--nthreads", "1", "--no-nanny"),
    }
    with ExitStack() as stack:
        processes = {}
        for name, command in commands.items():
            (folder := tmp_path / name).mkdir()
            command = (*dask, *command, *local, "--scheduler-file", file)
            processes[name] = stack.enter_context(started(folder, *command))
        log = tmp_path / "scheduler/log.txt"
        wait_until(lambda: log.read_text().count("Register worker") == 2, seconds=120)
        yield json.loads(file.read_text())["address"], processes["first"]


def test_workers_and_a_cluster_that_loses_one_give_the_same_tables(cluster, monkeypatch):
    (address, worker), alone = cluster, study(compute="{workers: 1}")
    shutil.rmtree(".calibayes/cache")
    assert study(compute="{workers: 2}") == alone
    shutil.rmtree(".calibayes/cache")

    def keep_and_kill(*arguments, real=CacheEntry.write):
        worker.kill()
        real(*arguments)

    monkeypatch.setattr(CacheEntry, "write", keep_and_kill)
    assert study(compute=f"{{scheduler: '{address}'}}") == alone
    assert Path("scheduler/log.txt").read_text().count("Remove worker") == 1

    monkeypatch.setattr(launcher, "hash_code", lambda _: "edited")
    with pytest.raises(InputError, match="another version of calibayes"):
        study(compute=f"{{scheduler: '{address}'}}")


def test_a_lost_worker_or_scheduler_is_a_transient_error():
    tasks = [Task(number, lambda: ["false"], 1, uses_torch=False) for number in range(2)]
    with pytest.raises(TransientError, match="A worker died"):
        list(Runner(Compute(workers=2)).run("Work", os.execvp, "false", tasks))
    with (
        refusing_port() as port,
        dask.config.set({"distributed.comm.timeouts.connect": "1s"}),
        pytest.raises(TransientError, match="does not answer"),
    ):
        list(Runner(Compute(scheduler=f"tcp://127.0.0.1:{port}")).run("Work", max, 0, tasks))


def test_the_other_tasks_keep_their_results_if_one_fails():
    tasks, finished = [Task(n, partial(int, n), 9 - n, uses_torch=False) for n in range(7)], {}
    with pytest.raises(ZeroDivisionError):
        finished.update(Runner(Compute(workers=2)).run("Work", operator.floordiv, 60, tasks))
    assert finished == {n: 60 // n for n in range(1, 7)}


def test_segments_get_their_verdicts_in_every_report():
    random = np.random.default_rng(0)
    for split in ("validation", "test"):
        risks, region = random.beta(1, 4, 3000), random.choice([1, 2], 3000, p=[0.85, 0.15])
        labels = random.random(3000) < np.where(region == 2, 0.4, 1) * risks
        rows = pd.DataFrame({"risk": risks, "label": labels, "<region>": region})
        rows.to_csv(f"{split}.csv", index=False)
    files = "{mine: {scores: {validation: validation.csv, test: test.csv}, by: <region>}}"
    write_params(Path(), datasets=files, fit="{anchored: {}}")
    run_stages()

    found = json.loads(Path("outputs/mine/evaluation/verdict.json").read_text())
    worst = found["segments"][0]
    assert (worst["column"], worst["value"], worst["status"]) == ("<region>", "2", "miscalibrated")
    assert worst["rows"] == np.sum(region == 2)
    assert "&lt;region&gt; = 2" in Path("outputs/mine/report/report.html").read_text("utf-8")
    assert "Where \\<region> is '2'" in Path("outputs/mine/report/results.md").read_text("utf-8")
