"""`python -m flows.retrain`, with a real Prefect server and a real schedule."""

import os
import re
import shutil
import signal
import sys
import threading
import time
import uuid
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import httpx
import psutil
import pytest
from markdown_it import MarkdownIt
from prefect import get_client
from prefect.runner import Runner
from prefect.settings import PREFECT_API_URL, temporary_settings

from calibayes.errors import TransientError
from calibayes.execution.processes import is_alive
from calibayes.monitor.ledger import open_ledger
from calibayes.monitor.records import Entry
from calibayes.monitor.session import open_monitor
from calibayes.monitor.settings import Monitoring
from calibayes.monitor.step.state import load_state
from calibayes.project.monitor import announcing
from calibayes.project.monitor.checking import INTERVAL_VARIABLE
from calibayes.project.monitor.scheduling import (
    announce,
    check_or_serve,
    deployment_name,
    mean_interval,
    parse_schedule,
    serve,
)
from calibayes.project.params import load_params
from calibayes.shift import Check
from flows.retrain import retrain
from monitors import UP_TO_SELECTION, batch, drop, score_project
from projects import refusing_port, run_stages, started, wait_until

pytestmark = pytest.mark.slow

RETRAIN = (sys.executable, "-m", "flows.retrain")
outside_a_flow = pytest.mark.filterwarnings("ignore:Artifact creation outside")


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A served project, whose server all the tests use. It must stop cleanly at the end."""
    project = score_project(tmp_path_factory.mktemp("served") / "a project")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(project)
        run_stages(UP_TO_SELECTION)
        drop("1.csv", batch(1, scale=9))
    log = project / "log.txt"
    # The session's store may hold other tests' events for a data set of the same name.
    store = {"PREFECT_HOME": str(tmp_path_factory.mktemp("prefect"))}
    with started(project, *RETRAIN, "--interval", "15", env=store) as process:

        def printed(pattern):
            assert process.poll() is None, log.read_text()
            return re.search(pattern, log.read_text())

        url = wait_until(lambda: printed(r"pages are at (http://127\.0\.0\.1:\d+)\n"))[1]
        with httpx.Client(base_url=f"{url}/api", trust_env=False, timeout=60) as api:
            yield SimpleNamespace(project=project, printed=printed, api=api, url=f"{url}/api")
        family = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, signal.SIGINT)
        process.wait(timeout=120)
    wait_until(lambda: not any(map(is_alive, family)), seconds=90)


@pytest.fixture
def client(served):
    with temporary_settings({PREFECT_API_URL: served.url}), get_client(sync_client=True) as client:
        yield client


def find(served, what, **body):
    return served.api.post(f"/{what}/filter", json=body).raise_for_status().json()


def events(served, dataset):
    ours = {"resource": {"id": [f"calibayes.monitor.{dataset}"]}}
    found = find(served, "events", filter=ours)["events"]
    return {each["event"].removeprefix("calibayes."): each for each in found}


def artifacts(served, dataset):
    found = find(served, "artifacts", artifacts={"key": {"any_": [f"calibayes-{dataset}"]}})
    return [each["data"] for each in found]


def test_a_served_schedule_checks_and_announces(served, client, monkeypatch):
    monkeypatch.chdir(served.project)
    wait_until(lambda: time.sleep(1) or "action.refit" in events(served, "mine"))
    assert served.printed("A check is due")
    for number in (2, 3):  # A refitted calibrator must win in two checks.
        path = drop(f"{number}.csv", batch(number, scale=9))
        wait_until(lambda path=path: not path.exists())
    wait_until(lambda: time.sleep(1) or "challenger.promoted" in events(served, "mine"))
    told = events(served, "mine")
    assert {"adoption", "check.harmful", "action.refit"} < set(told)
    assert told["action.refit"]["payload"]["check"]["evidence"]["new_rows"] == 400
    roles = {each["prefect.resource.role"] for each in told["action.refit"]["related"]}
    assert {"flow-run", "task-run", "flow", "deployment"} <= roles
    assert any("promoted" in each for each in artifacts(served, "mine"))
    assert any(each["auto_scheduled"] and each["run_count"] for each in find(served, "flow_runs"))
    with open_monitor(load_params().monitor, load_params().monitor_paths) as monitor:
        state = load_state(monitor.paths.state(monitor.head.number))
    assert state.settings.horizon == 52 * 7 * 86_400 // 15
    name = served.printed(r"deployment (calibayes-retrain/a-project-mine-\w{8}),")[1]
    deployment = client.read_deployment_by_name(name)
    client.pause_deployment(deployment.id)  # Its checks would slow the other tests.


def test_one_check_fails_on_request(client, tmp_path, monkeypatch, run_cli):
    monkeypatch.chdir(score_project(tmp_path))
    run_stages(UP_TO_SELECTION)

    def check(line, status):
        return run_cli(line, status, main=lambda: check_or_serve(retrain))

    check("--fail-if harmful", 0)
    drop("1.csv", batch(1, scale=9))
    assert "harmful" in check("--fail-if shifted-harm-unknown --fail-if harmful", 1).err
    check("--fail-if harmful", 1)  # There are no new rows, but the alarm remains.
    check("", 0)


def rollback(*notes):
    return Entry(monitor=str(uuid.UUID(int=1)), number=3, kind="rollback", public_notes=list(notes))


@outside_a_flow
def test_a_refused_event_is_an_error_and_keeps_its_id(served, client):
    class RefusingEvents(BaseHTTPRequestHandler):
        """A proxy before the server."""

        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            answer = httpx.Response(400)
            if self.path != "/events":
                headers = {"Content-Type": "application/json"}
                answer = served.api.request(self.command, self.path, content=body, headers=headers)
            self.send_response(answer.status_code)
            self.end_headers()
            self.wfile.write(answer.content)

        do_POST = do_GET

    with HTTPServer(("127.0.0.1", 0), RefusingEvents) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        behind_it = temporary_settings({PREFECT_API_URL: f"http://127.0.0.1:{proxy.server_port}"})
        with behind_it, pytest.raises(TransientError, match=r"entry 3.*400.*/events"):
            announce(rollback(), "refused")
        proxy.shutdown()
    announce(rollback(), "refused")
    told = wait_until(lambda: time.sleep(0.5) or events(served, "refused"))
    assert told["rollback"]["id"] == str(uuid.uuid5(uuid.UUID(int=1), "3 rollback"))


@outside_a_flow
@pytest.mark.parametrize("is_silent", [False, True])
def test_a_server_that_is_down_or_silent_is_an_error(is_silent, monkeypatch):
    monkeypatch.setattr(announcing, "_SECONDS_TO_DELIVER", 0.5)
    with refusing_port() as closed, HTTPServer(("127.0.0.1", 0), None) as silent:
        url = f"http://127.0.0.1:{silent.server_port if is_silent else closed}/api"
        with temporary_settings({PREFECT_API_URL: url}), pytest.raises(TransientError):
            announce(rollback(), "lost")


@outside_a_flow
def test_a_users_text_stays_text_in_the_artifact(served, client):
    name = r"![a](b) <img src=c> *d* _e_ `f` ~~g~~ &lt; \[h](i)"
    announce(rollback(f"Not read: {name}\n# j\x1b"), "marked")
    [text] = artifacts(served, "marked")
    *_, item = (each for each in MarkdownIt("js-default").parse(text) if each.type == "inline")
    assert [each.content for each in item.children] == [rf"Not read: {name} # j\x1b"]


@pytest.fixture
def restart(client, tmp_path, monkeypatch, capsys):
    """Start and stop serving a deployment of this test's own, and see what that left."""

    async def start_and_stop(runner, **_):
        async with runner:
            pass

    monkeypatch.setattr(Runner, "start", start_and_stop)
    monkeypatch.setenv(INTERVAL_VARIABLE, "")  # This restores the variable, which `serve` sets.
    name = deployment_name(paths := Monitoring().paths(tmp_path, ["d"]))

    def restart(cron=None, interval="7d", checked_ago=timedelta(0), resume=False):
        with open_ledger(paths.ledger) as ledger:
            number, time = len(ledger.latest(100)) + 1, datetime.now(UTC) - checked_ago
            check = Check(number, "stable", "nothing", None, {}, [])
            ledger.add(
                Entry(
                    monitor="m", number=number, time=time, kind="check", check=check, promoted=[0]
                )
            )
        serve(retrain, paths, parse_schedule(cron, None if cron else interval), resume)
        deployment = client.read_deployment_by_name(f"{retrain.name}/{name}")
        [schedule] = deployment.schedules
        return SimpleNamespace(
            id=deployment.id,
            is_on=schedule.active and not deployment.paused,
            schedule_id=schedule.id,
            schedule=schedule.schedule,
            said=capsys.readouterr().out,
        )

    return restart


