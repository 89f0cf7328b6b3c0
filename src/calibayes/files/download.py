"""Fetching a file whose checksum is known, and finding copies that are there already."""

import hashlib
import os
import shutil
import time
from collections.abc import Sequence
from http.client import HTTPException
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, NamedTuple
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from platformdirs import user_cache_path

from calibayes._errors import InputError
from calibayes._progress import Progress, log
from calibayes.files.atomic import replacing

DATA_VARIABLE = "CALIBAYES_DATA"

_PAUSES = (1, 3, 10)  # seconds before each further attempt
_TIMEOUT = 30


class Remote(NamedTuple):
    url: str
    checksum: str  # the digest in hexadecimal, or its start
    algorithm: str = "md5"  # what the data sets' authors publish

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    def is_in(self, file: IO[bytes]) -> bool:
        file.seek(0)
        digest = hashlib.new(self.algorithm, usedforsecurity=False)
        while block := file.read(2**20):
            digest.update(block)
        return digest.hexdigest().startswith(self.checksum)


def local_copy(name: str) -> Path | None:
    """$CALIBAYES_DATA/<name>, if that is a folder with something in it."""
    if not (root := os.environ.get(DATA_VARIABLE)):
        return None
    folder = Path(root).expanduser() / name
    return folder if folder.is_dir() and any(folder.iterdir()) else None


def fetch(name: str, remotes: Sequence[Remote], mirror: str | None = None) -> Path:
    """The folder in the user's cache that holds these files. A mirror replaces their hosts."""
    folder = user_cache_path("calibayes") / name
    folder.mkdir(parents=True, exist_ok=True)
    for remote in remotes:
        if _is_whole(path := folder / remote.name, remote):
            continue
        url = f"{mirror.rstrip('/')}/{remote.name}" if mirror else remote.url
        try:
            _download(remote._replace(url=url), path)
        except (OSError, HTTPException) as error:
            place = Path(os.environ.get(DATA_VARIABLE) or f"${DATA_VARIABLE}", name)
            raise InputError(
                "\n  ".join(
                    [
                        f"{url} could not be downloaded ({getattr(error, 'reason', error)}). "
                        f"Fetch the following by other means, and put it in {place}/:",
                        *(each.url for each in remotes),
                    ]
                )
            ) from None
    return folder


def _is_whole(path: Path, remote: Remote) -> bool:
    if not path.exists():
        return False
    with path.open("rb") as file:
        return remote.is_in(file)


def _download(remote: Remote, path: Path) -> None:
    log.info(f"Downloading {remote.url} to {path.parent}")
    with TemporaryFile(dir=path.parent) as file:  # it has no name, so not even a kill leaves it
        for pause in (*_PAUSES, None):
            try:
                _continue(remote, file)
                break
            except (OSError, HTTPException) as error:
                is_final = isinstance(error, HTTPError) and error.code in (401, 403, 404, 410)
                if pause is None or is_final:
                    raise
                log.info(f"That failed ({error}). Trying again in {pause} s")
                time.sleep(pause)
        file.seek(0)
        with replacing(path) as temporary, temporary.open("wb") as copy:
            shutil.copyfileobj(file, copy)


def _continue(remote: Remote, file: IO[bytes]) -> None:
    """Append what the file lacks, or start again if the server cannot send a part."""
    have = file.seek(0, os.SEEK_END)
    request = Request(remote.url, headers={"Range": f"bytes={have}-"} if have else {})
    with urlopen(request, timeout=_TIMEOUT) as response:
        if response.status != 206:
            have = file.seek(file.truncate(0))
        coming = int(response.headers.get("Content-Length", 0))
        progress = Progress(f"{remote.name}: kB", coming // 1000)
        while block := response.read1(2**20):
            file.write(block)
            progress.update((file.tell() - have) // 1000)
    if file.tell() < have + coming:
        raise ConnectionError("the connection ended early")
    if not remote.is_in(file):
        file.truncate(0)
        raise OSError(f"its {remote.algorithm} checksum is not {remote.checksum}")
