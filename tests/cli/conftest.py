import pytest


@pytest.fixture
def cli(run_cli, tmp_path, monkeypatch):
    """The command, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return run_cli
