"""The paths and names that a project uses, and the lock that allows one run at a time."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from calibayes.errors import InputError
from calibayes.project.fingerprints import STAGES

#: A flow holds the project's lock for all its stages, and sets this variable to its process id.
FLOW_VARIABLE = "CALIBAYES_FLOW_PID"
#: The stages of a retraining get the name of its MLflow run in this variable.
RETRAINING_VARIABLE = "CALIBAYES_RETRAINING"

STATE = Path(".calibayes")  # Neither git nor DVC tracks this folder of locks, logs and the cache.
CACHE = STATE / "cache"
FINGERPRINTS = Path("outputs/.fingerprints")
OWN_PARAMS = FINGERPRINTS / "own_params.json"  # `check` writes the params of the user's stages.
HEADLINES = Path("outputs/_metrics")  # A data set's name cannot start with an underscore.
PREFIX_FILE = Path(".calibayes-project")  # All clones register models under the name in this file.


def home() -> Path:
    """Return the project's folder. Under `dvc exp run --temp`, the working directory is a copy."""
    return Path(os.environ.get("DVC_ROOT", ".")).resolve()


def folders() -> tuple[Path, Path]:
    """Return the folders to search for a user's file: the working directory, then the project.

    An experiment's temporary copy of the project lacks the files that git and DVC ignore.
    """
    return Path.cwd(), home()


def reads_raw_rows(stage: str) -> bool:
    """Return whether a DVC stage reads the user's own files, so its errors may quote a row."""
    return stage.partition("@")[0] not in {*STAGES, "track"} - {"download"}


def model_name(dataset: str) -> str:
    """Return the name of a data set's model in MLflow's registry, which projects may share."""
    file = home() / PREFIX_FILE
    prefix = file.read_text(encoding="utf-8-sig").strip() if file.exists() else "calibayes"
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,99}", prefix):
        raise InputError(f"{file} must hold one name, of up to 100 letters, digits, _, . and -.")
    return f"{prefix}-{dataset}"


@contextmanager
def only_run_here() -> Iterator[None]:
    """Hold the working directory's lock, or raise InputError if another run holds it.

    The operating system releases the lock when the process ends, even if the process is killed.
    """
    if FLOW_VARIABLE in os.environ:
        yield
        return
    STATE.mkdir(exist_ok=True)
    try:
        # A killed run's stage needs a moment to notice that DVC or the flow has ended, and exit.
        held = FileLock(STATE / "run.lock").acquire(timeout=2)
    except Timeout:
        raise InputError(
            f"Another pipeline run is using {Path.cwd()}. Wait for it to end, or stop it."
        ) from None
    with held:
        yield
