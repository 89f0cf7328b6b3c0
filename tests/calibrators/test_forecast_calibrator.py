"""`ForecastCalibrator` corrects forecasts, and keeps the contract of all calibrators."""

import json
import pickle

import numpy as np
import onnxruntime
import pytest
from scipy import optimize, stats
from sklearn.base import clone
from sklearn.model_selection import cross_val_score

import calibayes as cb
from calibayes.calibrators.forecasts.training import _GROUPS, _Problem
from calibayes.data.rows import Rows
from calibayes.errors import InputError
from forecasts import FORMS, LEVELS, coverage, in_form, normal_forecasts, rainfall


def crps_of(forecast, outcomes):
    return Rows.checked(forecast, outcomes, kind="forecast").mean_loss()


def fitted(forecast, outcomes, rows=1000, **given):
    return cb.ForecastCalibrator().fit(forecast[:rows], outcomes[:rows], **given)


def test_the_gradient_agrees_with_finite_differences():
    rows, random = Rows.checked(*rainfall(100, bias=0.5), kind="forecast"), np.random.default_rng(0)
    problem = _Problem(rows.probabilities, rows.labels, random.uniform(0.5, 2, 100))
    values = random.uniform(0.01, 0.1, len(_GROUPS))
    given = problem.robust_rows(values)
    numeric = optimize.approx_fprime(values, lambda x: problem.loss(x, *given)[0], 1e-7)
    assert problem.loss(values, *given)[1] == pytest.approx(numeric, rel=1e-3, abs=1e-3)


@pytest.mark.parametrize(
    "fault",
    [{"factor": 0.01}, {"factor": 30}, {"bias": 2}, {"power": 2}, {"factor": 0.7, "bias": -0.5}],
    ids=str,
)
def test_a_wrong_forecast_gets_nearly_the_crps_of_the_true_one(fault):
    forecast, outcomes = normal_forecasts(6000, **fault)
    found = -fitted(forecast, outcomes).score(forecast[1000:], outcomes[1000:])
    assert found < 1.015 * crps_of(normal_forecasts(6000)[0][1000:], outcomes[1000:])


@pytest.mark.parametrize("form", FORMS[1:])
def test_a_calibrated_forecast_is_hardly_changed_by_200_rows(form):
    draws = [in_form(form, 3000, seed) for seed in range(5)]
    ratios = [
        -fitted(x, y, 200).score(x[200:], y[200:]) / crps_of(x[200:], y[200:]) for x, y in draws
    ]
    assert np.mean(ratios) < 1.01


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gets_intervals_that_cover(form):
    forecast, outcomes = in_form(form, 8000, factor=0.5)
    intervals = fitted(forecast, outcomes, 2000).predict_interval(forecast[2000:], coverage=0.9)
    assert coverage(intervals, outcomes[2000:]) == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize("family", [stats.t(3), stats.expon(-1)], ids=["heavy", "skewed"])
def test_the_shape_of_the_errors_is_learned(family):
    forecast, outcomes = normal_forecasts(4000, noise=lambda x, n: family.rvs(n, random_state=x))
    unit, levels = cb.Forecast(mean=[0.0], std=1), [0.05, 0.25, 0.5, 0.75, 0.975]
    [found] = fitted(forecast, outcomes, 4000).predict_quantiles(unit, levels)
    assert found == pytest.approx(family.ppf(levels), rel=0.1, abs=0.1)


def test_spreads_near_zero_get_intervals_that_cover():
    forecast, outcomes = normal_forecasts(6000)
    is_tiny = np.arange(6000) % 10 == 0
    broken = cb.Forecast(mean=forecast.mean, std=np.where(is_tiny, 1e-9, forecast.std))
    intervals = fitted(broken, outcomes, 2000).predict_interval(broken[is_tiny])
    assert coverage(intervals, outcomes[is_tiny]) > 0.85


