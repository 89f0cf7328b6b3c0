"""The `dvc` that started a stage: not outliving it, and obeying its --force."""

import os
import re

import psutil

from calibayes.execution.processes import end_with
from calibayes.project.fingerprints import hash_code
from calibayes.project.workspace import FLOW_VARIABLE, STATE, home
from calibayes.storage.cache import Cache

_FORCE = re.compile(r"--force.*|-[ikpPqRsv]*f[ikpPqRsv]*")  # short flags may be joined: -sf


def end_with_launchers() -> None:
    """Exit as soon as the dvc or the flow that started this stage is gone.

    Killing dvc leaves its stage running. Nobody would record that stage's result, and it would
    write over the next run's.
    """
    flows = [psutil.Process(int(pid)) for pid in os.environ.get(FLOW_VARIABLE, "").split()]
    end_with([*flows, dvc] if (dvc := _dvc()) else flows)


def stage_cache(stage: str) -> Cache:
    return Cache(home() / STATE / "cache", hash_code(stage), is_forced())


def is_forced() -> bool:
    """DVC tells a stage nothing of --force, so that is read from DVC's own command line."""
    words = dvc.cmdline() if (dvc := _dvc()) else []
    # A program that calls DVC's API has flags of its own, as a notebook's kernel has -f.
    return bool({"repro", "exp"} & set(words)) and any(map(_FORCE.fullmatch, words))


def has_flag(flag: str) -> bool:
    """Return whether the DVC that started this stage has that flag on its command line."""
    return bool((dvc := _dvc()) and flag in dvc.cmdline())


def _dvc() -> psutil.Process | None:
    """The nearest ancestor without the variable that dvc sets for a stage, if this is a stage."""
    if stage := os.environ.get("DVC_STAGE"):
        for parent in psutil.Process().parents():
            if (parent.as_dict(["environ"])["environ"] or {}).get("DVC_STAGE") != stage:
                return parent
    return None
