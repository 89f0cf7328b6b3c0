"""Tests of the monitor's step with biased labels and with corrected labels."""

import numpy as np
import pytest
from scipy.special import expit, softmax

import calibayes as cb
from calibayes.data.tasks import CLASSES
from calibayes.monitor.step import waiting
from calibayes.monitor.step.fairness import Sample, features_of, is_representative
from calibayes.shift import Labelled, State, start, step
from synthetic import of_classes

NEVER = 1000


def risks(rows, random, drift=0.0, spread=1.5):
    """Return log-odds, and labels that follow the log-odds plus the drift."""
    log_odds = random.normal(-2.5, spread, rows)
    return log_odds, (random.random(rows) < expit(log_odds + drift)).astype(int)


def replay(delays_of, draw=risks, drift=0.0, windows=12, rows=1000, **settings):
    """Return the last state, the checks, and each window's NLL over that of doing nothing."""
    random = np.random.default_rng(0)
    first = cb.VectorScaling().fit(*(reference := draw(5000, random)))
    state, checks, ratios, history = start(first, *reference, **settings), [], [], []
    for number in range(1, windows + 1):
        scores, labels = draw(rows, random, drift) if drift else draw(rows, random)
        ratios.append(state.champion.score(scores, labels) / first.score(scores, labels))
        due = number + delays_of(scores, labels, random)
        history.append((scores, labels, np.full(rows, number), due))
        *columns, due = map(np.concatenate, zip(*history, strict=True))
        state, check = step(state, scores, Labelled(*(each[due == number] for each in columns)))
        checks.append(check)
    return state, checks, np.array(ratios)


def events_first(share, later, never=0.0):
    """Label the events and a share of the rest after one window, and the others `later`."""

    def delays_of(_, labels, random):
        chance = random.random(len(labels)) - labels
        return np.select([chance > 1 - never, chance > share], [NEVER, 1 + later], 1)

    return delays_of


def at_random(share):
    return lambda _, labels, random: np.where(random.random(len(labels)) < share, 1, NEVER)


BIASES = {
    "events first": (events_first(0.1, 4), "favour the class 1"),
    "events mostly": (events_first(0.1, NEVER), "favour the class 1"),
    "events mildly": (events_first(0.5, NEVER), "favour the class 1"),
    "only events": (events_first(0, NEVER), "favour the class 1"),
    "no events": (lambda _, labels, __: 1 + NEVER * labels, "favour the class 0"),
    "high scores": (lambda scores, *_: np.where(scores > -0.6, 1, NEVER), "other scores"),
}


@pytest.mark.parametrize(("delays_of", "cause"), BIASES.values(), ids=BIASES)
def test_biased_labels_change_nothing_and_raise_no_alarm(delays_of, cause):
    _, checks, ratios = replay(delays_of)
    assert ratios.mean() == pytest.approx(1, abs=0.002)
    assert {each.status for each in checks} == {"stable"}
    assert cause in checks[3].summary


def test_labels_that_favour_one_of_many_classes_change_nothing():
    def delays_of(_, labels, random):
        return np.where((labels == 3) | (random.random(len(labels)) < 0.2), 1, NEVER)

    _, checks, ratios = replay(delays_of, lambda rows, random: of_classes(rows, random, [1] * 8))
    assert (ratios == 1).all()
    assert "favour the class 3" in checks[-1].summary


def test_reviewed_log_odds_between_0_and_1_are_not_taken_for_probabilities():
    checks = replay(lambda x, *_: np.where((x > 0) & (x < 1), 1, NEVER), windows=2, rows=3000)[1]
    assert checks[-1].evidence["waiting_labels"] > 50


@pytest.mark.parametrize(("share", "windows", "rows"), [(0.3, 60, 40), (0, 300, 1)])
def test_a_bias_does_not_pass_in_small_batches(share, windows, rows):
    state, checks, ratios = replay(events_first(share, NEVER), windows=windows, rows=rows)
    assert ratios.mean() < 1.005
    assert len(state._memory.labelled) < len(state._memory.waiting.rows) / 3
    assert "harmful" not in {each.status for each in checks}


