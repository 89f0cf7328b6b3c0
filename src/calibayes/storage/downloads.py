"""Downloading data sets and weights with verified checksums, and finding local copies of them."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import calibayes
from calibayes.errors import InputError

DATA_VARIABLE = "CALIBAYES_DATA"

# Some hosts refuse the default user agent of the requests library.
_HEADERS = {"User-Agent": f"calibayes/{calibayes.__version__}"}


class Remote(NamedTuple):
    """The URL of a file to download, and the checksum that the file must have."""

    url: str
    checksum: str
    algorithm: str = "md5"  # The authors of the data sets publish MD5 checksums.

    @property
    def name(self) -> str:
        """The file name at the end of the URL."""
        return self.url.rpartition("/")[2]


def local_copy(name: str) -> Path | None:
    """Return the folder $CALIBAYES_DATA/<name>, or None if it is missing or empty."""
    if not (root := os.environ.get(DATA_VARIABLE)):
        return None
    folder = Path(root).expanduser() / name
    return folder if folder.is_dir() and any(folder.iterdir()) else None


def fetch(name: str, remotes: Sequence[Remote], mirror: str | None = None) -> Path:
    """Download any missing files into the user's cache, and return the folder that holds them.

    If a `mirror` URL is given, the files are fetched from there instead of their own URLs.
    """
    import pooch  # The import is lazy, because most runs download nothing.
    from tqdm import tqdm

    urls = {r.name: f"{mirror.rstrip('/')}/{r.name}" if mirror else r.url for r in remotes}
    checksums = {each.name: f"{each.algorithm}:{each.checksum}" for each in remotes}
    files = pooch.Pooch(pooch.os_cache("calibayes") / name, "", checksums, urls, retry_if_failed=3)
    for file, url in urls.items():
        try:
            with tqdm(desc=file, total=1, unit="B", unit_scale=True, mininterval=5, delay=5) as bar:
                files.fetch(file, downloader=pooch.HTTPDownloader(bar, headers=_HEADERS))
        except (OSError, ValueError) as error:  # pooch raises ValueError for a wrong checksum.
            place = Path(os.environ.get(DATA_VARIABLE) or f"${DATA_VARIABLE}", name)
            listed = "".join(f"\n  {each.url}" for each in remotes)
            raise InputError(
                f"{url} could not be downloaded ({error}). Download the following files "
                f"yourself, and put them in {place}/:{listed}"
            ) from None
    return Path(files.abspath)
