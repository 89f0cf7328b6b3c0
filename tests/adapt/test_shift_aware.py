"""`ShiftAware`, on logits whose signal fades while some classes draw the votes."""

import os
import pickle
import shutil
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import approx_fprime
from scipy.special import softmax
from sklearn.base import clone

import calibayes as cb
from calibayes.adapt import hedging
from calibayes.adapt.training import loss_and_slopes, summarise_sets
from calibayes.study.stress import LeftOut
from synthetic import faded


@pytest.fixture(scope="module")
def aware():
    shifted = [faded(fog, kind) for kind in range(4) for fog in (0.2, 0.5, 0.8)]
    return cb.ShiftAware(cb.TemperatureScaling()).fit(*faded(0, rows=3000), shifted=shifted)


def test_an_unseen_shift_is_softened_and_keeps_its_top_classes(aware):
    logits, labels = faded(0.7, kind=9)
    before, after = aware.predict_proba(logits), aware.adapt(logits).predict_proba(logits)
    assert cb.metrics.nll(after, labels) < 0.9 * cb.metrics.nll(before, labels)
    assert cb.metrics.ece(after, labels) < cb.metrics.ece(before, labels)
    assert (after.argmax(axis=1) == before.argmax(axis=1)).all()
    np.testing.assert_allclose(after.sum(axis=1), 1)


def test_the_interval_holds_the_accuracy_of_unseen_shifts(aware):
    held, widths = [], []
    for kind in range(10, 70):
        logits, labels = faded(0.8 * (kind % 6) / 5, kind, rows=400)
        _, low, high = aware.adapt(logits).adaptation_.accuracy
        held.append(low <= np.mean(logits.argmax(axis=1) == labels) <= high)
        widths.append(high - low)
    assert np.mean(held) >= 0.9
    assert np.median(widths) < 0.6


def judge(aware, logits, labels):
    """Return the ratio of the adapted NLL to the plain NLL, and whether the interval holds."""
    adapted, plain = aware.adapt(logits), aware.calibrator_
    _, low, high = adapted.adaptation_.accuracy
    is_held = low <= np.mean(plain.predict(logits) == labels) <= high
    return adapted.score(logits, labels) / plain.score(logits, labels), is_held


@pytest.mark.parametrize("chosen_by", ["label", "prediction"])
@pytest.mark.parametrize("fog", [0.3, 0.6])
def test_a_batch_of_two_classes_is_not_harmed(aware, fog, chosen_by):
    logits, labels = faded(fog, kind=9, rows=3000)
    classes = labels if chosen_by == "label" else logits.argmax(axis=1)
    batches = (np.isin(classes, pair) for pair in combinations(range(6), 2))
    ratios, held = np.transpose([judge(aware, logits[rows], labels[rows]) for rows in batches])
    assert ratios.max() < 1.1
    assert held.mean() >= 0.9


@pytest.mark.parametrize("fog", [0, 0.3, 0.6])
def test_the_rows_of_one_predicted_class_are_left_alone(aware, fog):
    logits, labels = faded(fog, kind=9, rows=3000)
    for rows in logits.argmax(axis=1) == np.arange(6)[:, None]:
        assert judge(aware, logits[rows], labels[rows]) == (1, True)


def test_the_mixture_meets_its_limit_in_every_scenario_and_still_gains():
    log_probs, even = np.log(softmax(faded(0.7, kind=9)[0], axis=1)), np.full(6, 1 / 6)
    biases = hedging.biases_for_mix(0.4 * log_probs, even)
    corrected = softmax(0.4 * log_probs + biases, axis=1)
    np.testing.assert_allclose(corrected.mean(axis=0), even, atol=1e-6)

    scenarios = hedging.skewed_scenarios(log_probs, even, 0.4, severity=1)
    table = hedging.hedge(log_probs, np.array([[1, 1, 0.4, *biases]]), scenarios, severity=1)
    mixed = sum(row[0] * softmax(row[2] * log_probs + row[3:], axis=1) for row in table)

    def ratio(probs, truth):
        return (truth * np.log(probs)).sum() / (truth * log_probs).sum()

    truths = [softmax(row[2] * log_probs + row[3:], axis=1) for row in scenarios]
    assert max(ratio(corrected, truth) for truth in truths) > 1.5
    assert max(ratio(mixed, truth) for truth in truths) == pytest.approx(1.05, abs=0.005)
    assert ratio(mixed, corrected) < 0.85