@pytest.mark.parametrize(
    ("delays_of", "repaired_from"),
    [(at_random(0.2), 5), (events_first(0.1, 4), 8), (events_first(0.1, 4, never=0.03), 8)],
    ids=["a random fifth", "events first", "events first, and a few rows never"],
)
def test_a_real_drift_is_still_repaired(delays_of, repaired_from):
    _, checks, ratios = replay(delays_of, drift=1.5, windows=14)
    assert "harmful" in {each.status for each in checks}
    assert ratios[repaired_from:].max() < 0.85


def test_labels_that_were_used_without_proof_are_dropped_once_a_bias_shows():
    def delays_of(scores, labels, random):
        return next(ways)(scores, labels, random)

    ways = iter([events_first(0.8, NEVER)] + [events_first(0.1, NEVER)] * 2)
    state, checks, _ = replay(delays_of, windows=3, rows=300)
    assert "loss" in checks[1].evidence
    assert len(state._memory.labelled) == len(state._memory.repairs.records) == 0


def test_more_known_events_than_all_rows_should_have_are_harmful_at_once():
    _, checks, ratios = replay(events_first(0, NEVER), drift=1.5, windows=3)
    assert checks[1].status == "harmful"
    assert "far more often than the model expects" in checks[1].summary
    assert (ratios == 1).all()


@pytest.mark.parametrize("drift", [0, 1])
def test_each_class_gets_its_labelling_rate_with_or_without_drift(drift):
    evidence = replay(events_first(0.1, NEVER), drift=drift)[1][-1].evidence
    assert evidence["favoured_labelling_rate"] == pytest.approx(1, abs=0.15)
    assert evidence["other_labelling_rate"] == pytest.approx(0.1, abs=0.01)
    share = risks(100_000, np.random.default_rng(1), drift)[1].mean()
    assert evidence["estimated_favoured_share"] == pytest.approx(share, rel=0.2)
    assert evidence["labelled_share"] == pytest.approx((share + 0.1 * (1 - share)) * 11 / 12, 0.05)


def test_labels_that_exceed_the_row_limit_are_subsampled_without_a_bias(monkeypatch):
    monkeypatch.setattr(waiting, "_MAX_ROWS", 400)
    state, checks, _ = replay(events_first(0.1, 4), windows=20)
    assert len(state._memory.waiting.rows) < 500
    assert state._memory.labelled.labels.mean() == pytest.approx(0.13, abs=0.02)
    assert {each.status for each in checks} == {"stable"}


def test_waiting_labels_survive_saving(tmp_path):
    state = replay(events_first(0.1, NEVER), windows=3)[0]
    state.save(tmp_path / "state")
    assert step(State.load(tmp_path / "state"))[1] == step(state)[1]
    assert step(state)[1].evidence["waiting_labels"] == len(state._memory.waiting.rows) > 300


def sample(random, rates, drift=0.0, spread=1.5, rows=1000):
    log_odds, labels = risks(rows, random, drift, spread)
    probs = softmax(np.c_[0 * log_odds, log_odds], axis=1)
    is_labelled, features = random.random(rows) < np.take(rates, labels), features_of(probs)
    sums = np.stack([features.sum(axis=0), np.square(features).sum(axis=0)])
    return Sample.of(probs[is_labelled], labels[is_labelled], rows, sums)


def test_the_formulas_match_a_simulation():
    random = np.random.default_rng(0)
    fair, biased = (
        Sample(*np.array([sample(random, rates) for _ in range(500)])[:, :, 1].T)
        for rates in ([0.3, 0.3], [0.2, 0.8])
    )
    assert fair.difference.var() == pytest.approx(fair.variance.mean(), rel=0.15)
    assert fair.residual.var() == pytest.approx(fair.information.mean(), rel=0.15)
    assert biased.difference.mean() == pytest.approx(biased.if_biased.mean(), rel=0.05)


