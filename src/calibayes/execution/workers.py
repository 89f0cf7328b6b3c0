"""Worker processes that end with the process that started them."""

import multiprocessing
import os
import threading
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing.connection import Connection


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
