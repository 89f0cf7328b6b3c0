"""Tests of the pipeline on multi-label score files."""

import json
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss

import calibayes as cb
from calibayes.project.params import load_params
from projects import ACTIVATED, DVC, logged, new_project, run, run_stages
from synthetic import several_labels

pytestmark = pytest.mark.slow

NAMES = ["rain", "wind", "fog"]
LOGITS, COMPLETE, _ = several_labels(1200, 3, level=-1)
LABELS = np.where(np.arange(3600).reshape(1200, 3) % 7, COMPLETE, np.nan)
VALIDATION, TEST, SHIFTED = slice(500), slice(500, 900), slice(900, None)

SERVE = """
import mlflow, numpy, pandas
model = mlflow.pyfunc.load_model('models:/calibayes-mine@selected')
request = pandas.read_csv('test.csv').filter(like='logit_')
numpy.save('served', [model.predict(request.to_numpy()), model.predict(request.iloc[:, ::-1])])
"""


def write_csv(path, rows, logits=LOGITS):
    columns = [f"{role}_{name}" for role in ("logit", "label") for name in NAMES]
    frame = pd.DataFrame(np.hstack([logits, LABELS]), columns=columns)
    frame.assign(site=["north", "south"] * 600)[rows].to_csv(path, index=False)


def nll(probs, labels):
    known = ~np.isnan(labels)
    return log_loss(labels[known], probs[known])


def test_dvc_runs_every_stage_and_the_registered_model_serves(tmp_path):
    project = new_project(
        tmp_path,
        datasets="{mine: {scores: {validation: validation.csv, test: test.csv}, by: [site]}}",
        fit="{anchored: {}, temperature: {}, isotonic: {}, decoupled: {}}",
    )
    write_csv(project / "validation.csv", VALIDATION)
    write_csv(project / "test.csv", TEST)
    output = run(project, *DVC, "repro", env=ACTIVATED)
    assert "Skipping 1 calibrator(s)" in output
    assert "The calibrator helps." in output

    probs = cb.MultiLabel().fit(LOGITS[VALIDATION], LABELS[VALIDATION]).predict_proba(LOGITS[TEST])
    results = pd.read_csv(project / "outputs/mine/report/results.csv").set_index("name")
    assert list(results.index) == ["uncalibrated", "anchored", "temperature", "isotonic"]
    assert results.selected["anchored"]
    assert results.test_nll["anchored"] == pytest.approx(nll(probs, LABELS[TEST]))
    gap = results.cv_nll["uncalibrated"] - results.cv_nll["anchored"]
    assert 0 < results.behind_low["uncalibrated"] < gap < results.behind_high["uncalibrated"]
    verdict = json.loads((project / "outputs/mine/evaluation/verdict.json").read_text())
    assert {each["name"] for each in verdict["labels"]} == set(NAMES)
    assert {each["value"] for each in verdict["segments"]} == {"north", "south"}
    [parent] = logged(project, "pipeline", "FINISHED")
    assert parent.data.metrics["test_nll"] == pytest.approx(results.test_nll["anchored"])
    aucs = [each["risk"]["auc"]["value"] for each in verdict["labels"]]
    assert parent.data.metrics["test_auc"] == pytest.approx(np.mean(aucs))
    assert parent.data.metrics["test_ratio"] == pytest.approx(
        verdict["observed"] / verdict["expected"]
    )
    assert parent.data.tags["worst_label"].startswith(verdict["labels"][0]["name"])
    assert parent.data.tags["worst_segment"].startswith("site = ")
    assert parent.info.start_time / 1000 < (project / "outputs/mine/data/test.npz").stat().st_mtime

    run(project, sys.executable, "-c", SERVE, env={"MLFLOW_TRACKING_URI": "sqlite:///mlflow.db"})
    np.testing.assert_allclose(np.load(project / "served.npy"), [probs, probs], atol=1e-9)


def test_ensembles_shifted_files_and_costs_work_with_multi_label_rows(tmp_path, monkeypatch):
    scores = "{validation: [v0.csv, v1.csv], test: [t0.csv, t1.csv]}"
    new_project(
        tmp_path,
        datasets=f"{{mine: {{scores: {scores}, shifted: {{winter: shifted.csv}}}}}}",
        fit="{platt: {}}",
        decisions="{costs: {ignore: [0, 5], warn: [1, 0]}}",
    )
    monkeypatch.chdir(tmp_path)
    members = LOGITS + np.random.default_rng(0).normal(size=(2, *LOGITS.shape))
    for number, logits in enumerate(members):
        write_csv(f"v{number}.csv", VALIDATION, logits)
        write_csv(f"t{number}.csv", TEST, logits)
    write_csv("shifted.csv", SHIFTED, LOGITS + 2)
    import_module("stages.check").main(load_params())
    run_stages()
    import_module("stages.track").main(load_params())

    report = Path("outputs/mine/report")
    by_size = pd.read_csv(report / "shift/members.csv").nll
    assert by_size[1] == pytest.approx(nll(expit(members).mean(axis=0)[TEST], LABELS[TEST]))
    model = cb.load("outputs/mine/calibrators/platt.safetensors")
    shifted = pd.read_csv(report / "shift/corruptions.csv").set_index(["name", "corruption"]).nll
    probs = model.predict_proba(LOGITS[SHIFTED] + 2)
    assert shifted["platt", "winter"] == pytest.approx(nll(probs, LABELS[SHIFTED]))
    actions = model.columns(LOGITS[SHIFTED] + 2)["action_rain"]
    np.testing.assert_array_equal(actions == "warn", probs[:, 0] > 1 / 6)
