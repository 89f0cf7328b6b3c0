"""A project's monitor with `alert_only`, and with an artifact store that fails."""

import shutil
from pathlib import Path

import pytest

from calibayes.project.monitor import checking
from calibayes.project.params import load_params
from monitors import UP_TO_SELECTION, batch, drop, score_project
from projects import run_stages, tracking

pytestmark = pytest.mark.slow


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(score_project(tmp_path))
    run_stages(UP_TO_SELECTION)
    return tmp_path


def aliases():
    return [each.aliases for each in tracking(Path.cwd()).search_registered_models()]


def test_alert_only_sets_no_alias(project, caplog):
    usual = (params := Path("params.yaml")).read_text()
    params.write_text(usual.replace("priors: always", "alert_only: true"))
    for number in (1, 2):
        drop(f"{number}.csv", batch(number, scale=9))
        entry = checking.check(load_params())
    assert (entry.check.status, entry.champion, aliases()) == ("harmful", 1, [])
    assert "Warning" not in caplog.text
    params.write_text(usual)
    checking.check(load_params())
    assert "champion" in aliases()[0]


def test_a_check_goes_on_when_the_artifact_store_fails(project, caplog):
    shutil.rmtree("mlruns", ignore_errors=True)
    Path("mlruns").write_text("Nothing can be written below a file.")
    drop("1.csv", batch(1))
    assert checking.check(load_params()).check.status == "stable"
    assert "Warning: MLflow" in caplog.text
    Path("mlruns").unlink()
    checking.check(load_params())
    assert "champion" in aliases()[0]
