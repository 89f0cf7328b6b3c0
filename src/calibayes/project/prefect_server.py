"""A Prefect server that outlasts Ctrl-C, but not the flow's process.

The one that Prefect starts by itself shares the terminal's process group. Ctrl-C kills it first,
and the flow then spends minutes trying to report to it; after `kill -9` it stays for good. This one
belongs to a keeper in a session of its own, which stops it when its standard input closes.
"""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings

from calibayes.errors import TransientError
from calibayes.project.workspace import STATE

_HOST, _USUAL_PORT = "127.0.0.1", 4200
_READY = "serving at "
_SECONDS_TO_START = 180  # two cores can take longer than Prefect's own limit of 20

# Held until the interpreter ends, because Prefect sends its last logs and events on exit.
_keepers: list["subprocess.Popen[str]"] = []


@contextmanager
def prefect_server(schedules: bool = False) -> Iterator[None]:
    """Leave Prefect pointed at the user's server if there is one, or else at one of ours.

    Prefect's temporary kind runs no `schedules`, so for those a whole server is started.
    """
    if get_current_settings().api.url:
        yield
        return
    print(f"Starting a {'local' if schedules else 'temporary'} Prefect server", flush=True)
    STATE.mkdir(exist_ok=True)
    log = STATE / "prefect-server.log"
    with log.open("w") as errors:
        keeper = subprocess.Popen(
            [sys.executable, "-m", __name__, "whole" if schedules else "temporary"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
            start_new_session=True,
        )
    _keepers.append(keeper)
    ready = next((line for line in keeper.stdout or () if line.startswith(_READY)), None)
    if ready is None:
        raise TransientError(f"The Prefect server did not start. See {log}.")
    url = ready.removeprefix(_READY).strip()
    if schedules:
        print(f"Its pages are at {url.removesuffix('/api')}", flush=True)
    with temporary_settings({PREFECT_API_URL: url}):
        yield


def _keep_temporary() -> None:
    from prefect.server.api.server import SubprocessASGIServer

    server = SubprocessASGIServer()
    try:
        server.start(timeout=_SECONDS_TO_START)
        print(_READY + server.api_url, flush=True)
        sys.stdin.read()
    finally:
        server.stop()


def _keep_whole() -> None:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # so a restart keeps the port
        with suppress(OSError):
            probe.bind((_HOST, _USUAL_PORT))
        if not probe.getsockname()[1]:
            probe.bind((_HOST, 0))
        port = probe.getsockname()[1]
    url = f"http://{_HOST}:{port}/api"
    command = [sys.executable, "-m", "prefect", "server", "start"]
    command += [f"--host={_HOST}", f"--port={port}"]
    environment = os.environ | {"PREFECT_API_URL": url}  # for its pages
    with subprocess.Popen(
        command, env=environment, stdin=subprocess.DEVNULL, stdout=sys.stderr
    ) as server:
        try:
            for _ in range(4 * _SECONDS_TO_START):
                if server.poll() is not None:
                    return
                with suppress(OSError), socket.create_connection((_HOST, port)):
                    print(_READY + url, flush=True)
                    break
                time.sleep(0.25)
            else:
                return
            sys.stdin.read()
        finally:
            server.terminate()


if __name__ == "__main__":
    _keep_whole() if sys.argv[1] == "whole" else _keep_temporary()