def due_runs(served, deployment):
    due = {"expected_start_time": {"before_": datetime.now(UTC).isoformat()}}
    return find(
        served, "flow_runs", flow_runs={"deployment_id": {"any_": [str(deployment.id)]}} | due
    )


def test_a_restart_keeps_the_phase_and_takes_a_new_schedule(served, restart):
    first, second = restart(), restart()
    assert first.is_on
    assert second.is_on
    assert first.schedule == second.schedule
    assert due_runs(served, second) == []
    assert restart(interval="1d").schedule.interval == timedelta(days=1)
    assert restart(cron="0 6 * * 1").schedule.cron == "0 6 * * 1"


def test_missed_checks_are_replaced_by_a_single_check(served, restart):
    deployment = restart(interval="1d")
    week = {"start_time": (datetime.now(UTC) - timedelta(days=7)).isoformat(), "min_runs": 7}
    served.api.post(f"/deployments/{deployment.id}/schedule", json=week).raise_for_status()
    assert len(due_runs(served, deployment)) == 7
    restart(interval="1d", checked_ago=timedelta(days=7))
    assert len(due_runs(served, deployment)) == 1


@pytest.mark.parametrize("what", ["deployment", "schedule"])
def test_a_pause_lasts_until_someone_resumes_it(what, served, client, restart):
    deployment = restart()
    if what == "deployment":
        client.pause_deployment(deployment.id)
    else:
        client.update_deployment_schedule(deployment.id, deployment.schedule_id, active=False)
    for interval in ("7d", "1d"):
        paused = restart(interval=interval, checked_ago=timedelta(days=30))
        assert not paused.is_on
        assert "--resume" in paused.said
    assert due_runs(served, deployment) == []
    assert restart(resume=True).is_on


