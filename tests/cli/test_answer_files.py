"""The commands on files with a confidence for each answer, or with only the top class."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import calibayes as cb

RANDOM = np.random.default_rng(0)
CHANCE = expit(RANDOM.normal(-0.7, 2, 6000))
RIGHT = 1 * (RANDOM.random(6000) < CHANCE)
SURE = expit(0.6 * logit(CHANCE) + 1)
FIT, NEW = slice(3000), slice(3000, None)
READ = {"csv": pd.read_csv, "parquet": pd.read_parquet, "npz": np.load}


def save(**columns):
    table = pd.DataFrame(columns)
    table[FIT].to_csv("fit.csv", index=False)
    table[NEW].to_csv("new.csv", index=False)
    return table[NEW]


@pytest.mark.parametrize("flags", ["", "--columns confidence --label-column correct"])
def test_auto_accept_takes_only_answers_that_are_likely_right(flags, cli):
    save(confidence=SURE, correct=RIGHT)
    cli(f"fit fit.csv {flags} --max-error 0.3 -o model")
    cli("apply model new.csv -o out.csv")
    out = pd.read_csv("out.csv")
    assert out.accepted.mean() > 0.2
    assert 1 - out.correct[out.accepted].mean() <= 0.3
    assert out.confidence[out.accepted].min() > out.confidence[~out.accepted].max()


@pytest.mark.parametrize(
    ("name", "values", "flags"),
    [
        ("logprob", np.log(SURE), ""),
        ("rating", np.ceil(10 * SURE), "--scores percentages"),
        ("confidence", SURE, "--columns confidence --label-column label"),
    ],
)
def test_auto_accept_asks_whether_a_plain_label_grades_answers(name, values, flags, cli):
    save(label=RIGHT, **{name: values})
    line = "fit fit.csv --max-error 0.3 --method platt -o model"
    error = cli(f"{line} {flags}", status=2).err
    assert "pass --scores confidence" in error
    assert "pass --classes 0,1" in error
    assert "Auto-accept" not in cli(f"{line} {flags} --classes 0,1").err
    cli(f"{line} --scores confidence")
    cli("apply model new.csv -o out.csv")
    out = pd.read_csv("out.csv")
    assert out.label[out.accepted].mean() >= 0.7


def test_auto_accept_says_that_it_takes_either_class_of_a_plain_score(cli):
    line = "fit fit.csv --max-error 0.3 --method platt -o model"
    save(score=SURE, label=RIGHT)
    assert "includes the surely wrong answers" in cli(line).err
    save(rating=SURE, label=np.where(RIGHT, "spam", "ham"))
    assert "surely wrong" not in cli(line).err


def test_auto_accept_in_python_asks_about_labels_called_correct():
    correct = pd.Series(RIGHT, name="correct")
    with pytest.raises(ValueError, match="or scores='confidence'"):
        cb.AutoAccept(0.3).fit(SURE, RIGHT)
    gate = cb.AutoAccept(0.3, calibrator=cb.PlattScaling(scores="probabilities"))
    with pytest.raises(ValueError, match="surely wrong answers, so pass scores='confidence'"):
        gate.fit(SURE, correct)
    assert gate.set_params(classes=[0, 1]).fit(SURE, correct).predict([0.01]).all()
    nested = cb.AutoAccept(0.3, calibrator=cb.FeatureAware(cb.PlattScaling(scores="confidence")))
    features = {"half": np.arange(6000) % 2}
    assert not nested.fit(SURE, correct, features=features).predict(SURE, features=features).all()


def test_top_classes_are_fitted_like_their_verdicts(cli):
    truth = RANDOM.integers(50, size=6000)
    guess = np.where(RIGHT, truth, (truth + RANDOM.integers(1, 50, 6000)) % 50)
    new = save(true_label=truth, pred_label=guess, confidence=SURE)
    cli("fit fit.csv -o model --method platt")
    new.drop(columns="true_label").to_csv("unlabelled.csv", index=False)
    cli("apply model unlabelled.csv -o out.csv")
    out = pd.read_csv("out.csv")
    assert list(out) == ["pred_label", "prob_correct", "confidence"]
    expected = cb.PlattScaling(scores="confidence").fit(SURE[FIT], RIGHT[FIT])
    np.testing.assert_allclose(out.prob_correct, expected.predict_proba(SURE[NEW])[:, 1])
    found = json.loads(cli("evaluate new.csv --model model --json").out)
    assert found["metrics"]["accuracy"]["value"] == pytest.approx(RIGHT[NEW].mean())
    assert found["change"]["nll"]["high"] < 0


@pytest.mark.parametrize("suffix", READ)
@pytest.mark.parametrize("name", ["confidence", "prob_correct"])
def test_the_output_keeps_the_confidence_and_can_be_read_again(name, suffix, cli):
    save(id=range(6000), correct=RIGHT, **{name: SURE})
    cli("fit fit.csv -o model --method platt")
    cli(f"apply model new.csv -o out.{suffix} --min-confidence 0.5")
    out = READ[suffix](f"out.{suffix}")
    raw = name if name == "confidence" else f"input_{name}"
    assert set(out) == {"id", "correct", "prob_correct", "abstained", raw}
    np.testing.assert_allclose(out[raw], SURE[NEW])
    np.testing.assert_array_equal(out["abstained"], out["prob_correct"] < 0.5)
    lines = "new.csv --model model", f"out.{suffix}", f"out.{suffix} --model model"
    losses = [json.loads(cli(f"evaluate {x} --json").out)["metrics"]["nll"]["value"] for x in lines]
    assert losses == pytest.approx([losses[0]] * 3)


@pytest.mark.parametrize(
    ("name", "values", "scale"),
    [
        ("judge_score", np.ceil(10 * SURE), "rating"),
        ("perplexity", 1 / SURE, "reversed rating"),
        ("logit", logit(SURE), "logit"),
    ],
)
def test_python_and_sql_take_the_numbers_as_the_file_had_them(name, values, scale, cli):
    new = save(correct=RIGHT, **{name: values})
    summary = cli("fit fit.csv -o model --method platt").text
    assert ("turns the ratings into probabilities" in summary) == ("rating" in scale)
    cli("apply model new.csv -o out.csv")
    applied = pd.read_csv("out.csv").prob_correct
    assert np.corrcoef(applied, CHANCE[NEW])[0, 1] > 0.9
    np.testing.assert_allclose(cb.load("model").predict_proba(values[NEW])[:, 1], applied)
    assert f"as a {scale}" in cli("export model -o model.sql --dialect sqlite").text
    with closing(sqlite3.connect(":memory:")) as database:
        new.to_sql("scores", database, index=False)
        queried = pd.read_sql(Path("model.sql").read_text(), database)
    assert list(queried) == ["correct", name, "prob_correct"]
    np.testing.assert_allclose(queried.prob_correct, applied)


def test_features_of_arrays_are_found_again_in_the_output(cli):
    subjects = np.where(RANDOM.random(6000) < CHANCE, "easy", "hard")
    np.savez("all.npz", confidence=RANDOM.random(6000), correct=RIGHT, by_subject=subjects)
    assert "'subject'" in cli("fit all.npz -o model --method platt --features subject").text
    cli("apply model all.npz -o out.csv")
    found = json.loads(cli("evaluate out.csv --model model --by subject --json").out)
    assert {each["value"] for each in found["segments"]} == {"easy", "hard"}


def test_costs_may_name_wrong_and_right_answers(cli):
    save(confidence=SURE, correct=RIGHT)
    Path("costs.csv").write_text("action,right,wrong\nsend,0,4\nreview,1,1\n")
    cli("fit fit.csv -o model --method platt --costs costs.csv")
    cli("apply model new.csv -o out.csv")
    out = pd.read_csv("out.csv")
    np.testing.assert_array_equal(out.action == "send", out.prob_correct > 0.75)


def test_the_second_file_of_compare_must_have_the_same_scale(cli):
    new = save(confidence=100 * SURE, correct=RIGHT)
    assert json.loads(cli("compare fit.csv new.csv --method platt --json").out)["best"] == "platt"
    new.assign(confidence=SURE[NEW]).to_csv("new.csv", index=False)
    assert "on the scale of the fit" in cli("compare fit.csv new.csv --method platt", 2).err


def test_a_two_class_calibrator_of_verdicts_still_reads_its_files(cli):
    save(confidence=SURE, correct=RIGHT)
    (model := cb.PlattScaling(scores="probabilities").fit(SURE[FIT], RIGHT[FIT])).save("model")
    cli("evaluate new.csv --model model --columns confidence --label-column correct")
    cli("apply model new.csv -o out.csv --columns confidence")
    np.testing.assert_allclose(pd.read_csv("out.csv").prob_1, model.predict_proba(SURE[NEW])[:, 1])
