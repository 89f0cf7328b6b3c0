"""Limiting the number of BLAS threads that NumPy uses for matrix products."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

# The thread limit applies to the whole process. When calls overlap, the first one therefore sets
# the limit, and the last one to finish restores the previous value.
_lock, _limit, _callers = threading.Lock(), ExitStack(), 0


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS to one thread in the block, since small matrix products gain nothing from more."""
    global _callers
    with _lock:
        if not _callers:
            _limit.enter_context(_controller().limit(limits=1, user_api="blas"))
        _callers += 1
    try:
        yield
    finally:
        with _lock:
            _callers -= 1
            if not _callers:
                _limit.close()


@cache
def _controller() -> ThreadpoolController:
    """Return a cached thread controller, because finding the BLAS libraries takes milliseconds."""
    return ThreadpoolController()
