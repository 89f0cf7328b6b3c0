"""A project's monitor watches forecasts, and logs their coverage to MLflow."""

import pytest

from monitors import UP_TO_SELECTION, drop, forecast_batch
from project_monitors import aliases, check, monitor_runs, served
from projects import new_project, run_stages

pytestmark = pytest.mark.slow


def test_a_fall_of_the_coverage_is_logged_and_the_champion_stays(tmp_path, monkeypatch):
    source = "{mine: {scores: {validation: validation.csv, test: test.csv}, by: [site]}}"
    monkeypatch.chdir(new_project(tmp_path, datasets=source, fit="{anchored: {}}"))
    for number, split in enumerate(("validation", "test")):
        forecast_batch(number, 1000).assign(site=["a", "b"] * 500).to_csv(
            f"{split}.csv", index=False
        )
    run_stages(UP_TO_SELECTION)
    drop("1.csv", rows := forecast_batch(2, errors=2).assign(site="a"))
    assert (found := check().check).status == "harmful"
    [logged] = [each.data.metrics for each in monitor_runs() if each.data.metrics]
    assert logged["coverage"] == found.evidence["coverage"] < 0.8
    assert aliases() == {"champion": 1}
    assert {"lower", "upper"} <= set(served("mine", rows[["mean", "std"]]))
