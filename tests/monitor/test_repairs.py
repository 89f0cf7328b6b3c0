"""Tests of the monitor's automatic repairs, and of its alarms when only 1% of rows are events."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, softmax

import calibayes as cb
from calibayes.data.tasks import CLASSES
from calibayes.monitor.step import mixing
from calibayes.monitor.step.labelled import LabelledRows
from calibayes.monitor.step.settings import StepSettings
from calibayes.monitor.step.skill import BaselineSkill
from calibayes.monitor.step.state import state_of
from calibayes.shift import Labelled, State, start, step
from calibayes.storage.tree import node, to_tree
from editing import with_repairs
from synthetic import of_classes, overconfident

EVEN, SKEWED = np.ones(8), np.array([20, 8, 3, 1, 1, 1, 1, 1])


def replay(reference, windows, labels=True, delay=1, **settings):
    """Return the last state, the checks, and the served loss relative to doing nothing."""
    first = cb.VectorScaling().fit(*reference)
    state, checks, losses = start(first, *reference, **settings), [], []
    for number, rows in enumerate(windows, start=1):
        losses.append([state.champion.score(*rows), first.score(*rows)])
        due = number - delay
        late = Labelled(*windows[due - 1], due) if labels and due > 0 else None
        state, check = step(state, rows[0], late)
        checks.append(check)
    served, alone = np.sum(losses, axis=0)
    return state, checks, served / alone


def risks(rows, random, centre=0.0, truth=0.0):
    """Return log-odds, and labels that follow the log-odds plus `truth`."""
    log_odds = random.normal(centre, 1.5, rows)
    return log_odds, (random.random(rows) < expit(log_odds + truth)).astype(int)


def test_a_recalibration_maximises_the_penalised_likelihood():
    logits, labels = overconfident(400)
    weights, none = np.linspace(0.1, 1, 400), np.array([1.0, 0, 0, 0])

    def loss(head):
        log_probs = log_softmax(head[0] * logits + head[1:], axis=1)[np.arange(400), labels]
        return -weights @ log_probs + 5 * np.sum((head - none) ** 2)

    found = mixing.fit_recalibration(CLASSES, softmax(logits, axis=1), labels, weights, none)
    assert loss(found) == pytest.approx(minimize(loss, none).fun, abs=0.01)


def test_a_repair_gets_a_large_weight_only_for_a_steady_and_lasting_gain():
    random = np.random.default_rng(0)

    def share(rates):
        """Return the weight of a repair that predicts 70% where the default predicts 50%."""
        happened = np.concatenate([random.random(500) < rate for rate in rates])
        records = np.c_[np.full(len(happened), 0.5), np.where(happened, 0.7, 0.3)]
        return mixing.mixture_weights(records, np.arange(len(rates)).repeat(500), default=0)[1]

    assert share([0.7] * 8) > 0.85
    assert 0 < share([0.7]) < 0.3
    assert share([0.5] * 8) == share([0.9, 0.25] * 4) == 0


def test_a_seasonal_shift_is_not_corrected_as_label_shift_by_default():
    """The scores move as they would under label shift, but stay calibrated."""
    random = np.random.default_rng(0)
    reference, windows = risks(3000, random), [risks(500, random, centre=1) for _ in range(5)]
    _, checks, ratio = replay(reference, windows, labels=False)
    assert (ratio, {each.action for each in checks}) == (1, {"nothing"})
    assert "other drift would look the same" in " ".join(checks[0].reasons)
    assert replay(reference, windows)[2] < 1.002
    assert replay(reference, windows, labels=False, priors="always")[2] > 1.1
    with pytest.warns(UserWarning, match="looks the same as other drift"):
        cb.VectorScaling().fit(*reference).adapt_priors(windows[0][0])


def test_many_distinct_classes_get_label_shift_corrected_without_labels(recwarn):
    random = np.random.default_rng(0)
    reference = of_classes(3000, random, EVEN)
    windows = [of_classes(500, random, SKEWED) for _ in range(4)]
    state, checks, ratio = replay(reference, windows, labels=False)
    assert (checks[0].action, checks[-1].evidence["repair_share"]) == ("correct priors", 1)
    assert ratio < 0.85
    assert replay(reference, windows, labels=False, priors="never")[2] == 1
    assert state.champion.adapt_priors(windows[0][0]).adaptation_.applied
    assert not recwarn.list

    jumping = [of_classes(500, random, np.roll(SKEWED, 3 * turn)) for turn in range(12)]
    careful, bold = (replay(reference, jumping, False, priors=x)[2] for x in ("auto", "always"))
    assert careful < 1.05 < 1.2 < bold


def test_a_gain_too_small_for_a_trial_is_served_as_a_repair_until_it_ends():
    random = np.random.default_rng(0)
    windows = [risks(1000, random, truth=0.35 * (number < 10)) for number in range(24)]
    state, checks, ratio = replay(risks(5000, random), windows)
    assert {each.action for each in checks} == {"nothing", "repair"}
    assert checks[9].evidence["repair_share"] > 0.6
    assert ratio < 1
    np.testing.assert_allclose(state.champion.predict_proba([0.0]), 0.5, atol=0.02)


def test_a_rate_that_jumps_from_window_to_window_costs_nothing():
    random = np.random.default_rng(0)
    windows = [risks(400, random, truth=random.normal(0, 0.8)) for _ in range(20)]
    assert replay(risks(3000, random), windows)[2] < 1.005


TABLE = np.array([[0.2, 1, 1, 0, 0, 0], [0.5, 0.5, 1, 0, 0, 0], [0.3, 1, 0.7, 2, 0, -2]], float)


def test_a_repaired_calibrator_is_the_mixture_and_is_saved_like_any_other(tmp_path):
    logits, labels = overconfident()
    plain = cb.VectorScaling().fit(logits, labels)
    same, halved = plain.predict_proba(logits), plain.predict_proba(logits / 2)
    expected = 0.2 * same + 0.5 * halved + 0.3 * softmax(0.7 * np.log(same) + [2, 0, -2], axis=1)
    (repaired := with_repairs(plain, TABLE)).save(tmp_path / "model")
    for each in (cb.load(tmp_path / "model"), pickle.loads(pickle.dumps(repaired))):
        np.testing.assert_allclose(each.predict_proba(logits), expected)
    assert repaired.predict_proba([[1, 0, -np.inf]])[0, 2] == 0
    with_repairs(plain, 2 * TABLE).save(tmp_path / "model")
    with pytest.raises(ValueError, match="damaged"):
        cb.load(tmp_path / "model")


@pytest.mark.slow
@pytest.mark.parametrize("classes", [2, 3])
def test_a_repaired_calibrator_is_exported_and_keeps_the_top_class(classes, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    logits, labels = overconfident(classes=classes)
    plain = cb.AnchoredBNN(preserve_predictions=True, samples=2).fit(logits, labels)
    (
        repaired := with_repairs(plain, TABLE[1:, : 3 + classes] * [1.25, *[1] * (2 + classes)])
    ).to_onnx(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    [probs] = session.run(None, {"scores": logits.astype(np.float32)})
    np.testing.assert_allclose(probs, repaired.predict_proba(logits), atol=1e-5)
    assert np.abs(probs - plain.predict_proba(logits)).max() > 0.1
    np.testing.assert_array_equal(repaired.predict(logits), logits.argmax(axis=1))


def rare(random, truth=0.0, rows=2000):
    return risks(rows, random, centre=-5.6, truth=truth)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda random: rare(random, np.log(3)), "class 1 comes up far more often"),
        (lambda random: (rare(random)[0], rare(random)[1]), "tells the classes apart much worse"),
    ],
)
def test_harm_is_seen_at_one_percent_events(change, words):
    random = np.random.default_rng(0)
    windows = [rare(random), rare(random), *(change(random) for _ in range(8))]
    _, checks, _ = replay(rare(random, rows=8000), windows)
    assert {each.status for each in checks[:3]} == {"stable"}
    harmful = next(each for each in checks if each.status == "harmful")
    assert harmful.reasons[0] == harmful.summary
    assert words in harmful.summary
    assert max(each.evidence["loss"] - each.evidence["baseline_loss"] for each in checks[1:]) < 0.1
    loose = replay(rare(random, rows=8000), windows, tolerance=0.5)[1]
    assert "harmful" not in {each.status for each in loose}


@pytest.mark.parametrize(("changed", "delay"), [(range(4, 7), 1), (range(3, 7), 4)])
def test_a_change_that_has_ended_promotes_no_refit(changed, delay):
    random = np.random.default_rng(0)
    windows = [risks(500, random, truth=3 * (number in changed)) for number in range(18)]
    _, checks, ratio = replay(risks(3000, random), windows, delay=delay)
    assert "rejected" in (verdicts := {each.challenger for each in checks})
    assert "promoted" not in verdicts
    assert ratio < 1.02


def test_the_first_calibrator_comes_back_when_a_promoted_refits_change_ends():
    random = np.random.default_rng(0)
    windows = [risks(500, random, truth=2.5 * (number < 6)) for number in range(9)]
    state, checks, _ = replay(risks(3000, random), windows)
    assert "promoted" in {each.challenger for each in checks}
    assert "the first calibrator" in " ".join(checks[-1].reasons)
    assert state.champion.predict_proba([0.0])[0, 1] < 0.65


def test_events_that_are_labelled_first_wait_for_the_other_rows():
    random = np.random.default_rng(0)
    state, windows = replay(rare(random, rows=8000), [rare(random)])[0], {}
    first, used = state.champion, 0
    for number in range(2, 11):
        windows[number] = rare(random)
        due = [(number, 1), *([(number - 3, 0)] if number - 3 in windows else [])]
        parts = [np.broadcast_arrays(windows[k][0][windows[k][1] == y], y, k) for k, y in due]
        late = Labelled(*map(np.concatenate, zip(*parts, strict=True)))
        state, check = step(state, windows[number][0], late)
        assert (check.status, check.evidence["waiting_labels"] > 20 * (number > 3)) == (
            "stable",
            True,
        )
        used += "loss" in check.evidence
    assert (used, len(state._memory.labelled)) == (6, 5000)
    assert state._memory.labelled.labels.mean() == pytest.approx(0.01, abs=0.004)
    assert state.champion.predict_proba([-4.0]) == pytest.approx(
        first.predict_proba([-4.0]), abs=0.004
    )


def test_a_rare_class_among_common_ones_can_lose_its_skill():
    def window(rows, is_lost):
        logits, labels = of_classes(rows, random, (50, 49, 1))
        logits[:, 2] = (random.permutation(logits[:, 2]) if is_lost else logits[:, 2]) - 4
        return logits, labels

    random = np.random.default_rng(0)
    checks = replay(window(8000, False), [window(2000, True) for _ in range(10)])[1]
    assert checks[-1].evidence["skill_alarm"] >= 1
    assert "AUC of the class 2" in " ".join(checks[-1].reasons)


def test_more_events_that_were_repaired_need_no_retraining_but_a_lack_of_events_stays_harmful():
    random = np.random.default_rng(0)
    reference, more = rare(random, rows=20_000), [rare(random, np.log(3)) for _ in range(14)]
    checks = replay(reference, more)[1]
    assert "retrain" not in {each.action for each in checks}
    assert checks[-1].status == "stable"
    checks = replay(reference, [(scores, 0 * labels) for scores, labels in more[:6]])[1]
    assert checks[-1].status == "harmful"


def test_a_bias_that_the_reference_had_too_raises_no_alarm_after_a_migration():
    random = np.random.default_rng(0)
    reference = risks(5000, random, truth=-2)
    measured = start(cb.TemperatureScaling().fit(*reference), *reference)._memory
    tree = to_tree(measured)  # Version 1 had these fields, and no skill in its baseline.
    old = {name: tree["fields"][name] for name in ("calibrator", "labelled", "checks", "trial")}
    old["normal"] = node(
        "Normal", **{x: getattr(measured.baseline, x) for x in ("logits", "loss", "error")}
    )
    empty = dict.fromkeys(("waiting", "recent"), measured.outputs.recent)
    flat = node("Memory", policy=node("Policy"), corrections=[], changed_at=0, **old, **empty)
    for state in State(measured), State(state_of(flat, version=1)):
        for rows in (risks(1000, random, truth=-2) for _ in range(2)):
            state, check = step(state, rows[0], Labelled(*rows))
            assert check.evidence["events_alarm"] < 0.3


def test_a_check_reports_the_events_figures():
    random = np.random.default_rng(0)
    state, rows = replay(rare(random, rows=5000), [rare(random)])[0], rare(random, 0.5)
    probs, found = state.champion.predict_proba(rows[0]), step(state, None, Labelled(*rows))[1]
    risk = cb.evaluate(probs, rows[1]).to_dict()["risk"]
    for ours, theirs in (("event_rate", "rate"), ("observed_over_expected", "ratio"), ("auc",) * 2):
        assert found.evidence[ours] == pytest.approx(risk[theirs]["value"])
    assert found.evidence["accuracy"] == cb.metrics.accuracy(probs, rows[1])


def test_the_bets_on_counts_and_skill_are_fair_at_the_edge_of_what_is_tolerated():
    random, policy = np.random.default_rng(0), StepSettings()
    known = BaselineSkill(
        np.ones(2) / 2, np.zeros(2), np.zeros(2), np.array([1]), np.array([0.9]), np.zeros(1)
    )
    on_counts, on_skill = [], []
    for _ in range(3000):
        log_odds, labels = risks(12, random, centre=-1, truth=np.log(policy.tolerated_odds_ratio))
        probs = expit(np.c_[-log_odds, log_odds])
        rows = LabelledRows(probs, labels, labels, probs, probs)
        on_counts.append(known.bet_on_counts(rows, policy)[1, :2])
        log_odds = random.normal(size=12) + 1.1902 * labels  # an AUC of 0.8
        probs = expit(np.c_[-log_odds, log_odds])
        rows = LabelledRows(probs, labels, labels, probs, probs)
        on_skill.append(known.bet_on_aucs(rows, policy)[0, 2:])
    for won in (on_counts, on_skill):
        np.testing.assert_allclose(np.exp(won).mean(axis=0), 1, atol=0.04)
        assert np.std(won, axis=0)[0] > 0.2


def test_a_held_champion_is_served_unchanged_and_its_alarm_remains():
    random = np.random.default_rng(0)
    windows = [risks(1000, random, truth=1.5) for _ in range(9)]
    state, checks, _ = replay(reference := risks(3000, random), windows[:3])
    assert checks[-1].status == "harmful"
    memory, first = state._memory, cb.VectorScaling().fit(*reference)
    state = State(memory.rolled_back(first.model_, memory.baseline))
    assert step(state)[1].status == "harmful"
    patient = state._memory.with_settings(StepSettings(horizon=10**6))
    assert step(State(patient))[1].status == "harmful"
    for rows in windows[3:]:
        state, check = step(state, rows[0], Labelled(*rows))
        assert (check.status, check.action) == ("harmful", "nothing")
    assert state.champion.score(*rows) == first.score(*rows)
    state, _ = step(State(state._memory.released()), rows[0], Labelled(*rows))
    assert state.challenger


def test_a_released_state_serves_its_correction_until_its_next_check():
    folder = Path(__file__).parents[1] / "stored"
    state = State.load(folder / "monitor-v1-corrected.safetensors")
    with np.load(folder / "monitor-v1-corrected.npz") as stored:
        logits, expected = stored["logits"], stored["probs"]
    np.testing.assert_allclose(state.champion.predict_proba(logits), expected)
    state, check = step(state, logits)
    assert (check.action, check.evidence["repair_share"]) == ("correct priors", 0)
    assert np.abs(state.champion.predict_proba(logits) - expected).max() > 0.1
