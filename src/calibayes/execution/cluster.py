"""An existing Dask cluster as an executor. Its workers need no shared disk."""

import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Executor
from contextlib import contextmanager
from typing import Any

from calibayes.errors import InputError, TransientError
from calibayes.execution.progress import log

try:
    from distributed import Client, KilledWorker
except ImportError:
    raise InputError(
        "compute.scheduler needs Dask. Install calibayes with its extra `dask`, or run: "
        "pip install distributed"
    ) from None


@contextmanager
def connect_to_cluster(
    address: str, shared: Any
) -> Iterator[tuple[Executor, Any, Callable[[], int]]]:
    """Yield the executor, a handle to `shared`, and a function that counts the workers' threads."""
    try:
        client = Client(address, set_as_default=False)
    except ValueError as error:
        raise InputError(f"compute.scheduler: {error}") from None
    except OSError as error:
        raise TransientError(f"Dask's scheduler at {address} does not answer ({error}).") from None

    def threads() -> int:
        return sum(client.nthreads().values())

    with client, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        if not threads():
            log.info(f"Waiting for a worker to join {address}")
        try:
            # Scattered data would die with the worker that holds it. A task can be run again.
            handle = client.submit(_itself, shared, pure=False)
            yield client.get_executor(pure=False), handle, threads
        except (KilledWorker, CancelledError, ConnectionError) as error:
            raise TransientError(
                f"The cluster failed ({error!r}). What was finished is kept."
            ) from None


def _itself(value: Any) -> Any:
    return value
