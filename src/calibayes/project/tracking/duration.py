"""Finding when the pipeline run that this stage belongs to began."""

import os
import time
from pathlib import Path

import psutil

from calibayes.project.workspace import FLOW_VARIABLE, OWN_PARAMS

_FLOW_COMMANDS = {"flows.pipeline", "prefect.engine"}  # These processes run a single flow.


def pipeline_start() -> float:
    """Return the time at which the user's `dvc repro`, `dvc exp run` or flow was started.

    A program that calls DVC or a flow, such as a notebook or the monitor, may be much older than
    the run, which then counts from its stage `check`. A stage that is run by hand counts from now.
    """
    now, flow = time.time(), os.environ.get(FLOW_VARIABLE)
    for parent in psutil.Process().parents():
        words = parent.as_dict(["cmdline"])["cmdline"] or []
        if flow:
            is_command = str(parent.pid) == flow and bool(_FLOW_COMMANDS & {*words})
        else:
            is_command = "dvc" in (Path(x).stem for x in words) and bool(
                {"repro", "exp"} & {*words}
            )
        if is_command and "DVC_STAGE" in os.environ:
            return min(now, float(parent.create_time()))
    was_checked = "DVC_STAGE" in os.environ and OWN_PARAMS.exists()
    return min(now, OWN_PARAMS.stat().st_mtime) if was_checked else now
