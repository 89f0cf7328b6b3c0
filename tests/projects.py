"""Real projects on tiny settings, and ways to run and inspect them."""

import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from calibayes.project.params import load_params
from calibayes.project.scaffold import create_project
from calibayes.project.stage import report_if_stopped
from synthetic import overconfident

REPOSITORY = Path(__file__).parents[1]
CALIBAYES = Path(sys.executable).with_name("calibayes")
ACTIVATED = {"PATH": f"{CALIBAYES.parent}{os.pathsep}{os.environ['PATH']}"}
DVC = (sys.executable, "-m", "dvc")
FLOW = (sys.executable, "-m", "flows.pipeline")
WORKING_STAGES = (
    "download",
    "train",
    "logits",
    "fit",
    "select_k",
    "evaluate",
    "corrupt",
    "shift",
    "report",
)

SCORES = "{mine: {scores: {validation: validation.npz, test: test.npz}}}"
FIT = "{temperature: {}, decoupled: {hidden: [4], alpha: [1, 0.5], beta: [1, 5], epochs: 20}}"


def blocks(page, language):
    text = (REPOSITORY / page).read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def write_params(folder, **blocks):
    defaults = {
        "seed": 0,
        "datasets": SCORES,
        "train": "{}",
        "fit": FIT,
        "select_k": "{}",
        "evaluate": "{large_k: 200}",
    }
    lines = [f"{key}: {value}\n" for key, value in (defaults | blocks).items() if value is not None]
    (folder / "params.yaml").write_text("".join(lines))
    return folder / "params.yaml"


def write_score_files(folder):
    for seed, split in enumerate(("train", "validation", "test")):
        logits, labels = overconfident(100, seed=seed)
        np.savez(folder / f"{split}.npz", logits=logits, labels=labels)


def new_project(folder, **blocks):
    create_project(folder, "default")
    (folder / ".calibayes-project").write_text("calibayes")
    write_params(folder, **blocks)
    write_score_files(folder)
    (folder / "mlflow.db").write_bytes(empty_mlflow_store())
    return folder


@cache
def empty_mlflow_store():
    """Return an empty MLflow database. Creating one takes seconds, so projects copy this one."""
    from calibayes.project.tracking.store import _create

    with TemporaryDirectory() as folder:
        _create(path := Path(folder, "mlflow.db"))
        return path.read_bytes()


def run_stages(stages=WORKING_STAGES, datasets=None):
    """Call the stage scripts of the working directory's project, in this process."""
    params = load_params()
    for name in datasets or params.datasets:
        for stage in stages:
            with report_if_stopped(f"{stage}@{name}"):
                import_module(f"stages.{stage}").main(params, name)


def run(folder, *command, status=0, env=None):
    """Run a command to its end, check its exit status and return all that it printed."""
    result = subprocess.run(
        command,
        cwd=folder,
        env=os.environ | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=900,
    )
    assert result.returncode == status, result.stdout
    return result.stdout


def stages_run(output):
    return re.findall(r"Running stage '(\w+)", output)


@contextmanager
def started(folder, *command, env=None):
    """Run a command in the background, with its output in `log.txt`, until the block ends."""
    with (folder / "log.txt").open("w") as log:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | (env or {}),
            stdout=log,
            stderr=log,
            start_new_session=True,
            # If pytest is a shell's background job, it and its children ignore Ctrl-C.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return result


@contextmanager
def refusing_port():
    """Reserve a loopback port on which nothing listens, and yield its number."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@contextmanager
def mlflow_serving(folder, *command, env):
    with refusing_port() as port:
        command = (sys.executable, "-m", "mlflow", *command, f"--port={port}")
    with started(folder, *command, env=env) as server:
        log = folder / "log.txt"
        wait_until(lambda: "Uvicorn running" in log.read_text() or server.poll() is not None)
        assert server.poll() is None, log.read_text()
        yield f"http://127.0.0.1:{port}"


def tracking(folder):
    from mlflow import MlflowClient  # the quick tests need none

    return MlflowClient(f"sqlite:///{folder}/mlflow.db")


def logged(folder, kind=None, status=None):
    """Return the project's MLflow runs of that kind and status, oldest first."""
    client = tracking(folder)
    experiment = client.get_experiment_by_name("calibayes").experiment_id
    return [
        each
        for each in client.search_runs([experiment], order_by=["start_time", "end_time"])
        if kind in (None, each.data.tags["kind"]) and status in (None, each.info.status)
    ]


def registered(project, alias, scores):
    """Return a registered model's prediction, from a new process because MLflow keeps globals."""
    np.save(project / "in.npy", scores)
    model = f"mlflow.pyfunc.load_model('models:/calibayes-mine@{alias}')"
    code = f"import mlflow, numpy; numpy.save('out', {model}.predict(numpy.load('in.npy')))"
    run(project, sys.executable, "-c", code, env={"MLFLOW_TRACKING_URI": "sqlite:///mlflow.db"})
    return np.load(project / "out.npy")
