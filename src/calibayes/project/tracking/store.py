"""Reaching MLflow: SQLite in the project, unless MLFLOW_TRACKING_URI says otherwise."""

import os
import re
import shlex
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from urllib.parse import quote

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from calibayes.errors import InputError, TransientError
from calibayes.project.workspace import STATE, home
from calibayes.storage.atomic import replacing

_DATABASE = "mlflow.db"


class Store(NamedTuple):
    client: MlflowClient
    experiment: str  # its id


def connect(suffix: str = "") -> Store:
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "calibayes"
    return _connect(home(), _given_uri(), name + suffix)


def tracking_uri() -> str:
    """For a process in another folder."""
    with mlflow_errors():
        return str(connect().client.tracking_uri)


def where_to_look() -> list[str]:
    """The command that serves the runs, if one is needed, and their page."""
    uri = _without_password(_given_uri() or f"sqlite:///{_DATABASE}")
    # Without workflowType, the UI opens on its pages for language models, which are empty.
    page = f"/#/experiments/{connect().experiment}/runs?workflowType=machine_learning"
    if uri.startswith("http"):
        return [uri.rstrip("/") + page]
    return [f"mlflow ui --backend-store-uri {shlex.quote(uri)}", f"http://127.0.0.1:5000{page}"]


@contextmanager
def mlflow_errors() -> Iterator[None]:
    """Sort MLflow's errors into faults that may pass, and mistakes that will not."""
    try:
        yield
    except MlflowException as error:
        place = _given_uri() or home() / _DATABASE
        message = _without_password(f"MLflow at {place} cannot be used: {error.message}")
        unusable_uri = "unsupported URI" in message
        if error.get_http_status_code() < 500 or unusable_uri:  # type: ignore[no-untyped-call]
            raise InputError(message) from None
        raise TransientError(message) from None


def _given_uri() -> str | None:
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def _without_password(text: str) -> str:
    return re.sub(r"(://[^/:@\s]*):[^/\s]*@", r"\1:***@", text)


@cache
def _connect(project: Path, uri: str | None, name: str) -> Store:
    (project / STATE).mkdir(exist_ok=True)
    with FileLock(project / STATE / "mlflow.lock"):  # parallel experiments would race to create
        artifacts = None
        if uri is None:
            database, artifacts = project / _DATABASE, (project / "mlruns").as_uri()
            if not database.exists():
                _create(database)
            _follow_move(database, artifacts)
            uri = _sqlite_uri(database)
        client = MlflowClient(uri)
        experiment = client.get_experiment_by_name(name)
        if experiment is None:
            tags = {"mlflow.experimentKind": "custom_model_development"}
            return Store(client, client.create_experiment(name, artifacts, tags))
    if experiment.lifecycle_stage != "active":
        raise InputError(
            f"The MLflow experiment '{name}' was deleted, and MLflow keeps its name reserved. "
            "Restore it, or set MLFLOW_EXPERIMENT_NAME to another."
        )
    return Store(client, experiment.experiment_id)


def _sqlite_uri(database: Path) -> str:
    return f"sqlite:///{quote(str(database))}"


def _create(database: Path) -> None:
    """Build the schema elsewhere: MLflow cannot continue a migration that was killed halfway."""
    with TemporaryDirectory() as folder, replacing(database) as temporary:
        scratch = Path(folder, _DATABASE)
        MlflowClient(_sqlite_uri(scratch)).search_experiments()
        with closing(sqlite3.connect(scratch)) as new, closing(sqlite3.connect(temporary)) as copy:
            new.backup(copy)


def _follow_move(database: Path, artifacts: str) -> None:
    """Mend artifact paths after the project was moved or copied.

    MLflow stores them as absolute paths, has no call to change them, and would show every run as
    having no artifacts. Those that this module chose end in /mlruns.
    """
    with closing(sqlite3.connect(database, timeout=30)) as connection, connection:
        stale = connection.execute(
            "SELECT experiment_id, artifact_location FROM experiments"
            " WHERE artifact_location LIKE 'file:%/mlruns' AND artifact_location != ?",
            [artifacts],
        ).fetchall()
        for experiment, old in stale:
            connection.execute(
                "UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?",
                [artifacts, experiment],
            )
            connection.execute(
                "UPDATE runs SET artifact_uri = replace(artifact_uri, ?, ?)"
                " WHERE experiment_id = ?",
                [old, artifacts, experiment],
            )
