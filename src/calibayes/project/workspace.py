"""Where a project keeps things, and the lock that allows one run at a time."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from calibayes.errors import InputError
from calibayes.project.fingerprints import STAGES

#: A flow holds the lock for all its stages, and tells them so by its process id.
FLOW_VARIABLE = "CALIBAYES_FLOW_PID"
#: Set for the stages of a retraining, to the name of its run in MLflow.
RETRAINING_VARIABLE = "CALIBAYES_RETRAINING"

STATE = Path(".calibayes")  # locks and the cache; neither git nor DVC tracks it
OWN_PARAMS = Path("outputs/.fingerprints/own_params.json")  # of the user's stages, from `check`
HEADLINES = Path("outputs/_metrics")  # no data set's name starts so
PREFIX_FILE = Path(".calibayes-project")  # committed, so that all clones register under one name


def home() -> Path:
    """The project's folder. Under `dvc exp run --temp`, the working directory is only a copy."""
    return Path(os.environ.get("DVC_ROOT", ".")).resolve()


def folders() -> tuple[Path, Path]:
    """Where a user's file is sought. An experiment's copy lacks those that git and DVC ignore."""
    return Path.cwd(), home()


def reads_raw_rows(stage: str) -> bool:
    """Return whether a stage reads the user's own files, so that its errors may quote a row."""
    return stage.partition("@")[0] not in {*STAGES, "track"} - {"download"}


def model_name(dataset: str) -> str:
    """In MLflow's registry, which projects may share. Those without the file keep one name."""
    file = home() / PREFIX_FILE
    prefix = file.read_text(encoding="utf-8-sig").strip() if file.exists() else "calibayes"
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,99}", prefix):
        raise InputError(f"{file} must hold one name, of up to 100 letters, digits, _, . and -.")
    return f"{prefix}-{dataset}"


@contextmanager
def only_run_here() -> Iterator[None]:
    """Hold the working directory's lock, or refuse. It ends with the process, even a killed one."""
    if FLOW_VARIABLE in os.environ:
        yield
        return
    STATE.mkdir(exist_ok=True)
    try:
        held = FileLock(STATE / "run.lock").acquire(timeout=2)  # time for an orphan to notice
    except Timeout:
        raise InputError(
            f"Another pipeline run is using {Path.cwd()}. Wait for it to end, or stop it."
        ) from None
    with held:
        yield
