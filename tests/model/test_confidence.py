"""The task "confidence" in Python: its scales, auto-accept, saved files and exports."""

import sqlite3
from contextlib import closing

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from scipy.special import expit, logit
from sklearn.base import clone
from sklearn.metrics import log_loss

import calibayes as cb
from calibayes.data.confidence import Confidence
from calibayes.errors import InputError

SCALES = {
    "probability": lambda stated: stated,
    "percentage": lambda stated: 100 * stated,
    "log-probability": np.log,
    "rating": lambda stated: 1500 + 40 * logit(stated),
}
METHODS = [cb.AnchoredBNN, cb.PlattScaling, cb.IsotonicCalibration, cb.VectorScaling]


def answers(count, seed=0):
    """Return overconfident stated confidences, whether each answer is right, and the truth."""
    random = np.random.default_rng(seed)
    log_odds = random.normal(-0.5, 2, count)
    return expit(1.5 * log_odds + 2), random.random(count) < expit(log_odds), expit(log_odds)


STATED, CORRECT, TRUTH = answers(4000)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("scale", SCALES)
def test_every_scale_gives_the_probability_of_being_right(scale, method):
    given = SCALES[scale](STATED)
    calibrator = method(scores="confidence").fit(given[:2000], CORRECT[:2000])
    assert calibrator.model_.task == Confidence(scale)
    assert np.abs(calibrator.predict_proba(given[2000:])[:, 1] - TRUTH[2000:]).mean() < 0.04


@pytest.mark.parametrize(
    "values", [[1, 2, 5], [0, 7.5, 10], [-3, 0.2, 4], [-250, -80, -30], [900, 1400, 2100]]
)
def test_numbers_that_claim_no_probability_are_ratings(values):
    assert Confidence.of(values).scale == "rating"


def test_a_method_without_an_intercept_still_fits_ratings():
    ratings = np.digitize(TRUTH, [0.1, 0.3, 0.5, 0.8]) + 1
    probs = cb.TemperatureScaling(scores="confidence").fit(ratings, CORRECT).predict_proba(ratings)
    assert log_loss(CORRECT, probs) < 1.08 * log_loss(CORRECT, TRUTH)


@pytest.mark.parametrize("words", [("wrong", "right"), ("No", "Yes"), (0.0, 1.0), ("0", "1")])
def test_labels_may_be_words(words):
    fit = cb.PlattScaling(scores="confidence").fit
    expected = fit(STATED, CORRECT).predict_proba(STATED)
    found = fit(STATED, np.array(words)[1 * CORRECT]).predict_proba(STATED)
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("scale", SCALES)
def test_auto_accept_takes_only_answers_that_are_likely_right(scale):
    gate = cb.AutoAccept(0.2, scores="confidence").fit(SCALES[scale](STATED), CORRECT)
    stated, _, truth = answers(5000, seed=1)
    accepted = gate.predict(SCALES[scale](stated))
    assert 0.15 < accepted.mean() < 0.35
    assert truth[accepted].mean() > 0.8
    assert truth[accepted].min() > truth[~accepted].max()


@pytest.mark.parametrize("within", [None, "subject"])
def test_an_answer_that_is_likely_wrong_is_deferred_even_if_the_error_rate_has_room(within):
    random = np.random.default_rng(0)
    stated = np.where(random.random(3000) < 0.08, 0.02, 0.98)
    features = within and {within: random.choice(["law", "art"], 3000)}
    gate = cb.AutoAccept(0.2, scores="confidence", within=within)
    gate.fit(stated, random.random(3000) < stated, features=features)
    np.testing.assert_array_equal(gate.predict(stated, features=features), stated > 0.5)


def test_nothing_is_accepted_from_a_model_that_is_always_likely_wrong():
    with pytest.warns(UserWarning, match="No row is accepted"):
        gate = cb.AutoAccept(0.3, scores="confidence").fit(
            STATED, CORRECT & (np.arange(4000) % 3 == 0)
        )
    assert not gate.predict(STATED).any()


def test_auto_accept_keeps_its_promise_in_simulation():
    stated, _, truth = answers(20_000, seed=1)
    gate = cb.AutoAccept(0.2, calibrator=cb.PlattScaling(scores="confidence"))
    accepted = [clone(gate).fit(*answers(2000, 2 + x)[:2]).predict(stated) for x in range(60)]
    assert sum(truth[each].mean() < 0.8 for each in accepted) <= 6


