from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import softmax

import calibayes as cb
from calibayes.adapt.priors import mix_test, most_likely_priors
from calibayes.calibrators.methods import METHODS
from calibayes.model.onnx import to_onnx
from marks import slow_if_bayesian
from synthetic import of_classes

RANDOM, MIX = np.random.default_rng(0), np.array([60, 20, 7, 3, 3, 3, 2, 2]) / 100
EVEN = np.ones(len(MIX))
FIT, MOVED = of_classes(2000, RANDOM, EVEN), of_classes(2000, RANDOM, MIX)
NAMES = ["dog", "cat", "bird", "fish", "frog", "deer", "horse", "mouse"]


@pytest.fixture(scope="module")
def fitted():
    return cb.TemperatureScaling(classes=NAMES).fit(*FIT)


@pytest.mark.parametrize("method", slow_if_bayesian(METHODS))
def test_every_method_gains_most_of_what_bayes_rule_would(method, tmp_path):
    plain = METHODS[method](**{"epochs": 150, "samples": 50} if method == "decoupled" else {})
    before = plain.fit(*FIT).score(*MOVED)
    plain.save(tmp_path / "plain")
    adapted = cb.load(tmp_path / "plain").adapt_priors(MOVED[0])
    truth = cb.metrics.nll(softmax(MOVED[0], axis=1), MOVED[1])
    truth -= cb.metrics.nll(softmax(MOVED[0] + np.log(MIX), axis=1), MOVED[1])
    assert adapted.score(*MOVED) - before > 0.8 * truth
    assert adapted.adaptation_.priors == pytest.approx(MIX, abs=0.07)

    adapted.save(tmp_path / "adapted")
    assert cb.load(tmp_path / "adapted").score(*MOVED) == adapted.score(*MOVED)
    assert adapted.adapt_priors(MOVED[0]).score(*MOVED) == adapted.score(*MOVED)
    assert adapted.adapt_priors(FIT[0]).score(*MOVED) == before == plain.score(*MOVED)
    assert to_onnx(adapted.model_).difference < 1e-5


def test_em_finds_the_optimum_and_the_test_is_pearsons():
    probs, old = softmax(MOVED[0][:200], axis=1), np.arange(8, 0, -1) / 36

    def loss(x):
        return -np.log(probs @ (softmax(x) / old)).sum() - 9 * old @ np.log(softmax(x))

    best = softmax(optimize.minimize(loss, np.zeros(8)).x)
    assert most_likely_priors(probs, old, 9) == pytest.approx(best, abs=1e-5)
    table = np.array([[10, 20, 30], [50, 30, 70]])
    assert mix_test(table[0] / 60, 60, table[1] / 150, 150) == pytest.approx(
        stats.chi2_contingency(table)[:2]
    )


def test_the_checks_keep_their_levels():
    random, wrongly = np.random.default_rng(1), np.zeros(2)
    for _ in range(100):
        fitted = cb.TemperatureScaling().fit(*of_classes(500, random, EVEN))
        same, moved = (of_classes(300, random, mix)[0] for mix in (EVEN, MIX))
        wrongly += (
            fitted.adapt_priors(same).adaptation_.applied,
            fitted.adapt_priors(moved).adaptation_.refused,
        )
    assert wrongly.max() <= 3


@pytest.mark.parametrize("bias", [1.5, 3, 4, 6])
def test_a_biased_logit_is_not_taken_for_a_new_mix(bias, fitted):
    """A bias of 4 gives the batch the mean logits of the first class."""
    with pytest.warns(UserWarning, match="no mix of classes explains"):
        adapted = fitted.adapt_priors(FIT[0] + bias * np.eye(8)[0])
    assert adapted.score(*FIT) == fitted.score(*FIT)


@pytest.mark.parametrize("classes", [2, 3, 5])
def test_drift_that_looks_like_a_new_mix_is_not_corrected(classes):
    """The scores move as under a new mix, but the labels keep their old shares."""
    random, even = np.random.default_rng(2), np.ones(classes)
    fitted = cb.TemperatureScaling().fit(*of_classes(2000, random, even))
    logits = of_classes(1000, random, even + 5 * np.eye(classes)[0])[0]
    with pytest.warns(UserWarning, match="state the priors"):
        adapted = fitted.adapt_priors(logits)
    assert not adapted.adaptation_.applied
    np.testing.assert_array_equal(adapted.predict_proba(logits), fitted.predict_proba(logits))


@pytest.mark.parametrize(("scale", "applied"), [(1.15, True), (0.4, False)])
@pytest.mark.filterwarnings("ignore:The scores have changed")
def test_only_a_small_common_scale_is_allowed_for(scale, applied, fitted):
    assert fitted.adapt_priors(scale * MOVED[0]).adaptation_.applied == applied


def test_stated_priors_follow_bayes_rule_by_order_or_by_name(fitted):
    probs = fitted.predict_proba(MOVED[0]) * MIX / fitted.predict_proba(FIT[0]).mean(axis=0)
    by_name = pd.Series(100 * MIX, NAMES).sort_index()
    for priors in (MIX, by_name, by_name.to_dict()):
        found = fitted.adapt_priors(priors=priors).predict_proba(MOVED[0])
        np.testing.assert_allclose(found, probs / probs.sum(axis=1, keepdims=True))
    assert fitted.adapt_priors(priors=np.eye(8)[0]).predict(9 * np.eye(8)[[1]]) == ["dog"]


def test_a_kept_top_class_stays_kept():
    plain = cb.AnchoredBNN(preserve_predictions=True).fit(*FIT)
    adapted = plain.adapt_priors(priors=MIX)
    np.testing.assert_array_equal(adapted.predict(MOVED[0]), MOVED[0].argmax(axis=1))
    assert adapted.score(*MOVED) > plain.score(*MOVED)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "either"),
        ({"scores": np.empty((0, 8))}, "no rows"),
        ({"priors": [1, 2]}, "8 classes, but 2"),
        ({"priors": [1, -1] * 4}, "not negative"),
        ({"priors": {"dgo": 1}}, "Did you mean 'dog'"),
        ({"priors": {"dog": 1}}, "'cat' has no prior"),
    ],
)
def test_bad_arguments_are_named(arguments, message, fitted):
    with pytest.raises(ValueError, match=message):
        fitted.adapt_priors(**arguments)


def test_a_file_of_the_first_format_needs_a_reference():
    old = cb.load(Path(__file__).parents[1] / "stored/temperature-v1.safetensors")
    with pytest.raises(ValueError, match=r"does not record.*reference="):
        old.adapt_priors(priors=[1, 1, 8])
    reference = of_classes(100, RANDOM, [1, 1, 1])
    assert old.adapt_priors(priors=[1, 1, 8], reference=reference).predict([[0, 0, 0]]) == ["bird"]
