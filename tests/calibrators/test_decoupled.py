import numpy as np
import pytest
import torch
from sklearn.base import clone

from calibayes import DecoupledBNN, DivergedError, TemperatureScaling, fit_many, metrics
from calibayes.calibrators.decoupled.calibrator import SAMPLE_GRID
from calibayes.data.arrays import softmax
from synthetic import overconfident

LOGITS, LABELS = overconfident()


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"hidden": ()},
        {"hidden": (16,), "sampling": "weights", "train_samples": 10},
        {"hidden": (8, 8), "alpha": 0.5},
    ],
    ids=str,
)
def test_calibrates_an_overconfident_model(settings):
    logits, labels = overconfident(4000, seed=1)
    fitted = DecoupledBNN(epochs=60, learning_rate=0.03, **settings)
    probs = fitted.fit(logits[:2000], labels[:2000]).predict_proba(logits[2000:])
    best_possible = metrics.nll(softmax(logits[2000:] / 3), labels[2000:])
    assert metrics.ece(softmax(logits[2000:]), labels[2000:]) > 0.15
    assert metrics.ece(probs, labels[2000:]) < 0.05
    assert metrics.nll(probs, labels[2000:]) < best_possible + 0.03


def test_a_huge_beta_returns_the_prior():
    grid = [DecoupledBNN((), alpha=alpha, beta=1e7, epochs=400) for alpha in (0.5, 1, 2)]
    grid = [each.set_params(learning_rate=0.05, initial_log_variance=-1) for each in grid]
    for fitted in fit_many(grid, LOGITS[:50], LABELS[:50]):
        assert fitted.history_["divergence"][-1] < 0.01


def test_starts_as_the_thesis_does():
    still = {"hidden": (300,), "epochs": 1, "learning_rate": 1e-12}
    grid = [
        DecoupledBNN(**still, **own) for own in ({}, {"alpha": 2}, {"initial_log_variance": -3})
    ]
    kl, renyi, chosen = (vars(each.model_.steps[-1]) for each in fit_many(grid, LOGITS, LABELS))
    for values in (kl["mean"], kl["log_variance"], renyi["mean"]):
        assert (values.mean(), values.std()) == pytest.approx((0, 1), abs=0.07)
    np.testing.assert_allclose(renyi["log_variance"], -10)
    np.testing.assert_allclose(chosen["log_variance"], -3)


@pytest.mark.slow
def test_trains_as_long_as_the_thesis_does():
    grid = [DecoupledBNN((), alpha=0.5), DecoupledBNN((), alpha=1)]
    fitted = fit_many(grid, np.eye(2) * 3, [0, 1])
    assert [len(each.history_["nll"]) for each in fitted] == [2000, 1000]


@pytest.mark.parametrize("beta", [0, 1, 1e4])
def test_alpha_above_one_never_gives_nan(beta):
    wild = {"beta": beta, "epochs": 20, "learning_rate": 1.0, "initial_log_variance": 5}
    grid = [DecoupledBNN(alpha=alpha, **wild) for alpha in (1.01, 2.5, 50)]
    for fitted in fit_many(grid, LOGITS, LABELS):
        assert np.isfinite(fitted.history_["divergence"]).all()
        assert np.isfinite(fitted.predict_proba(LOGITS)).all()


@pytest.mark.parametrize(
    ("settings", "scale", "named"),
    [
        ({"learning_rate": 1e4}, 1, "learning_rate=10000.0"),
        ({"beta": 1e30}, 1, r"beta=1e\+30"),
        ({}, 1e25, r"reach .*e\+26"),
    ],
)
def test_a_diverged_fit_is_an_error_that_names_the_settings(settings, scale, named):
    calibrator = DecoupledBNN(epochs=3).fit(LOGITS, LABELS).set_params(**settings)
    with pytest.raises(DivergedError, match=named):
        calibrator.fit(LOGITS * scale, LABELS)
    with pytest.raises(DivergedError):  # and not the earlier fit's answers
        calibrator.predict_proba(LOGITS)


def test_very_large_and_very_small_margins_are_fitted_as_ordinary_logits_are():
    usual = 8 * LOGITS / np.median(np.ptp(LOGITS, axis=1))
    ordinary, large, small = (
        DecoupledBNN(epochs=20, samples=20).fit(each, LABELS).predict_proba(each)
        for each in (scale * (usual - np.median(usual)) for scale in (1, 1000, 1e-4))
    )
    np.testing.assert_allclose(large, ordinary, atol=1e-3)
    np.testing.assert_allclose(small, ordinary, atol=1e-3)


