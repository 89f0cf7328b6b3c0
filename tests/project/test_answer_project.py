"""The pipeline and the project's monitor on files of answers."""

import json
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score

import calibayes as cb
from calibayes.monitor.records import Request
from calibayes.monitor.session import open_monitor
from calibayes.project.monitor import own_retraining, training_rows
from calibayes.project.params import load_params
from calibayes.storage.splits import read_split
from calibayes.study.scoring import selected_calibrator
from graded_answers import answers
from monitors import UP_TO_SELECTION, drop
from project_monitors import check, served
from projects import ACTIVATED, DVC, logged, new_project, run, run_stages
from synthetic import overconfident

pytestmark = pytest.mark.slow

SCORES = "scores: {validation: validation.csv, test: test.csv}"
SERVE = """
import mlflow, pandas
model = mlflow.pyfunc.load_model('models:/calibayes-mine@selected')
model.predict(pandas.read_csv('test.csv')[['subject', 'confidence']]).to_csv('served.csv')
"""


def test_dvc_runs_every_stage_and_the_registered_model_serves_the_decisions(tmp_path):
    project = new_project(
        tmp_path,
        datasets=f"{{mine: {{{SCORES}, features: [subject]}}}}",
        fit="{anchored: {}}",
        decisions="{max_error: 0.2}",
    )
    answers(0, "rating", 2000, handicap=3).to_csv(project / "validation.csv", index=False)
    (test := answers(1, "rating", handicap=3)).to_csv(project / "test.csv", index=False)
    assert "uncalibrated" not in run(project, *DVC, "repro", env=ACTIVATED)
    run(project, sys.executable, "-c", SERVE, env={"MLFLOW_TRACKING_URI": "sqlite:///mlflow.db"})
    found = pd.read_csv(project / "served.csv", index_col=0)
    assert found.columns.tolist() == ["prob_correct", "accepted"]
    expected = {
        "test_accuracy": test.correct.mean(),
        "test_nll": log_loss(test.correct, found.prob_correct),
        "test_auc": roc_auc_score(test.correct, found.prob_correct),
        "test_accepted_error": 1 - test.correct[found.accepted].mean(),
    }
    [parent] = logged(project, "pipeline", "FINISHED")
    assert {name: parent.data.metrics[name] for name in expected} == pytest.approx(expected, 1e-4)
    assert expected["test_accepted_error"] < 0.2 < found.accepted.mean()
    assert parent.data.tags["selected"] == "anchored with features"
    assert parent.data.tags["uncalibrated_verdict"] == "ranking only"
    assert parent.data.metrics["uncalibrated_auc"] < expected["test_auc"]
    assert (
        parent.data.metrics["test_guaranteed_at_10"] <= parent.data.metrics["test_answered_at_10"]
    )


def test_stated_percentages_are_monitored_and_a_new_scorer_is_judged(
    tmp_path, monkeypatch, run_cli
):
    def graded(seed, **options):
        frame = answers(seed, "percentage", **options)
        return frame.assign(is_wrong=1 - frame.pop("correct"))

    monkeypatch.chdir(new_project(tmp_path, datasets=f"{{mine: {{{SCORES}}}}}", fit="{platt: {}}"))
    graded(20).to_csv("validation.csv", index=False)
    graded(21).to_csv("test.csv", index=False)
    import_module("stages.check").main(load_params())
    run_stages(UP_TO_SELECTION)
    run_cli("fit outputs/mine/logits/validation.npz -o again --method platt")
    assert cb.load("again").model_.task == selected_calibrator(Path("outputs/mine")).task

    drop("rows.csv", rows := graded(1))
    found = check().check
    assert found.status == "stable"
    assert found.evidence["accuracy"] == pytest.approx(1 - rows.is_wrong.mean())
    champion = cb.load("monitor/mine/champion.safetensors").predict_proba([20, 100])[:, 1]
    for request in ([20, 100], np.array([[20], [100]]), pd.DataFrame({"confidence": [20, 100]})):
        np.testing.assert_allclose(served("mine", request).prob_correct, champion)

    params, request, file = load_params(), Request(since=1, until=1), own_retraining.LABELLED
    with open_monitor(params.monitor, params.monitor_paths) as monitor:
        training_rows.write_labelled(monitor, request, [1], file)
        ids, _ = training_rows.withheld_rows(monitor, request, file)
        (test := rows.set_index("id").loc[list(map(int, ids))]).assign(is_wrong=None).to_csv(
            "test.csv"
        )
        own_retraining.add_test_labels(params, monitor, request, Path.cwd())
    run_stages(["download"])
    np.testing.assert_array_equal(
        read_split(Path("outputs/mine/data/test.npz")).labels, 1 - test.is_wrong
    )


def test_token_logits_are_grouped_by_their_sequences(tmp_path, monkeypatch):
    monkeypatch.chdir(new_project(tmp_path, fit="{temperature: {}}"))
    for seed, split in enumerate(("validation", "test")):
        logits, labels = overconfident(1200, seed=seed)
        is_padding = np.arange(12) >= 4 + np.arange(100)[:, None] % 9
        tokens = np.where(is_padding, -100, labels.reshape(100, 12))
        np.savez(f"{split}.npz", logits=logits.reshape(100, 12, 3), labels=tokens)
    import_module("stages.check").main(load_params())
    run_stages()
    test = read_split(Path("outputs/mine/logits/test.npz"))
    np.testing.assert_array_equal(test.sampling.units, np.nonzero(~is_padding)[0])
    probs = cb.load("outputs/mine/calibrators/temperature.safetensors").predict_proba(logits)
    kept, headline = ~is_padding.ravel(), json.loads(Path("outputs/_metrics/mine.json").read_text())
    assert headline["nll"] == pytest.approx(log_loss(labels[kept], probs[kept]))
