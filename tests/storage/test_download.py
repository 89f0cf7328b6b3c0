"""Against a real HTTP server on loopback."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import numpy as np
import pytest

import layouts
from calibayes.storage.downloads import Remote, fetch
from calibayes.vision.data.catalog import CATALOG
from calibayes.vision.data.finding import find_images
from calibayes.vision.data.source import ImageSource
from projects import refusing_port

CONTENT = np.random.default_rng(0).bytes(300_000)


class Handler(BaseHTTPRequestHandler):
    """Each request meets the next of the server's `faults`."""

    def do_GET(self):
        server = self.server
        server.seen.append(self.path)
        fault = server.faults.pop(0) if server.faults else None
        if isinstance(fault, int):
            return self.send_error(fault)
        content = server.files[self.path]
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return self.wfile.write({"cut": content[:1000], "wrong": content[::-1]}.get(fault, content))

    def log_message(self, *_):
        pass


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr("pooch.os_cache", lambda _: tmp_path / "cache")
    monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda _: None))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return tmp_path / "cache"


@pytest.fixture
def server(cache):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.faults, server.seen = {"/a.bin": CONTENT}, [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.remote = Remote(f"{server.url}/a.bin", hashlib.md5(CONTENT).hexdigest())
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("faults", [[], [503, "wrong"], ["cut", "cut", "cut"]])
def test_a_download_outlasts_faults_and_is_made_once(faults, server):
    server.faults += faults
    for _ in range(2):
        folder = fetch("set", [server.remote])
    assert [path.read_bytes() for path in folder.iterdir()] == [CONTENT]
    assert len(server.seen) == len(faults) + 1


def test_a_damaged_copy_is_replaced(server, cache):
    layouts.put(cache / "set/a.bin", CONTENT[:-1])
    assert (fetch("set", [server.remote]) / "a.bin").read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("faults", "cause"),
    [(["wrong"] * 4, "MD5"), (["cut"] * 4, "Incomplete"), ([404] * 4, "Not Found")],
)
def test_a_failed_download_leaves_no_file(faults, cause, server, cache):
    server.faults += faults
    with pytest.raises(ValueError, match=cause):
        fetch("set", [server.remote])
    assert len(server.seen) == len(faults)
    assert not list((cache / "set").iterdir())


def test_without_a_network_it_says_what_to_fetch_and_where_to_put_it(cache, tmp_path):
    with (
        refusing_port() as port,
        pytest.raises(ValueError, match=r"\$CALIBAYES_DATA/svhn/") as error,
    ):
        find_images(ImageSource(images="svhn", mirror=f"http://127.0.0.1:{port}"), tmp_path)
    assert all(remote.url in str(error.value) for remote in CATALOG["svhn"].remotes)


def test_a_data_set_comes_from_a_mirror(server, tmp_path, monkeypatch):
    layouts.idx(tmp_path / "site")
    server.files = {f"/sets/{path.name}": path.read_bytes() for path in tmp_path.glob("site/*")}
    with refusing_port() as port:
        remotes = [
            Remote(f"http://127.0.0.1:{port}{name}", hashlib.md5(content).hexdigest())
            for name, content in server.files.items()
        ]
        monkeypatch.setitem(CATALOG, "mnist", CATALOG["mnist"]._replace(remotes=remotes))
        found = find_images(ImageSource(images="mnist", mirror=f"{server.url}/sets/"), tmp_path)
    np.testing.assert_array_equal(found["test"].labels, layouts.SPLITS["test"][1])
