"""Tests of the monitor's pure step, on simulated streams whose correct outcome is known."""

import itertools

import numpy as np
import pytest
from scipy import stats

import calibayes as cb
from calibayes.data.tasks import CLASSES
from calibayes.model.class_mix import summary_features
from calibayes.model.model import Model
from calibayes.monitor.step import evidence, outputs, repairs
from calibayes.shift import Labelled, State, start, step
from synthetic import of_classes


def started(seed=0, rows=2000, **settings):
    reference = of_classes(rows, np.random.default_rng([seed, 0]))
    calibrator = cb.TemperatureScaling().fit(*reference)
    return start(calibrator, *reference, **{"method": "vector"} | settings)


def played(state, windows, change=lambda *rows: rows, mix=(1, 1, 1, 1), labels=True, seed=0):
    """Run checks on windows of 500 rows whose labels arrive one window late."""
    random, checks, late = np.random.default_rng([seed, 1, state._memory.checks]), [], None
    for _ in range(windows):
        rows = change(*of_classes(500, random, mix))
        state, check = step(state, rows[0], late)
        late = Labelled(*rows, check.number) if labels else None
        checks.append(check)
    return state, checks


def doubled(logits, labels):
    return 2.5 * logits, labels


def mislabelled(logits, labels):
    return logits, np.where(np.arange(len(labels)) % 5, labels, np.roll(labels, 1))


def actions(checks):
    return [each.action for each in checks if each.action != "nothing"]


def test_the_bets_are_fair_and_the_sequential_test_keeps_its_level():
    """Bet at the boundary of the null hypothesis: the excess is -1 or 3, and its mean is 0."""
    fair = 0.75 * np.exp(evidence.log_wealth(np.array([-1]), 1)) + 0.25 * np.exp(
        evidence.log_wealth(np.array([3]), 1)
    )
    np.testing.assert_allclose(fair, 1)
    random, alarms = np.random.default_rng(0), []
    for chance in [0.25] * 300 + [0.35] * 20:
        summed, highest = None, 0
        for _ in range(20):
            won = evidence.log_wealth(4.0 * (random.random(20) < chance) - 1, 1)
            summed = evidence.accumulate(summed, won, 20 / 0.2)
            highest = max(highest, evidence.alarm_level(summed, 20 / 0.2))
        alarms.append(highest >= 1)
    assert 0 < np.mean(alarms[:300]) <= 0.2 < 0.8 < np.mean(alarms[300:])


def test_the_outputs_test_keeps_its_level_and_matches_kolmogorov_smirnov_on_the_worst_feature():
    random = np.random.default_rng(0)
    pairs = [[of_classes(rows, random)[0].round() for rows in (100, 400)] for _ in range(300)]
    assert np.mean([outputs.p_value(*pair, CLASSES) < 0.05 for pair in pairs]) <= 0.05
    first, second = (
        summary_features(each * [1, 1, 1, scale])
        for each, scale in zip(pairs[0], (1, 3), strict=True)
    )
    distance = max(
        abs((first <= x).mean(0) - (second <= x).mean(0)).max() for x in [*first, *second]
    )
    limit = stats.kstwobign.sf(distance * np.sqrt(100 * 400 / 500))
    assert outputs.p_value(pairs[0][0], pairs[0][1] * [1, 1, 1, 3], CLASSES) == pytest.approx(
        2 * 6 * limit
    )


@pytest.mark.slow
def test_quiet_streams_stay_stable():
    for seed in range(10):
        _, checks = played(started(seed, 500, horizon=10), 10, seed=seed)
        assert {(each.status, each.challenger) for each in checks} == {("stable", None)}


def test_new_class_frequencies_are_corrected_without_labels_until_they_end():
    first, mix = started(priors="always"), (12, 5, 2, 1)
    state, checks = played(first, 6, mix=mix, labels=False)
    assert {each.status for each in checks} == {"shifted, harm unknown"}
    assert checks[0].action == "correct priors"
    assert checks[-1].action == "nothing"
    rows = of_classes(3000, np.random.default_rng(9), mix)
    assert state.champion.score(*rows) > first.champion.score(*rows) + 0.05
    state, checks = played(state, 4, mix=mix)
    assert checks[-1].status == "shifted but benign"
    state, checks = played(state, 2, labels=False)
    assert (actions(checks), checks[-1].status) == (["correct priors"], "stable")
    assert state.champion.score(*rows) == first.champion.score(*rows)


@pytest.mark.parametrize("quiet", [0, 30])
def test_sharpened_logits_are_repaired(quiet):
    first, _ = played(started(), quiet)
    state, checks = played(first, 8, doubled)
    assert "retrain" not in actions(checks)
    assert checks[-1].status != "harmful"
    rows = of_classes(5000, np.random.default_rng(9))
    assert state.champion.score(*doubled(*rows)) > first.champion.score(*rows) - 0.02


def test_harm_that_no_repair_can_fix_gets_a_refit_that_is_judged_on_later_rows():
    def swapped(logits, labels):
        return logits[:, [1, 0, 2, 3]], labels

    state, checks = played(first := started(method="matrix"), 8, swapped)
    refit = next(each for each in checks if each.action == "refit")
    promotion = next(each for each in checks if each.challenger == "promoted")
    assert (promotion.number - refit.number, promotion.evidence["challenger_rows"]) == (3, 1000)
    rows = of_classes(5000, np.random.default_rng(9))
    assert state.champion.score(*swapped(*rows)) > first.champion.score(*swapped(*rows)) + 1


