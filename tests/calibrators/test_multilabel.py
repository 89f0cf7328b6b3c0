import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import expit, rel_entr
from sklearn.base import clone
from sklearn.metrics import log_loss

import calibayes as cb
from calibayes.calibrators.multilabel import training
from calibayes.calibrators.multilabel.curves import positions
from calibayes.data.rows import Rows
from calibayes.data.tasks import MULTI_LABEL
from synthetic import several_labels

LOGITS, LABELS, TRUTH = several_labels(3000, 6)


def excess(probs, truth):
    return np.mean(rel_entr(truth, probs) + rel_entr(1 - truth, 1 - probs))


def test_rare_labels_borrow_strength():
    logits, labels, truth = several_labels(2250, 40, level=-6)
    assert (labels[:250].sum(axis=0) == 0).any()
    ours = cb.MultiLabel().fit(logits[:250], labels[:250]).predict_proba(logits[250:])
    with pytest.warns(UserWarning, match="never appear"):
        alone = [
            cb.PlattScaling().fit(z[:250], y[:250]).predict_proba(z[250:])[:, 1]
            for z, y in zip(logits.T, labels.T, strict=True)
        ]
    assert excess(ours, truth[250:]) < excess(np.transpose(alone), truth[250:]) / 4
    assert excess(ours, truth[250:]) < excess(expit(logits[250:]), truth[250:]) / 4


@pytest.mark.parametrize("spread", [0, 1.5])
def test_it_learns_how_far_the_labels_differ(spread):
    logits, labels, truth = several_labels(3000, 30, spread=spread)
    fitted = cb.MultiLabel().fit(logits, labels)
    assert fitted.scales_["bias"] == pytest.approx(spread, abs=0.35)
    assert excess(fitted.predict_proba(logits), truth) < 0.001


def test_the_fit_is_the_posteriors_mode():
    data = Rows.checked(LOGITS[:400, :3], LABELS[:400, :3], task=MULTI_LABEL, kind="logits")
    [curves], problem = training.fit_curves(data), training._Problem(data)
    places, count = positions(data.scores).T, len(training._SHARED)
    widths = np.append(training._SHARED, np.tile(curves.scales, 3))

    def log_odds(weights):
        return problem.log_odds(weights[:count], weights[count:].reshape(3, 2), places).T

    def loss(numbers):
        probs = expit(log_odds(numbers * widths))
        return log_loss(data.labels.ravel(), probs.ravel(), normalize=False) + numbers @ numbers / 2

    mode = minimize(loss, 0 * widths, method="L-BFGS-B").x * widths
    np.testing.assert_allclose(curves.heights(places.T), log_odds(mode), atol=0.03)


@given(st.integers(0, 1000), st.integers(1, 30), st.sampled_from([0, 1e-3, 1, 1e4]))
def test_any_rows_give_rising_curves(seed, rows, scale):
    rng = np.random.default_rng(seed)
    logits, labels = scale * rng.normal(size=(rows, 3)), rng.random((rows, 3)) < rng.random()
    new = np.array([-np.inf, -50, -3, 0, 0.5, 3, 50, np.inf])[:, None].repeat(3, axis=1)
    probs = cb.MultiLabel().fit(logits - 2, labels).predict_proba(new)
    assert (np.diff(probs, axis=0) >= 0).all()
    assert 0 < probs.min() <= probs.max() < 1


@pytest.mark.parametrize(
    ("factor", "offset"),
    [(1000, 0), (1e-4, 0), (1, 1000), (30, 600), ([1, 1000, 1e-3, 1], [0, 0, 5, -500])],
)
def test_margins_of_any_size_are_calibrated_as_log_odds_are(factor, offset, tmp_path):
    rng = np.random.default_rng(0)
    log_odds = rng.normal(-1, 2, (20_000, 4))
    scores, labels = log_odds * factor + offset, rng.random(log_odds.shape) < expit(log_odds)
    fitted = cb.MultiLabel().fit(scores, labels)
    probs = fitted.predict_proba(scores)
    assert excess(probs, expit(log_odds)) < 0.001
    fitted.save(tmp_path / "model")
    np.testing.assert_array_equal(cb.load(tmp_path / "model").predict_proba(scores), probs)
    np.testing.assert_allclose(fitted.to_torch()(torch.tensor(scores)), probs)
    fitted.to_onnx(tmp_path / "model.onnx")  # it checks the graph against predict_proba


