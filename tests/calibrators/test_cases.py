"""Inputs that broke other calibration tools, for every method at its defaults."""

import json
import subprocess
import sys
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import softmax
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier

import calibayes as cb
from calibayes.calibrators.methods import METHODS
from editing import edited, with_last_step
from marks import slow_if_bayesian
from synthetic import overconfident

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

# The decoupled network has no sense of scale, and on four rows its prior would have the last word.
DECOUPLED = {"hidden": (), "beta": 0.0, "epochs": 300, "learning_rate": 0.05, "samples": 50}


@pytest.fixture(params=slow_if_bayesian(METHODS))
def calibrator(request):
    return METHODS[request.param](**DECOUPLED if request.param == "decoupled" else {})


def distribution(probs, shape):
    assert probs.shape == shape
    assert (probs > 0).all()
    np.testing.assert_allclose(probs.sum(axis=1), 1)
    return probs


def test_scores_that_point_the_wrong_way_lose_their_confidence(calibrator):
    probs = calibrator.fit([[2, 0]] * 4, [1, 1, 1, 0]).predict_proba([[2, 0]])
    assert 0.2 < distribution(probs, (1, 2))[0, 0] < 0.55


def test_the_fit_reaches_the_frequency(calibrator):
    probs = calibrator.fit([[1, 0]] * 100, [0] * 90 + [1] * 10).predict_proba([[1, 0]])
    assert probs[0, 0] == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_the_dtype_does_not_change_the_result(calibrator, dtype):
    probs = torch.tensor([[0.9, 0.05, 0.05]] * 40, dtype=dtype)
    calibrator.set_params(scores="probabilities").fit(probs, [0, 0, 1, 2] * 10)
    np.testing.assert_allclose(calibrator.predict_proba(probs)[0], [0.5, 0.25, 0.25], atol=0.04)


def test_one_column_is_two(calibrator):
    column, labels = np.repeat([3.0, -3.0], 40), [1, 1, 1, 0] * 10 + [0, 0, 0, 1] * 10
    forms = column, column[:, None], np.column_stack([0 * column, column])
    flat, *others = (calibrator.fit(each, labels).predict_proba(each) for each in forms)
    np.testing.assert_allclose(flat[[0, -1], 1], [0.75, 0.25], atol=0.04)
    np.testing.assert_array_equal(others, [flat, flat])


@pytest.mark.parametrize("kind", ["probabilities", "logits"])
def test_exact_zeros_and_ones(calibrator, kind):
    scores = np.eye(3, dtype=np.float32)[[0, 1, 2, 0]]
    scores = scores if kind == "probabilities" else np.where(scores, 0, -np.inf)
    probs = calibrator.set_params(scores=kind).fit(scores, [0, 1, 2, 1]).predict_proba(scores)
    assert distribution(probs, (4, 3))[0, 1] > 0.02  # it was ruled out, and yet it happened


def test_names_in_a_list(calibrator):
    calibrator.set_params(classes=["dog", "cat"]).fit([[2, 0]] * 40, ["dog"] * 30 + ["cat"] * 10)
    np.testing.assert_allclose(calibrator.predict_proba([[2, 0]]), [[0.75, 0.25]], atol=0.03)


@pytest.mark.parametrize("rows", [1, 2, 5])
def test_a_handful_of_rows(calibrator, rows):
    logits, labels = overconfident()
    distribution(calibrator.fit(logits[:rows], labels[:rows]).predict_proba(logits), (300, 3))


def test_constant_scores_give_the_classes_frequencies_or_a_uniform_guess(calibrator):
    probs = calibrator.fit(np.zeros((100, 2)), [0] * 80 + [1] * 20).predict_proba([[0, 0]])
    assert 0.5 <= distribution(probs, (1, 2))[0, 0] < 0.83


def test_separable_rows_are_kept_right_and_leave_some_doubt(calibrator):
    logits = overconfident(classes=3)[0]
    logits[np.arange(300), logits.argmax(axis=1)] += 3
    probs = calibrator.fit(logits, logits.argmax(axis=1)).predict_proba(logits)
    np.testing.assert_array_equal(distribution(probs, (300, 3)).argmax(1), logits.argmax(1))
    assert 0.9 < probs.max(axis=1).mean() < 1


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_any_scale_of_scores(calibrator, scale):
    logits, labels = overconfident(classes=2)
    usual = clone(calibrator).fit(logits, labels).predict_proba(logits)
    probs = calibrator.fit(scale * logits, labels).predict_proba(scale * logits)
    distribution(probs, (300, 2))
    # The others bin probabilities, have a prior on them, or take the logits as they are.
    if calibrator.method not in ("histogram", "bbq", "decoupled"):
        np.testing.assert_allclose(probs, usual, atol=0.02)


