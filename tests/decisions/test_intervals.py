"""Conformal intervals of forecasts keep their guarantee."""

import numpy as np
import onnxruntime
import pytest
from scipy import stats

import calibayes as cb
from calibayes.errors import InputError
from forecasts import coverage, in_form, normal_forecasts, rainfall


def cauchy(rows, seed):
    return normal_forecasts(rows, seed, noise=lambda random, n: random.standard_cauchy(n))


def counts(rows, seed):
    rates = (random := np.random.default_rng(seed)).lognormal(0, 1, rows)
    return cb.Forecast(mean=rates, std=np.sqrt(rates)), 1.0 * random.poisson(rates)


@pytest.mark.parametrize("design", [cauchy, counts, rainfall])
def test_the_mean_coverage_over_many_small_samples_is_as_promised(design):
    calibrator, (new, outcomes) = cb.ForecastCalibrator().fit(*design(30, 0)), design(4000, 1)
    fits = (cb.PredictionSets(0.9, calibrator=calibrator).fit(*design(39, x)) for x in range(2, 82))
    rates = [coverage(each.predict(new), outcomes) for each in fits]
    assert 0.9 - 3 * stats.sem(rates) < np.mean(rates) < 0.94


def test_the_threshold_gives_the_order_statistic_of_split_conformal_prediction():
    calibrator = cb.ForecastCalibrator().fit(*normal_forecasts(100, 1))
    forecast, outcomes = normal_forecasts(199, factor=0.5)
    sets = cb.PredictionSets(0.9, calibrator=calibrator).fit(forecast, outcomes)
    assert coverage(sets.predict(forecast), outcomes) == 180 / 199


def test_a_loaded_or_exported_model_gives_the_guaranteed_intervals(tmp_path):
    forecast, outcomes = in_form("members", 600, factor=0.5)
    sets = cb.PredictionSets(0.8).fit(forecast, outcomes)
    sets.save(tmp_path / "model.safetensors")
    loaded, intervals = cb.load(tmp_path / "model.safetensors"), sets.predict(forecast)
    assert np.array_equal(loaded.predict_interval(forecast), intervals)
    assert np.array_equal(loaded.predict_interval(forecast, coverage=0.8), intervals)
    other = loaded.predict_quantiles(forecast, [0.25, 0.75])
    assert np.array_equal(loaded.predict_interval(forecast, coverage=0.5), other)
    loaded.to_onnx(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    ends = session.run(["lower", "upper"], {"scores": forecast.matrix.astype(np.float32)})
    assert np.transpose(ends) == pytest.approx(intervals, abs=1e-3)


def test_the_coverage_holds_in_each_segment_and_a_new_segment_is_not_bounded():
    forecast, outcomes = normal_forecasts(9000)
    sites = np.random.default_rng(1).choice(["calm", "wild"], 9000)
    outcomes = forecast.mean + (outcomes - forecast.mean) * np.where(sites == "wild", 3, 1)
    sets = cb.PredictionSets(0.9, within="site")
    sets.fit(forecast[:3000], outcomes[:3000], features={"site": sites[:3000]})
    for site in ("calm", "wild"):
        own = np.flatnonzero((sites == site) & (np.arange(9000) >= 3000))
        intervals = sets.predict(forecast[own], features={"site": sites[own]})
        assert coverage(intervals, outcomes[own]) == pytest.approx(0.9, abs=0.03)
    assert sets.predict(forecast[0], features={"site": ["new"]}).tolist() == [[-np.inf, np.inf]]


def test_a_calm_period_does_not_narrow_the_intervals_of_a_series():
    def calm_at_the_end(random, rows):
        smooth = np.convolve(random.normal(size=rows + 3), np.full(4, 0.5), "valid")
        return smooth * np.where(np.arange(rows) < rows // 2, 1, 0.3)

    forecast, outcomes = normal_forecasts(2000, noise=calm_at_the_end)
    sets = cb.PredictionSets(0.9).fit(forecast, outcomes, times=np.arange(2000))
    assert coverage(sets.predict(forecast[:1000]), outcomes[:1000]) > 0.87


def test_the_report_tells_a_kept_promise_from_a_broken_one():
    sets = cb.PredictionSets(0.9).fit(*normal_forecasts(1500))
    statuses = [
        cb.evaluate(*normal_forecasts(2000, 1, factor), model=sets).to_dict()["decisions"]["sets"]
        for factor in (2, 0.6)
    ]
    assert [each["status"] for each in statuses] == ["kept", "broken"]


def test_the_calibrators_own_rows_and_too_few_rows_are_refused():
    forecast, outcomes = normal_forecasts(300)
    calibrator = cb.ForecastCalibrator().fit(forecast, outcomes)
    with pytest.raises(InputError, match="fitted on these rows"):
        cb.PredictionSets(calibrator=calibrator).fit(forecast[::-1], outcomes[::-1])
    with pytest.raises(InputError, match="takes 999 rows"):
        cb.PredictionSets(0.999).fit(forecast, outcomes)
