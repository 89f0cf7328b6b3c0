"""A data set of answers: its splits, the selection of a calibrator, and its results."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from calibayes.data.confidence import Confidence
from calibayes.data.rows import Rows
from calibayes.decisions.settings import DecisionSettings
from calibayes.execution.runner import Compute
from calibayes.project.steps.evaluate import evaluate
from calibayes.project.steps.fit import fit
from calibayes.project.steps.select_k import select_k
from calibayes.project.steps.shift import shift
from calibayes.report import results_table
from calibayes.storage.splits import read_shifted, read_split, write_shifted, write_splits
from calibayes.study.grid import expand
from calibayes.study.records import Results
from calibayes.study.robustness import AWARE, RobustnessResults
from calibayes.study.scoring import Evaluation, Selection, selected_calibrator
from graded_answers import SCALES, answers

LOGITS, CALIBRATORS = Path("logits"), Path("calibrators")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def as_rows(frame, has_features=False):
    rows = Rows.checked(frame.confidence, frame.correct, kind="confidence")
    return replace(
        rows, features={"subject": frame.subject.to_numpy(object)} if has_features else {}
    )


def study(scale, grids, handicap=0, **decisions):
    frames = (answers(seed, scale, handicap=handicap) for seed in (0, 1))
    splits = (as_rows(each, bool(handicap)) for each in frames)
    write_splits(LOGITS, dict(zip(("validation", "test"), splits, strict=True)))
    compute = Compute(workers=1)
    shared = {"seed": 0, "logits": LOGITS, "compute": compute}
    candidates = [x for name, block in grids.items() for x in expand(name, block, "fit")]
    fit(candidates, into=Path("fitted"), **shared)
    asked = DecisionSettings(**decisions)
    select_k(Selection(), decisions=asked, fitted=Path("fitted"), into=CALIBRATORS, **shared)
    paths = {"test": LOGITS / "test.npz", "into": Path("results"), "metrics": Path("metrics")}
    evaluate(Evaluation(large_k=20), calibrators=CALIBRATORS, compute=compute, **paths)
    return Results.load(Path("results")), selected_calibrator(Path())


@pytest.mark.parametrize("scale", SCALES)
def test_a_split_keeps_the_task_and_the_users_numbers(scale):
    frame = answers(0, scale)
    write_splits(LOGITS, {"validation": (rows := as_rows(frame))})
    write_shifted(LOGITS, [("first", rows), ("second", rows.take(slice(5)))])
    for found in (read_split(LOGITS / "validation.npz"), read_shifted(LOGITS)[0][1]):
        assert (found.task, found.kind) == (Confidence(scale), rows.kind)
        np.testing.assert_allclose(found.scores, rows.scores, atol=1e-15)
        np.testing.assert_array_equal(found.labels, frame.correct)
    np.testing.assert_allclose(np.load(LOGITS / "validation.npz")["confidence"], frame.confidence)


def test_raw_ratings_are_neither_selected_nor_reported():
    results, model = study("rating", {"platt": {}, "histogram": {}}, max_error=0.1)
    assert [each.name for each in results.records] == ["platt", "histogram"]
    headline, test = json.loads(results_table.headline_json(results)), answers(1, "rating")
    probs = model.predict(model.input.logits(test.confidence))[:, 1]
    expected = {
        "accuracy": test.correct.mean(),
        "nll": log_loss(test.correct, probs),
        "auc": roc_auc_score(test.correct, probs),
        "accepted_error": 1 - test.correct[probs >= model.thresholds[0].threshold].mean(),
    }
    assert {name: headline[name] for name in expected} == pytest.approx(expected)
    order = np.argsort(-probs)
    errors = np.cumsum(1 - test.correct.to_numpy()[order]) / np.arange(1, len(test) + 1)
    is_cut = np.append(np.diff(probs[order]) < 0, True)
    most = np.flatnonzero(is_cut & (errors <= 0.1)).max() + 1
    assert results.selected.test["answered_at_10"] == pytest.approx(most / len(test))
    assert not [name for name in headline if name.startswith("raw")]
    assert "uncalibrated" not in results_table.as_markdown("mine", results)


def test_features_raise_the_auc_which_the_table_shows_in_place_of_the_accuracy():
    results, _ = study("percentage", {"anchored": {}}, handicap=3)
    assert results.selected.name == "anchored with features"
    headline = json.loads(results_table.headline_json(results))
    assert headline["auc"] > headline["raw_auc"] + 0.02
    headings = [each.strip() for each in results_table.as_text(results).headings]
    assert headings[-4:] == ["AUC", "ECE %", "NLL", "Brier"]


@pytest.mark.slow
@pytest.mark.parametrize("scale", ["percentage", "rating"])
def test_decoupled_networks_and_shifted_files_take_answers(scale):
    grids = {"platt": {}, "decoupled": {"hidden": [4], "epochs": 30, "samples": [None, 1001]}}
    results, _ = study(scale, grids)
    for record in results.records[-2:]:
        assert record.test["nll"] == pytest.approx(record.test_large_k["nll"], abs=0.1)
    sets = [(f"by {x}", as_rows(answers(2 + x, scale, inflation=x))) for x in (1, 2, 3)]
    write_shifted(LOGITS, sets)
    shift(logits=LOGITS, corrupted=Path(), calibrators=CALIBRATORS, into=Path("s"), device="cpu")
    subjects = RobustnessResults.load(Path("s")).subjects
    own, aware = (subjects[x].corrupted["by 2"][1] for x in (results.selected.name, AWARE))
    assert aware["nll"] < own["nll"] - 0.05
    assert aware["estimate"] == pytest.approx(aware["accuracy"], abs=0.06)
