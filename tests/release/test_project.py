"""A project that a release made, ran and monitored goes on, with that release's scripts."""

import json
import sys

import mlflow
import numpy as np
import pandas as pd
import pytest
from mlflow.store.db.utils import _upgrade_db
from sqlalchemy import create_engine

import calibayes as cb
from calibayes.project.monitor import checking
from calibayes.project.params import load_params
from calibayes.vision.images import Images
from projects import ACTIVATED, DVC, logged, run, tracking
from release import record

pytestmark = pytest.mark.slow


def test_it_keeps_its_runs_its_models_and_its_monitors_history(release, project, run_cli):
    _upgrade_db(create_engine(f"sqlite:///{project}/mlflow.db"))  # if MLflow itself is newer
    runs = {each.info.run_id for each in logged(project, status="FINISHED")}
    results = pd.read_csv("outputs/mine/report/results.csv")
    run(project, "git", "init")
    run(project, *DVC, "repro", env=ACTIVATED)
    today = pd.read_csv("outputs/mine/report/results.csv")
    assert set(results.columns) <= set(today.columns)
    # The winner is now chosen by another rule, and fitted again on all validation rows.
    same = results.columns.difference(["selected", "behind_low", "behind_high"])
    pd.testing.assert_frame_equal(
        today[same][~today.selected], results[same][~today.selected], rtol=1e-4
    )
    assert len(runs) == 4
    assert runs <= {each.info.run_id for each in logged(project, status="FINISHED")}

    client, (logits, _) = tracking(project), record.rows(6, 5)
    [registered] = client.search_registered_models()  # The project has kept its model's name.
    champion = client.get_model_version_by_alias(registered.name, "champion")
    expected = cb.load("monitor/mine/champion.safetensors").predict_proba(logits)

    run(project, sys.executable, "-c", "import flows.replay")  # which imports the other flows
    record.write_batch(project / "monitor/mine/inbox/again.csv", 4, scale=18)
    record.write_batch(project / "monitor/mine/inbox/new.csv", 5, scale=18)
    check = checking.check(load_params()).check
    assert (check.number, check.action, check.evidence["new_rows"]) == (3, "refit", 300)
    history = json.loads(run_cli("status --json").out)["history"]
    assert history[:-1] == release["status"]["history"]

    model = mlflow.pyfunc.load_model(
        without_its_code(client.download_artifacts(champion.run_id, "model-1"))
    )
    np.testing.assert_allclose(model.predict(logits), expected)


def without_its_code(folder):
    """As in a process that has already imported today's calibayes."""
    model = mlflow.models.Model.load(folder)
    model.flavors["python_function"]["code"] = None
    model.save(f"{folder}/MLmodel")
    return folder


def test_a_registered_network_is_served_by_todays_library(release, project):
    calibrator = release.folder / "temperature.safetensors"
    mlflow.pyfunc.save_model(
        "model",
        python_model="served_pair.py",
        artifacts={"calibrator": str(calibrator), "network": str(release.folder / "network")},
        model_config={"shape": [4, 4, 1]},
        pip_requirements=[],
        signature=False,
    )
    pixels = Images(release.folder / "images.npz").pixels(slice(3))
    expected = cb.load(calibrator).predict_proba(release["network"])
    np.testing.assert_allclose(
        mlflow.pyfunc.load_model("model").predict(pixels), expected, atol=1e-5
    )
