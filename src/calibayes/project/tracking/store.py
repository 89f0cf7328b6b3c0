"""Connecting to MLflow: to MLFLOW_TRACKING_URI, or else to a SQLite file in the project."""

import os
import shlex
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.store.db.db_types import DATABASE_ENGINES
from requests import HTTPError
from sqlalchemy import make_url

from calibayes.errors import InputError, TransientError
from calibayes.project.workspace import STATE, home
from calibayes.redaction import redact
from calibayes.storage.atomic import replacing

_DATABASE = "mlflow.db"


class Store(NamedTuple):
    """A client of MLflow, and the id of the project's experiment."""

    client: MlflowClient
    experiment: str


def connect(suffix: str = "") -> Store:
    """Connect to the project's experiment, with `suffix` appended to the experiment's name."""
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "calibayes"
    return _connect(home(), _given_uri(), name + suffix)


def require_store() -> None:
    """Raise InputError if there is no store to read, since connecting would create an empty one."""
    if not os.environ.get("MLFLOW_TRACKING_URI") and not (home() / _DATABASE).exists():
        raise InputError(
            f"There is no {_DATABASE} in {home()}. Run this command in a project after `dvc "
            "repro`, or set MLFLOW_TRACKING_URI."
        )


def tracking_uri() -> str:
    """Return MLflow's address with an absolute path, for a process in another folder."""
    with mlflow_errors():
        return str(connect().client.tracking_uri)


def where_to_look() -> list[str]:
    """Return the command that starts MLflow's UI, if one is needed, and the address of the runs."""
    uri = redact(_given_uri())
    # Without workflowType, MLflow's UI opens its pages for language models, which are empty.
    page = f"/#/experiments/{connect().experiment}/runs?workflowType=machine_learning"
    if uri.startswith("http"):
        return [uri.rstrip("/") + page]
    return [f"mlflow ui --backend-store-uri {shlex.quote(uri)}", f"http://127.0.0.1:5000{page}"]


@contextmanager
def mlflow_errors() -> Iterator[None]:
    """Raise MLflow's errors as TransientError if a retry may succeed, or else as InputError."""
    try:
        yield
    except MlflowException as error:
        cause, status = error.message, error.get_http_status_code()  # type: ignore[no-untyped-call]
        if "out-of-date database schema" in cause:
            raise _error(
                "The database belongs to another version of MLflow. Back it up, and run "
                f"`mlflow db upgrade {shlex.quote(_given_uri())}`. If the database is newer than "
                "the installed MLflow, upgrade MLflow instead."
            ) from None
        raise _error(cause, 400 if "unsupported URI" in cause else status) from None
    except sqlite3.DatabaseError as error:
        raise _error(f"{error}.", 500 if "locked" in str(error) else 400) from None
    except HTTPError as error:  # MLflow raises this only for artifacts.
        cause = str(error).partition(". Response text")[0]
        raise _error(f"{cause}.", getattr(error.response, "status_code", 500)) from None
    except OSError as error:  # The artifact store is full, unmounted or unreachable.
        raise _error(f"{str(error).rstrip('.')}.", 500) from None


def _error(cause: str, status: int = 400) -> Exception:
    """Return the error to raise for a failure of MLflow with this HTTP status, with advice."""
    if status in (401, 403):
        cause += " Set MLFLOW_TRACKING_USERNAME and _PASSWORD, or MLFLOW_TRACKING_TOKEN."
    elif "/mlflow-artifacts/" in cause:
        cause += " See the server's log, and check that its --artifacts-destination is writable."
    message = redact(f"MLflow at {_given_uri()} cannot be used: {cause}")
    return TransientError(message) if status >= 500 or status == 429 else InputError(message)


def _given_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{_DATABASE}"


@cache
def _connect(project: Path, uri: str, name: str) -> Store:
    """Connect to an experiment, and create the database and the experiment if they are missing.

    Relative paths are resolved against `project`. MLflow would resolve them against the working
    directory, which may be a temporary copy of the project.
    """
    (project / STATE).mkdir(exist_ok=True)
    with FileLock(project / STATE / "mlflow.lock"):  # Parallel experiments share the database.
        artifacts = (
            (project / "mlruns").as_uri() if uri.startswith(tuple(DATABASE_ENGINES)) else None
        )
        if artifacts and uri.startswith("sqlite:///"):
            url = make_url(uri)
            database = (project / (url.database or _DATABASE)).resolve()
            if not database.exists():
                _create(database)
            if database.is_relative_to(project):
                _follow_move(database, artifacts)
            uri = url.set(database=str(database)).render_as_string()
        client = MlflowClient(uri)
        experiment = client.get_experiment_by_name(name)
        if experiment is None:
            tags = {"mlflow.experimentKind": "custom_model_development"}
            return Store(client, client.create_experiment(name, artifacts, tags))
    if experiment.lifecycle_stage != "active":
        raise InputError(
            f"The MLflow experiment '{name}' was deleted, and MLflow keeps its name reserved. "
            "Restore it, or set MLFLOW_EXPERIMENT_NAME to another name."
        )
    return Store(client, experiment.experiment_id)


def _create(database: Path) -> None:
    """Create MLflow's database atomically, since MLflow cannot resume a half-built schema."""
    with TemporaryDirectory() as folder, replacing(database) as temporary:
        scratch = Path(folder, _DATABASE)
        MlflowClient(f"sqlite:///{scratch}").search_experiments()
        with closing(sqlite3.connect(scratch)) as new, closing(sqlite3.connect(temporary)) as copy:
            new.backup(copy)


def _follow_move(database: Path, artifacts: str) -> None:
    """Update the artifact paths in MLflow's database after the project was moved or copied."""
    # MLflow stores absolute artifact paths and has no API to change them. Without this SQL, a moved
    # project would lose every report and registered model, and a copy would write into and delete
    # from the original's mlruns/. Only the paths that this module chose end in /mlruns.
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
