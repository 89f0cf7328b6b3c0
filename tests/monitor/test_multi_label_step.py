"""The monitor's step on a multi-label model, with simulated labels that are strongly correlated."""

import pickle

import numpy as np
import pytest
from scipy.special import expit, logit, ndtr

import calibayes as cb
from calibayes.data.tasks import MULTI_LABEL
from calibayes.monitor.step import outputs
from calibayes.shift import Labelled, State, start, step

LEVELS = np.array([0.0, -1, -2, -3])  # The mean log-odds of each label.


def draw(rows, random, bias=0.0, scale=1.0):
    """Return log-odds and labels. Both share one factor per row, so the labels are dependent."""
    shared, own = random.normal(size=(2, rows, 1)), random.normal(size=(2, rows, len(LEVELS)))
    log_odds = LEVELS + 1.2 * shared[0] + own[0]
    noise = logit(ndtr(np.sqrt(0.8) * shared[1] + np.sqrt(0.2) * own[1]))
    return scale * log_odds, 1.0 * (noise < log_odds + bias)


def started(random, rows=2000, **settings):
    reference = draw(rows, random)
    return start(cb.MultiLabel().fit(*reference), *reference, **settings)


@pytest.fixture(scope="module")
def first():
    return started(np.random.default_rng(100))


def replay(first, windows, hide=lambda scores, labels: labels):
    """Return the last state, the checks, and each window's served loss over the first model's."""
    state, checks, ratios = first, [], []
    for scores, labels in windows:
        ratios.append(state.champion.score(scores, labels) / first.champion.score(scores, labels))
        state, check = step(state, scores, Labelled(scores, hide(scores, labels)))
        checks.append(check)
    return state, checks, np.array(ratios)


def stream(count, seed=0, **change):
    random = np.random.default_rng(seed)
    return [draw(500, random, **change) for _ in range(count)]


def test_false_alarms_stay_within_their_bound_and_nothing_gets_worse():
    alarms, ratios = [], []
    for seed in range(5):
        state = started(np.random.default_rng([seed, 1]), 500, false_alarms=0.2, horizon=5)
        _, checks, ratio = replay(state, stream(5, seed))
        alarms.append(any(each.status != "stable" for each in checks))
        ratios.append(ratio.mean())
    assert np.mean(alarms) <= 0.2
    assert max(ratios) < 1.003


def test_copies_of_a_label_are_no_more_evidence_than_the_label_alone():
    evidence = []
    for copies in (2, 8):
        random = np.random.default_rng(0)
        both = draw(2000, random), draw(150, random, bias=1.5)
        reference, window = ([each[:, [1] * copies] for each in rows] for rows in both)
        state = start(cb.MultiLabel().fit(*reference), *reference)
        evidence.append(step(state, window[0], Labelled(*window))[1].evidence)
    for name in ("loss_alarm", "loss_limit", "events_alarm"):
        assert 0 < evidence[1][name] == pytest.approx(evidence[0][name], rel=0.1)


def test_the_output_test_keeps_its_level_and_sees_a_shift_of_one_or_all_labels():
    random = np.random.default_rng(0)
    pairs = [[draw(rows, random)[0] for rows in (100, 400)] for _ in range(200)]
    assert np.mean([outputs.p_value(*pair, MULTI_LABEL) < 0.05 for pair in pairs]) <= 0.05
    before, after = (draw(1000, random)[0] for _ in range(2))
    for shift in (0.7, [0, 0, 0.7, 0]):
        assert outputs.p_value(before, after + shift, MULTI_LABEL) < 1e-6


@pytest.mark.parametrize("change", [{"bias": 1.5}, {"bias": [0, 0, 2, 0]}, {"scale": 4}], ids=str)
def test_a_miscalibration_is_harmful_and_the_served_loss_recovers(first, change):
    state, checks, ratios = replay(first, stream(13, **change))
    assert "harmful" in {each.status for each in checks[:3]}
    assert {"repair", "refit"} <= {each.action for each in checks} <= {"repair", "refit", "nothing"}
    assert checks[-1].status != "harmful"
    assert ratios.max() <= 1
    scores, labels = draw(5000, np.random.default_rng(9), **change)
    truth = expit(scores / change.get("scale", 1) + change.get("bias", 0))
    best = MULTI_LABEL.losses(truth, labels)[0].mean() / len(LEVELS)
    assert -state.champion.score(scores, labels) < best + 0.01


def test_labels_with_different_slopes_get_a_refit_that_wins_its_trial(first):
    _, checks, ratios = replay(first, stream(7, scale=np.array([6, 1, 0.3, -1])))
    assert "promoted" in {each.challenger for each in checks}
    assert ratios[-1] < 0.7


