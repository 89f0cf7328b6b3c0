"""Rows may have different numbers of options, and a missing option gets the probability 0."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import calibayes as cb


def questions(count=900, seed=0):
    """Return overconfident logits with NaN for missing options, the labels, and the options."""
    random = np.random.default_rng(seed)
    exists = np.arange(5) < random.choice([2, 4, 5], count)[:, None]
    truth = np.where(exists, 2 * random.normal(size=exists.shape), -np.inf)
    labels = (truth + random.gumbel(size=truth.shape)).argmax(axis=1)
    return np.where(exists, 3 * truth, np.nan), labels, exists


LOGITS, LABELS, EXISTS = questions()
MASKED = np.where(EXISTS, LOGITS, -np.inf)
SCORES = {"logits": LOGITS, "probabilities": np.where(EXISTS, softmax(MASKED, axis=1), np.nan)}


def ragged(matrix):
    return [row[~np.isnan(row)].tolist() for row in matrix]


FORMS = {
    "ragged lists": ragged,
    "a column of lists": lambda matrix: pd.Series(ragged(matrix)),
    "NaN": np.array,
    "None": lambda matrix: np.where(np.isnan(matrix), None, matrix).tolist(),
    "empty cells": lambda matrix: pd.DataFrame(matrix).add_prefix("option_").astype("Float64"),
}


@pytest.mark.parametrize("kind", SCORES)
@pytest.mark.parametrize("form", FORMS)
def test_missing_options_are_masked(form, kind):
    scores = FORMS[form](SCORES[kind])
    probs = cb.TemperatureScaling(scores=kind).fit(scores, LABELS).predict_proba(scores)
    expected = cb.TemperatureScaling().fit(MASKED, LABELS).predict_proba(MASKED)
    np.testing.assert_array_equal(probs > 0, EXISTS)
    np.testing.assert_allclose(probs, expected, atol=1e-4)


@pytest.mark.parametrize("kind", SCORES)
def test_a_saved_calibrator_gives_a_short_row_the_same_answer_alone(kind, tmp_path):
    rows = ragged(SCORES[kind])
    cb.AnchoredBNN(scores=kind).fit(rows, LABELS).save(tmp_path / "model")
    loaded, short = cb.load(tmp_path / "model"), EXISTS.sum(axis=1).argmin()
    probs = loaded.predict_proba(rows)
    np.testing.assert_array_equal(probs > 0, EXISTS)
    np.testing.assert_allclose(loaded.predict_proba([rows[short]]), probs[[short]], atol=1e-12)
    assert cb.metrics.nll(probs, LABELS) < 0.7 * cb.metrics.nll(SCORES["probabilities"], LABELS)


@pytest.mark.parametrize("method", [cb.TemperatureScaling, cb.AnchoredBNN])
def test_missing_options_do_not_bias_a_fit_that_needs_a_high_temperature(method):
    logits, labels, exists = questions(6000)
    truth = softmax(np.where(exists, logits / 3, -np.inf), axis=1)
    fitted = method().fit(30 * logits[:2000], labels[:2000])
    best = cb.metrics.nll(truth[2000:], labels[2000:])
    assert -fitted.score(30 * logits[2000:], labels[2000:]) < 1.01 * best


def test_the_monitor_and_shift_aware_leave_unchanged_questions_alone():
    (logits, labels, _), (new, new_labels, _) = questions(), questions(seed=1)
    fitted = cb.TemperatureScaling().fit(30 * logits, labels)
    state = cb.shift.start(fitted, 30 * logits, labels)
    check = cb.shift.step(state, 30 * new, cb.shift.Labelled(30 * new, new_labels))[1]
    assert check.status == "stable"
    noise = np.random.default_rng(0).normal(size=logits.shape)
    shifted = [(30 * (logits + scale * noise), labels) for scale in (3, 9)]
    aware = cb.ShiftAware(fitted).fit(30 * logits, labels, shifted)
    assert not aware.adapt(30 * new).adaptation_.applied


def test_a_real_option_with_the_probability_0_is_not_ruled_out():
    rows = [[1.0, 0.0, 0.0], [0.0, 1.0], [0.0, 1.0, 0.0], [1.0, 0.0]] * 30
    fitted = cb.AnchoredBNN(scores="probabilities").fit(rows, [0, 1, 1, 0] * 25 + [2, 0, 2, 1] * 5)
    probs = fitted.predict_proba(rows[:2])
    assert probs[0, 2] > 0.05
    assert probs[1, 2] == 0


def test_decisions_and_reports_take_missing_options():
    rows, (new, labels, exists) = ragged(LOGITS), questions(seed=1)
    sets = cb.PredictionSets(0.99, calibrator=cb.TemperatureScaling()).fit(rows, LABELS)
    assert not sets.predict(ragged(new))[~exists].any()
    assert cb.evaluate(ragged(SCORES["probabilities"]), LABELS).status == "miscalibrated"
    assert cb.evaluate(ragged(new), labels, model=sets.calibrator_).status == "calibrated"
    for test in (None, (new, labels)):
        assert cb.compare(rows, LABELS, test=test, methods=["temperature"]).best == "temperature"


@pytest.mark.parametrize("kind", SCORES)
def test_a_label_on_a_missing_option_is_refused(kind):
    rows, labels, short = ragged(SCORES[kind]), LABELS.copy(), EXISTS.sum(axis=1).argmin()
    labels[short] = 3
    fitted = cb.TemperatureScaling(scores=kind).fit(rows, LABELS)
    for method in (fitted.score, fitted.fit):
        with pytest.raises(ValueError, match=f"one of its row's options, but row {short} has 3"):
            method(rows, labels)


def test_ragged_probabilities_are_not_taken_for_logits():
    rows = ragged(SCORES["probabilities"])
    with pytest.raises(ValueError, match="look like probabilities"):
        cb.TemperatureScaling().fit(rows, LABELS)
    with pytest.raises(ValueError, match="look like probabilities"):
        cb.TemperatureScaling().fit(LOGITS, LABELS).predict_proba(rows)


def test_a_calibrator_of_fixed_classes_masks_only_ragged_lists():
    full = EXISTS.all(axis=1)
    fitted = cb.TemperatureScaling().fit(LOGITS[full], LABELS[full])
    np.testing.assert_array_equal(fitted.predict_proba(ragged(LOGITS)) > 0, EXISTS)
    with pytest.raises(ValueError, match="cannot be NaN"):
        fitted.predict_proba(LOGITS)
    with pytest.raises(ValueError, match="for 5 classes, but got 4"):
        fitted.predict_proba(LOGITS[full, :4])


@pytest.mark.parametrize("row", [[1.0, np.nan, 2.0], [1.0, np.nan, np.nan], [np.nan] * 3])
def test_other_missing_scores_are_refused(row):
    with pytest.raises(ValueError, match="cannot be NaN"):
        cb.TemperatureScaling().fit([[1.0, 2.0, np.nan], row], [0, 0])
