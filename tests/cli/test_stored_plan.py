"""A model from `fit` stores its file's plan, so later files are read from the same columns."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import calibayes as cb
from calibayes.io.batches import read_batch
from calibayes.io.options import ReadOptions
from calibayes.io.requests import Reading
from calibayes.loading import load_model
from monitors import START, watch
from synthetic import overconfident, several_labels

LOGITS, LABELS = overconfident(400)
NAMES = np.array(["dog", "cat", "bird"])
SCORES = pd.DataFrame(LOGITS, columns=NAMES)
RISK, EVENT = softmax(LOGITS / 3, axis=1)[:, 1], 1 * (LABELS == 1)
#: The scores of two models, and labels under a name that the reader would not guess.
TWO_MODELS = SCORES.add_prefix("logit_").join((-SCORES).add_prefix("score_"))
TWO_MODELS = TWO_MODELS.assign(species=NAMES[LABELS], id=range(400))
MODEL = "model.safetensors"


def fit(cli, table, flags=""):
    table.to_csv("reference.csv", index=False)
    cli(f"fit reference.csv -o {MODEL} --method temperature {flags}")
    return cb.load(MODEL)


def applied(cli, table, flags=""):
    table.to_csv("new.csv", index=False)
    cli(f"apply {MODEL} new.csv -o out.npz {flags}")
    return np.load("out.npz")["probs"]


@pytest.fixture
def model(cli):
    return fit(cli, TWO_MODELS, "--columns logit_* --label-column species")


def test_apply_and_evaluate_use_the_columns_of_the_fit(model, cli):
    expected = model.predict_proba(LOGITS)
    np.testing.assert_allclose(applied(cli, TWO_MODELS.iloc[:, ::-1]), expected)
    found = json.loads(cli(f"evaluate new.csv --model {MODEL} --json").out)
    assert found["metrics"]["nll"]["value"] == pytest.approx(cb.metrics.nll(expected, LABELS))


def test_flags_take_precedence_over_the_plan(model, cli):
    found = applied(cli, TWO_MODELS, "--columns score_*")
    np.testing.assert_allclose(found, model.predict_proba(-LOGITS))


def test_a_file_without_the_columns_of_the_fit_is_inferred(model, cli):
    np.testing.assert_allclose(applied(cli, SCORES), model.predict_proba(LOGITS))


def test_a_new_class_in_the_group_of_the_fitted_columns_is_not_dropped(model, cli):
    SCORES.assign(fox=0.5).add_prefix("logit_").to_csv("new.csv", index=False)
    assert "has 4 classes" in cli(f"apply {MODEL} new.csv -o out.csv", 2).err


def test_batches_and_requests_use_the_columns_of_the_fit(model):
    like = load_model(Path(MODEL)).input.reference("the model")
    batch = read_batch(Path("reference.csv"), ReadOptions(), like)
    np.testing.assert_allclose(batch.logits, LOGITS)
    np.testing.assert_array_equal(batch.labels, LABELS)
    np.testing.assert_allclose(Reading().logits(dict(TWO_MODELS[:2].items()), like), LOGITS[:2])


def test_the_monitor_needs_none_of_the_flags_of_the_fit(model, cli):
    cli(START)
    evidence = watch(cli, TWO_MODELS).evidence
    assert evidence["accuracy"] == pytest.approx(np.mean(LOGITS.argmax(axis=1) == LABELS))


def test_columns_that_name_no_class_keep_the_order_of_the_fit(cli):
    model = fit(cli, SCORES.assign(label=LABELS), "--classes 0,1,2")
    found = applied(cli, SCORES.iloc[:, ::-1].assign(age=40.5))
    np.testing.assert_allclose(found, model.predict_proba(LOGITS))


def test_a_single_score_keeps_its_meaning_unless_the_new_file_adds_predictions(cli):
    guess, confidence = 1 * (RISK > 0.5), np.maximum(RISK, 1 - RISK)
    model = fit(cli, pd.DataFrame({"pred": guess, "score": confidence, "label": EVENT}))
    found = applied(cli, pd.DataFrame({"pred": 0, "score": [0.6, 0.65]}))
    np.testing.assert_allclose(found, model.predict_proba([0.4, 0.35]))
    model = fit(cli, pd.DataFrame({"score": RISK, "label": EVENT}))
    found = applied(cli, pd.DataFrame({"pred": guess, "score": confidence}))
    np.testing.assert_allclose(found, model.predict_proba(RISK))


def test_a_single_logit_is_not_picked_out_of_a_pair(cli):
    odds = LOGITS[:, 1] - LOGITS[:, 0]
    model = fit(cli, pd.DataFrame({"logit_1": odds, "label": EVENT}))
    found = applied(cli, pd.DataFrame(LOGITS[:, :2]).add_prefix("logit_"))
    np.testing.assert_allclose(found, model.predict_proba(odds))


def test_a_multi_label_model_uses_the_columns_of_its_fit(cli):
    logits, flags, _ = several_labels(300, 3, level=-1)
    parts = {"prob_": expit(logits), "logit_": -logits, "label_": flags}
    frames = [pd.DataFrame(x, columns=NAMES).add_prefix(word) for word, x in parts.items()]
    model = fit(cli, table := pd.concat(frames, axis=1), "--columns prob_*")
    found = applied(cli, table.iloc[:, ::-1])
    np.testing.assert_allclose(found, model.predict_proba(expit(logits)))


def test_an_array_of_the_fit_is_chosen_again(cli):
    np.savez("in.npz", logits=LOGITS, probs=softmax(-LOGITS, axis=1), labels=LABELS)
    cli(f"fit in.npz -o {MODEL} --method temperature --columns logits")
    cli(f"apply {MODEL} in.npz -o out.npz")
    np.testing.assert_allclose(np.load("out.npz")["probs"], cb.load(MODEL).predict_proba(LOGITS))
