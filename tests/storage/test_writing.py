"""Atomic writes: permissions, links, and what remains when the writing process is stopped."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from calibayes.storage.atomic import replacing, write_text

WRITER = """
import sys
from pathlib import Path
from calibayes.storage.atomic import replacing
from calibayes.execution.terminal import run_command
{before}
def write(**_):
    with replacing(Path(sys.argv[1])) as temporary:
        temporary.write_text("new")
        print(flush=True)
        sys.stdin.readline()
run_command(write) if {is_command} else write()
"""


@contextmanager
def writer(path, before="", is_command=False):
    """Yield a process that is in the middle of a write, and finishes when its input is closed."""
    command = [sys.executable, "-c", WRITER.format(before=before, is_command=is_command), path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        assert child.stdout.readline()
        yield child


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def mode(path):
    return path.stat().st_mode & 0o777


@pytest.mark.parametrize("permissions", [0o600, 0o664, 0o755, 0o444])
def test_a_file_keeps_its_permissions_and_is_private_while_it_is_written(permissions, tmp_path):
    (path := tmp_path / "file").touch()
    path.chmod(permissions)
    with replacing(path) as temporary:
        temporary.write_text("new")
        assert mode(temporary) == 0o600
    assert (mode(path), contents(tmp_path)) == (permissions, {"file": "new"})


def test_a_new_file_has_the_usual_permissions(tmp_path):
    (tmp_path / "usual").write_text("")
    write_text(tmp_path / "ours", "")
    assert mode(tmp_path / "ours") == mode(tmp_path / "usual")


@pytest.mark.parametrize("is_dangling", [False, True])
def test_links_are_followed(is_dangling, tmp_path):
    if not is_dangling:
        write_text(tmp_path / "models/v1", "old")
    (tmp_path / "latest").symlink_to("models/v1")
    (tmp_path / "link").symlink_to("latest")
    write_text(tmp_path / "link", "new")
    assert (tmp_path / "link").is_symlink()
    assert contents(tmp_path / "models") == {"v1": "new"}


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_read_only_cache_is_not_written_through(link, tmp_path):
    write_text(cached := tmp_path / "cache/ab/cdef", "old")
    cached.chmod(0o444)
    link(cached, tmp_path / "output")
    write_text(tmp_path / "output", "new")
    assert ((tmp_path / "output").read_text(), cached.read_text()) == ("new", "old")


def test_only_regular_files_are_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "link").symlink_to("pipe")
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(ValueError, match="link is a device or a pipe"):
        write_text(tmp_path / "link", "")
    with pytest.raises(OSError, match="symbolic links"):
        write_text(tmp_path / "loop", "")
    with pytest.raises(IsADirectoryError):
        write_text(tmp_path, "")
    assert (tmp_path / "pipe").is_fifo()


def test_sigterm_removes_the_partial_output_of_a_command(tmp_path):
    write_text(tmp_path / "file", "old")
    with writer(tmp_path / "file", is_command=True) as child:
        child.terminate()
        assert child.wait() == -signal.SIGTERM
    assert contents(tmp_path) == {"file": "old"}


def test_a_stage_stops_writing_when_its_launcher_dies(tmp_path):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as launcher:
        before = (
            "import psutil; from calibayes.execution.processes import end_with; "
            f"end_with([psutil.Process({launcher.pid})])"
        )
        with writer(tmp_path / "file", before) as child:
            launcher.kill()
            assert child.wait()
    assert not (tmp_path / "file").exists()


def test_a_write_sets_no_signal_handler(tmp_path):
    handler = signal.getsignal(signal.SIGTERM)
    with replacing(tmp_path / "file"):
        assert signal.getsignal(signal.SIGTERM) is handler


def test_a_later_write_removes_only_old_temporary_files_of_ours(tmp_path):
    with writer(tmp_path / "killed") as killed:
        killed.kill()
    (tmp_path / ".mine.partial").write_text("the user's")
    for path in tmp_path.iterdir():
        os.utime(path, (0, 0))
    with writer(tmp_path / "live") as live:
        write_text(tmp_path / "next", "")
    assert live.returncode == 0
    assert contents(tmp_path) == {"live": "new", "next": "", ".mine.partial": "the user's"}


def test_an_error_names_the_destination_and_not_the_temporary_file(tmp_path):
    with pytest.raises(FileNotFoundError) as error, replacing(tmp_path / "file") as temporary:
        temporary.unlink()
    assert error.value.filename == str(tmp_path / "file")
