"""Worker processes that end with the process that started them."""

import multiprocessing
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import Any, TypeAlias

Map: TypeAlias = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]


@contextmanager
def worker_pool(count: int) -> Iterator[Executor]:
    """They end at once, mid-task too, when the block is left or this process is killed."""
    context = multiprocessing.get_context("spawn")  # a fork would copy other threads' locks
    theirs, ours = context.Pipe(duplex=False)
    with ProcessPoolExecutor(count, context, _watch, (theirs,)) as pool:
        try:
            yield pool
        finally:
            ours.close()


def _watch(lifeline: Connection) -> None:
    def wait() -> None:
        lifeline.poll(None)  # nothing is ever sent, so this returns when the other end closes
        os._exit(0)

    threading.Thread(target=wait, daemon=True).start()


@contextmanager
def mapping_ahead(count: int) -> Iterator[Map]:
    """A `map` whose next results so many workers make meanwhile. With 1 it is the plain one."""
    if count <= 1:
        yield map
        return
    with worker_pool(count) as pool:

        def ahead(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
            waiting: deque[Future[Any]] = deque()
            for item in items:
                waiting.append(pool.submit(function, item))
                if len(waiting) > 2 * count:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()

        yield ahead
