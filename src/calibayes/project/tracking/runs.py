"""Creating, updating and ending MLflow runs across the processes of one pipeline run.

The first stage that logs, `train` or `track`, creates the parent run. The parent is RUNNING while
such a stage works, SCHEDULED between stages, and FINISHED once `track` has logged the results. A
RUNNING run records its process, so a later stage can mark the run KILLED if that process has died.

The parent's start time is that of the user's command, so its duration includes every stage.
"""

import os
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from mlflow.entities import Metric, Param, Run, RunTag

import calibayes
from calibayes.errors import InputError, TransientError, shorten
from calibayes.execution.processes import has_ended, identity
from calibayes.execution.progress import log
from calibayes.project.tracking.duration import pipeline_start
from calibayes.project.tracking.store import connect, mlflow_errors
from calibayes.project.workspace import reads_raw_rows
from calibayes.redaction import redact
from calibayes.storage.hashing import content_hash

PARENT = "mlflow.parentRunId"
_PROCESS = "calibayes.process"
_FOLDER = "calibayes.folder"
_PAUSED, _IDLE = "calibayes.paused", "calibayes.idle"


def find(
    status: str | None = None, tags: Mapping[str, str] | None = None, suffix: str = ""
) -> list[Run]:
    """Return the runs with the given status and tags, newest first.

    `suffix` is appended to the name of the project's experiment.
    """
    client, experiment = connect(suffix)
    terms = [f"tags.`{name}` = '{value}'" for name, value in (tags or {}).items()]
    query = " AND ".join([*terms, *([f"attributes.status = '{status}'"] if status else [])])
    page = client.search_runs([experiment], query)
    runs = list(page)
    while page.token:
        page = client.search_runs([experiment], query, page_token=page.token)
        runs += page
    return runs


def start(name: str, tags: Mapping[str, str], suffix: str = "", at: float | None = None) -> str:
    """Create a RUNNING run of this process that started `at` a time or now, and return its id."""
    client, experiment = connect(suffix)
    tags = {**provenance(), _PROCESS: identity(), **tags}
    return str(
        client.create_run(experiment, int(1000 * (at or time.time())), tags, name).info.run_id
    )


def provenance() -> dict[str, str]:
    """Return tags for the git commit, the version of calibayes and any DVC experiment's name."""
    head = subprocess.run(["git", "rev-parse", "HEAD"], capture_output=True, text=True)
    commit = head.stdout.strip() if head.returncode == 0 else None
    tags = {
        "mlflow.source.git.commit": os.environ.get("DVC_EXP_BASELINE_REV", commit),
        "mlflow.source.name": "dvc.yaml",
        "mlflow.source.type": "LOCAL",
        "calibayes.version": calibayes.__version__,
        "dvc.experiment": os.environ.get("DVC_EXP_NAME"),
    }
    return {name: value for name, value in tags.items() if value}


def write(
    run: str,
    params: Mapping[str, object] | None = None,
    metrics: Mapping[str, float] | None = None,
    tags: Mapping[str, str] | None = None,
) -> None:
    """Log params, metrics and tags to a run, with any secrets redacted."""
    now = int(time.time() * 1000)
    connect().client.log_batch(
        run,
        params=[Param(name, redact(str(value))) for name, value in (params or {}).items()],
        metrics=[Metric(name, value, now, 0) for name, value in (metrics or {}).items()],
        tags=[RunTag(name, redact(value)) for name, value in (tags or {}).items()],
    )


def write_curves(run: str, curves: Mapping[str, list[float]], x: str, prefix: str = "") -> None:
    """Log each curve as a metric whose steps are `curves[x]`, skipping points already logged."""
    client, now = connect().client, int(time.time() * 1000)
    points = []
    for name in sorted(curves.keys() - {x}):
        logged = {point.step for point in client.get_metric_history(run, prefix + name)}
        points += [
            Metric(prefix + name, value, now, int(step))
            for step, value in zip(curves[x], curves[name], strict=True)
            if step not in logged
        ]
    client.log_batch(run, metrics=points)


