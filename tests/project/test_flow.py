"""Which failures the flow retries, on toy stages under the real DVC."""

import logging
import os
import signal
import socket
import sys

import psutil
import pytest

from calibayes.execution.processes import is_alive
from calibayes.project.flow import is_transient, reproduce, run_from_terminal, stage_graph
from projects import FLOW, new_project, refusing_port, run, started, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(new_project(tmp_path))
    return tmp_path


@pytest.mark.parametrize(
    ("command", "transient"), [("exit 75", True), ("kill -9 $$", True), ("exit 2", False)]
)
def test_only_transient_failures_are_retried(project, command, transient):
    (project / "dvc.yaml").write_text(f"stages: {{toy: {{cmd: 'echo why; {command}'}}}}")
    lines = []
    with pytest.raises(Exception, match="The stage toy failed") as error:
        reproduce("toy", lines.append)
    assert is_transient(error.value) == transient
    assert lines == ["why"]


def test_a_prefect_server_that_is_down_is_a_plain_error(project):
    with refusing_port() as port:
        url = f"http://127.0.0.1:{port}/api"
        output = run(project, *FLOW, status=75, env={"PREFECT_API_URL": url})
    assert url in output
    assert "Traceback" not in output


def test_a_prefect_server_that_wants_a_password_says_so(project):
    with refusing_port() as port:
        url = f"http://127.0.0.1:{port}/api"
    command = (
        sys.executable,
        "-m",
        "prefect",
        "server",
        "start",
        "--no-services",
        f"--port={port}",
    )
    secret = {"PREFECT_SERVER_API_AUTH_STRING": "me:secret", "PREFECT_UI_ENABLED": "false"}
    with started(project, *command, "--host=127.0.0.1", env=secret):
        wait_until(lambda: is_listening(port))
        output = run(project, *FLOW, status=2, env={"PREFECT_API_URL": url})
    assert "401 Unauthorized. Set PREFECT_API_AUTH_STRING" in output
    assert "Traceback" not in output


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.parametrize(("how", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_stopped_flow_ends_promptly_and_leaves_no_process(project, how, status):
    (project / "stages/slow.py").write_text(
        "def main(params): open('busy', 'w'); __import__('time').sleep(600)"
    )
    (project / "dvc.yaml").write_text("stages: {slow: {cmd: python3 -m stages slow}}")
    log = project / "log.txt"
    with started(project, *FLOW) as flow:
        wait_until(lambda: (project / "busy").exists() or flow.poll() is not None)
        family = psutil.Process(flow.pid).children(recursive=True)
        assert any("uvicorn" in process.cmdline() for process in family)
        os.killpg(flow.pid, how)  # as a terminal does
        assert flow.wait(timeout=60) == status
    wait_until(lambda: not any(map(is_alive, family)), seconds=60)
    assert "Traceback" not in log.read_text()


def test_the_graph_comes_from_dvc_yaml_with_parents_first(project):
    with (project / "dvc.yaml").open("a") as file:
        file.write("  extra: {cmd: 'true', deps: [outputs/mine/logits]}\n")
    graph = stage_graph()
    assert graph["extra"] == ["logits@mine"]
    assert graph["fit@mine"] == ["check", "logits@mine"]
    order = list(graph)
    assert all(order.index(p) < order.index(name) for name in graph for p in graph[name])


def test_hiding_the_log_of_prefect_leaves_other_handlers_alone(project, caplog):
    (project / "params.yaml").write_text("unknown: 1")  # The flow then ends before a server starts.
    with pytest.raises(SystemExit):
        run_from_terminal(pytest.fail)
    logging.getLogger("users_code").warning("This line is kept.")
    assert "This line is kept." in caplog.messages
