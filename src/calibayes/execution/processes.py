"""Telling whether a process still lives, and not outliving the ones that started this."""

import os
import signal
import socket
import threading
import time

import psutil


def identity() -> str:
    """Names this process for good: ids are reused, but not with the same start time."""
    return f"{socket.gethostname()} {os.getpid()} {psutil.Process().create_time():.0f}"


def has_ended(identity: str) -> bool:
    """Whether that process is known to be gone. One on another machine never is."""
    host, pid, started = identity.rsplit(" ", 2)
    if host != socket.gethostname():
        return False
    try:
        process = psutil.Process(int(pid))
        # Start times shift a little when the clock is adjusted.
        return not is_alive(process) or abs(process.create_time() - float(started)) > 5
    except psutil.NoSuchProcess:
        return True


def end_with(launchers: list[psutil.Process]) -> None:
    """Exit as soon as any of these processes is gone."""

    def watch() -> None:
        while all(map(is_alive, launchers)):
            time.sleep(0.25)
        os.kill(os.getpid(), signal.SIGTERM)  # a write that is under way removes its file
        time.sleep(1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
