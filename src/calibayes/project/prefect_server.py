"""Starting a local Prefect server for a flow, if the user has not configured a server."""

import atexit
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil
from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings

from calibayes.errors import TransientError
from calibayes.execution.processes import end_with
from calibayes.project.workspace import STATE

_HOST, _USUAL_PORT = "127.0.0.1", 4200
_SECONDS_TO_START = 180  # On two cores, starting can take longer than Prefect's limit of 20.


@contextmanager
def prefect_server(schedules: bool = False) -> Iterator[None]:
    """Point Prefect at the user's server if there is one, or else start a local server.

    A server that this starts runs until the process exits, when Prefect sends its last logs.
    """
    if get_current_settings().api.url:
        yield
        return
    print(f"Starting a {'local' if schedules else 'temporary'} Prefect server", flush=True)
    # The server inherits this blocked signal. If Ctrl-C stopped the server first, the flow would
    # spend minutes on attempts to report its own end.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        url = _start_with_scheduler() if schedules else _start_temporary()
    finally:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    with temporary_settings({PREFECT_API_URL: url}):
        yield


def _start_temporary() -> str:
    """Start Prefect's temporary server, and return the address of its API."""
    from prefect.server.api.server import SubprocessASGIServer  # This import takes seconds.

    try:
        (server := SubprocessASGIServer()).start(timeout=_SECONDS_TO_START)
    except RuntimeError as error:
        raise TransientError(f"The Prefect server did not start. {error}") from None
    return server.api_url


def _start_with_scheduler() -> str:
    """Run `prefect server start`, since the temporary server has no scheduler. Return its API."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # A restart keeps the port.
        with suppress(OSError):
            probe.bind((_HOST, _USUAL_PORT))
        if not probe.getsockname()[1]:
            probe.bind((_HOST, 0))
        port = probe.getsockname()[1]
    address = f"http://{_HOST}:{port}"
    STATE.mkdir(exist_ok=True)
    with (log := STATE / "prefect-server.log").open("w") as output:
        server = subprocess.Popen(
            [sys.executable, "-m", __name__, "server", "start", "--host", _HOST, f"--port={port}"],
            env=os.environ | {"PREFECT_API_URL": f"{address}/api"},  # The web UI needs this.
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    atexit.register(_stop, server)
    deadline = time.monotonic() + _SECONDS_TO_START
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection((_HOST, port)):
            print(f"Prefect's pages are at {address}", flush=True)
            return f"{address}/api"
        time.sleep(0.25)
    raise TransientError(f"The Prefect server did not start. See {log}.")


def _stop(server: "subprocess.Popen[bytes]") -> None:
    """Ask the server to stop, and give it time to store the events that it has received."""
    server.terminate()
    with suppress(subprocess.TimeoutExpired):
        server.wait(timeout=30)


if __name__ == "__main__":  # This is the `prefect` command, which also ends if the flow is killed.
    from prefect.cli import app

    end_with(psutil.Process().parents()[:1])
    app()
