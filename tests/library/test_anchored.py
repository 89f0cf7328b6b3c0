import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import log_softmax, rel_entr, softmax
from scipy.stats import entropy

import calibayes as cb
from calibayes.calibrators.anchored import training
from calibayes.calibrators.anchored.inputs import training_inputs
from calibayes.calibrators.anchored.network import AnchoredNetwork
from calibayes.calibrators.top_class import keep_top_class
from calibayes.gvi.losses import beta_loss
from calibayes.predictions import Predictions
from synthetic import draw_labels, overconfident

LOGITS, LABELS = overconfident(2000, 4)
BIASED = LOGITS + np.array([6.0, 0, 0, -3])
DISTORTIONS = {
    "biased": lambda z: z + np.array([2.0, 0, 0, -1]),
    "confused": lambda z: z + 0.7 * np.roll(z, 1, axis=1),
    "misshapen": lambda z: -((z.max(axis=1, keepdims=True) - z) ** 2.5),
}


@pytest.fixture(scope="module")
def fitted():
    return cb.AnchoredBNN().fit(BIASED, LABELS)


def excess(calibrator, distort, rows=2000):
    """The mean KL divergence from the true probabilities, on new rows."""
    honest, labels = overconfident(rows + 2000, 4, temperature=1)
    scores = distort(honest)
    probs = calibrator.fit(scores[:rows], labels[:rows]).predict_proba(scores[rows:])
    return rel_entr(softmax(honest[rows:], axis=1), probs).sum(axis=1).mean()


@pytest.mark.slow
@pytest.mark.parametrize("name", DISTORTIONS)
@pytest.mark.parametrize("alpha", [1, 0.5, 2])
def test_mends_what_temperature_cannot(name, alpha):
    ours, theirs = cb.AnchoredBNN(alpha=alpha), cb.TemperatureScaling()
    assert excess(ours, DISTORTIONS[name]) < excess(theirs, DISTORTIONS[name]) / 3


@pytest.mark.parametrize(("rows", "margin"), [(50, 0.02), (2000, 0.004)])
def test_stays_at_temperature_scaling_where_that_is_right(rows, margin):
    ours, theirs = (
        excess(m(), lambda z: 3 * z, rows) for m in (cb.AnchoredBNN, cb.TemperatureScaling)
    )
    assert ours < theirs + margin


def test_mends_a_binary_model_whose_classes_were_rebalanced():
    rng = np.random.default_rng(0)
    log_odds = rng.normal(-4, 1.5, 6000)
    truth = softmax(np.outer(log_odds, [0, 1]), axis=1)
    scores, labels = log_odds + 4, draw_labels(truth, rng)
    probs = cb.AnchoredBNN().fit(scores[:3000], labels[:3000]).predict_proba(scores[3000:])
    assert rel_entr(truth[3000:], probs).sum(axis=1).mean() < 0.003


def one_draw(state, flat, logits):
    """docs/methods.md, for one row of at most 40 classes and one vector of weights."""
    classes = len(logits)
    scaled = np.maximum((logits - logits.max()) / state["temperature"], -30)
    log_p, p = log_softmax(scaled), softmax(scaled)
    summary = -np.sort(scaled)[-2], p.max(), entropy(p), log_p.mean(), log_p.std()
    summary = np.clip((summary - state["summary_means"]) / state["summary_spreads"], -4, 4)
    x = np.clip((log_p - log_p.mean() - state["class_means"]) / state["spread"], -6, 6)

    groups = [((16, 2 * classes + 1), classes**-0.5), ((classes, 16), 0.3 / classes), ((16,), 0.3)]
    groups += [((), 0.15), ((classes,), 0.1), ((classes,), 0.05), ((classes,), 0.1)]
    groups += [((classes, classes), 0.5 / classes), ((classes, classes), 0.1)]
    *parts, first, log_scales = np.split(
        flat, np.cumsum([np.prod(s, dtype=int) for s, _ in groups] + [128])
    )
    hidden_input, hidden, shared, sharpness, bias, diagonal_x, diagonal_p, matrix_x, matrix_p = (
        part.reshape(shape) * start * np.exp(log_scale)
        for part, (shape, start), log_scale in zip(parts, groups, log_scales, strict=True)
    )
    output = (state["slope"] + sharpness) * log_p + bias + diagonal_x * x + diagonal_p * p
    output += matrix_x @ x + matrix_p @ p + hidden @ np.maximum(hidden_input @ [*x, *p, 1], 0)
    for c in range(classes):
        units = first.reshape(16, 8) @ [log_p[c] / 2 + 1.5, 2.5 * p[c], *(0.7 * summary), 0.7]
        output[c] += shared @ (units * np.clip(units + 3, 0, 6) / 6)
    return softmax(output)