@pytest.mark.parametrize("mask", [-np.inf, -1e4, float(np.finfo(np.float32).min)])
@pytest.mark.parametrize("method", slow_if_bayesian(sorted(set(METHODS) - {"decoupled"})))
def test_a_masked_class_does_not_spoil_the_others(method, mask):
    logits, labels = overconfident(600)
    masked = np.column_stack([logits, np.full(600, mask)])
    plain, probs = (METHODS[method]().fit(z, labels).predict_proba(z) for z in (logits, masked))
    assert cb.metrics.nll(probs, labels) < cb.metrics.nll(plain, labels) + 0.02


@pytest.mark.slow
def test_eight_rows_of_many_classes_take_little_memory(calibrator):
    logits = np.random.default_rng(0).normal(size=(8, 2000))
    settings = {"anchored": {"epochs": 1}, "decoupled": {"hidden": (32,), "epochs": 1}}
    if calibrator.method == "matrix":  # Any weights will do, and fitting four million is slow.
        small = calibrator.fit(logits[:, :2], [0, 1] * 4)
        wide = replace(small.model_.input, classes=np.arange(2000), width=2000)
        small = with_last_step(small, weight=np.eye(2000), bias=np.zeros(2000))
        calibrator = edited(small, input=wide)
    else:
        calibrator.set_params(**settings.get(calibrator.method, {})).fit(logits, np.arange(8))

    with torch.profiler.profile(profile_memory=True) as profile:
        tracemalloc.start()
        distribution(calibrator.predict_proba(logits), (8, 2000))
        by_numpy = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    events = sorted(profile.events(), key=lambda event: event.time_range.start)
    by_torch = np.cumsum([0, *(event.self_cpu_memory_usage for event in events)]).max()
    assert by_numpy + by_torch < 200e6


@pytest.mark.slow
def test_files_load_in_a_new_process(tmp_path):
    logits, labels = overconfident()
    expected = []
    for name, method in METHODS.items():
        fitted = method(**DECOUPLED if name == "decoupled" else {}).fit(logits, labels)
        fitted.save(tmp_path / name)
        expected.append(fitted.predict_proba([[3, 0, -1]]).tolist())
    code = f"print([cb.load(n).predict_proba([[3, 0, -1]]).tolist() for n in {list(METHODS)}])"
    command = sys.executable, "-c", f"import calibayes as cb; {code}"
    assert json.loads(subprocess.check_output(command, cwd=tmp_path)) == expected


def test_probabilities_and_their_logarithms_agree(calibrator):
    logits, labels = overconfident(temperature=1.5)
    probs = softmax(logits, axis=1)
    expected = clone(calibrator).fit(np.log(probs), labels).predict_proba(np.log(probs))
    calibrator.set_params(scores="probabilities").fit(probs, labels)
    np.testing.assert_array_equal(calibrator.predict_proba(probs), expected)


@pytest.mark.parametrize("method", slow_if_bayesian(sorted(set(METHODS) - {"decoupled"})))
def test_the_scale_of_fractional_weights_is_ignored(method):
    logits, labels = overconfident()
    plain = METHODS[method]().fit(logits, labels).predict_proba(logits)
    probs = METHODS[method]().fit(logits, labels, np.full(300, 2.0**-8)).predict_proba(logits)
    assert np.abs(probs - plain).mean() < 0.003


def test_tied_scores_stay_apart(calibrator):
    scores, labels = [[1.0, 0]] * 60 + [[0, 1.0]] * 130, [0] * 55 + [1] * 125 + [0] * 10
    probs = calibrator.fit(4 * np.array(scores), labels).predict_proba([[4, 0], [0, 4]])
    np.testing.assert_allclose(probs, [[0.92, 0.08], [0.08, 0.92]], atol=0.04)


@pytest.mark.parametrize("rows", [1000, 30_000])
@pytest.mark.parametrize("method", [cb.AnchoredBNN, cb.VectorScaling, cb.MatrixScaling])
def test_one_absurd_logit_does_not_flatten_the_rest(method, rows):
    logits, labels = overconfident(rows, 5)
    spoilt = logits.copy()
    spoilt[1, labels[1]] = -1e9
    best = cb.TemperatureScaling().fit(logits, labels).score(logits, labels)
    assert method().fit(spoilt, labels).score(logits, labels) > best - 0.05


@pytest.mark.parametrize("model", [GaussianNB(), KNeighborsClassifier()])
def test_the_default_keeps_the_accuracy_of_heavy_tailed_and_coarse_scores(model):
    images, labels = load_digits(return_X_y=True)
    model.fit(images[::3], labels[::3])
    with np.errstate(divide="ignore"):
        logits = getattr(model, "predict_log_proba", lambda x: np.log(model.predict_proba(x)))(
            images
        )
    fit, test = ((logits[start::3], labels[start::3]) for start in (1, 2))
    ours, temperature = cb.AnchoredBNN().fit(*fit), cb.TemperatureScaling().fit(*fit)
    assert np.mean(ours.predict(test[0]) == test[1]) > model.score(images[2::3], test[1]) - 0.01
    assert ours.score(*test) > temperature.score(*test)