def open_parents(status: str, folder: Path | None = None) -> list[str]:
    """Return the ids of the MLflow parent runs with `status` that belong to a project folder."""
    return [run.info.run_id for run in find(status, _folder_tag(folder))]


def mark_dead_runs() -> None:
    """Mark each RUNNING run as KILLED if its process has ended."""
    for run in find("RUNNING"):
        if (process := run.data.tags.get(_PROCESS)) and has_ended(process):
            connect().client.set_terminated(run.info.run_id, "KILLED")


@contextmanager
def working_on(stage: str, then: str = "SCHEDULED") -> Iterator[str]:
    """Yield the parent MLflow run's id. The run is RUNNING in the block, and `then` after it."""
    with mlflow_errors():
        mark_dead_runs()
        run = _claim_parent(stage, identity(), Path.cwd())
        connect().client.update_run(run, status="RUNNING")
    with ending(run, then):
        yield run
    with optional():
        _log_duration(run, then)


def _log_duration(run: str, status: str) -> None:
    """Record when a parent run paused or ended, leaving out the time between separate commands."""
    client, now = connect().client, time.time()
    found = client.get_run(run)
    tags = found.data.tags
    idle = float(tags.get(_IDLE, 0))
    if _PAUSED in tags:
        idle += max(0, pipeline_start() - float(tags[_PAUSED]))
    if status == "SCHEDULED":
        write(run, tags={_PAUSED: str(now), _IDLE: str(idle)})
    else:
        write(run, metrics={"duration_seconds": now - idle - found.info.start_time / 1000})
        client.set_terminated(run, status, int(1000 * (now - idle)))


def log_stop(stage: str, process: str, folder: str, error: BaseException | None) -> None:
    """End the parent run after a stage raised `error`, or after the stage's process was killed."""
    if isinstance(error, Exception) and reads_raw_rows(stage):
        error = InputError(
            f"{type(error).__name__}. The stage printed the cause, which may quote a row."
        )
    with optional():
        mark_dead_runs()
        own = find(tags={_PROCESS: process, "stage": stage})  # `working_on` may have ended a run.
        if all(run.info.status == "SCHEDULED" for run in own):
            _end(_claim_parent(stage, process, Path(folder)), "KILLED", error)


def _claim_parent(stage: str, process: str, folder: Path) -> str:
    """Give a stage the folder's waiting parent MLflow run, or a new one, and return its id."""
    waiting = open_parents("SCHEDULED", folder)
    tags = {"kind": "pipeline", **_folder_tag(folder)}
    run = waiting[0] if waiting else start("pipeline", tags, at=pipeline_start())
    write(run, tags={_PROCESS: process, "stage": stage, "mlflow.runName": f"at {stage}"})
    return run


@contextmanager
def ending(run: str, status: str = "FINISHED") -> Iterator[None]:
    """Set a run's status after the block: to `status`, or to FAILED or KILLED after an error."""
    try:
        yield
    except BaseException as error:
        _end(run, status, error)
        raise
    _end(run, status, None)


def _end(run: str, status: str, error: BaseException | None) -> None:
    with optional():
        if error:
            status = "KILLED" if isinstance(error, KeyboardInterrupt) else "FAILED"
            write(run, tags={"error": shorten(str(error) or type(error).__name__, 1000)})
        if status == "SCHEDULED":
            connect().client.update_run(run, status=status)
        else:
            connect().client.set_terminated(run, status)


@contextmanager
def optional() -> Iterator[None]:
    """Turn MLflow's errors into warnings, for logging that is repeated later.

    An outage of MLflow must not cost finished work.
    """
    try:
        with mlflow_errors():
            yield
    except (InputError, TransientError) as error:
        log.warning(f"Warning: {error}")


def _folder_tag(folder: Path | None = None) -> dict[str, str]:
    return {_FOLDER: content_hash([socket.gethostname(), str(folder or Path.cwd())])}
