"""Running a study's fits and measurements in this process, on local cores or on a Dask cluster.

Every task uses one thread wherever it runs, so its result is the same in all three places.
"""

import os
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

from joblib import Parallel, cpu_count, delayed
from threadpoolctl import threadpool_limits

from calibayes.errors import TransientError, warn
from calibayes.execution.cluster import map_on_cluster
from calibayes.execution.devices import resolve_device
from calibayes.execution.processes import end_with_parent
from calibayes.execution.progress import Progress, log, rough_time
from calibayes.settings import Positive, Processes, Settings

T = TypeVar("T")

MEMORY_MB = 250  # The default memory budget of a group of calibrators that train together.

_SECONDS_TO_START_WORKERS = 10


class Compute(Settings):
    """The `compute` block of params.yaml. Changing these settings reruns no pipeline stage."""

    workers: Processes | None = None
    scheduler: str | None = None
    memory_mb: Positive = MEMORY_MB


@dataclass(frozen=True)
class Task(Generic[T]):
    """One unit of work for a `Runner`, with an estimate of its duration."""

    about: T  # Identifies the task to the caller. It is not sent to the worker.
    argument: Callable[[], Any]  # Builds the task's input when it is due, which saves memory.
    seconds: float  # The estimated duration on one core.
    uses_torch: bool
    needs_float64: bool = False  # Apple's MPS devices do not support float64.


@dataclass(frozen=True)
class Runner:
    """Runs jobs in parallel, locally or on a Dask cluster, as the `compute` settings say."""

    compute: Compute = Compute()
    device: str = "cpu"
    #: Called on a Dask worker before each task. It raises if the worker has different code.
    check_worker: Callable[[], None] | None = None

    def run(
        self, what: str, function: Callable[[Any, Any], Any], shared: Any, tasks: Sequence[Task[T]]
    ) -> Iterator[tuple[T, Any]]:
        """Run jobs in parallel, and yield each one's identifier and result as it finishes.

        The identifier is the task's `about`, and the result is `function(shared, argument)`.

        The longest tasks start first. Tasks that use a GPU run one at a time, unless
        `compute.workers` is set. If a task fails, its error is raised after the other tasks of
        its device have finished, so that their results are not lost.
        """
        tasks = sorted(tasks, key=lambda task: -task.seconds)
        for on_gpu in (False, True):
            if not (group := [task for task in tasks if self._uses_gpu(task) == on_gpu]):
                continue
            total, done, errors = sum(task.seconds for task in group), 0.0, []
            progress = Progress(f"{what}:", len(group), seconds=30)
            outcomes = self._map(what, function, shared, group, on_gpu)
            for count, (index, result, caught) in enumerate(outcomes, start=1):
                for message, category in caught:
                    warn(message, category)
                if isinstance(result, Exception):
                    errors.append(result)
                else:
                    yield group[index].about, result
                progress.update(count, share=(done := done + group[index].seconds) / total)
            if errors:
                raise errors[0]

    def _uses_gpu(self, task: Task[T]) -> bool:
        if not task.uses_torch or self.compute.scheduler:
            return False
        kind = resolve_device(self.device).type
        return kind == "cuda" or (kind == "mps" and not task.needs_float64)

    def _map(
        self, what: str, function: Any, shared: Any, tasks: Sequence[Task[T]], on_gpu: bool
    ) -> Iterator[Any]:
        """Log the expected duration of parallel jobs, and return their outcomes as they finish."""
        seconds = [task.seconds for task in tasks]

        def log_estimate(workers: int) -> None:
            time = rough_time(max(sum(seconds) / workers, *seconds))
            log.info(f"{what}: about {time} on {workers} core(s){', less on a GPU' * on_gpu}")

        jobs = ((index, task.argument(), task.uses_torch) for index, task in enumerate(tasks))
        if address := self.compute.scheduler:
            call = partial(_run_job, function, self.check_worker)
            return map_on_cluster(address, call, shared, jobs, log_estimate)
        is_serial = on_gpu or sum(seconds[1:]) < _SECONDS_TO_START_WORKERS
        workers = min(self.compute.workers or (1 if is_serial else cpu_count()), len(tasks))
        log_estimate(workers)
        return _map_locally(workers, partial(_run_job, function, None, shared), jobs)


def _map_locally(workers: int, function: Any, jobs: Iterable[Any]) -> Iterator[Any]:
    """Yield `function(job)` for each job as it finishes. With one worker, run in this process."""
    parallel = Parallel(
        workers,
        return_as="generator_unordered",
        batch_size=1,
        max_nbytes=None,  # torch warns about the read-only memory maps that joblib would pass.
        initializer=end_with_parent,
        initargs=(os.getpid(),),
    )
    try:
        with warnings.catch_warnings():
            # joblib replaces a worker whose memory has grown, as it does when torch is imported.
            # Users need neither that warning nor joblib's advice when the caller stops early.
            warnings.filterwarnings("ignore", "A worker stopped while|.*adjusting the input task")
            yield from parallel(map(delayed(function), jobs))
    except BrokenExecutor:
        raise TransientError(
            "A worker died, perhaps because it ran out of memory. Lower compute.workers or "
            "compute.memory_mb. The results of finished tasks are kept."
        ) from None


def _run_job(
    function: Any, check: Callable[[], None] | None, shared: Any, job: tuple[int, Any, bool]
) -> tuple[int, Any, list[tuple[str, type[Warning]]]]:
    """Run one task on one thread, and return its index, its result or error, and its warnings."""
    index, argument, uses_torch = job
    with ExitStack() as stack:
        if uses_torch:
            import torch

            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        stack.enter_context(threadpool_limits(1))
        caught = stack.enter_context(warnings.catch_warnings(record=True))
        try:
            if check:
                check()
            result = function(shared, argument)
        except Exception as error:
            error.add_note(traceback.format_exc())  # Pickling drops the error's own traceback.
            result = error
    return index, result, [(str(each.message), each.category) for each in caught]