def test_fit_many_equals_fitting_alone_even_beside_a_failure():
    grid = [
        DecoupledBNN(beta=1, epochs=5),
        DecoupledBNN(beta=1e38, epochs=5),
        TemperatureScaling(),
        DecoupledBNN(beta=30, alpha=2, epochs=5, samples=20),
        DecoupledBNN((4, 4), epochs=5),
        DecoupledBNN(epochs=5, random_state=1),
    ]
    with pytest.warns(RuntimeWarning, match=r"beta=1e\+38"):
        assert fit_many(iter(grid), LOGITS, LABELS) == grid
    assert "diverged" in grid.pop(1).failure_
    for together in grid:
        alone = clone(together).fit(LOGITS, LABELS).predict_proba(LOGITS)
        np.testing.assert_allclose(together.predict_proba(LOGITS), alone, atol=1e-4)


def test_the_scale_of_the_weights_does_not_change_the_effect_of_beta():
    weights = 1 + (LABELS == 0)
    small, large = (DecoupledBNN(epochs=5).fit(LOGITS, LABELS, x * weights) for x in (1, 1000))
    np.testing.assert_allclose(small.predict_proba(LOGITS), large.predict_proba(LOGITS), atol=1e-4)


def test_the_number_of_samples_is_selected_on_weighted_rows():
    fitted, weights = DecoupledBNN(epochs=5).fit(LOGITS, LABELS), np.arange(len(LABELS)) % 3
    fitted.select_samples(LOGITS, LABELS, weights, np.arange(len(LABELS)) // 5, samples=[2, 9])
    stages = list(fitted.staged_predict_proba(LOGITS.repeat(weights, axis=0), [2, 9]))
    for name in ("ece", "nll"):
        expected = [getattr(metrics, name)(each, LABELS.repeat(weights)) for each in stages]
        np.testing.assert_allclose(fitted.selection_[name], expected, rtol=1e-5)


@pytest.mark.parametrize("seeds", [(0, 1), (None, None)])
def test_other_seeds_give_other_fits(seeds):
    first, second = (DecoupledBNN(epochs=1, random_state=s).fit(LOGITS, LABELS) for s in seeds)
    assert not np.allclose(first.predict_proba(LOGITS), second.predict_proba(LOGITS))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_fits_where_gradients_are_off(mode):
    with mode():
        inside = DecoupledBNN(epochs=2).fit(LOGITS, LABELS)
    outside = DecoupledBNN(epochs=2).fit(LOGITS, LABELS)
    np.testing.assert_array_equal(inside.history_["nll"], outside.history_["nll"])


def test_the_grid_for_k_is_the_thesis_appendix_values():
    assert len(SAMPLE_GRID) == 25
    assert {10, 13, 31, 42, 100, 1000, 3162, 10_000} < set(SAMPLE_GRID)


@pytest.mark.parametrize("criterion", ["ece", "nll"])
def test_one_pass_selects_the_k_that_separate_predictions_would(criterion):
    fitted = DecoupledBNN(epochs=30, beta=5, initial_log_variance=-6).fit(LOGITS, LABELS)
    logits, labels = overconfident(seed=1)
    counts, measure = [1, 3, 10, 40, 200], getattr(metrics, criterion)
    separate = [measure(fitted.set_params(samples=k).predict_proba(logits), labels) for k in counts]
    fitted.select_samples(logits, labels, criterion=criterion, samples=counts)
    np.testing.assert_allclose(fitted.selection_[criterion], separate, rtol=1e-4)
    assert fitted.samples == counts[np.argmin(separate)]


@pytest.mark.parametrize("samples", [[], [5, 5], [9, 2], [0], [1.5]])
def test_impossible_counts_of_draws_are_refused(samples):
    with pytest.raises(ValueError, match="ascending"):
        DecoupledBNN(epochs=1).fit(LOGITS, LABELS).staged_predict_proba(LOGITS, samples)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"alpha": 0}, "alpha: must be greater than 0"),
        ({"beta": -1}, "beta: .* nearest valid value is 0"),
        ({"beta": float("nan")}, "beta: must be a finite number"),
        ({"hidden": (32, 0)}, "hidden: .* nearest valid value is 1"),
        ({"sampling": "weight"}, "Did you mean 'weights'"),
        ({"scores": "probs"}, "Did you mean 'probabilities'"),
    ],
)
def test_impossible_settings_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        DecoupledBNN(**settings).fit(LOGITS, LABELS)


def test_numpy_numbers_are_settings_too():
    plain = DecoupledBNN((4,), beta=2, epochs=2, samples=3)
    typed = DecoupledBNN(np.array([4]), beta=np.float32(2), epochs=np.int64(2), samples=np.int32(3))
    first, second = (each.fit(LOGITS, LABELS).predict_proba(LOGITS) for each in (plain, typed))
    np.testing.assert_array_equal(first, second)
