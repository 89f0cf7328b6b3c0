"""An ordered parallel `map` that holds only a few results in memory at a time."""

import multiprocessing
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeAlias

from calibayes.execution.processes import end_with_parent

Map: TypeAlias = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]


@contextmanager
def mapping_ahead(count: int) -> Iterator[Map]:
    """Yield a `map` function whose next few results are computed by `count` worker processes."""
    # joblib does not wait for a slow consumer, so it would fill the memory with decoded images.
    if count <= 1:
        yield map
        return
    context = multiprocessing.get_context("spawn")  # A fork would copy other threads' locks.
    with ProcessPoolExecutor(count, context, end_with_parent, (os.getpid(),)) as pool:

        def ahead(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
            waiting: deque[Future[Any]] = deque()
            for item in items:
                waiting.append(pool.submit(function, item))
                if len(waiting) > 2 * count:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()

        yield ahead
