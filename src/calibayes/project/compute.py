"""Where a stage's tasks run, and where their results are kept."""

from functools import partial

from calibayes._errors import InputError
from calibayes.project.fingerprints import hash_code
from calibayes.project.workspace import STATE, home
from calibayes.study.runner import Compute, Runner
from calibayes.study.shelf import Shelf


def runner_and_shelf(stage: str, compute: Compute | None, device: str) -> tuple[Runner, Shelf]:
    code = hash_code(stage)
    runner = Runner(compute or Compute(), device, partial(_require_code, stage, code))
    return runner, Shelf(home() / STATE / "finished", code)


def _require_code(stage: str, code: str) -> None:
    if hash_code(stage) != code:
        raise InputError("A worker of the cluster has another calibayes. Install this one there.")