@pytest.mark.parametrize("evenness", [1000, 1, 0.1])
def test_clean_rows_in_any_mix_are_left_alone(aware, evenness):
    for seed in range(20):
        mix = np.random.default_rng(seed).dirichlet([evenness] * 6)
        logits, _ = faded(0, seed + 1, mix=mix)
        assert not aware.adapt(logits).adaptation_.applied


@pytest.mark.parametrize("rows", [1, 49])
def test_a_small_batch_is_left_alone_with_a_note(aware, rows):
    logits = faded(0.8, rows=rows)[0]
    adapted = aware.adapt(logits)
    assert "fewer than 50 rows" in adapted.adaptation_.reason
    assert adapted.adaptation_.accuracy[1:] == (0, 1)
    assert (adapted.predict_proba(logits) == aware.calibrator_.predict_proba(logits)).all()


@pytest.mark.parametrize("factor", [0, 0.3, 10, 1e200])
def test_a_batch_unlike_the_fit_gets_no_estimate_and_no_harm(aware, factor):
    found = aware.adapt(factor * faded(0, kind=5)[0]).adaptation_
    assert (found.is_familiar, found.applied, found.accuracy[1:]) == (False, False, (0, 1))
    assert "%" not in str(found)


@pytest.mark.parametrize("part", [slice(400), slice(-400, None), slice(800, 1600)])
def test_clean_rows_that_were_chosen_by_their_confidence_are_left_alone(aware, part):
    logits = faded(0, kind=5, rows=2000)[0]
    found = aware.adapt(logits[softmax(logits, axis=1).max(axis=1).argsort()[part]]).adaptation_
    assert not found.applied


def test_repeating_rows_makes_no_shift(aware):
    assert not aware.adapt(faded(0, kind=5, rows=50)[0].repeat(40, axis=0)).adaptation_.applied


def test_masked_classes_stay_out(aware):
    logits = faded(0.7, kind=9)[0]
    logits[:5, 2] = -np.inf
    assert (aware.adapt(logits).predict_proba(logits)[:5, 2] == 0).all()


def test_both_save_and_the_adapted_one_exports(aware, tmp_path):
    logits = faded(0.7, kind=9)[0]
    (adapted := aware.adapt(logits)).save(tmp_path / "adapted")
    aware.save(tmp_path / "aware")
    assert isinstance(cb.load(tmp_path / "adapted"), cb.TemperatureScaling)
    for each in (cb.load(tmp_path / "adapted"), pickle.loads(pickle.dumps(aware)).adapt(logits)):
        np.testing.assert_array_equal(each.predict_proba(logits), adapted.predict_proba(logits))
    assert cb.load(tmp_path / "aware").adapt(logits).adaptation_ == adapted.adaptation_
    adapted.to_onnx(tmp_path / "model.onnx")  # which compares the graph's answers


def test_two_classes_keep_their_ranking():
    def rows(fog, seed):
        logits, labels = faded(fog, seed, rows=3000, classes=2)
        return softmax(logits + np.array([0, 3 * fog]), axis=1)[:, 1], labels

    aware = clone(cb.ShiftAware(scores="probabilities")).fit(*rows(0, 0), [rows(0.7, 1)])
    scores = np.sort(rows(0.7, 2)[0])
    assert aware.adapt(scores).adaptation_.applied
    assert (np.diff(aware.adapt(scores).predict_proba(scores)[:, 1]) > 0).all()


