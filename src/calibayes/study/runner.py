"""Running a study's tasks: in this process, on the local cores, or on a Dask cluster.

Every task has one thread, wherever it runs. So the place changes no result, not even by rounding.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any, Generic, NamedTuple, TypeVar

from threadpoolctl import threadpool_limits

from calibayes._devices import resolve
from calibayes._errors import PassingError, warn
from calibayes._progress import Progress, log, rough_time
from calibayes._settings import Count, Positive, Settings
from calibayes._workers import cores, processes
from calibayes.calibrators.many import MEMORY_MB

T = TypeVar("T")

_SECONDS_TO_START_WORKERS = 10
_SECONDS_OF_SILENCE = 120


class Compute(Settings):
    """The `compute` block of params.yaml. No stage depends on it."""

    workers: Count | None = None
    scheduler: str | None = None
    memory_mb: Positive = MEMORY_MB


@dataclass(frozen=True)
class Task(Generic[T]):
    about: T  # stays here, and comes back with the result
    argument: Callable[[], Any]  # called when its turn comes, so that few are in memory
    seconds: float  # roughly, on one core
    uses_torch: bool


class Place(NamedTuple):
    """Workers, and the argument that all tasks share, in the form that they take it."""

    executor: Executor
    shared: Any
    workers: Callable[[], int]


@dataclass(frozen=True)
class Runner:
    compute: Compute = Compute()
    device: str = "cpu"
    #: Runs on a cluster's worker before each task, and raises if it has other code.
    check_worker: Callable[[], None] | None = None

    def run(
        self, what: str, function: Callable[[Any, Any], Any], shared: Any, tasks: Sequence[Task[T]]
    ) -> Iterator[tuple[T, Any]]:
        """Yield each task's `function(shared, argument)` as it finishes. The longest go first."""
        if not tasks:
            return
        tasks = sorted(tasks, key=lambda task: -task.seconds)
        total, done = sum(task.seconds for task in tasks), 0.0
        with self._place(tasks, shared) as place:
            workers = max(1, place.workers()) if place else 1
            time = rough_time(max(total / workers, tasks[0].seconds))
            log.info(
                f"{what}: about {time} on {workers} core(s)"
                + ", less on a GPU" * self._on_gpu(tasks)
            )
            progress = Progress("Percent done:", 100)
            check = self.check_worker if self.compute.scheduler else None
            results = (
                _on(place, function, tasks, check) if place else _here(function, shared, tasks)
            )
            for task, (result, caught) in results:
                for message, category in caught:
                    warn(message, category)
                yield task.about, result
                progress.update(round(100 * (done := done + task.seconds) / total))

    def _on_gpu(self, tasks: Sequence[Task[T]]) -> bool:
        needs_device = any(task.uses_torch for task in tasks) and not self.compute.scheduler
        return needs_device and resolve(self.device).type != "cpu"

    @contextmanager
    def _place(self, tasks: Sequence[Task[T]], shared: Any) -> Iterator[Place | None]:
        count = min(self.compute.workers or cores(), len(tasks))
        is_short = sum(task.seconds for task in tasks[1:]) < _SECONDS_TO_START_WORKERS
        if self.compute.scheduler:
            from calibayes.study.cluster import connected

            with connected(self.compute.scheduler, shared) as parts:
                yield Place(*parts)
        elif count == 1 or (not self.compute.workers and (is_short or self._on_gpu(tasks))):
            yield None
        else:
            try:
                with processes(count) as pool:
                    yield Place(pool, shared, lambda: count)
            except BrokenExecutor:
                raise PassingError(
                    "A worker died, perhaps for want of memory: lower compute.workers or "
                    "compute.memory_mb. What was finished is kept."
                ) from None


def _here(
    function: Callable[[Any, Any], Any], shared: Any, tasks: Sequence[Task[T]]
) -> Iterator[tuple[Task[T], Any]]:
    return ((task, _work(function, shared, task.argument(), task.uses_torch)) for task in tasks)


def _on(
    place: Place,
    function: Callable[[Any, Any], Any],
    tasks: Sequence[Task[T]],
    check: Callable[[], None] | None,
) -> Iterator[tuple[Task[T], Any]]:
    """A task that fails costs no other its work: the error is raised when all are through."""
    waiting, running = iter(tasks), dict[Future[Any], Task[T]]()
    errors: list[BaseException] = []
    while True:
        for task in islice(waiting, max(0, 2 * max(1, place.workers()) - len(running))):
            arguments = function, place.shared, task.argument(), task.uses_torch, check
            running[place.executor.submit(_work, *arguments)] = task
        if not running:
            break
        if not (done := wait(running, _SECONDS_OF_SILENCE, FIRST_COMPLETED).done):
            longest = rough_time(max(task.seconds for task in running.values()))
            log.info(f"{place.workers()} worker(s) are busy. The longest task takes {longest}")
        for future in done:
            task = running.pop(future)
            if error := future.exception():
                errors.append(error)
            else:
                yield task, future.result()
    if errors:
        raise errors[0]


def _work(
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