def test_a_mass_at_zero_is_learned_and_no_quantile_is_negative():
    forecast, outcomes = rainfall(5000, bias=0.7)
    levels = np.arange(1, 100) / 100
    quantiles = fitted(forecast, outcomes).predict_quantiles(forecast[1000:], [1e-6, *levels])
    assert quantiles.min() == 0
    assert np.mean(quantiles[:, 1:] == 0) == pytest.approx(np.mean(outcomes == 0), abs=0.04)


def test_shares_stay_between_0_and_1():
    random = np.random.default_rng(0)
    mean = random.uniform(0.05, 0.95, 1000)
    forecast = cb.Forecast(mean=mean, std=0.2)
    calibrator = fitted(forecast, random.beta(10 * mean, 10 * (1 - mean)))
    quantiles = calibrator.predict_quantiles(forecast, [0.001, 0.999])
    assert (quantiles.min(), quantiles.max()) == (0, 1)


def test_an_outcome_that_recurs_at_several_horizons_is_no_bound():
    random = np.random.default_rng(0)
    outcomes = np.repeat(random.lognormal(5, 0.5, 100), 4)
    mean = outcomes * random.lognormal(0, 0.5, 400)
    calibrator = fitted(forecast := cb.Forecast(mean=mean, std=mean / 2), outcomes)
    assert calibrator.predict_quantiles(forecast, 0.999).max() > outcomes.max()


def test_a_forecast_far_beyond_a_learned_bound_is_not_clipped():
    random = np.random.default_rng(0)
    mean = random.uniform(50, 99, 1000)
    outcomes = (mean + 10 * random.normal(size=1000)).clip(max=100)
    calibrator = fitted(cb.Forecast(mean=mean, std=10), outcomes)
    near, far = calibrator.predict_interval(cb.Forecast(mean=[101, 500], std=10))
    assert near[1] == 100
    assert far == pytest.approx([480, 520], abs=5)


def test_skewed_temperatures_above_zero_do_not_rule_out_frost():
    random = np.random.default_rng(0)
    mean = random.uniform(5, 15, 1000)
    calibrator = fitted(mean, mean + 2 * (random.exponential(size=1000) - 1))
    assert calibrator.predict([-8.0]) == pytest.approx(-8.6, abs=0.5)


def test_a_fit_in_summer_still_predicts_frost():
    random = np.random.default_rng(0)
    mean = random.uniform(12, 25, 1000)
    calibrator = fitted(cb.Forecast(mean=mean, std=2), mean + 2 * random.normal(size=1000))
    [winter] = calibrator.predict_interval(cb.Forecast(mean=[-5.0], std=2))
    assert winter == pytest.approx([-8.9, -1.1], abs=0.6)


@pytest.mark.parametrize("form", FORMS)
def test_quantiles_are_in_order_and_a_row_gets_the_same_answer_alone(form):
    calibrator = fitted(*in_form(form, 300, factor=0.3))
    new, levels = in_form(form, 200, 1, factor=50)[0], np.linspace(1e-5, 1 - 1e-5, 301)
    quantiles = calibrator.predict_quantiles(new, levels)
    assert np.diff(quantiles).min() >= 0
    assert calibrator.predict_quantiles(new[7], levels)[0] == pytest.approx(quantiles[7], 1e-12)
    assert calibrator.predict(new).tolist() == calibrator.predict_quantiles(new, 0.5)[:, 0].tolist()


