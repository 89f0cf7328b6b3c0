import copy
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import log_softmax, rel_entr, softmax
from scipy.stats import entropy

import calibayes as cb
from calibayes.adapt.top_class import keep_top_class
from calibayes.calibrators.anchored import training
from calibayes.calibrators.anchored.gradient import MirroredSamples
from calibayes.calibrators.anchored.inputs import TrainingInputs
from calibayes.calibrators.anchored.training import sample_epoch, visits_of
from calibayes.calibrators.anchored.weights import Weights
from calibayes.calibrators.base import fit_rows
from calibayes.data.rows import Rows
from calibayes.gvi.losses import beta_loss
from calibayes.gvi.posterior import MeanField
from calibayes.gvi.training import TrainingRows
from editing import with_last_step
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


def one_draw(state, flat, logits, has_hidden=True):
    """Compute the formula of docs/methods/calibrators.md for one row, in differentiable torch."""
    classes, flat = len(logits), torch.as_tensor(flat, dtype=torch.float64)
    scaled = np.maximum((logits - logits.max()) / state.anchor.temperature, -30)
    log_p, p = log_softmax(scaled), softmax(scaled)
    summary = -np.sort(scaled)[-2], p.max(), entropy(p), log_p.mean(), log_p.std()
    summary = np.clip((summary - state.summary_means) / state.summary_spreads, -4, 4)
    x = np.clip((log_p - log_p.mean() - state.class_means) / state.spread, -6, 6)
    of_units = [[log_p[c] / 2 + 1.5, 2.5 * p[c], *(0.7 * summary), 0.7] for c in range(classes)]
    of_units, both, log_p, p, x = map(torch.tensor, (of_units, [*x, *p, 1], log_p, p, x))

    width = 16 if classes <= 40 else 8
    groups = [((16, 2 * classes + 1), classes**-0.5), ((classes, 16), 0.3 / classes)] * has_hidden
    groups += [
        ((width,), 0.3),
        ((), 0.15),
        ((classes,), 0.1),
        ((classes,), 0.05),
        ((classes,), 0.1),
    ]
    if classes <= 40:
        groups += [((classes, classes), 0.5 / classes), ((classes, classes), 0.1)]
    sizes = [np.prod(shape, dtype=int) for shape, _ in groups]
    *parts, first, log_scales = flat.split([*sizes, 8 * width, len(groups)])
    parts = [
        part.reshape(shape) * start * log_scale.exp()
        for part, (shape, start), log_scale in zip(parts, groups, log_scales, strict=True)
    ]
    shared, sharpness, bias, diagonal_x, diagonal_p, *matrices = parts[2 * has_hidden :]
    output = (
        (float(state.anchor.slope) + sharpness) * log_p + bias + diagonal_x * x + diagonal_p * p
    )
    output = output + parts[1] @ (parts[0] @ both).relu() if has_hidden else output
    output = output + torch.nn.functional.hardswish(of_units @ first.reshape(width, 8).T) @ shared
    return (output + matrices[0] @ x + matrices[1] @ p if matrices else output).softmax(dim=0)


ODD_ROWS = np.vstack([BIASED[:5], [900, 0, 0, -50], [3, 3, 0, 0]])


def mirrored_draws(state, pairs):
    noise = np.random.RandomState(0).standard_normal((pairs, len(state.mean)))
    noise[:, -(128 + 9) :] = 0  # the point estimates
    weights = state.mean + np.exp(state.log_variance / 2.0) * np.vstack([noise, -noise])
    return np.array(
        [[one_draw(state.standardiser, flat, row).numpy() for row in ODD_ROWS] for flat in weights]
    )


def test_prediction_and_uncertainty_match_a_loop(fitted):
    state = fitted.model_.steps[-1]
    at_mean = np.array([one_draw(state.standardiser, state.mean, row).numpy() for row in ODD_ROWS])
    probs = softmax(state.mean_scale * np.log(at_mean), axis=1) * 2000 / 2001 + 1 / 2001 / 4
    np.testing.assert_allclose(fitted.predict_proba(ODD_ROWS), probs, atol=1e-12)

    total, aleatoric, epistemic = fitted.uncertainty(ODD_ROWS)
    draws = mirrored_draws(state, 8)
    information = entropy(draws.mean(axis=0), axis=1) - entropy(draws, axis=2).mean(axis=0)
    np.testing.assert_allclose(total, entropy(probs, axis=1), atol=1e-6)
    np.testing.assert_allclose(epistemic, information, atol=1e-7)
    np.testing.assert_allclose(aleatoric + epistemic, total)


def test_the_mean_network_is_softened_towards_the_average(monkeypatch):
    monkeypatch.setattr("calibayes.calibrators.anchored.prediction._MIN_SCALE", 0.5)
    calibrator = cb.AnchoredBNN().fit(BIASED[:250], LABELS[:250])
    average = with_last_step(calibrator, mean_scale=None).predict_proba(BIASED[:250])

    def distance(scale):
        scaled = with_last_step(calibrator, mean_scale=scale)
        return rel_entr(average, scaled.predict_proba(BIASED[:250])).sum()

    scale = calibrator.model_.steps[-1].mean_scale
    assert distance(scale) < min(distance(1), distance(2 * scale - 1))


