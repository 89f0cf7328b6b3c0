"""Where a project keeps things, and the lock that allows one run at a time."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from calibayes.errors import InputError

#: A flow holds the lock for all its stages, and tells them so by its process id.
FLOW_VARIABLE = "CALIBAYES_FLOW_PID"

STATE = Path(".calibayes")  # locks and the cache; neither git nor DVC tracks it


def home() -> Path:
    """The project's folder. Under `dvc exp run --temp`, the working directory is only a copy."""
    return Path(os.environ.get("DVC_ROOT", ".")).resolve()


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
