"""Tests of `compare` and of the study's splits with multi-label rows."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss

import calibayes as cb
from calibayes.calibrators.methods import METHODS
from calibayes.data.rows import Rows
from calibayes.data.splitting import folds_of
from calibayes.data.tasks import MULTI_LABEL
from calibayes.study.grid import candidates_for, expand
from synthetic import several_labels

NAMES = ["rain", "wind", "fog"]
LOGITS, COMPLETE, _ = several_labels(600, 3, level=-1)
LABELS = np.where(np.arange(1800).reshape(600, 3) % 7, COMPLETE, np.nan)
ROWS = Rows.checked(LOGITS, LABELS, kind="logits", task=MULTI_LABEL)
FIT, TEST = slice(400), slice(400, None)


def nll(probs, labels):
    known = ~np.isnan(labels)
    return log_loss(labels[known], probs[known])


def nll_by_method(ranking):
    return {each["method"]: each["metrics"]["nll"]["value"] for each in ranking["methods"]}


def test_compare_ranks_every_method_that_supports_multi_label_rows(tmp_path):
    report = cb.compare(LOGITS[FIT], LABELS[FIT], test=(LOGITS[TEST], LABELS[TEST]))
    found = nll_by_method(report.to_dict())
    assert set(found) == {*METHODS, "uncalibrated"} - {"decoupled"}
    probs = cb.MultiLabel().fit(LOGITS[FIT], LABELS[FIT]).predict_proba(LOGITS[TEST])
    assert found["anchored"] == pytest.approx(nll(probs, LABELS[TEST]))
    assert found["uncalibrated"] == pytest.approx(nll(expit(LOGITS[TEST]), LABELS[TEST]))
    assert found[report.best] == min(found.values()) < 0.9 * found["uncalibrated"]
    report.to_html(tmp_path / "page.html")
    assert "200 test rows" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_compare_cross_validates_whole_rows():
    probs = np.empty_like(LOGITS)
    for _, held in folds_of(ROWS, 5, seed=0)[1]:
        probs[held] = cb.MultiLabel().fit(LOGITS[~held], LABELS[~held]).predict_proba(LOGITS[held])
    ranking = cb.compare(LOGITS, LABELS, methods=["anchored"]).to_dict()
    assert (ranking["rows"], ranking["folds"]) == (600, 5)
    assert nll_by_method(ranking)["anchored"] == pytest.approx(nll(probs, LABELS))


def test_compare_matches_the_test_columns_by_name():
    scores, labels = (pd.DataFrame(each, columns=NAMES) for each in (LOGITS, LABELS))
    first, second = (
        cb.compare(
            scores[FIT], labels[FIT], test=(scores[TEST][x], labels[TEST]), methods=["platt"]
        )
        for x in (NAMES, NAMES[::-1])
    )
    assert nll_by_method(first.to_dict()) == nll_by_method(second.to_dict())


def test_compare_refuses_what_cannot_be_ranked():
    with pytest.raises(ValueError, match="decoupled cannot be fitted on multi-label"):
        cb.compare(LOGITS, LABELS, methods=["decoupled"])
    with pytest.raises(ValueError, match="labelled row"):
        cb.compare(LOGITS, np.where(np.arange(600)[:, None] < 4, LABELS, np.nan))
    with pytest.raises(ValueError, match="probabilities"):
        cb.compare(expit(LOGITS), LABELS)


def test_the_command_ranks_multi_label_files_as_python_does(run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    columns = [f"{role}_{name}" for role in ("logit", "label") for name in NAMES]
    frame = pd.DataFrame(np.hstack([LOGITS, LABELS]), columns=columns)
    frame[FIT].to_csv("fit.csv", index=False)
    frame[TEST][columns[::-1]].to_csv("test.csv", index=False)
    found = json.loads(run_cli("compare fit.csv test.csv --json --html page.html").out)
    expected = cb.compare(LOGITS[FIT], LABELS[FIT], test=(LOGITS[TEST], LABELS[TEST])).to_dict()
    assert nll_by_method(found) == pytest.approx(nll_by_method(expected))
    assert "rain" in Path("page.html").read_text(encoding="utf-8")

    np.save("scores", LOGITS)
    np.save("labels", LABELS)
    line = "compare scores.npy --labels labels.npy --multi-label --method platt"
    assert "600 held-out rows (5 folds) is platt" in run_cli(line).text


def test_a_study_skips_or_refuses_candidates_that_need_one_class_per_row():
    anchored, decoupled = (expand(name, {}, name) for name in ("anchored", "decoupled"))
    [kept] = candidates_for(anchored + decoupled, "set", False, ROWS)
    assert (kept.name, kept.settings) == ("anchored", {})
    with pytest.raises(ValueError, match="No method in `fit` supports multi-label"):
        candidates_for(decoupled, "set", False, ROWS)
    with pytest.raises(ValueError, match=r"fit\.anchored: .* no setting 'alpha'"):
        candidates_for(expand("anchored", {"alpha": 0.5}, ""), "set", False, ROWS)