@pytest.mark.parametrize(("rows", "samples"), [(80, 16), (2000, 20)])
def test_few_rows_or_many_samples_give_the_average_over_draws(rows, samples):
    calibrator = cb.AnchoredBNN().fit(BIASED[:rows], LABELS[:rows])
    calibrator.predict_proba(ODD_ROWS)  # what it keeps from this must not outlive the setting
    average = mirrored_draws(calibrator.model_.steps[-1], samples // 2).mean(axis=0)
    probs = calibrator.set_params(samples=samples).predict_proba(ODD_ROWS)
    np.testing.assert_allclose(probs, (average * rows + 1 / 4) / (rows + 1), atol=1e-7)


def test_what_prediction_keeps_is_in_no_pickle_and_outlives_no_fit(fitted):
    calibrator = copy.copy(fitted)
    before = pickle.dumps(calibrator)
    calibrator.uncertainty(ODD_ROWS)
    assert pickle.dumps(calibrator) == before
    np.testing.assert_array_equal(
        calibrator.fit(LOGITS, LABELS).predict_proba(ODD_ROWS),
        cb.AnchoredBNN().fit(LOGITS, LABELS).predict_proba(ODD_ROWS),
    )


@pytest.mark.parametrize("place", [np.asarray, torch.as_tensor])
@pytest.mark.parametrize(
    ("classes", "robustness", "has_hidden"),
    [(3, 0, True), (3, 0.4, True), (41, 0, True), (41, 0, False)],
)
def test_the_gradient_matches_autograd(classes, robustness, has_hidden, place, monkeypatch):
    monkeypatch.setattr(
        "calibayes.calibrators.anchored.inputs.needs_hidden_layer", lambda *_: has_hidden
    )
    monkeypatch.setattr("calibayes.calibrators.anchored.gradient._MIN_ROWS", 3)
    monkeypatch.setattr("calibayes.calibrators.anchored.gradient._NUMBERS_AT_ONCE", 100)
    logits, labels = overconfident(200, classes)
    inputs = TrainingInputs.of(Rows.checked(logits, labels, kind="logits"))
    layout, weights, state = Weights(classes, has_hidden), np.arange(7.0), inputs.standardiser
    start = np.random.default_rng(1).normal([[0], [-2]], 0.7, (2, layout.size)).astype(np.float32)
    data_term = MirroredSamples(inputs, layout, 2, robustness, np.random.default_rng(0), place)
    batch = TrainingRows.of(inputs.matrix[:7], inputs.labels[:7], weights, place)
    [loss], gradient = data_term(MeanField(*place(start[:, None])), batch, 3)

    mean, log_variance = leaves = torch.tensor(start, dtype=torch.float64, requires_grad=True)
    noise = np.zeros((2, layout.size))
    noise[:, : layout.random] = np.random.default_rng(0).standard_normal((2, layout.random), "f")
    expected = 0
    for flat in mean + (log_variance / 2).exp() * torch.tensor(np.vstack([noise, -noise])):
        probs = torch.stack([one_draw(state, flat, row, has_hidden) for row in logits[:7]])
        if not has_hidden:  # Each sampled class stands for its band of ranks.
            columns = torch.tensor(inputs.matrix[:7, -len(inputs.counts) :]).long()
            probs = (probs.gather(1, columns) * torch.tensor(inputs.counts)).log().softmax(dim=1)
        losses = beta_loss(
            probs.log().T[None, :, None], torch.tensor(inputs.labels[:7]), robustness
        )
        expected += losses[0, 0] @ torch.tensor(weights) / 4
    (3 * expected).backward()
    assert float(loss) == pytest.approx(expected.item(), rel=1e-4)
    np.testing.assert_allclose(np.vstack(gradient), leaves.grad, rtol=1e-3, atol=1e-3)


def test_visiting_rows_unevenly_leaves_each_its_weight():
    random, weights = np.random.default_rng(0), np.arange(1.0, 21)
    visits = visits_of(-np.geomspace(1e-6, 5, 20), weights, batch_size=4)
    counts = np.array(
        [np.bincount(sample_epoch(visits, random), minlength=20) for _ in range(4000)]
    )
    assert visits[-1] / weights[-1] > 5 * visits[0] / weights[0]
    assert np.abs(counts - visits).max() < 1
    np.testing.assert_allclose(counts.mean(axis=0), visits, atol=0.03)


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
    rows = Rows.checked(LOGITS, LABELS, kind="logits").with_weights(np.full(2000, 1e38))
    with pytest.raises(cb.DivergedError, match=r"weights, which reach 1e\+38"):
        fit_rows(cb.AnchoredBNN(), rows)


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
