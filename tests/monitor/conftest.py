import pytest

from calibayes.monitor import driver
from monitors import START, fit_a_model


@pytest.fixture
def cli(run_cli, tmp_path, monkeypatch, request):
    """Run commands in an empty folder. Only slow tests take the time to draw the timeline."""
    monkeypatch.chdir(tmp_path)
    if not request.node.get_closest_marker("slow"):
        monkeypatch.setattr(driver, "write_timeline", lambda *_: None)
    return run_cli


@pytest.fixture
def started(cli):
    """Run commands next to the folder m, whose monitor has had one check of an empty inbox."""
    fit_a_model(cli)
    cli(f"{START} --method vector")
    return cli
