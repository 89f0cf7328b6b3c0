"""Tests of the performance that a check estimates for new rows before their labels arrive."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import accuracy_score, precision_score, recall_score, roc_auc_score

import calibayes as cb
from synthetic import of_classes


def draw(rows, random, mean=-1.0, spread=2.0, bias=0.0):
    """Return log-odds that are too low by `bias`, with ties among them, and their labels."""
    logits = random.normal(mean, spread, rows).round(1) + 0.05
    return logits, (random.random(rows) < expit(logits + bias)).astype(int)


def start(*rows, **settings):
    return cb.shift.start(cb.TemperatureScaling(**settings).fit(*rows), *rows)


def measures(labels, probs, weights=None):
    hard = {"accuracy": accuracy_score, "precision": precision_score, "recall": recall_score}
    found = {name: each(labels, probs > 0.5, sample_weight=weights) for name, each in hard.items()}
    return found | {"auc": roc_auc_score(labels, probs, sample_weight=weights)}


def estimates(check):
    found = check.evidence.items()
    return {name.removeprefix("estimated_"): x for name, x in found if "estimated_" in name}


def oracle(probs):
    """Enter each row twice: as an event with the weight p, and as none with the weight 1 - p."""
    return measures(np.repeat([1, 0], len(probs)), np.tile(probs, 2), np.append(probs, 1 - probs))


def test_the_estimates_are_weighted_metrics_of_the_served_probabilities():
    state = start(*draw(2000, random := np.random.default_rng(0)))
    for _ in range(3):
        logits, labels = draw(1500, random, bias=1.5)
        expected = oracle(state.champion.predict_proba(logits)[:, 1])
        served = state.champion
        state, check = cb.shift.step(state, logits, cb.shift.Labelled(logits, labels))
        assert estimates(check) == pytest.approx(expected)
    assert served.predict_proba([0.0])[0, 1] > 0.55  # 0.5 without the repairs
    assert sum("assumes that the probabilities are still right" in x for x in check.reasons) == 1


@pytest.mark.parametrize(("mean", "spread"), [(-1, 2), (-1, 0.8), (1, 3)])
def test_the_estimates_follow_a_shift_that_keeps_the_calibration(mean, spread):
    state = start(*draw(20_000, random := np.random.default_rng(0)))
    logits, labels = draw(40_000, random, mean, spread)
    actual = measures(labels, state.champion.predict_proba(logits)[:, 1])
    assert estimates(cb.shift.step(state, logits)[1]) == pytest.approx(actual, abs=0.02)


def test_the_event_may_be_the_first_class():
    logits, labels = draw(2000, np.random.default_rng(0))
    state = start(-logits, np.array(["honest", "fraud"])[labels], classes=["fraud", "honest"])
    check = cb.shift.step(state, -logits)[1]
    assert estimates(check) == pytest.approx(oracle(state.champion.predict_proba(-logits)[:, 0]))
    assert any("predicts the class 'fraud'" in each for each in check.reasons)


def test_a_rare_event_that_is_never_predicted_has_no_precision():
    state = start(*draw(5000, random := np.random.default_rng(0), -5, 1))
    check = cb.shift.step(state, draw(3000, random, -5, 1)[0])[1]
    found = estimates(check)
    assert (found["recall"], "precision" in found) == (0, False)
    assert found["auc"] == pytest.approx(0.76, abs=0.03)
    assert any("for no new row" in each for each in check.reasons)


def test_more_classes_get_only_an_accuracy_and_few_rows_get_no_estimate():
    state = start(*(rows := of_classes(500, np.random.default_rng(0))))
    assert list(estimates(cb.shift.step(state, rows[0])[1])) == ["accuracy"]
    assert not estimates(cb.shift.step(state, rows[0][:99])[1])