@pytest.mark.parametrize(
    ("shifted", "cause"),
    [
        ([], "at least one set"),
        (faded(0.5), r"a list of \(scores, labels\)"),
        ([faded(0.5, rows=10)], "Shifted set 1 has 10 rows"),
        ([faded(0.5), faded(0.5, classes=3)], "Shifted set 2"),
    ],
)
def test_unusable_shifted_rows_are_refused(aware, shifted, cause):
    with pytest.raises(ValueError, match=cause):
        cb.ShiftAware(aware.calibrator_).fit(*faded(0), shifted)


def test_the_slopes_are_the_losss(aware):
    clean, shifted = (aware.model_.input.rows(*faded(fog)) for fog in (0, 0.6))
    _, [[batch, _]] = summarise_sets(aware.model_, clean, [shifted])
    head = np.array([0.4, 0.7])
    expected = approx_fprime(head, lambda x: loss_and_slopes(batch, x)[0])
    np.testing.assert_allclose(loss_and_slopes(batch, head)[1:], expected, atol=1e-5)


def test_a_kind_plays_no_part_in_its_own_figures(aware):
    def answer(kind, labels):
        sets = [("fog", rows(*faded(0.5, 1))), ("snow", rows(logits, labels))]
        adapted, _ = LeftOut(aware.model_, rows(*faded(0)), sets).adapt(kind, rows(logits, labels))
        return adapted.predict(logits)

    def rows(*pair):
        return aware.model_.input.rows(*pair)

    logits, labels = faded(0.5, 2)
    assert (answer("snow", labels) == answer("snow", labels[::-1])).all()
    assert (answer("fog", labels) != answer("fog", labels[::-1])).any()


def test_the_monitor_estimates_at_once_and_softens_once_labels_have_shown_the_gain(aware):
    state, plain = (cb.shift.start(x, *faded(0, rows=3000)) for x in (aware, aware.calibrator_))
    logits, labels = faded(0.7, kind=9, rows=2000)
    state, first = cb.shift.step(state, logits[:1000])
    accuracy, evidence = np.mean(logits.argmax(axis=1) == labels), first.evidence
    assert evidence["estimated_accuracy_low"] < accuracy < evidence["estimated_accuracy_high"]
    assert first.action == "nothing"
    alone = cb.shift.step(plain, logits[:1000])[1]
    assert alone.evidence["estimated_accuracy"] > evidence["estimated_accuracy"] + 0.2
    assert "the probabilities are still right" in " ".join(alone.reasons)

    _, second = cb.shift.step(state, logits[1000:], cb.shift.Labelled(logits[1000:], labels[1000:]))
    assert second.action in ("repair", "refit")
    assert "softening for the shift" in " ".join(second.reasons)


def test_the_commands_fit_adapt_and_watch(run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, fog, kind in (("clean", 0, 0), ("a", 0.4, 1), ("b", 0.8, 2), ("new", 0.7, 9)):
        logits, labels = faded(fog, kind)
        pd.DataFrame(logits).add_prefix("logit_").assign(label=labels).to_csv(
            f"{name}.csv", index_label="id"
        )
    run_cli("fit clean.csv -o plain --method temperature")
    assert "`fit --shifted`" in run_cli("apply plain new.csv -o out.csv --adapt", 2).err
    run_cli("fit clean.csv -o aware --method temperature --shifted a.csv --shifted b.csv")
    assert "Its accuracy is estimated at" in run_cli("apply aware new.csv -o out.csv --adapt").text
    written = pd.read_csv("out.csv").filter(like="prob_")
    np.testing.assert_allclose(
        written, cb.load("aware").adapt(logits).predict_proba(logits), atol=1e-6
    )

    run_cli("watch live --model aware --reference clean.csv")
    os.utime(shutil.copy("new.csv", "live/inbox"), (0, 0))
    assert "Without labels, the new rows' accuracy is estimated at" in run_cli("watch live").text
    assert isinstance(cb.load("live/champion.safetensors"), cb.TemperatureScaling)
