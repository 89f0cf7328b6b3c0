import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import calibayes as cb
from calibayes.project.params import load_params
from calibayes.project.steps.check import check
from projects import DVC, logged, new_project, run, stages_run, write_params
from synthetic import overconfident

pytestmark = pytest.mark.slow

BLOCK = "{coverage: 0.9, max_error: 0.2, within: ward, costs: {act: {0: 0, 1: 5, 2: 5}, ask: 1}}"
DATA = "{mine: {scores: {validation: validation.npz, test: test.npz}, features: ward}}"
BLOCKS = {"datasets": DATA, "fit": "{anchored: {}, temperature: {}}", "decisions": BLOCK}
SERVE = """
import mlflow, numpy, pandas
model = mlflow.pyfunc.load_model('models:/calibayes-mine@selected')
rows = numpy.load('test.npz')
request = pandas.DataFrame({'logits': list(rows['logits']), 'ward': rows['by_ward']})
model.predict(request).to_parquet('served.parquet')
print(model.input_example.to_dict('records'), len(model.predict(model.input_example)))
try:
    model.predict(rows['logits'])
except mlflow.MlflowException as error:
    print(error)
"""


def test_the_params_reach_the_model_the_report_and_mlflow(tmp_path):
    new_project(tmp_path, **BLOCKS)
    for seed, split in enumerate(("validation", "test"), start=1):
        logits, labels = overconfident(1500, seed=seed)
        ward = np.random.default_rng(seed).choice(["east", "west"], 1500)
        logits[ward == "east", 0] += 10
        np.savez(tmp_path / f"{split}.npz", logits=logits, labels=labels, by_ward=ward)
    printed = " ".join(run(tmp_path, *DVC, "repro").split())
    assert "The prediction sets have" in printed
    assert "Selected (*): anchored with features." in printed
    outputs = tmp_path / "outputs/mine"
    page = (outputs / "report/report.html").read_text(encoding="utf-8")
    assert "<h2>Decisions" in page
    assert "ward = east" in page
    found = json.loads((outputs / "evaluation/verdict.json").read_text())["decisions"]
    [metrics] = (each.data.metrics for each in logged(tmp_path, "pipeline"))
    assert (
        metrics["test_coverage"]
        == found["sets"]["coverage"]["value"]
        == pytest.approx(0.9, abs=0.04)
    )
    assert metrics["test_accepted"] == found["auto_accept"]["accepted"]["value"] > 0.3

    store = {"MLFLOW_TRACKING_URI": "sqlite:///mlflow.db"}
    printed = run(tmp_path, sys.executable, "-c", SERVE, env=store)
    assert "'ward': 'example'}] 1" in printed
    assert "needs the features 'ward'" in printed
    served = pd.read_parquet(tmp_path / "served.parquet")
    [file] = outputs.glob("calibrators/anchored_with_features.safetensors")
    for name, column in cb.load(file).columns(logits, features={"ward": ward}).items():
        np.testing.assert_array_equal(served[name], column)

    write_params(tmp_path, **BLOCKS | {"decisions": "{coverage: 0.99}"})
    ran = stages_run(run(tmp_path, *DVC, "repro"))
    assert ("select_k" in ran, "fit" in ran) == (True, False)
    headline = json.loads((tmp_path / "outputs/_metrics/mine.json").read_text())
    assert (headline["coverage"] > 0.97, "accepted" in headline) == (True, False)


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ("{coverage: 95}", "decisions.coverage: must be a share"),
        ("{per_class: true}", "decisions.per_class: this setting needs a coverage"),
        ("{coverage: 0.9, within: sex}", "within: add 'sex' to the data set's `features`"),
        ("{coverage: 0.999}", "decisions: A coverage of 0.999 takes 999 rows"),
        ("{costs: {a: [0, 1], b: 1}}", "decisions: costs: The action 'a' has 2 cost"),
        ("{costs: costs.csv}", "decisions: costs: The costs must be a table"),
    ],
)
def test_bad_decisions_stop_the_run_before_any_work(block, message, tmp_path, monkeypatch):
    monkeypatch.chdir(new_project(tmp_path, decisions=block))
    with pytest.raises(ValueError, match=message):
        check(load_params(), into=Path("outputs/.fingerprints"))


def test_the_report_names_an_uncovered_class_and_a_provable_rate(tmp_path):
    new_project(tmp_path, fit="{temperature: {}}", decisions="{coverage: 0.95, max_error: 0.001}")
    rng = np.random.default_rng(0)
    for split in ("validation", "test"):
        log_odds = rng.normal(-4, 1, 2000)
        labels = (log_odds > rng.logistic(size=2000)).astype(int)
        np.savez(tmp_path / f"{split}.npz", logits=log_odds, labels=labels)
    printed = " ".join(run(tmp_path, *DVC, "repro").split())
    assert "On test rows: The prediction sets almost never cover the class '1'" in printed
    page = (tmp_path / "outputs/mine/report/report.html").read_text(encoding="utf-8")
    assert "almost never cover" in page
    assert "can prove an error rate of" in printed
    assert "can prove an error rate of" in page
    [metrics] = (each.data.metrics for each in logged(tmp_path, "pipeline"))
    found = json.loads((tmp_path / "outputs/mine/evaluation/verdict.json").read_text())
    headline = json.loads((tmp_path / "outputs/_metrics/mine.json").read_text())
    assert headline["raw_ece"] == pytest.approx(cb.metrics.ece(expit(log_odds), labels))
    assert metrics["test_ece"] == pytest.approx(found["metrics"]["ece"]["value"])
