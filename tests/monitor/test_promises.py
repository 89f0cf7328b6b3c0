"""Tests of the monitor's step on a champion with prediction sets or auto-accept."""

import numpy as np
import pytest

import calibayes as cb
from synthetic import of_classes


def started(estimator, random):
    rows = of_classes(3000, random)
    return cb.shift.start(estimator.fit(*rows), *rows, method="temperature")


def run(state, random, checks, noise=0.0, scale=1.0):
    """Yield the state, the check, the served decisions and the labels of each window."""
    for _ in range(checks):
        logits, labels = of_classes(500, random)
        logits, served = scale * (logits + random.normal(0, noise, logits.shape)), state.champion
        state, check = cb.shift.step(state, logits, cb.shift.Labelled(logits, labels))
        yield state, check, served.predict(logits), labels


def sets(**settings):
    return cb.PredictionSets(0.95, calibrator=cb.TemperatureScaling(), **settings)


def gate():
    return cb.AutoAccept(0.05, calibrator=cb.TemperatureScaling())


@pytest.mark.slow
@pytest.mark.parametrize("estimator", [sets(), sets(per_class=True), gate()], ids=repr)
def test_without_drift_nothing_changes(estimator):
    for seed in range(5):
        first = started(estimator, random := np.random.default_rng(seed))
        steps = list(run(first, random, 12))
        assert {(check.status, check.action) for _, check, *_ in steps} == {("stable", "nothing")}
        np.testing.assert_array_equal(steps[-1][0].champion.threshold_, first.champion.threshold_)


@pytest.mark.parametrize("per_class", [False, True])
def test_lost_coverage_is_reported_and_regained(per_class, tmp_path):
    first = started(sets(per_class=per_class), random := np.random.default_rng(0))
    steps = list(run(first, random, 12, noise=2))
    coverage = [members[np.arange(500), labels].mean() for *_, members, labels in steps]
    alarm = next(check for _, check, *_ in steps if check.evidence["coverage_alarm"] >= 1)
    assert (alarm.status, alarm.number <= 2) == ("harmful", True)
    assert "sets cover less than the promised 95%" in alarm.summary
    assert coverage[0] < 0.9 < 0.935 < np.mean(coverage[4:]) < 0.97

    steps[-1][0].save(tmp_path / "state")
    resumed = (each for each in (steps[-1][0], cb.shift.State.load(tmp_path / "state")))
    one, other = (list(run(each, np.random.default_rng(1), 2)) for each in resumed)
    assert one[-1][1] == other[-1][1]


def test_a_broken_error_rate_is_reported_and_the_threshold_raised():
    first = started(gate(), random := np.random.default_rng(0))
    steps = list(run(first, random, 10, noise=1))
    assert any("more than the promised 5% of the" in check.summary for _, check, *_ in steps)
    later = [check.evidence for _, check, *_ in steps[5:]]
    assert np.mean([each["accepted_error"] for each in later]) < 0.05
    assert 0.1 < later[-1]["accepted"] < steps[0][1].evidence["accepted"]


def test_a_refit_serves_only_with_thresholds_of_its_own():
    first = started(sets(), random := np.random.default_rng(0))
    steps = list(run(first, random, 10, scale=4))
    on_trial = next(state.challenger for state, *_ in steps if state.challenger)
    assert on_trial.model_.is_withdrawn
    promoted = next(state for state, check, *_ in steps if check.challenger == "promoted").champion
    assert promoted.calibrator_.temperature_ > 3 * first.champion.calibrator_.temperature_
    assert 0 < promoted.threshold_ != first.champion.threshold_
    *_, members, labels = steps[-1]
    assert members[np.arange(500), labels].mean() > 0.92
    assert members.sum(axis=1).mean() < 2


@pytest.mark.parametrize("estimator", [sets(), gate()], ids=repr)
def test_labels_of_the_reviewed_rows_alone_change_nothing(estimator):
    state = first = started(estimator, random := np.random.default_rng(0))
    waiting = 0
    for _ in range(3):
        logits, labels = of_classes(3000, random)
        found = state.champion.predict(logits)
        reviewed = ~found if found.ndim == 1 else found.sum(axis=1) > 1
        state, check = cb.shift.step(
            state, logits, cb.shift.Labelled(logits[reviewed], labels[reviewed])
        )
        waiting += reviewed.sum()
        assert (check.status, check.evidence["waiting_labels"]) == ("stable", waiting)
    assert state.champion.threshold_ == first.champion.threshold_