def test_an_alarm_names_the_label(first):
    check = replay(first, stream(2, bias=[0, 0, 1.2, 0]))[1][-1]
    assert "the label 2 comes up far more often" in check.summary


def test_a_change_that_ends_costs_less_than_it_gained(first):
    ratios = replay(first, stream(3, bias=1) + stream(6, seed=1))[2]
    assert ratios.mean() < 1.01
    assert ratios[-1] < 1.02


def hidden(is_hidden):
    random = np.random.default_rng(0)
    return lambda x, y: np.where(is_hidden(x, y, random.random(y.shape)), np.nan, y)


BIASES = {
    "rows with one label": lambda x, y, u: (y[:, [2]] == 0) & (u[:, :1] > 0.2),
    "rows without one label": lambda x, y, u: (y[:, [1]] == 1) & (u[:, :1] > 0.2),
    "rows with any label": lambda x, y, u: ~y.any(axis=1, keepdims=True),
    "rows with high scores": lambda x, y, u: x.mean(axis=1, keepdims=True) < -1,
    "the events of every label": lambda x, y, u: (y == 0) & (u > 0.3),
    "the events of one label": lambda x, y, u: (y == 0) & (u > [1, 1, 0.2, 1]),
}


@pytest.mark.parametrize("is_hidden", BIASES.values(), ids=BIASES)
def test_selected_labels_cause_no_repair_and_no_alarm(first, is_hidden):
    _, checks, ratios = replay(first, stream(6), hidden(is_hidden))
    assert {(each.status, each.action) for each in checks} == {("stable", "nothing")}
    assert checks[-1].evidence["waiting_labels"] > 500
    assert (ratios == 1).all()


AT_RANDOM = {
    "rows": lambda x, y, u: u[:, :1] > 0.4,
    "values": lambda x, y, u: u > 0.7,
    "all but the hardest label": lambda x, y, u: u > [1, 0, 0, 0],
}


@pytest.mark.parametrize("is_hidden", AT_RANDOM.values(), ids=AT_RANDOM)
def test_labels_that_are_missing_at_random_raise_an_alarm_only_after_a_change(first, is_hidden):
    checks = replay(first, stream(4), hidden(is_hidden))[1]
    assert {(each.status, "loss" in each.evidence) for each in checks} == {("stable", True)}
    _, checks, ratios = replay(first, stream(5, bias=1.5), hidden(is_hidden))
    assert "harmful" in {each.status for each in checks}
    assert ratios[-1] < 0.97


def test_filling_in_unknown_labels_releases_a_waiting_batch(first):
    [(scores, labels)] = stream(1)
    partial = hidden(BIASES["the events of one label"])(scores, labels)
    state, check = step(first, scores, Labelled(scores, partial))
    assert check.evidence["waiting_labels"] == 500
    state, check = step(state, corrected=Labelled(scores, labels, 1))
    assert "waiting_labels" not in check.evidence
    np.testing.assert_array_equal(state._memory.labelled.labels.sum(axis=0), labels.sum(axis=0))


def test_rows_in_use_take_a_late_label_only_if_it_is_complete(first):
    [(scores, labels)] = stream(1)
    state = step(first, scores, Labelled(scores, labels * [1, 1, 1, np.nan]))[0]
    for rows, known in (labels[:, 3] == 1, 0), (slice(None), 500):
        after = step(state, corrected=Labelled(scores[rows], labels[rows], 1))[0]
        assert np.isfinite(after._memory.labelled.labels[:, 3]).sum() == known


def test_a_saved_or_pickled_state_continues_alike(first, tmp_path):
    state = replay(first, stream(2, bias=1.5), hidden(AT_RANDOM["values"]))[0]
    state.save(tmp_path / "state")
    pickled = pickle.dumps(state)
    assert b"calibayes.monitor" not in pickled
    copies = state, State.load(tmp_path / "state"), pickle.loads(pickled)
    one, *others = (replay(each, stream(2, 1, bias=1.5))[1] for each in copies)
    assert others == [one, one]


def test_a_label_without_a_baseline_and_an_unsuitable_method_are_refused(first):
    scores, labels = draw(200, np.random.default_rng(0))
    with pytest.raises(ValueError, match="decoupled cannot refit a multi-label model"):
        start(first.champion, scores, labels, method="decoupled")
    labels[20:, 2] = np.nan
    with pytest.raises(ValueError, match="has 20 rows in which the label 2 is known"):
        start(first.champion, scores, labels)