def test_projects_with_one_folder_name_have_their_own_deployments(tmp_path):
    def name(parent):
        return deployment_name(Monitoring().paths(tmp_path / parent / "churn", ["d"]))

    first = name("a")
    shutil.copytree(tmp_path / "a", tmp_path / "copy")
    assert name("a") == first
    assert len({first, name("b"), name("copy")}) == 3
    shutil.rmtree(tmp_path / "a")  # This imitates the same path on another machine.
    assert name("a") != first


@pytest.mark.parametrize(
    ("cron", "hours"), [("0 */6 * * *", 6), ("0 6 * * 1", 168), ("0 9-17 * * 1-5", 168 / 45)]
)
def test_a_cron_schedule_has_a_mean_interval(cron, hours):
    assert mean_interval(parse_schedule(cron, None)) == pytest.approx(3600 * hours, rel=0.02)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "Run `dvc repro` first"),
        (("--cron", "daily"), "five fields"),
        (("--interval", "0"), "15m"),
        (("--resume",), "needs a schedule"),
        (("--fail-if", "harmfull"), "Did you mean 'harmful'"),
        (("--fail-if", "harmful", "--interval", "6h"), "for one check"),
    ],
)
def test_invalid_arguments_are_refused_before_a_server_starts(
    arguments, message, tmp_path, monkeypatch, run_cli
):
    monkeypatch.chdir(score_project(tmp_path))
    result = run_cli(" ".join(arguments), status=2, main=lambda: check_or_serve(retrain))
    assert message in result.err
    assert "Starting" not in result.out


def test_serving_with_a_server_that_is_down_is_a_plain_error(served, monkeypatch, run_cli):
    monkeypatch.chdir(served.project)
    with refusing_port() as port, temporary_settings({PREFECT_API_URL: f"http://127.0.0.1:{port}"}):
        result = run_cli("--interval 1h", status=75, main=lambda: check_or_serve(retrain))
    assert "Start that server" in result.err
