"""Where a stage's tasks run, and where their results are cached."""

from functools import partial

from calibayes.errors import InputError
from calibayes.execution.runner import Compute, Runner
from calibayes.project.fingerprints import hash_code
from calibayes.project.launcher import stage_cache
from calibayes.storage.cache import Cache


def runner_and_cache(stage: str, compute: Compute | None, device: str) -> tuple[Runner, Cache]:
    cache = stage_cache(stage)
    return Runner(compute or Compute(), device, partial(_require_code, stage, cache.context)), cache


def _require_code(stage: str, code: object) -> None:
    if hash_code(stage) != code:
        raise InputError("A worker of the cluster has another calibayes. Install this one there.")
