"""A temporary Prefect server that outlasts Ctrl-C, but not the flow's process.

The one that Prefect starts by itself shares the terminal's process group. Ctrl-C kills it first,
and the flow then spends minutes trying to report to it; after `kill -9` it stays for good. This one
belongs to a keeper in a session of its own, which stops it when its standard input closes.
"""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings

from calibayes._errors import PassingError
from calibayes.project.workspace import STATE

_READY = "serving at "
_SECONDS_TO_START = 180  # two cores can take longer than Prefect's own limit of 20

# Held until the interpreter ends, because Prefect sends its last logs and events on exit.
_keepers: list["subprocess.Popen[str]"] = []


@contextmanager
def some_server() -> Iterator[None]:
    """Leave Prefect pointed at the user's server if there is one, or else at a temporary one."""
    if get_current_settings().api.url:
        yield
        return
    print("Starting a temporary Prefect server", flush=True)
    log = STATE / "prefect-server.log"
    with log.open("w") as errors:
        keeper = subprocess.Popen(
            [sys.executable, "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
            start_new_session=True,
        )
    _keepers.append(keeper)
    ready = next((line for line in keeper.stdout or () if line.startswith(_READY)), None)
    if ready is None:
        raise PassingError(f"The temporary Prefect server did not start. See {log}.")
    with temporary_settings({PREFECT_API_URL: ready.removeprefix(_READY).strip()}):
        yield


def _keep() -> None:
    from prefect.server.api.server import SubprocessASGIServer

    server = SubprocessASGIServer()
    try:
        server.start(timeout=_SECONDS_TO_START)
        print(_READY + server.api_url, flush=True)
        sys.stdin.read()
    finally:
        server.stop()


if __name__ == "__main__":
    _keep()