def test_features_combine_a_second_signal_with_the_confidence():
    random = np.random.default_rng(0)
    first, second = random.normal(size=(2, 4000))
    correct, stated = random.random(4000) < expit(first / 2 + 2 * second), np.round(5 + first)
    aware = cb.FeatureAware(scores="confidence").fit(stated, correct, features={"judge": second})
    probs = aware.predict_proba(stated, features={"judge": second})[:, 1]
    assert np.abs(probs - expit(first / 2 + 2 * second)).mean() < 0.04


@pytest.mark.parametrize("scale", SCALES)
def test_saved_and_exported_models_take_the_same_scale(scale, tmp_path):
    given = SCALES[scale](STATED).astype(np.float32)
    gate = cb.AutoAccept(0.2, scores="confidence").fit(given, CORRECT)
    probs, accepted = gate.predict_proba(given), gate.predict(given)

    gate.save(tmp_path / "m.safetensors")
    loaded = cb.load(tmp_path / "m.safetensors")
    assert loaded.calibrator_.scores == "confidence"
    np.testing.assert_array_equal(loaded.predict_proba(given), probs)
    np.testing.assert_allclose(gate.to_torch()(torch.from_numpy(given)), probs, atol=1e-6)

    gate.to_onnx(tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    found = session.run(["probs", "accepted"], {"scores": given[:, None]})
    np.testing.assert_allclose(found[0], probs, atol=1e-6)
    np.testing.assert_array_equal(found[1], accepted)

    with closing(sqlite3.connect(":memory:")) as database:
        pd.DataFrame({"confidence": [*given.tolist(), None, 1e40]}).to_sql("scores", database)
        table = pd.read_sql(gate.to_sql(dialect="sqlite"), database)
    np.testing.assert_allclose(table.prob_correct, [*probs[:, 1], np.nan, np.nan], atol=1e-9)
    np.testing.assert_array_equal(table.accepted[:-2], accepted)


@pytest.mark.parametrize(
    ("fitted", "new", "message"),
    [
        (STATED, 100 * STATED, r"probability, so it must lie in \[0, 1\]"),
        (STATED, np.log(STATED), r"probability, so it must lie in \[0, 1\]"),
        (np.log(STATED), STATED, "taken as a log-probability"),
        (100 * STATED, STATED, "on the scale of the fit"),
        (np.ceil(10 * STATED), STATED, "on the scale of the fit"),
        (np.ceil(10 * STATED), 100 * STATED, "on the scale of the fit"),
        (np.ceil(10 * STATED), [7, 999], "from 1 to 10, but row 1 has 999"),
    ],
)
def test_new_rows_on_another_scale_are_refused(fitted, new, message):
    calibrator = cb.PlattScaling(scores="confidence").fit(fitted, CORRECT)
    with pytest.raises(InputError, match=message):
        calibrator.predict_proba(new)


def _with(values, first):
    return np.append(first, values[len(first) :])


@pytest.mark.parametrize(
    ("scores", "labels", "message"),
    [
        (_with(STATED, [85, 90]), CORRECT, "mix probabilities with other numbers.*85"),
        (_with(STATED, [-1]), CORRECT, "mark a missing confidence"),
        (_with(np.ceil(20 * STATED) * 5, [0.9] * 9), CORRECT, "mix probabilities.*0.9"),
        (_with(np.round(100 * STATED), [-1]), CORRECT, "marker for a missing confidence"),
        (_with(STATED, [np.nan]), CORRECT, "cannot be missing"),
        (_with(10 * STATED, [np.inf]), CORRECT, "must be finite"),
        (STATED, _with(CORRECT, [0.5]), "whether the answer was right"),
        (STATED, _with(CORRECT, [-1]), "whether the answer was right"),
        (np.column_stack([STATED, STATED]), CORRECT, "further signals as features"),
        (STATED, CORRECT[1:], "4000 confidences but 3999 labels"),
    ],
)
def test_bad_input_is_refused_with_its_cause(scores, labels, message):
    with pytest.raises(InputError, match=f"(?s){message}"):
        cb.PlattScaling(scores="confidence").fit(scores, labels)


def test_a_fitted_calibrator_cannot_be_switched_to_another_task():
    calibrator = cb.PlattScaling(scores="confidence").fit(STATED, CORRECT)
    with pytest.raises(InputError, match="fitted on confidence"):
        calibrator.set_params(scores="probabilities").predict_proba(STATED)


def test_no_setting_holds_a_probability_on_its_side_of_one_half():
    with pytest.raises(InputError, match="never changes the answer"):
        cb.AnchoredBNN(scores="confidence", preserve_predictions=True).fit(STATED, CORRECT)
