"""Finding the DVC process that started a stage, to read its flags and to exit when it does."""

import os
import re

import psutil

from calibayes.execution.processes import end_with
from calibayes.project.fingerprints import hash_code
from calibayes.project.workspace import CACHE, FLOW_VARIABLE, home
from calibayes.storage.cache import Cache

_FORCE = re.compile(r"--force.*|-[ikpPqRsv]*f[ikpPqRsv]*")  # Short flags may be joined, as in -sf.


def end_with_launchers() -> None:
    """Exit as soon as the DVC process or the flow that started this stage has ended.

    Killing DVC leaves its stage running. Nothing would record that stage's result, and the stage
    would overwrite the outputs of the next run.
    """
    flows = [psutil.Process(int(pid)) for pid in os.environ.get(FLOW_VARIABLE, "").split()]
    end_with([*flows, dvc] if (dvc := _dvc()) else flows)


def stage_cache(stage: str) -> Cache:
    """Return the project's cache, for results of the present code of `stage`."""
    return Cache(home() / CACHE, hash_code(stage), is_forced())


def is_forced() -> bool:
    """Return whether DVC's command line has --force. DVC does not pass that flag to a stage."""
    words = dvc.cmdline() if (dvc := _dvc()) else []
    # A program that calls DVC's Python API has unrelated flags, such as a notebook kernel's -f.
    return bool({"repro", "exp"} & set(words)) and any(map(_FORCE.fullmatch, words))


def has_flag(flag: str) -> bool:
    """Return whether the DVC process that started this stage was given `flag`."""
    return bool((dvc := _dvc()) and flag in dvc.cmdline())


def _dvc() -> psutil.Process | None:
    """Return the DVC process that started this stage: the nearest ancestor without DVC_STAGE."""
    if stage := os.environ.get("DVC_STAGE"):
        for parent in psutil.Process().parents():
            if (parent.as_dict(["environ"])["environ"] or {}).get("DVC_STAGE") != stage:
                return parent
    return None