def test_every_spelling_of_a_gap_gives_one_fit():
    is_gap = np.random.default_rng(0).random(LABELS.shape) < np.array([0.5] * 5 + [1])
    expected = cb.MultiLabel().fit(LOGITS, np.where(is_gap, np.nan, LABELS)).predict_proba(LOGITS)
    assert excess(expected, TRUTH) < 0.003
    for labels in (
        np.where(is_gap, -1, LABELS),
        np.where(is_gap, None, LABELS).tolist(),
        np.ma.array(LABELS, mask=is_gap),
        pd.DataFrame(LABELS).astype("boolean").mask(is_gap),
    ):
        np.testing.assert_array_equal(
            cb.MultiLabel().fit(LOGITS, labels).predict_proba(LOGITS), expected
        )


def test_it_keeps_the_calibrators_contract(tmp_path):
    names, expected = list("abcdef"), cb.MultiLabel().fit(LOGITS, LABELS).predict_proba(LOGITS)
    probs, labels = (pd.DataFrame(each, columns=names) for each in (expit(LOGITS), LABELS))
    fitted = cb.MultiLabel(scores="probabilities").fit(X=probs, y=labels[names[::-1]])
    fitted.save(tmp_path / "model")
    for each in (
        cb.load(tmp_path / "model"),
        pickle.loads(pickle.dumps(fitted)),
        clone(fitted).fit(probs, labels),
    ):
        assert each.classes_.tolist() == names
        np.testing.assert_allclose(each.predict_proba(probs[names[::-1]]), expected, atol=1e-6)
    np.testing.assert_array_equal(fitted.predict_proba(probs[:1]), fitted.predict_proba(probs)[:1])
    assert fitted.score(probs, labels) == pytest.approx(-log_loss(LABELS.ravel(), expected.ravel()))


def test_a_weight_of_two_is_a_row_twice():
    weights = 1 + np.arange(300) % 2
    weighted = cb.MultiLabel().fit(LOGITS[:300], LABELS[:300], weights)
    repeated = cb.MultiLabel().fit(
        *(each[:300].repeat(weights, axis=0) for each in (LOGITS, LABELS))
    )
    np.testing.assert_allclose(weighted.predict_proba(LOGITS), repeated.predict_proba(LOGITS))


def test_each_label_gets_its_verdict():
    probs = np.where(np.arange(6) == 2, expit(LOGITS), TRUTH)
    found = cb.evaluate(probs, LABELS, classes=list("abcdef")).to_dict()
    assert found["status"] == "miscalibrated"
    assert [each["name"] for each in found["labels"] if each["status"] == "miscalibrated"] == ["c"]
    assert found["nll"]["before"]["value"] == pytest.approx(log_loss(LABELS.ravel(), probs.ravel()))
    model = cb.MultiLabel().fit(LOGITS, LABELS)
    assert (
        "results are too optimistic" in cb.evaluate(LOGITS[::-1], LABELS[::-1], model=model).verdict
    )


@pytest.mark.parametrize(
    ("scores", "labels", "message"),
    [
        (LOGITS, LABELS[:, 0], r"shape \(rows, labels\), not \(3000,\)"),
        (LOGITS, LABELS[:, :5], r"shape \(3000, 6\), but the labels \(3000, 5\)"),
        (LOGITS, 2 * LABELS, "must be 1, 0 or missing, but row"),
        (LOGITS, np.nan * LABELS, "There are no labels"),
        (LOGITS, np.where(LABELS, 1, np.nan), "If a blank means no"),
        (np.nan * LOGITS, LABELS, "cannot be NaN"),
        (TRUTH, LABELS, "look like probabilities"),
    ],
)
def test_bad_input_names_its_cause(scores, labels, message):
    with pytest.raises(ValueError, match=message):
        cb.MultiLabel().fit(scores, labels)


def test_frames_are_paired_by_the_names_behind_their_words():
    names, expected = list("abcdef"), cb.MultiLabel().fit(LOGITS, LABELS).predict_proba(LOGITS)
    scores = pd.DataFrame(LOGITS, columns=names).add_prefix("logit_")
    labels = pd.DataFrame(LABELS, columns=names).add_suffix("_true").iloc[:, ::-1]
    fitted = cb.MultiLabel().fit(scores, labels)
    assert fitted.classes_.tolist() == names
    np.testing.assert_allclose(fitted.predict_proba(scores.iloc[:, ::-1]), expected)
    np.testing.assert_allclose(fitted.to_torch()(torch.tensor(LOGITS)), expected)
    with pytest.raises(ValueError, match="look like probabilities"):
        fitted.predict_proba(TRUTH)