def test_prediction_and_uncertainty_match_a_loop(fitted):
    state, rows = fitted._state, np.vstack([BIASED[:5], [900, 0, 0, -50]])
    noise = np.random.RandomState(0).standard_normal((8, len(state["mean"])))
    noise[:, -(128 + 9) :] = 0  # the point estimates
    weights = state["mean"] + np.exp(state["log_variance"] / 2.0) * np.vstack([noise, -noise])
    draws = np.array([[one_draw(state, flat, row) for row in rows] for flat in weights])
    probs = draws.mean(axis=0) * 2000 / 2001 + 1 / 2001 / 4
    np.testing.assert_allclose(fitted.predict_proba(rows), probs, atol=1e-7)

    total, aleatoric, epistemic = fitted.uncertainty(rows)
    information = entropy(draws.mean(axis=0), axis=1) - entropy(draws, axis=2).mean(axis=0)
    np.testing.assert_allclose(total, entropy(probs, axis=1), atol=1e-6)
    np.testing.assert_allclose(epistemic, information, atol=1e-7)
    np.testing.assert_allclose(aleatoric + epistemic, total)


def test_the_network_that_trains_matches_the_loop_too(fitted):
    inputs, state = training_inputs(Predictions.checked(BIASED, LABELS, kind="logits"))
    mean = fitted._state["mean"]
    logits = AnchoredNetwork(state).logits(torch.tensor(mean)[None], torch.tensor(inputs[:9].T))
    expected = [one_draw(state, mean, row) for row in BIASED[:9]]
    np.testing.assert_allclose(logits[0].T.softmax(dim=1), expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("method", [cb.AnchoredBNN, cb.DecoupledBNN])
def test_more_labels_remove_only_epistemic_uncertainty(method):
    few, many = (
        method(epochs=100).fit(LOGITS[:rows] / 3, LABELS[:rows]).uncertainty(LOGITS / 3)
        for rows in (100, 1000)
    )
    assert 0 < many.epistemic.mean() < few.epistemic.mean() / 2
    assert many.aleatoric.mean() == pytest.approx(
        entropy(softmax(LOGITS / 3, 1), axis=1).mean(), rel=0.2
    )


@pytest.mark.slow
def test_a_weight_of_two_is_a_row_twice():
    weights = 1 + 4 * (LABELS[:400] == 0)
    weighted = cb.AnchoredBNN().fit(LOGITS[:400], LABELS[:400], weights)
    repeated = cb.AnchoredBNN().fit(LOGITS[:400].repeat(weights, 0), LABELS[:400].repeat(weights))
    plain = cb.AnchoredBNN().fit(LOGITS[:400], LABELS[:400])
    a, b, c = (each.predict_proba(LOGITS) for each in (weighted, repeated, plain))
    assert np.abs(a - b).mean() < np.abs(a - c).mean() / 5


def test_uneven_weights_do_not_pass_for_more_rows():
    weights = np.random.default_rng(0).lognormal(sigma=2, size=1000)
    ours, theirs = (
        method().fit(LOGITS[:1000], LABELS[:1000], weights).score(LOGITS[1000:], LABELS[1000:])
        for method in (cb.AnchoredBNN, cb.TemperatureScaling)
    )
    assert ours > theirs - 0.02


def test_adding_a_constant_to_a_row_changes_nothing(fitted):
    shifted = BIASED + np.arange(2000)[:, None]
    np.testing.assert_allclose(
        fitted.predict_proba(shifted), fitted.predict_proba(BIASED), atol=1e-9
    )


def test_the_report_tells_what_happened(fitted, tmp_path):
    report = fitted.report_
    assert report.converged
    assert report.changed == np.mean(fitted.predict(BIASED) != BIASED.argmax(axis=1)) > 0.1
    assert report.temperature == pytest.approx(
        cb.TemperatureScaling().fit(BIASED, LABELS).temperature_
    )
    assert report.scales["bias"] > 3 * cb.AnchoredBNN().fit(LOGITS, LABELS).report_.scales["bias"]
    assert f"{report.changed:.2%}" in str(report)
    fitted.save(tmp_path / "model")
    assert cb.load(tmp_path / "model").report_ == report


@pytest.mark.parametrize("epochs", [1, 20])
def test_a_fit_that_is_cut_short_says_so(epochs):
    with pytest.warns(UserWarning, match=f"not converged after {epochs} epoch"):
        report = cb.AnchoredBNN(epochs=epochs).fit(BIASED[:500], LABELS[:500]).report_
    assert str(report).startswith("Not converged")


def test_the_default_trains_longer_where_it_must(monkeypatch):
    monkeypatch.setattr(training, "_STEPS", 50)
    report = cb.AnchoredBNN().fit(BIASED[:200], LABELS[:200]).report_
    assert (report.converged, report.epochs) == (True, 150)


def test_an_overflow_is_an_error():
    with pytest.raises(cb.DivergedError, match=r"weights, which reach 1e\+38"):
        cb.AnchoredBNN().fit(LOGITS, LABELS, np.full(2000, 1e38))


def test_preserved_predictions_keep_every_top_class_and_most_of_the_gain(fitted):
    with pytest.warns(UserWarning, match="costs much.*the class 0 gets"):
        kept = cb.AnchoredBNN(preserve_predictions=True).fit(BIASED, LABELS)
    rows = np.vstack([BIASED, np.zeros(4), [1, 1, 1 + 1e-12, 0], [-np.inf, 0, -1e30, 0]])
    probs = kept.predict_proba(rows)
    np.testing.assert_array_equal(probs.astype(np.float32).argmax(axis=1), rows.argmax(axis=1))
    np.testing.assert_allclose(kept.uncertainty(rows).total, entropy(probs, axis=1))
    assert kept.report_.changed == 0
    temperature = cb.TemperatureScaling().fit(BIASED, LABELS)
    assert (
        temperature.score(BIASED, LABELS)
        < kept.score(BIASED, LABELS)
        < fitted.score(BIASED, LABELS)
    )


@given(st.integers(0, 1000), st.integers(2, 5))
def test_keeping_the_top_class_is_the_nearest_in_kl_divergence(seed, classes):
    probs = np.random.default_rng(seed).dirichlet(np.full(classes, 2))
    nearest = minimize(
        lambda z: -probs @ log_softmax(z),
        np.zeros(classes),
        bounds=[(0, 0)] + [(None, 0)] * (classes - 1),
        tol=1e-14,
    )
    [kept] = keep_top_class(probs[None], np.eye(classes)[:1])
    np.testing.assert_allclose(kept, softmax(nearest.x), atol=1e-5)


@pytest.mark.parametrize("robustness", [0, 1e-6, 0.3, 1])
def test_the_beta_loss_matches_its_formula_and_limits(robustness):
    probs, labels = softmax(LOGITS[:9] / 3, axis=1), LABELS[:9]
    picked = probs[np.arange(9), labels]
    expected = {
        0.3: (1 - picked**0.3) / 0.3 + ((probs**1.3).sum(axis=1) - 1) / 1.3,
        1: ((probs - np.eye(4)[labels]) ** 2).sum(axis=1) / 2,
    }.get(robustness, -np.log(picked))
    loss = beta_loss(torch.tensor(probs).log().T[None, :, None], torch.tensor(labels), robustness)
    np.testing.assert_allclose(loss[0, 0], expected, atol=1e-4)


def test_the_robust_loss_discounts_wrong_labels():
    wrong = np.where(np.arange(2000) % 10 == 0, LOGITS.argmin(axis=1), LABELS)
    plain, robust = (
        cb.DecoupledBNN((), robustness=each, epochs=60).fit(LOGITS / 3, wrong) for each in (0, 0.5)
    )
    assert robust.score(LOGITS / 3, LABELS) > plain.score(LOGITS / 3, LABELS) + 0.02
