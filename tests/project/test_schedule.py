"""`python -m flows.retrain`, with a real Prefect server and a real schedule."""

import os
import re
import signal
import sys
import time

import httpx
import psutil
import pytest

from calibayes.execution.processes import is_alive
from calibayes.project.monitor.scheduling import check_or_serve
from flows.retrain import retrain
from monitors import UP_TO_SELECTION, batch, drop, score_project
from projects import run_stages, started, wait_until

pytestmark = pytest.mark.slow

RETRAIN = (sys.executable, "-m", "flows.retrain")


def test_a_served_schedule_checks_announces_and_stops_cleanly(tmp_path, monkeypatch):
    monkeypatch.chdir(project := score_project(tmp_path / "a project"))
    run_stages(UP_TO_SELECTION)
    drop("1.csv", batch(1, scale=9))
    log = project / "log.txt"
    with started(project, *RETRAIN, "--interval", "15") as serving:

        def printed(pattern):
            assert serving.poll() is None, log.read_text()
            return re.search(pattern, log.read_text())

        url = wait_until(lambda: printed(r"pages are at (http://127\.0\.0\.1:\d+)\n"))[1]

        def asked(what, **body):
            return httpx.post(
                f"{url}/api/{what}/filter", json=body, trust_env=False, timeout=60
            ).json()

        def events():
            ours = {"resource": {"id": ["calibayes.monitor.mine"]}}  # other tests share the server
            found = asked("events", filter=ours)["events"]
            return {each["event"].removeprefix("calibayes."): each for each in found}

        wait_until(lambda: printed("Action: refit"))
        drop("2.csv", batch(2, scale=9))
        wait_until(lambda: printed("Challenger: promoted"))
        wait_until(lambda: time.sleep(1) or "challenger.promoted" in events())
        assert {"adoption", "check.harmful", "action.refit"} < set(events())
        assert events()["action.refit"]["payload"]["check"]["evidence"]["new_rows"] == 400
        artifacts = asked("artifacts", artifacts={"key": {"any_": ["calibayes-mine"]}})
        assert any("Challenger: promoted" in each["data"] for each in artifacts)
        assert any(each["auto_scheduled"] and each["run_count"] for each in asked("flow_runs"))

        family = psutil.Process(serving.pid).children(recursive=True)
        os.killpg(serving.pid, signal.SIGINT)
        serving.wait(timeout=120)
    wait_until(lambda: not any(map(is_alive, family)), seconds=90)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "Run `dvc repro` first"),
        (("--cron", "daily"), "five fields"),
        (("--interval", "0"), "15m"),
    ],
)
def test_what_is_plainly_wrong_is_refused_before_a_server_starts(
    arguments, message, tmp_path, monkeypatch, run_cli
):
    monkeypatch.chdir(score_project(tmp_path))
    result = run_cli(" ".join(arguments), status=2, main=lambda: check_or_serve(retrain))
    assert message in result.err
    assert "Starting" not in result.out
