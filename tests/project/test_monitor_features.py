"""A project's monitor for a data set with `features` and `by`, and the trial of a new model."""

from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit, logit

import calibayes as cb
from calibayes.monitor.records import Request
from calibayes.monitor.session import open_monitor
from calibayes.project.monitor import own_retraining, training_rows
from calibayes.project.params import load_params
from monitors import UP_TO_SELECTION, drop
from project_monitors import ROOT, check, counts
from projects import new_project, run_stages
from synthetic import by_region

pytestmark = pytest.mark.slow


def batch(number, rows=1500):
    frame = by_region(number, rows).drop(columns="weight")
    return frame.assign(id=10_000 * number + np.arange(rows), shop=np.resize(list("abc"), rows))


def test_a_project_reads_features_and_segments_and_judges_a_new_model(tmp_path, monkeypatch):
    scores = "scores: {validation: validation.csv, test: test.csv}"
    datasets = f"{{mine: {{{scores}, features: [region], by: [shop]}}}}"
    monkeypatch.chdir(new_project(tmp_path, datasets=datasets, fit="{temperature: {}}"))
    batch(20).drop(columns="shop").to_csv("validation.csv", index=False)
    batch(21).to_csv("test.csv", index=False)
    run_stages(UP_TO_SELECTION)

    drop("rows.csv", (rows := batch(1)).drop(columns="shop"))
    entry, champion = check(), cb.load(ROOT / "champion.safetensors")
    probs = champion.predict_proba(rows.prob.to_numpy(), features=rows)[rows.index, rows.label]
    assert isinstance(champion, cb.FeatureAware)
    assert (entry.check.status, counts(entry)) == ("stable", (1500, 1500))
    assert entry.check.evidence["loss"] == pytest.approx(-np.log(probs).mean(), abs=0.005)
    assert "lack the column 'shop'" in " ".join(entry.notes)

    good = batch(2, 4000)
    drop("rows.csv", good.assign(prob=expit(logit(good.prob) - 4 * (good.shop == "a"))))
    assert check().check.segments[0] == "shop = a"

    # The new model gives the right scores to the rows that judge it.
    params, request, file = load_params(), Request(since=2, until=2), own_retraining.LABELLED
    with open_monitor(params.monitor, params.monitor_paths) as monitor:
        training_rows.write_labelled(monitor, request, [2], file)
        ids, _ = training_rows.withheld_rows(monitor, request, file)
    good.set_index("id").loc[list(map(int, ids))].to_csv("test.csv")
    run_stages(UP_TO_SELECTION)
    monkeypatch.setattr(own_retraining, "keep_model_files", lambda *_: None)  # No stage wrote any.
    with open_monitor(params.monitor, params.monitor_paths) as monitor:
        entry = monitor.head.next("retraining")
        state = own_retraining.judge(params, monitor, entry, request, Path.cwd())
    assert (entry.judged, state.segments.columns) == ("promoted", ["shop"])
    assert state.baseline.loss == pytest.approx(-np.log(probs).mean(), abs=0.05)
