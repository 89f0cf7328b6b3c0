"""`python -m flows.retrain`, with a real Prefect server and a real schedule."""

import os
import re
import signal
import sys
import time

import httpx
import psutil
import pytest

from calibayes.project.processes import is_alive
from monitors import batch, drop, run_stages, score_project
from projects import run, started, wait_until

pytestmark = pytest.mark.slow

RETRAIN = (sys.executable, "-m", "flows.retrain")


def test_a_served_schedule_checks_announces_and_stops_cleanly(tmp_path, monkeypatch):
    monkeypatch.chdir(project := score_project(tmp_path / "a project"))
    run_stages()
    drop("1.csv", batch(1, scale=9))
    log, home = project / "log.txt", {"PREFECT_HOME": str(tmp_path / "prefect")}
    with started(project, *RETRAIN, "--interval", "15", env=home) as serving:

        def printed(pattern):
            assert serving.poll() is None, log.read_text()
            return re.search(pattern, log.read_text())

        url = wait_until(lambda: printed(r"pages are at (http://127\.0\.0\.1:\d+)\n"))[1]

        def asked(what, **body):
            return httpx.post(
                f"{url}/api/{what}/filter", json=body, trust_env=False, timeout=60
            ).json()

        def events():
            found = asked("events", filter={"event": {"prefix": ["calibayes."]}})["events"]
            return {each["event"].removeprefix("calibayes."): each for each in found}

        wait_until(lambda: printed("Action: refit"))
        drop("2.csv", batch(2, scale=9))
        wait_until(lambda: printed("Challenger: promoted"))
        wait_until(lambda: time.sleep(1) or "challenger.promoted" in events())
        assert {"adoption", "check.harmful", "action.refit"} < set(events())
        assert events()["action.refit"]["payload"]["check"]["evidence"]["new_rows"] == 400
        assert any("Challenger: promoted" in each["data"] for each in asked("artifacts"))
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
def test_what_is_plainly_wrong_is_refused_before_a_server_starts(arguments, message, tmp_path):
    output = run(score_project(tmp_path), *RETRAIN, *arguments, status=2)
    assert message in output
    assert "Starting" not in output
