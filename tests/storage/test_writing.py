"""Writing over a file, and what a writer that is stopped leaves behind."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from calibayes.storage.atomic import replacing, write_text

WRITER = """
import sys, time
from pathlib import Path
from calibayes.storage.atomic import replacing
{before}
with replacing(Path(sys.argv[1])) as temporary:
    temporary.write_text("new")
    print(flush=True)
    sys.stdin.readline()
"""


@contextmanager
def writer(path, before=""):
    """A process in the middle of a write, which it finishes when its input is closed."""
    command = [sys.executable, "-c", WRITER.format(before=before), path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        assert child.stdout.readline()
        yield child


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def mode(path):
    return path.stat().st_mode & 0o777


@pytest.mark.parametrize("permissions", [0o600, 0o664, 0o755, 0o444])
def test_a_file_keeps_its_permissions_and_is_private_meanwhile(permissions, tmp_path):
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


def test_what_is_no_ordinary_file_is_left_alone(tmp_path):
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


def test_sigterm_leaves_the_old_file_and_the_status_of_a_kill(tmp_path):
    write_text(tmp_path / "file", "old")
    with writer(tmp_path / "file") as child:
        child.terminate()
        assert child.wait() == -signal.SIGTERM
    assert contents(tmp_path) == {"file": "old"}


def test_a_stage_whose_launcher_dies_leaves_nothing(tmp_path):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as launcher:
        before = (
            "import psutil; from calibayes.execution.processes import end_with; "
            f"end_with([psutil.Process({launcher.pid})])"
        )
        with writer(tmp_path / "file", before) as child:
            launcher.kill()
            assert child.wait()
    assert contents(tmp_path) == {}


def test_a_programs_own_handler_is_kept_and_ours_does_not_stay(tmp_path):
    before = "import signal; signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))"
    with writer(tmp_path / "file", before) as child:
        child.terminate()
        assert child.wait() == 7
    assert contents(tmp_path) == {}
    handler = signal.getsignal(signal.SIGTERM)
    write_text(tmp_path / "file", "")
    assert signal.getsignal(signal.SIGTERM) is handler


def test_the_next_write_removes_a_dead_writers_file_but_not_a_live_ones(tmp_path):
    write_text(tmp_path / "mine.partial", "a user's")
    with writer(tmp_path / "live") as live, writer(tmp_path / "dead") as dead:
        dead.kill()
        dead.wait()
        assert len(list(tmp_path.glob(".*.partial"))) == 2
        write_text(tmp_path / "next", "")
        assert len(list(tmp_path.glob(".*.partial"))) == 1
    assert live.returncode == 0
    assert contents(tmp_path) == {"live": "new", "next": "", "mine.partial": "a user's"}


def test_a_large_folder_is_not_listed_for_each_write(tmp_path, monkeypatch):
    for number in range(3000):
        (tmp_path / str(number)).touch()
    listings, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listings.append(path) or scandir(path))
    monkeypatch.setattr(os, "fsync", lambda _: None)
    for number in range(100):
        write_text(tmp_path / str(number), "")
    assert 1 <= len(listings) <= 50
