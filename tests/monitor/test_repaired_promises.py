"""The monitor repairs a champion that has thresholds, and leaves its decisions alone."""

import numpy as np
import pytest
from scipy.special import expit

import calibayes as cb
from monitors import START, batch, fit_a_model, watch


def draw(rows, random, bias=0.0):
    logits = random.normal(0, 2, rows)
    return logits, (random.random(rows) < expit(logits + bias)).astype(int)


@pytest.mark.parametrize("kind", [cb.PredictionSets, cb.AutoAccept])
def test_a_champion_with_thresholds_serves_repaired_probabilities(kind):
    reference = draw(3000, random := np.random.default_rng(0))
    model = kind(0.1 if kind is cb.AutoAccept else 0.9, calibrator=cb.TemperatureScaling())
    state = cb.shift.start(model.fit(*reference), *reference)
    for _ in range(3):
        (logits, labels), served = draw(500, random, bias=2), state.champion
        state, check = cb.shift.step(state, logits, cb.shift.Labelled(logits, labels))
    loss = cb.metrics.nll(served.predict_proba(logits), labels)
    assert loss < cb.metrics.nll(model.predict_proba(logits), labels) - 0.05
    assert check.evidence["loss"] == pytest.approx(loss)

    # Whatever has been renewed, the thresholds apply to the first calibrator's probabilities.
    plain, decided = model.predict_proba(logits), served.predict(logits)
    predicted = served.calibrator_.predict(logits)
    if kind is cb.AutoAccept:
        np.testing.assert_array_equal(decided, plain.max(axis=1) >= served.threshold_)
        np.testing.assert_array_equal(predicted[decided], plain.argmax(axis=1)[decided])
    else:
        np.testing.assert_array_equal(decided, plain >= min(served.threshold_, 0.5))
        assert decided[np.arange(500), predicted].all()


def test_a_rollback_brings_back_the_repairs_with_their_thresholds(cli):
    def answers():
        model = cb.load("m/champion.safetensors")
        return model.predict_proba(probe), model.columns(probe)

    probe = batch(9).filter(like="logit_").to_numpy()
    fit_a_model(cli, flags="--coverage 0.9 --max-error 0.1")
    cli(START)
    first = answers()
    for number in (1, 2):
        found = watch(cli, batch(number, mix=(8, 1, 1, 1)))
    repaired = answers()
    assert "repaired at" in found.champion["about"]
    assert repaired[0][:, 0].mean() > first[0][:, 0].mean() + 0.02
    assert first[1]["accepted"].any()
    np.testing.assert_equal(repaired[1], first[1])

    for number, expected in ((1, first), (found.champion["number"], repaired)):
        cli(f"rollback {number} --folder m")
        watch(cli, batch(10 + number))
        np.testing.assert_equal(answers(), expected)
