"""Checking whether a process is alive, and exiting when a parent process has ended."""

import os
import socket
import threading
import time

import psutil


def identity() -> str:
    """Return a unique name for this process: its host, its id and its start time."""
    return f"{socket.gethostname()} {os.getpid()} {psutil.Process().create_time():.0f}"


def has_ended(identity: str) -> bool:
    """Return whether the process with this identity has ended, or False if it is remote."""
    host, pid, started = identity.rsplit(" ", 2)
    if host != socket.gethostname():
        return False
    try:
        process = psutil.Process(int(pid))
        # The reported start time of a process moves a little when the clock is adjusted.
        return not is_alive(process) or abs(process.create_time() - float(started)) > 5
    except psutil.NoSuchProcess:
        return True


def end_with(launchers: list[psutil.Process]) -> None:
    """Start a thread that ends this process as soon as any of the given processes has ended."""

    def watch() -> None:
        while all(map(is_alive, launchers)):
            time.sleep(0.25)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def end_with_parent(pid: int) -> None:
    """Make this worker process exit when its parent, which has the id `pid`, has ended."""
    end_with([psutil.Process(pid)])


def is_alive(process: psutil.Process) -> bool:
    """Return whether a process is running. A zombie process counts as ended."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
