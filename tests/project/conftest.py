import shutil

import pytest

from monitors import UP_TO_SELECTION, score_project


@pytest.fixture(scope="session")
def _checked_once(tmp_path_factory):
    from project_monitors import check  # This imports MLflow, which the quick tests do not need.
    from projects import run_stages

    folder = score_project(tmp_path_factory.mktemp("watched"))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        run_stages(UP_TO_SELECTION)
        assert check().check.status == "too little data"
    return folder


@pytest.fixture
def monitored(_checked_once, tmp_path, monkeypatch):
    """Work in a project of score files whose monitor has had one check of an empty inbox."""
    monkeypatch.chdir(folder := shutil.copytree(_checked_once, tmp_path / "a project"))
    return folder
