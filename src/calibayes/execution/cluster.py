"""Running tasks on an existing Dask cluster, whose workers need no shared disk."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from itertools import islice
from typing import Any

from calibayes.errors import InputError, TransientError
from calibayes.execution.progress import log
from calibayes.extras import require

_SECONDS_BETWEEN_CHECKS = 120


def map_on_cluster(
    address: str,
    function: Callable[..., Any],
    shared: Any,
    jobs: Iterable[Any],
    on_start: Callable[[int], None],
) -> Iterator[Any]:
    """Yield `function(shared, job)` for each job, in the order in which the jobs finish.

    `on_start` is called with the number of worker threads once the scheduler has answered.
    """
    # joblib's Dask backend cannot be used, because it scatters the arguments. Scattered data is
    # lost with the worker that holds it, whereas Dask recomputes the result of a lost task.
    require(["distributed"], "compute.scheduler needs Dask", "distributed", extra="dask")
    from distributed import Client, KilledWorker

    try:
        client = Client(address, set_as_default=False)
    except ValueError as error:
        raise InputError(f"compute.scheduler: {error}") from None
    except OSError as error:
        raise TransientError(f"Dask's scheduler at {address} does not answer ({error}).") from None

    with client, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        try:
            on_start(max(1, sum(client.nthreads().values())))
            handle = client.submit(lambda value: value, shared, pure=False)
            executor, waiting = client.get_executor(pure=False), iter(jobs)
            running: set[Future[Any]] = set()
            while True:
                if not (threads := sum(client.nthreads().values())):
                    log.info(f"Waiting for a worker to join the Dask cluster at {address}")
                next_jobs = islice(waiting, max(0, 2 * max(1, threads) - len(running)))
                running |= {executor.submit(function, handle, job) for job in next_jobs}
                if not running:
                    return
                done, running = wait(running, _SECONDS_BETWEEN_CHECKS, FIRST_COMPLETED)
                yield from (future.result() for future in done)
        except (KilledWorker, CancelledError, ConnectionError) as error:
            raise TransientError(
                f"The Dask cluster failed ({error!r}). The results of finished tasks are kept."
            ) from None
