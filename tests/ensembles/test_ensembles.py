import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from scipy import integrate, stats
from scipy.special import softmax
from sklearn.utils.estimator_checks import parametrize_with_checks
from torch.distributions import Categorical, Normal, kl_divergence

import calibayes as cb
from calibayes.ensembles.base import ENSEMBLE_FILE
from calibayes.ensembles.objectives import CLASS_SCORES, REGRESSION_SCORES, AdversarialObjective
from calibayes.ensembles.pooling import pooled, split_entropy, split_variance
from synthetic import draw_labels

STORED = Path(__file__).parents[1] / "stored"
QUICK = {"members": 2, "hidden": (8,), "epochs": 30, "learning_rate": 0.05}
KINDS = [cb.DeepEnsembleClassifier, cb.DeepEnsembleRegressor]
RANDOM = np.random.default_rng(0)
X = RANDOM.uniform(-2, 2, (1500, 2))
NOISE = 0.1 + 0.2 * (X[:, 0] + 2)
Y = np.sin(2 * X[:, 1]) + NOISE * RANDOM.normal(size=len(X))


def tensor(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


@parametrize_with_checks([kind(**QUICK) for kind in KINDS])
def test_the_ensembles_are_scikit_learn_estimators(estimator, check):
    check(estimator)


def test_the_losses_and_divergences_match_torch_distributions():
    first, second, labels = tensor(6, 3), tensor(6, 3, seed=1), torch.tensor([0, 1, 2] * 2)
    p, q = Categorical(logits=first), Categorical(logits=second)
    torch.testing.assert_close(CLASS_SCORES["nll"].loss(first, labels), -p.log_prob(labels))
    torch.testing.assert_close(CLASS_SCORES["nll"].divergence(first, second), kl_divergence(p, q))
    brier = CLASS_SCORES["brier"].loss(first, labels).mean()
    assert brier == pytest.approx(cb.metrics.brier(p.probs, labels))

    first, second, targets = first[:, :2], second[:, :2], first[:, 2]
    p, q = (Normal(each[:, 0], (each[:, 1] / 2).exp()) for each in (first, second))
    nll = REGRESSION_SCORES["nll"].loss(first, targets) + np.log(2 * np.pi) / 2
    torch.testing.assert_close(nll, -p.log_prob(targets))
    torch.testing.assert_close(
        REGRESSION_SCORES["nll"].divergence(first, second), kl_divergence(p, q)
    )


@pytest.mark.parametrize("adversary", ["fgsm", "vat", "random"])
def test_each_adversary_moves_as_a_linear_model_predicts(adversary):
    """With two classes, the loss and the prediction both change fastest along w1 - w0."""
    weight, clean, labels = tensor(50, 2) / 7, tensor(3, 40, 50), torch.ones(3, 40).long()
    objective = AdversarialObjective(CLASS_SCORES["nll"], adversary, 0.01)
    both = objective.inputs(lambda x: x @ weight, clean, labels, torch.Generator().manual_seed(0))
    moves, slope = (both[:, 40:] - clean) / 0.01, weight[:, 1] - weight[:, 0]
    torch.testing.assert_close(moves.square().mean(-1), torch.ones(3, 40).double())
    cosines = torch.cosine_similarity(moves, slope, dim=-1)
    if adversary == "fgsm":
        torch.testing.assert_close(moves, -slope.sign().expand_as(moves))
    else:
        assert cosines.abs().min() > 0.999 if adversary == "vat" else cosines.mean().abs() < 0.05

    before, after = (Categorical(logits=each @ weight) for each in both.chunk(2, dim=1))
    expected = -(before.log_prob(labels) + after.log_prob(labels)) / 2
    if adversary == "vat":
        expected = kl_divergence(before, after) - before.log_prob(labels)
    torch.testing.assert_close(objective.losses(both @ weight, labels), expected)


def test_pooling_and_its_parts_match_their_definitions():
    logits = 5 * RANDOM.normal(size=(4, 10, 3))
    probs = softmax(logits, axis=2)
    np.testing.assert_allclose(np.exp(pooled(logits, "logits")), mean := probs.mean(axis=0))
    np.testing.assert_array_equal(pooled(logits[:1], "logits"), logits[0])
    total, _, epistemic = split_entropy(probs)
    np.testing.assert_allclose(total, stats.entropy(mean, axis=1))
    np.testing.assert_allclose(epistemic, stats.entropy(probs, mean[None], axis=2).mean(axis=0))

    members = stats.norm([0, 1, 5], [1, 2, 0.5])
    variance = integrate.quad(lambda y: (y - 2) ** 2 * members.pdf(y).mean(), -30, 30)[0]
    assert split_variance(members.mean(), members.var()).total == pytest.approx(variance)


@pytest.mark.slow
def test_the_regressor_estimates_the_noise_and_is_uncertain_far_from_the_data():
    ensemble = cb.DeepEnsembleRegressor(epochs=80).fit(X * [1e6, 1e-6], 1e4 + 50 * Y)
    mean, std = ensemble.predict(X * [1e6, 1e-6], return_std=True)
    assert np.array_equal(ensemble.predict_forecast(X * [1e6, 1e-6]).matrix.T, [mean, std])
    assert np.abs((mean - 1e4) / 50 - np.sin(2 * X[:, 1])).mean() < 0.08
    assert np.median(np.abs(np.log(std / 50 / NOISE))) < 0.15
    total, aleatoric, epistemic = ensemble.uncertainty([[0, 0], [0, 2e-5]])
    np.testing.assert_allclose(total, aleatoric + epistemic)
    assert epistemic[1] > 30 * epistemic[0]


@pytest.mark.slow
def test_the_classifier_finds_the_true_probabilities():
    truth = softmax(np.column_stack([2 * X[:, 0], X[:, 1] ** 2, 0 * X[:, 0]]), axis=1)
    labels = np.array(["a", "b", "c"])[draw_labels(truth, RANDOM)]
    for loss in ("nll", "brier"):
        ensemble = cb.DeepEnsembleClassifier(loss=loss, epochs=40).fit(X, labels)
        assert np.abs(ensemble.predict_proba(X) - truth).mean() < 0.03


@pytest.mark.slow
def test_members_stop_before_they_learn_noise():
    noise, settings = np.random.default_rng(1).normal(size=(1200, 11)), {"epochs": 300}
    (fit, new), nlls = np.split(noise, [200]), []
    for share in (0.1, 0):
        ensemble = cb.DeepEnsembleRegressor(**settings, validation_share=share)
        mean, std = ensemble.fit(fit[:, 1:], fit[:, 0]).predict(new[:, 1:], return_std=True)
        nlls.append(-stats.norm.logpdf(new[:, 0], mean, std).mean())
    assert nlls[0] < 1.5 < 2 < nlls[1]  # the truth has 1.42


@pytest.mark.parametrize("adversarial", ["none", "fgsm", "vat", "random"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_fit_is_seeded_and_survives_saving(kind, adversarial, tmp_path):
    frame = pd.DataFrame({"a": X[:200, 0], "b": X[:200, 1], "constant": 0.1})
    y = np.where(Y[:200] > 0, "up", "down") if kind is KINDS[0] else Y[:200]
    states = torch.get_rng_state(), np.random.get_state()[1]  # noqa: NPY002
    first, second = (kind(**QUICK, adversarial=adversarial).fit(frame, y) for _ in range(2))
    assert torch.equal(states[0], torch.get_rng_state())
    np.testing.assert_array_equal(states[1], np.random.get_state()[1])  # noqa: NPY002
    second.save(tmp_path / "file")
    loaded = cb.load(tmp_path / "file")
    assert loaded.get_params() == first.get_params()
    np.testing.assert_array_equal(loaded.predict(frame), first.predict(frame))
    np.testing.assert_allclose(
        loaded.uncertainty(frame.assign(constant=9)), first.uncertainty(frame)
    )
    with pytest.raises(ValueError, match="feature names"):
        loaded.predict(frame[["b", "a", "constant"]])


@pytest.mark.parametrize("kind", KINDS)
def test_each_adversary_and_loss_changes_the_fit(kind):
    y, other = (Y > 0, "brier") if kind is KINDS[0] else (Y, "mse")
    changes = [{}, {"loss": other}, *({"adversarial": each} for each in ("fgsm", "vat", "random"))]
    fits = [kind(**QUICK, **each).fit(X[:100], y[:100]) for each in changes]
    assert len({each.uncertainty(X[:1]).total.item() for each in fits}) == 5
    assert fits[1].uncertainty(X).aleatoric.any() == (other != "mse")


@pytest.mark.slow
@pytest.mark.parametrize("rows", [9, 36])
def test_few_rows_still_give_intervals_that_cover(rows):
    inputs = np.random.default_rng(rows).normal(size=(500, 4))
    y = inputs[:, 0] + 0.3 * inputs[:, 3]
    ensemble = cb.DeepEnsembleRegressor().fit(inputs[:rows, :3], y[:rows])
    mean, std = ensemble.predict(inputs[:, :3], return_std=True)
    assert (np.abs(y - mean) < 2 * std).mean() > 0.8


def test_an_outlying_target_is_refused_and_a_constant_target_is_predicted():
    with pytest.raises(ValueError, match=r"The target .* row 1499 has 999"):
        cb.DeepEnsembleRegressor(epochs=1).fit(X, np.append(Y[:-1], 999))
    assert cb.DeepEnsembleRegressor(epochs=1).fit(X, 0 * Y + 1e-4).predict(X) == pytest.approx(1e-4)


def test_a_far_outlier_in_a_feature_does_not_spoil_the_fit(tmp_path):
    inputs = np.random.default_rng(0).uniform(size=(1000, 2))
    y, spoiled = np.sin(3 * inputs[:, 1]), inputs.copy()
    spoiled[5, 1] = 99999
    ensemble = cb.DeepEnsembleRegressor(2, epochs=20).fit(spoiled, y)
    assert np.abs(ensemble.predict(inputs) - y).mean() < 0.08
    ensemble.save(tmp_path / "model")
    assert (cb.load(tmp_path / "model").predict(spoiled) == ensemble.predict(spoiled)).all()


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.DataFrame, pa.table])
def test_features_in_another_order_are_refused(convert):
    columns = {"a": X[:, 0], "b": -X[:, 0]}
    ensemble = cb.DeepEnsembleRegressor(1, epochs=1).fit(convert(columns), Y)
    with pytest.raises(ValueError, match="feature names"):
        ensemble.predict(convert(dict(reversed(columns.items()))))


def test_bad_settings_divergence_and_damage_give_clear_errors(tmp_path):
    with pytest.raises(ValueError, match=r"DeepEnsembleRegressor.loss: .*choices are: nll, mse"):
        cb.DeepEnsembleRegressor(loss="brier").fit(X, Y)
    with pytest.raises(ValueError, match="Did you mean 'fgsm'"):
        cb.DeepEnsembleRegressor(adversarial="FGSM").fit(X, Y)
    with pytest.raises(cb.DivergedError, match="learning_rate"):
        cb.DeepEnsembleRegressor(epochs=2, learning_rate=1e30).fit(X, Y)
    header, arrays = ENSEMBLE_FILE.read(STORED / "ensemble-regression-v1.safetensors")
    ENSEMBLE_FILE.write(tmp_path / "file", header, {**arrays, "weight.1": np.ones((2, 3, 2))})
    with pytest.raises(ValueError, match="damaged"):
        cb.load(tmp_path / "file")


@pytest.mark.parametrize("unit", ["D", "ns"])
def test_dates_as_classes_are_not_saved_as_something_else(unit, tmp_path):
    dates = np.array(["2020-01-01", "2021-01-01"], f"datetime64[{unit}]")
    ensemble = cb.DeepEnsembleClassifier(epochs=1).fit(X, dates[(Y > 0).astype(int)])
    calibrator = cb.TemperatureScaling(classes=dates).fit(X[:, :2], (Y > 0).astype(int))
    for model in (ensemble, calibrator):
        with pytest.raises(ValueError, match="text or numbers"):
            model.save(tmp_path / "file")


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_stored_ensembles_still_give_their_answers(task):
    expected = json.loads((STORED / "ensembles.json").read_text())
    found = cb.load(STORED / f"ensemble-{task}-v1.safetensors").predict_members(expected["rows"])
    np.testing.assert_allclose(found, expected[task], atol=1e-9)
