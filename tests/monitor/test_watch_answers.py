"""`calibayes watch` on files of answers, and on files with only the top class."""

from pathlib import Path

import numpy as np
import pytest

import calibayes as cb
from calibayes.data.confidence import Confidence
from graded_answers import SCALES, answers
from monitors import START, drop, fit_a_model, watch


def top_class(seed, names, rows=400):
    """Return answers as a predicted class, its confidence and the true class, and their grades."""
    frame, names = answers(seed, rows=rows), np.array(names)
    predicted = np.arange(rows) % len(names)
    truth = (predicted + 1 - frame.correct) % len(names)
    grades = frame.pop("correct")
    return frame.assign(pred_label=names[predicted], true_label=names[truth]), grades


@pytest.mark.parametrize("scale", SCALES)
def test_late_grades_repair_a_boastful_model_with_features(cli, scale):
    fit_a_model(cli, answers(0, scale, 2000, handicap=2), "--features subject --max-error 0.2")
    cli(f"{START} --method platt")
    for seed in range(1, 5):
        rows = answers(seed, scale, 500, inflation=2, handicap=2)
        assert watch(cli, rows.drop(columns="correct")).evidence["new_rows"] == 500
        check = watch(cli, rows[["id", "correct"]])
        assert check.evidence["accuracy"] == pytest.approx(rows.correct.mean())
    first, champion = map(cb.load, ("model.safetensors", "m/champion.safetensors"))
    later = answers(9, scale, inflation=2, handicap=2)
    old, new = (
        cb.metrics.nll(each.predict_proba(later.confidence, features=later), later.correct)
        for each in (first, champion)
    )
    assert (new < old - 0.05, champion.model_.task) == (True, Confidence(scale))


def test_ids_that_restart_are_noticed_among_ratings(cli):
    fit_a_model(cli, answers(0, "rating"))
    cli(START)
    assert watch(cli, answers(1, "rating", 200)).status == "stable"
    check = watch(cli, answers(2, "rating", 200).assign(id=10_000 + np.arange(200)))
    assert (check.status, check.evidence["labelled_rows"]) == ("unusable input", 0)
    assert "came before, with other scores" in check.notes


def test_a_model_on_another_scale_can_be_adopted(cli):
    fit_a_model(cli, answers(0, "percentage"))
    cli(START)
    assert watch(cli, answers(1, "log-probability", 200)).status == "unusable input"
    fit_a_model(cli, answers(0, "log-probability"))
    cli(f"{START} --adopt")
    assert watch(cli, answers(1, "log-probability", 200)).status == "stable"


@pytest.mark.parametrize("names", [["cat", "dog", "fox"], [0, 1, 2]])
def test_true_classes_that_come_later_are_compared_with_the_stored_predictions(cli, names):
    fit_a_model(cli, top_class(0, names, 1500)[0])
    cli(START)
    rows, grades = top_class(1, names)
    assert watch(cli, rows).evidence["accuracy"] == pytest.approx(grades.mean())

    rows, grades = top_class(2, names)
    drop("early.csv", rows[["id", "true_label"]])
    check = watch(cli, rows.drop(columns="true_label"))
    assert (check.status, check.evidence["accuracy"]) == ("stable", pytest.approx(grades.mean()))

    # The classes 0 and 1 are not taken for the grades wrong and right.
    rows, grades = top_class(3, names)
    is_kept = rows.true_label != names[2]
    rows, grades = rows[is_kept], grades[is_kept]
    watch(cli, rows.drop(columns="true_label")[1:])
    check = watch(cli, rows[["id", "true_label"]])
    assert check.evidence["accuracy"] == pytest.approx(grades[1:].mean())
    [report] = Path("m/rejected").rglob("*.rows.csv")
    assert report.read_text().count("no predicted class") == 1
