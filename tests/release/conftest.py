import json
import tarfile
from dataclasses import dataclass
from pathlib import Path

import pytest

RECORDS = sorted(path.parent for path in Path(__file__).parents[1].glob("stored/*/python.json"))


@dataclass(frozen=True)
class Release:
    """What `record.py` stored."""

    folder: Path

    def __getitem__(self, name):
        return json.loads((self.folder / f"{name}.json").read_text())


@pytest.fixture(params=RECORDS, ids=lambda folder: folder.name)
def release(request):
    return Release(request.param)


@pytest.fixture
def project(release, tmp_path, monkeypatch):
    """The project that the release made, ran and monitored, as the working directory."""
    with tarfile.open(release.folder / "project.tar.xz") as archive:
        archive.extractall(folder := tmp_path / "project", filter="data")
    monkeypatch.chdir(folder)
    return folder
