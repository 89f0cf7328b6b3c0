"""Fetching a file whose checksum is known, and finding copies that are there already."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import calibayes
from calibayes.errors import InputError

DATA_VARIABLE = "CALIBAYES_DATA"

_HEADERS = {"User-Agent": f"calibayes/{calibayes.__version__}"}  # some hosts refuse a library's


class Remote(NamedTuple):
    url: str
    checksum: str
    algorithm: str = "md5"  # what the data sets' authors publish

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


def local_copy(name: str) -> Path | None:
    """$CALIBAYES_DATA/<name>, if that is a folder with something in it."""
    if not (root := os.environ.get(DATA_VARIABLE)):
        return None
    folder = Path(root).expanduser() / name
    return folder if folder.is_dir() and any(folder.iterdir()) else None


def fetch(name: str, remotes: Sequence[Remote], mirror: str | None = None) -> Path:
    """The folder in the user's cache that holds these files. A mirror replaces their hosts."""
    import pooch  # here, since most runs download nothing
    from tqdm import tqdm

    urls = {r.name: f"{mirror.rstrip('/')}/{r.name}" if mirror else r.url for r in remotes}
    checksums = {each.name: f"{each.algorithm}:{each.checksum}" for each in remotes}
    files = pooch.Pooch(pooch.os_cache("calibayes") / name, "", checksums, urls, retry_if_failed=3)
    for file, url in urls.items():
        try:
            with tqdm(desc=file, total=1, unit="B", unit_scale=True, mininterval=5, delay=5) as bar:
                files.fetch(file, downloader=pooch.HTTPDownloader(bar, headers=_HEADERS))
        except (OSError, ValueError) as error:  # a wrong checksum is a ValueError
            place = Path(os.environ.get(DATA_VARIABLE) or f"${DATA_VARIABLE}", name)
            listed = "".join(f"\n  {each.url}" for each in remotes)
            raise InputError(
                f"{url} could not be downloaded ({error}). Fetch the following by other means, "
                f"and put it in {place}/:{listed}"
            ) from None
    return Path(files.abspath)