def test_wrong_labels_request_a_retraining_and_the_alarm_ends_when_they_stop():
    state, checks = played(started(), 8, mislabelled)
    assert max(each.evidence["outputs_alarm"] for each in checks) < 1
    assert [each for each in actions(checks) if each != "repair"][:2] == ["refit", "retrain"]
    assert checks[-1].status == "harmful"
    assert played(state, 12)[1][-1].status == "stable"


@pytest.mark.parametrize("scale", [1, 3])
def test_a_challenger_that_is_no_better_is_rejected_and_seen_rows_do_not_count(scale):
    state, _ = played(started(), 1)
    logits, labels = of_classes(2000, np.random.default_rng(5))
    rival = cb.TemperatureScaling().fit(scale * logits, labels)
    state = State(state._memory.with_trial(rival.model_, after=1, rows=500))
    state, check = step(state, labelled=Labelled(logits, labels, arrived=1))
    assert (check.challenger, "challenger_rows" in check.evidence) == ("waiting", False)
    after, checks = played(state, 7)
    assert {each.challenger for each in checks} - {"waiting", None} == {"rejected"}
    assert after.champion.temperature_ == state.champion.temperature_


def test_batches_that_are_sorted_by_class_raise_no_alarm():
    state, random = started(), np.random.default_rng(3)
    for _ in range(5):
        logits, labels = of_classes(3000, random)
        rows = logits[labels.argsort()], np.sort(labels)
        state, check = step(state, rows[0], Labelled(*rows))
        assert (check.status, check.action) == ("stable", "nothing")


@pytest.mark.slow
@pytest.mark.parametrize(("change", "windows"), [(doubled, 2), (doubled, 3), (mislabelled, 1)])
def test_a_temporary_change_requests_no_retraining(change, windows):
    for seed in range(5):
        state = first = started(seed)
        random, late, checks = np.random.default_rng(seed), None, []
        for window in range(16):
            rows = of_classes(500, random)
            rows = change(*rows) if 3 <= window < 3 + windows else rows
            state, check = step(state, rows[0], late)
            late = Labelled(*rows, check.number)
            checks.append(check)
        assert "retrain" not in actions(checks)
        assert state.champion.score(*rows) > first.champion.score(*rows) - 0.03


def test_a_method_that_is_too_weak_is_named_and_not_tried_again_and_again():
    def biased(logits, labels):
        return mislabelled(logits + np.array([6, 0, 0, 0]), labels)

    _, checks = played(started(method="temperature"), 14, biased)
    assert actions(checks).count("refit") <= 2
    assert checks[-1].action == "retrain"
    assert "temperature cannot fix" in " ".join(" ".join(each.reasons) for each in checks)


def test_a_continual_drift_still_leads_to_a_refit_and_a_retraining():
    levels = itertools.cycle([2, 4, 8])
    _, checks = played(
        started(), 20, lambda logits, labels: mislabelled(next(levels) * logits, labels)
    )
    assert {"refit", "retrain"} <= set(actions(checks))


def test_small_batches_accumulate_and_the_state_stays_bounded(tmp_path, monkeypatch):
    state, random, statuses = started(), np.random.default_rng(0), []
    for rows in (0, 60, 60):
        state, check = step(state, of_classes(rows, random)[0])
        statuses.append(check.status)
    assert statuses == ["too little data", "too little data", "stable"]
    monkeypatch.setattr(repairs, "_MAX_HISTORY", 10)
    monkeypatch.setattr(repairs, "_MAX_RECORDS", 5000)
    for name in ("early", "late"):
        state, _ = played(state, 15)
        state.save(tmp_path / name)
    assert (tmp_path / "late").stat().st_size < 1.01 * (tmp_path / "early").stat().st_size


def test_a_step_is_pure_and_a_saved_state_continues_alike(tmp_path):
    state, _ = played(started(), 2, mix=(9, 1, 1, 1))
    for change in (doubled, doubled, mislabelled):
        state.save(tmp_path / "before")
        runs = [played(each, 3, change) for each in (state, State.load(tmp_path / "before"))]
        state.save(tmp_path / "after")
        assert (tmp_path / "before").read_bytes() == (tmp_path / "after").read_bytes()
        assert runs[0][1] == runs[1][1]
        state = runs[0][0]


def test_a_row_that_arrives_with_its_label_is_predicted_once(monkeypatch):
    state, (logits, labels) = started(), of_classes(500, np.random.default_rng(0))
    sizes, predict = [], Model.predict
    monkeypatch.setattr(
        Model, "predict", lambda *args: sizes.append(len(args[1])) or predict(*args)
    )
    assert step(state, logits, Labelled(logits, labels))[1].status == "stable"
    assert sizes == [500]


def test_bad_input_gets_a_clear_error():
    state, rows = started(), of_classes(60, np.random.default_rng(0))
    for call, message in (
        (lambda: started(false_alarms=5), "false_alarms: must be less"),
        (lambda: started(method="best"), "must be one of anchored"),
        (lambda: started(priors="yes"), "choices are: auto, always, never"),
        (lambda: started(rows=20), "has 20 rows"),
        (lambda: start(state.champion.adapt_priors(priors=[1, 2, 3, 4]), *rows), "no correction"),
        (lambda: step(state, rows[0][:, :3]), "4 classes"),
        (lambda: step(state, labelled=Labelled(*rows, arrived=2)), "from 1 to 1"),
    ):
        with pytest.raises(ValueError, match=message):
            call()
