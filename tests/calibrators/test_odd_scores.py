"""Scores that lie far from 0, hold exact zeros, or mask an option."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import entr, expit, log_softmax, softmax
from sklearn.base import clone

import calibayes as cb
from calibayes.calibrators.affine import fit_affine
from calibayes.calibrators.methods import METHODS
from calibayes.calibrators.zeros import LiftZeros
from calibayes.data.arrays import floor_masks
from calibayes.data.rows import Rows
from calibayes.model.steps import Rescale
from calibayes.monitor.step.baseline import refit
from calibayes.storage.tree import to_tree
from editing import edited
from marks import slow_if_bayesian
from synthetic import overconfident

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

QUICK = {"anchored": {"epochs": 3}, "decoupled": {"epochs": 3, "samples": 20}}
SMOOTH = [cb.TemperatureScaling, cb.PlattScaling, cb.VectorScaling, cb.MatrixScaling]
WITH_A_BIAS = slow_if_bayesian(sorted(set(METHODS) - {"temperature"}))
LOGITS, LABELS = overconfident(600, 4)
MASKED = np.array([[1, 0, -np.inf, -np.inf], [-np.inf, -np.inf, 5, -np.inf], [1, 0, 2, 3]])


@pytest.fixture(params=METHODS)
def calibrator(request):
    return METHODS[request.param](**QUICK.get(request.param, {}))


def events(*counts, of):
    return np.concatenate([np.arange(of) < count for count in counts])


def with_masks(logits, labels):
    """A third of the options that are not the label are masked."""
    masks = np.random.default_rng(0).random(logits.shape) < 1 / 3
    masks[np.arange(len(labels)), labels] = False
    return np.where(masks, -np.inf, logits)


@pytest.mark.parametrize("middle", [99, 10, -1e6])
@pytest.mark.parametrize("method", WITH_A_BIAS)
def test_one_column_far_from_zero(method, middle):
    scores = middle + np.array([[2.0], [-2.0]])
    fitted = METHODS[method]().fit(scores.repeat(200), events(150, 50, of=200))
    np.testing.assert_allclose(fitted.predict_proba(scores)[:, 1], [0.75, 0.25], atol=0.02)


@pytest.mark.parametrize("offsets", [[0, 100, 0, 0], [0, 0, 0, -1e4], [300, -200, 40, 0]])
@pytest.mark.parametrize("method", WITH_A_BIAS)
def test_far_columns_cost_nothing(method, offsets, tmp_path):
    plain = METHODS[method]().fit(LOGITS, LABELS).score(LOGITS, LABELS)
    METHODS[method]().fit(LOGITS + offsets, LABELS).save(tmp_path / "model")
    assert cb.load(tmp_path / "model").score(LOGITS + offsets, LABELS) > plain - 0.03


def test_far_scores_of_a_rare_event():
    random = np.random.default_rng(0)
    truth = random.normal(-4, 1.3, 4000)
    fitted = cb.VectorScaling().fit(truth - 50, random.random(4000) < expit(truth))
    np.testing.assert_allclose(fitted.predict_proba(truth - 50)[:, 1], expit(truth), rtol=0.5)


def test_ordinary_scores_are_taken_as_they_are(calibrator):
    tree = to_tree(calibrator.fit(LOGITS + np.array([2, 0, 0, -1]), LABELS).model_.steps)
    assert not re.search("LiftZeros|'offsets': array", str(tree))


def test_the_quick_affine_fit_minimises_its_objective():
    rows = Rows.checked(LOGITS, LABELS, kind="logits").with_weights(np.arange(600.0) % 3)
    has_bias = np.array([True, False, True, False])

    def loss(point):
        logs = log_softmax(point[0] * LOGITS + point[1:] * has_bias, axis=1)
        by_row = 0.9 * logs[np.arange(600), LABELS] + 0.1 * logs.mean(axis=1)
        return point[1:] @ point[1:] / 18 - rows.weights @ by_row

    best, found = minimize(loss, np.zeros(5)), fit_affine(LOGITS, rows, has_bias, 0.1)
    np.testing.assert_allclose([found.slope, *found.bias], best.x, atol=1e-3)
    assert found.loss == pytest.approx(best.fun)


@pytest.mark.parametrize("surprises", [2, 0])
@pytest.mark.parametrize("method", SMOOTH)
def test_exact_zeros_and_ones_among_votes(method, surprises):
    votes, counts = np.linspace(0, 1, 5), np.array([surprises, 25, 50, 75, 100 - surprises])
    fitted = method(scores="probabilities").fit(votes.repeat(100), events(*counts, of=100))
    probs = fitted.predict_proba(votes)
    np.testing.assert_allclose(probs[:, 1], counts / 100, atol=0.02)
    assert probs.min() > 1e-5


@pytest.mark.parametrize("kind", ["probabilities", "logits"])
@pytest.mark.parametrize("method", SMOOTH)
def test_votes_of_many_classes_do_as_well_as_with_pseudo_counts(method, kind):
    random = np.random.default_rng(0)
    truth = random.dirichlet([0.5] * 6, 2000)
    votes, labels = random.multinomial(10, truth), random.multinomial(1, truth).argmax(axis=1)
    with np.errstate(divide="ignore"):
        scores = votes / 10 if kind == "probabilities" else np.log(votes / 10)
    posterior = cb.metrics.nll((votes + 0.5) / 13, labels)
    assert -method(scores=kind).fit(scores, labels).score(scores, labels) < posterior + 0.01


@pytest.mark.parametrize("step", [Rescale(np.array(-1.0)), LiftZeros(-1.0)])
def test_a_file_with_an_impossible_step_is_damaged(step, tmp_path):
    fitted = cb.VectorScaling().fit(LOGITS, LABELS)
    edited(fitted, steps=[step, *fitted.model_.steps]).save(tmp_path / "model")
    with pytest.raises(ValueError, match="damaged"):
        cb.load(tmp_path / "model")


@pytest.mark.parametrize("fitted_on", [LOGITS, with_masks(LOGITS, LABELS)], ids=["none", "masks"])
def test_a_masked_option_gets_exactly_zero(calibrator, fitted_on, tmp_path):
    calibrator.fit(fitted_on, LABELS).save(tmp_path / "model")
    adapted = calibrator.adapt_priors(priors=[1, 2, 3, 4]), calibrator.adapt_priors(fitted_on)
    for each in (calibrator, cb.load(tmp_path / "model"), *adapted):
        probs = each.predict_proba(MASKED)
        np.testing.assert_array_equal(probs == 0, np.isinf(MASKED))
        np.testing.assert_allclose(probs.sum(axis=1), 1)
        np.testing.assert_allclose(each.predict_proba(MASKED[2:]), probs[2:], atol=1e-12)
        if hasattr(each, "uncertainty"):
            np.testing.assert_allclose(each.uncertainty(MASKED).total, entr(probs).sum(axis=1))


def test_a_mask_that_was_once_wrong_rules_nothing_out(calibrator):
    logits = LOGITS.copy()
    logits[0, LABELS[0]] = -np.inf
    assert (calibrator.fit(logits, LABELS).predict_proba(MASKED) > 0).all()
    calibrator.fit(logits, LABELS, sample_weight=np.arange(600) > 0)
    assert calibrator.predict_proba(MASKED).min() == 0


def test_a_zero_among_probabilities_is_no_mask(calibrator):
    calibrator.set_params(scores="probabilities").fit(softmax(LOGITS, axis=1), LABELS)
    assert (calibrator.predict_proba(softmax(MASKED, axis=1)) > 0).all()


def test_an_older_file_keeps_its_answer_for_a_mask():
    stored = cb.load(Path(__file__).parents[1] / "stored/anchored-v1-wide.safetensors")
    row = np.append(-np.inf, np.zeros(len(stored.classes_) - 1))
    assert stored.predict_proba([row]).min() > 0


def test_apply_follows_masks(run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cb.VectorScaling().fit(LOGITS, LABELS).save("model")
    pd.DataFrame(MASKED).add_prefix("logit_").to_csv("new.csv", index=False)
    run_cli("apply model new.csv -o out.csv")
    probs = pd.read_csv("out.csv")[[f"prob_{column}" for column in range(4)]]
    np.testing.assert_array_equal(probs == 0, np.isinf(MASKED))


def test_the_monitor_serves_and_refits_with_masks():
    logits = with_masks(LOGITS, LABELS)
    state = cb.shift.start(cb.VectorScaling().fit(logits, LABELS), logits, LABELS)
    state, check = cb.shift.step(state, logits, cb.shift.Labelled(logits, LABELS))
    assert check.status == "stable"
    np.testing.assert_array_equal(state.champion.predict_proba(logits) == 0, np.isinf(logits))
    for labels, rules_out in ((LABELS, True), (np.roll(LABELS, 1), False)):
        again = refit(state.champion.model_, "vector", floor_masks(logits), labels)
        assert (again.predict(MASKED).min() == 0) == rules_out


def test_logits_that_look_like_probabilities_are_read_as_fitted(calibrator):
    fitted = clone(calibrator).fit(*overconfident(classes=2))
    rows = [[0.25, 0.75], [0.5, 0.5], [0.4, 0.6]]
    probs = fitted.predict_proba(rows)
    np.testing.assert_allclose(probs, [fitted.predict_proba([row])[0] for row in rows])