@pytest.mark.parametrize(("unit", "origin"), [(1e-8, 0), (1e9, 0), (1, 1e6)])
def test_the_fit_does_not_depend_on_the_unit_of_the_outcomes(unit, origin):
    forecast, outcomes = normal_forecasts(500, factor=0.6, bias=0.3)
    moved = cb.Forecast(mean=origin + unit * forecast.mean, std=unit * forecast.std)
    found = fitted(moved, origin + unit * outcomes).predict_quantiles(moved, LEVELS)
    expected = fitted(forecast, outcomes).predict_quantiles(forecast, LEVELS)
    assert (found - origin) / unit == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    ("column", "value", "count"),
    [(0, 2000, 1), (0, 1e9, 1), (1, 1e9, 1), (2, 1e9, 1), (2, -8000, 3)],
)
def test_a_few_absurd_numbers_hardly_change_the_fit(column, value, count):
    for seed in range(4):
        forecast, outcomes = normal_forecasts(500, seed, factor=0.6)
        spoiled = np.column_stack([forecast.matrix, outcomes])
        spoiled[:count, column] = value
        found = fitted(cb.Forecast(mean=spoiled[:, 0], std=spoiled[:, 1]), spoiled[:, 2])
        expected = fitted(forecast, outcomes).score(forecast, outcomes)
        assert found.score(forecast, outcomes) == pytest.approx(expected, rel=0.02)


def test_a_clear_slope_continues_beyond_the_fitted_range_and_a_doubtful_one_does_not():
    random = np.random.default_rng(0)
    mean, noise = random.uniform(100, 200, 500), random.normal(0, 2, 500)
    for slope in (0.8, 1):
        calibrator = fitted(cb.Forecast(mean=mean, std=2), slope * mean + noise)
        [found] = calibrator.predict(cb.Forecast(mean=[250 if slope < 1 else 1e5], std=2))
        assert found == pytest.approx(200 if slope < 1 else 1e5, abs=1)


def test_calibrated_quantiles_of_counts_stay_whole_and_as_good():
    family = stats.poisson((random := np.random.default_rng(0)).uniform(0.05, 4, (4000, 1)))
    levels = np.arange(1, 20) / 20
    forecast = cb.Forecast(quantiles=family.ppf(levels), levels=levels)
    outcomes = family.rvs(random_state=random)
    calibrator = fitted(forecast, outcomes, 200)
    assert np.mean(calibrator.predict_quantiles(forecast, levels) == forecast.quantiles) > 0.9
    assert cb.evaluate(forecast[200:], outcomes[200:], model=calibrator).status == "calibrated"


@pytest.mark.parametrize("spread_at_night", [0, 3])
def test_equal_rows_of_zeros_are_not_copies_and_stay_zero(spread_at_night):
    random = np.random.default_rng(0)
    sun = 800 * np.sin(random.uniform(-np.pi, np.pi, 2000)).clip(0)
    forecast = cb.Forecast(mean=sun, std=np.where(sun, sun / 30, spread_at_night))
    outcomes, is_day = sun * random.normal(1, 0.1, 2000), sun > 0
    assert "evidence" not in cb.evaluate(forecast, outcomes).to_dict()
    calibrator = fitted(forecast, outcomes)
    assert coverage(calibrator.predict_interval(forecast[is_day]), outcomes[is_day]) > 0.92
    assert not calibrator.predict(forecast[~is_day]).any()


def test_copies_and_the_scale_of_weights_do_not_change_the_fit():
    forecast, outcomes = normal_forecasts(200, factor=0.8)
    copies, plain = np.arange(2000) % 200, fitted(forecast, outcomes).predict_interval(forecast)
    for other in (
        fitted(forecast[copies], outcomes[copies], 2000),
        fitted(forecast, outcomes, sample_weight=np.full(200, 777)),
    ):
        assert other.predict_interval(forecast) == pytest.approx(plain, abs=0.02)


@pytest.mark.parametrize("rows", [2000, pytest.param(12_000, marks=pytest.mark.slow)])
def test_weights_choose_the_population(rows):
    forecast, outcomes = normal_forecasts(rows)
    is_shifted = np.random.default_rng(1).random(rows) < 0.5
    weights = np.where(is_shifted, 100, 1)
    calibrator = fitted(forecast, outcomes + 5 * is_shifted, rows, sample_weight=weights)
    assert np.mean(calibrator.predict(forecast) - forecast.mean) == pytest.approx(5, abs=0.15)


