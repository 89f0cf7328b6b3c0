"""Running tasks: in this process, on the local cores or on a Dask cluster.

Every task has one thread, wherever it runs. So the place changes no result, not even by rounding.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any, Generic, NamedTuple, TypeVar

from joblib import cpu_count
from threadpoolctl import threadpool_limits

from calibayes.errors import TransientError, warn
from calibayes.execution.devices import resolve_device
from calibayes.execution.progress import Progress, log, rough_time
from calibayes.execution.workers import worker_pool
from calibayes.settings import Positive, Processes, Settings

T = TypeVar("T")

MEMORY_MB = 250  # for calibrators that train together

_SECONDS_TO_START_WORKERS = 10
_SECONDS_OF_SILENCE = 120


class Compute(Settings):
    """The `compute` block of params.yaml. No stage depends on it."""

    workers: Processes | None = None
    scheduler: str | None = None
    memory_mb: Positive = MEMORY_MB


@dataclass(frozen=True)
class Task(Generic[T]):
    about: T  # stays here, and comes back with the result
    argument: Callable[[], Any]  # called when its turn comes, so that few are in memory
    seconds: float  # roughly, on one core
    uses_torch: bool
    needs_float64: bool = False  # which MPS lacks


class Workers(NamedTuple):
    """Workers, and the argument that all tasks share, in the form that they take it."""

    executor: Executor
    shared: Any
    count_workers: Callable[[], int]


@dataclass(frozen=True)
class Runner:
    compute: Compute = Compute()
    device: str = "cpu"
    #: Runs on a cluster's worker before each task, and raises if it has other code.
    check_worker: Callable[[], None] | None = None

    def run(
        self, what: str, function: Callable[[Any, Any], Any], shared: Any, tasks: Sequence[Task[T]]
    ) -> Iterator[tuple[T, Any]]:
        """Yield each task's `function(shared, argument)` as it finishes. The longest go first.

        Those for a GPU take turns on it, unless the workers are set. The others share the cores.
        """
        for on_gpu in (False, True):
            own = [task for task in tasks if self._is_for_gpu(task) == on_gpu]
            yield from self._run_alike(what, function, shared, own, on_gpu)

    def _run_alike(
        self,
        what: str,
        function: Callable[[Any, Any], Any],
        shared: Any,
        tasks: Sequence[Task[T]],
        on_gpu: bool,
    ) -> Iterator[tuple[T, Any]]:
        if not tasks:
            return
        tasks = sorted(tasks, key=lambda task: -task.seconds)
        total, done = sum(task.seconds for task in tasks), 0.0
        with self._workers(tasks, shared, on_gpu) as pool:
            workers = max(1, pool.count_workers()) if pool else 1
            time = rough_time(max(total / workers, tasks[0].seconds))
            gpu = ", less on a GPU" if on_gpu else ""
            log.info(f"{what}: about {time} on {workers} core(s){gpu}")
            progress = Progress(f"{what}:", len(tasks), seconds=30)
            check = self.check_worker if self.compute.scheduler else None
            here = ((t, _run_task(function, shared, t.argument(), t.uses_torch)) for t in tasks)
            results = _run_on_workers(pool, function, tasks, check) if pool else here
            for count, (task, (result, caught)) in enumerate(results, start=1):
                for message, category in caught:
                    warn(message, category)
                yield task.about, result
                progress.update(count, share=(done := done + task.seconds) / total)

    def _is_for_gpu(self, task: Task[T]) -> bool:
        if not task.uses_torch or self.compute.scheduler:
            return False
        kind = resolve_device(self.device).type
        return kind == "cuda" or (kind == "mps" and not task.needs_float64)

    @contextmanager
    def _workers(
        self, tasks: Sequence[Task[T]], shared: Any, on_gpu: bool
    ) -> Iterator[Workers | None]:
        count = min(self.compute.workers or cpu_count(), len(tasks))
        is_short = sum(task.seconds for task in tasks[1:]) < _SECONDS_TO_START_WORKERS
        if self.compute.scheduler:
            from calibayes.execution.cluster import connect_to_cluster

            with connect_to_cluster(self.compute.scheduler, shared) as parts:
                yield Workers(*parts)
        elif count == 1 or (not self.compute.workers and (is_short or on_gpu)):
            yield None
        else:
            try:
                with worker_pool(count) as pool:
                    yield Workers(pool, shared, lambda: count)
            except BrokenExecutor:
                raise TransientError(
                    "A worker died, perhaps for want of memory: lower compute.workers or "
                    "compute.memory_mb. What was finished is kept."
                ) from None


def _run_on_workers(
    pool: Workers,
    function: Callable[[Any, Any], Any],
    tasks: Sequence[Task[T]],
    check: Callable[[], None] | None,
) -> Iterator[tuple[Task[T], Any]]:
    """A task that fails costs no other its work: the error is raised when all are through."""
    waiting, running = iter(tasks), dict[Future[Any], Task[T]]()
    errors: list[BaseException] = []
    while True:
        for task in islice(waiting, max(0, 2 * max(1, pool.count_workers()) - len(running))):
            arguments = function, pool.shared, task.argument(), task.uses_torch, check
            running[pool.executor.submit(_run_task, *arguments)] = task
        if not running:
            break
        if not (done := wait(running, _SECONDS_OF_SILENCE, FIRST_COMPLETED).done):
            longest = rough_time(max(task.seconds for task in running.values()))
            log.info(f"{pool.count_workers()} worker(s) are busy. The longest task takes {longest}")
        for future in done:
            task = running.pop(future)
            if error := future.exception():
                errors.append(error)
            else:
                yield task, future.result()
    if errors:
        raise errors[0]


def _run_task(
    function: Callable[[Any, Any], Any],
    shared: Any,
    argument: Any,
    uses_torch: bool,
    check: Callable[[], None] | None = None,
) -> tuple[Any, list[tuple[str, type[Warning]]]]:
    """The result, and the warnings, which a worker has no terminal for."""
    if check:
        check()
    with ExitStack() as stack:
        if uses_torch:
            import torch

            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        stack.enter_context(threadpool_limits(1))
        caught = stack.enter_context(warnings.catch_warnings(record=True))
        return function(shared, argument), [(str(each.message), each.category) for each in caught]
