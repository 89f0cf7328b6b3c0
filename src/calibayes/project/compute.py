"""The workers that run a pipeline stage's parallel jobs, and the cache for the jobs' results."""

from functools import partial

from calibayes.errors import InputError
from calibayes.execution.runner import Compute, Runner
from calibayes.project.fingerprints import hash_code
from calibayes.project.launcher import stage_cache
from calibayes.storage.cache import Cache


def runner_and_cache(stage: str, compute: Compute | None, device: str) -> tuple[Runner, Cache]:
    """Return the runner for a pipeline stage's parallel jobs, and the cache for their results."""
    cache = stage_cache(stage)
    return Runner(compute or Compute(), device, partial(_require_code, stage, cache.context)), cache


def _require_code(stage: str, code: object) -> None:
    """Raise InputError on a worker whose code for `stage` differs from the main process's code."""
    if hash_code(stage) != code:
        raise InputError("A cluster worker has another version of calibayes. Install the same one.")