def test_perfect_predictions_get_narrow_intervals():
    outcomes = np.random.default_rng(0).normal(size=100)
    assert np.ptp(fitted(outcomes, outcomes).predict_interval(outcomes), axis=1).max() < 1e-6


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_a_saved_pickled_or_exported_model_gives_the_same_quantiles(form, tmp_path):
    forecast, outcomes = in_form(form, 300, factor=0.5)
    calibrator = fitted(forecast, outcomes)
    calibrator.save(tmp_path / "model.safetensors")
    calibrator.to_onnx(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    levels = json.loads(session.get_modelmeta().custom_metadata_map["levels"])
    expected = calibrator.predict_quantiles(forecast, levels)
    for copy in (cb.load(tmp_path / "model.safetensors"), pickle.loads(pickle.dumps(calibrator))):
        assert repr(copy) == "ForecastCalibrator()"
        assert np.array_equal(copy.predict_quantiles(forecast, levels), expected)
    columns = forecast.matrix.astype(np.float32)
    columns[0, -1] = np.nan
    [found] = session.run(["quantiles"], {"scores": columns})
    assert np.isnan(found[0]).all()
    assert found[1:] == pytest.approx(expected[1:], abs=1e-3)


def test_an_export_uses_float64_if_float32_would_round_the_intervals(tmp_path):
    forecast, outcomes = normal_forecasts(300)
    moved = cb.Forecast(mean=1.7e9 + forecast.mean, std=forecast.std)
    (calibrator := fitted(moved, 1.7e9 + outcomes)).to_onnx(tmp_path / "model.onnx")
    [found] = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(
        None, {"scores": moved.matrix}
    )
    assert found[:, 14] == pytest.approx(calibrator.predict(moved), rel=0, abs=1e-4)


def test_scikit_learn_can_clone_and_cross_validate_the_calibrator():
    forecast, outcomes = normal_forecasts(300, bias=2)
    scores = cross_val_score(clone(cb.ForecastCalibrator()), forecast, outcomes, cv=2)
    assert -scores.mean() < 0.6 * crps_of(forecast, outcomes)


def test_misuse_is_refused_with_the_cause():
    forecast, outcomes = normal_forecasts(100)
    calibrator, classifier = fitted(forecast, outcomes), cb.PlattScaling().fit([-2.0, 3], [0, 1])
    calls = {
        "fitted on a mean and a standard deviation": lambda: calibrator.predict(forecast.mean),
        "Say what the forecast's columns hold": lambda: fitted(forecast.matrix, outcomes),
        "100 forecasts but 99 outcomes": lambda: fitted(forecast, outcomes[1:]),
        "outcome must be a finite": lambda: fitted(forecast, np.append(outcomes[1:], np.nan)),
        "marker for a missing": lambda: fitted(forecast, np.append(outcomes[1:], -999)),
        "at least 10": lambda: fitted(forecast, outcomes, 5),
        "levels must lie": lambda: calibrator.predict_quantiles(forecast, [5, 95]),
        "coverage must be a share": lambda: calibrator.predict_interval(forecast, 95),
        "predict_proba needs a model of classes": lambda: calibrator.predict_proba(forecast),
        "SQL needs a model of classes": lambda: calibrator.to_sql(dialect="sqlite"),
        "use ForecastCalibrator": lambda: cb.AnchoredBNN().fit(forecast, outcomes),
        "not on forecasts": lambda: classifier.predict_proba(forecast),
        "need classes": lambda: cb.AutoAccept().fit(forecast, outcomes),
        "nothing to rank": lambda: cb.compare(forecast, outcomes),
        "features needs a model of classes": lambda: cb.FeatureAware(cb.ForecastCalibrator()).fit(
            forecast, outcomes, features={"x": np.arange(100) % 2}
        ),
    }
    for cause, call in calls.items():
        with pytest.raises(InputError, match=cause):
            call()