@pytest.mark.parametrize("spread", [0.3, 0.6, 1.5])
def test_the_bias_test_keeps_its_error_rates_for_weak_and_strong_models(spread):
    random, nothing = np.random.default_rng(0), Sample(*np.zeros((8, 3)))
    fair, biased = (
        np.mean(
            [
                is_representative(sample(random, rates, spread=spread), nothing, CLASSES)
                for _ in range(300)
            ]
        )
        for rates in ([0.2, 0.2], [0.2, 1])
    )
    assert fair > 0.97
    assert biased < 0.05


def test_corrected_labels_replace_the_used_and_the_waiting_ones():
    random = np.random.default_rng(0)
    state = start(cb.VectorScaling().fit(*(reference := risks(3000, random))), *reference)
    (first, labels), (second, others) = risks(500, random), risks(500, random)
    wrong = np.where(np.arange(500) < 50, 1 - labels, labels)
    right, corrected = (step(state, first, Labelled(first, each))[0] for each in (labels, wrong))
    corrected = step(corrected, corrected=Labelled(first[:50], labels[:50], 1))[0]
    np.testing.assert_array_equal(corrected._memory.labelled.labels, right._memory.labelled.labels)
    np.testing.assert_allclose(corrected._memory.repairs.records, right._memory.repairs.records)

    events = second[others == 1]
    state = step(state, second, Labelled(events, np.ones(len(events), int)))[0]
    state = step(state, corrected=Labelled(events[:3], [0, 0, 0], 1))[0]
    assert state._memory.waiting.rows.labels.sum() == len(events) - 3


def test_a_monitor_that_only_alerts_changes_nothing():
    _, checks, ratios = replay(at_random(1), drift=1.5, windows=8, alert_only=True)
    assert (ratios == 1).all()
    assert {each.action for each in checks} == {"nothing"}
    assert checks[-1].status == "harmful"
    assert "only alerts" in checks[-1].summary


def test_the_last_few_events_of_a_batch_raise_no_alarm_on_their_own():
    random = np.random.default_rng(0)
    state = start(cb.VectorScaling().fit(*(reference := risks(5000, random))), *reference)
    scores, labels = risks(4000, random)
    is_late = (labels == 1) & (random.random(4000) < 0.07)
    state, first = step(state, scores, Labelled(scores[~is_late], labels[~is_late]))
    state, second = step(state, None, Labelled(scores[is_late], labels[is_late], 1))
    assert "loss" in first.evidence
    assert second.status == "too little data"
    assert state._memory.labelled.labels.sum() == labels.sum()


def test_a_random_sample_is_used_soon_after_a_bias_ends():
    def delays_of(scores, labels, random):
        return next(ways)(scores, labels, random)

    ways = iter([events_first(0.1, NEVER)] * 4 + [at_random(0.3)] * 6)
    _, checks, ratios = replay(delays_of, drift=1.5, windows=10)
    assert all("loss" in each.evidence for each in checks[6:])
    assert ratios[-1] < 0.9


def test_labels_that_wait_forever_do_not_prolong_an_alarm():
    random = np.random.default_rng(0)
    state = start(cb.VectorScaling().fit(*(reference := risks(5000, random))), *reference)
    scores, labels = risks(1000, random, drift=2)
    state, first = step(state, scores, Labelled(scores[labels == 1], labels[labels == 1]))
    scores, labels = risks(1000, random)
    second = step(state, scores, Labelled(scores, labels))[1]
    assert (first.status, second.status) == ("harmful", "stable")
    assert second.evidence["waiting_labels"] == first.evidence["waiting_labels"]


def test_the_estimates_come_after_what_the_labels_show():
    random = np.random.default_rng(0)
    state = start(cb.VectorScaling().fit(*(reference := risks(3000, random))), *reference)
    scores, labels = risks(1000, random, drift=2)
    assert step(state, scores, Labelled(scores, labels))[1].reasons[-1].startswith("This assumes")


def test_a_batch_that_exceeds_the_row_limit_keeps_its_share_of_events():
    state = replay(events_first(0.1, 1), windows=3, rows=12_000)[0]
    assert state._memory.labelled.labels.mean() == pytest.approx(0.13, abs=0.02)
