"""The verdict on forecasts names their faults, and rarely finds one in calibrated forecasts."""

import json

import numpy as np
import pytest
from scipy import stats

import calibayes as cb
from calibayes.errors import InputError
from calibayes.report.gates import parse_gate
from forecasts import FORMS, LEVELS, in_form, normal_forecasts, rainfall


def counts(rows, seed):
    family = stats.poisson((random := np.random.default_rng(seed)).lognormal(1, 1, (rows, 1)))
    return cb.Forecast(quantiles=family.ppf(LEVELS), levels=LEVELS), family.rvs(random_state=random)


def grouped(rows, seed):
    groups = np.arange(rows) % (rows // 20)

    def shared(random, _):
        return np.sqrt(0.5) * (random.normal(size=rows)[groups] + random.normal(size=rows))

    return *normal_forecasts(rows, seed, noise=shared), {"groups": groups}


def serial(rows, seed):
    def smooth(random, _):
        return np.convolve(random.normal(size=rows + 15), np.full(16, 0.25), "valid")

    return normal_forecasts(rows, seed, noise=smooth)


def copied(rows, seed):
    forecast, outcomes = normal_forecasts(rows // 10, seed)
    return forecast[np.arange(rows) // 10], outcomes.repeat(10)


DESIGNS = {form: lambda *given, form=form: in_form(form, *given) for form in FORMS[1:]}
DESIGNS |= {each.__name__: each for each in (counts, rainfall, grouped, serial, copied)}


@pytest.mark.parametrize("design", DESIGNS)
def test_calibrated_forecasts_are_rarely_called_miscalibrated(design):
    draws = (DESIGNS[design](500, seed) for seed in range(60))
    statuses = [cb.evaluate(x, y, **dict(*more)).status for x, y, *more in draws]
    assert statuses.count("miscalibrated") <= 4


@pytest.mark.parametrize("form", FORMS[1:])
def test_a_spread_that_is_a_fifth_too_small_is_caught_with_500_rows(form):
    verdicts = [cb.evaluate(*in_form(form, 500, seed, 0.8)).verdict for seed in range(30)]
    assert sum("too narrow" in each for each in verdicts) >= 27


@pytest.mark.parametrize(
    ("fault", "names"),
    [
        ({}, []),
        ({"factor": 0.6}, ["too narrow"]),
        ({"factor": 1.6}, ["too wide"]),
        ({"factor": 40}, ["too wide"]),
        ({"factor": 0}, ["too narrow"]),
        ({"bias": 0.5}, ["biased high"]),
        ({"bias": 4}, ["biased high"]),
        ({"bias": -0.5}, ["biased low"]),
        ({"noise": lambda random, n: 0.8 * random.standard_t(3, n)}, ["tails too thin"]),
    ],
)
def test_a_fault_gets_its_own_name_and_no_other(fault, names):
    found = cb.evaluate(*normal_forecasts(3000, **fault)).to_dict()
    assert (found["status"], found["faults"]) == ("miscalibrated" if names else "calibrated", names)


def test_faults_of_the_shape_and_of_the_trend_are_named():
    def faults(forecast, outcomes):
        return cb.evaluate(forecast, outcomes).to_dict()["faults"]

    forecast, outcomes = normal_forecasts(3000, noise=lambda x, n: x.exponential(size=n) - 1)
    assert "upper tail too short" in faults(forecast, outcomes)
    forecast, outcomes = normal_forecasts(3000)
    shuffled = cb.Forecast(mean=forecast.mean, std=forecast.std[::-1])
    assert faults(shuffled, outcomes)[0] == "spread does not track the error"
    assert faults(forecast, outcomes - 0.1 * forecast.mean)[0] == "medians too extreme"


def test_ties_do_not_hide_a_bias_of_low_counts():
    rates = (random := np.random.default_rng(0)).uniform(0.1, 0.6, (3000, 1))
    members = cb.Forecast(members=random.poisson(rates, (3000, 50)))
    assert cb.evaluate(members, random.poisson(rates)).status == "calibrated"
    assert "biased high" in cb.evaluate(members, random.poisson(rates / 2)).verdict
    few = cb.Forecast(quantiles=stats.poisson.ppf([0.05, 0.5, 0.95], rates / 3), levels=[5, 50, 95])
    assert cb.evaluate(few, random.poisson(rates / 2)).status != "calibrated"


def test_variances_that_were_given_as_deviations_are_named():
    assert "look like variances" in cb.evaluate(*normal_forecasts(1000, power=2)).verdict
    assert "variances" not in cb.evaluate(*normal_forecasts(1000, factor=0.6)).verdict


def test_few_rows_are_hard_to_judge_and_a_tiny_fault_in_many_rows_does_not_matter():
    assert cb.evaluate(*normal_forecasts(20)).status == "hard to judge"
    assert cb.evaluate(*normal_forecasts(1)).status == "hard to judge"
    assert "too small to matter" in cb.evaluate(*normal_forecasts(100_000, factor=0.98)).verdict


def test_the_metrics_are_weighted_means_of_their_definitions():
    forecast, outcomes = normal_forecasts(400, factor=0.7)
    weights = np.random.default_rng(1).uniform(0.5, 2, 400)
    found = cb.evaluate(forecast, outcomes, sample_weight=weights).to_dict()
    lower, upper = stats.norm(forecast.mean, forecast.std).interval(0.95)
    penalty = 40 * (np.maximum(lower - outcomes, 0) + np.maximum(outcomes - upper, 0))
    levels = stats.norm(forecast.mean, forecast.std).cdf(outcomes)
    terms = {"width": upper - lower, "interval_score": upper - lower + penalty}
    terms |= {"mae": abs(outcomes - forecast.mean), "coverage_80": abs(levels - 0.5) < 0.4}
    for name, values in terms.items():
        assert found["metrics"][name]["value"] == pytest.approx(np.average(values, weights=weights))
    histogram = np.histogram(levels, [0, *found["pit"]["levels"], 1], weights=weights)[0]
    assert [x["value"] for x in found["pit"]["shares"]] == pytest.approx(histogram / weights.sum())


def test_the_intervals_of_the_metrics_contain_the_true_values():
    truth = cb.evaluate(*normal_forecasts(200_000, factor=0.8)).to_dict()["metrics"]
    draws = [cb.evaluate(*normal_forecasts(400, x, 0.8)).to_dict()["metrics"] for x in range(1, 81)]
    for name, figure in truth.items():
        assert sum(x[name]["low"] <= figure["value"] <= x[name]["high"] for x in draws) >= 70


def test_segments_are_judged_and_features_are_searched():
    forecast, outcomes = normal_forecasts(4000)
    random = np.random.default_rng(1)
    columns = {"site": random.choice(list("abcd"), 4000), "noise": random.normal(size=4000)}
    outcomes = forecast.mean + (outcomes - forecast.mean) * np.where(columns["site"] == "c", 2, 1)
    for given in ({"by": {"site": columns["site"]}}, {"features": columns}):
        segments = cb.evaluate(forecast, outcomes, **given).to_dict()["segments"]
        faulty = {each["name"]: each["faults"] for each in segments if each["faults"]}
        assert faulty == {"site = c": ["too narrow"]}


@pytest.mark.parametrize("form", FORMS)
def test_a_report_with_a_calibrator_has_figures_and_no_word_of_classes(form, tmp_path):
    model = cb.PredictionSets(0.9).fit(*in_form(form, 1500, 1, 0.5))
    more = {"by": {"<i>": np.arange(600) % 2}, "times": np.arange(600)}
    report = cb.evaluate(*in_form(form, 600, 2, 0.5), model=model, **more)
    report.to_html(tmp_path / "report.html")
    page, found = (tmp_path / "report.html").read_text(), report.to_dict()
    assert page.count("<img") == 4 - (form == "point")
    assert "<i>" not in page
    assert found["change"]["crps"]["high"] < 0
    assert len(found["periods"]) == 6
    assert not any(
        word in json.dumps(found, allow_nan=False) for word in ("class", "probab", "NLL")
    )


def test_conditions_fail_on_the_metrics_of_forecasts():
    def failure(condition, form="normal"):
        return parse_gate(condition).failure(cb.evaluate(*in_form(form, 500, 0, 0.6))._effect)

    assert all(map(failure, ["miscalibrated", "coverage_95<90%", "crps>0.5", "interval_score>5"]))
    assert not any(map(failure, ["coverage_50>0.5", "mae>2", "hard to judge"]))
    for given, cause in {
        ("ece>0.1",): "needs classes",
        ("miscalibrated", "point"): "no spread",
    }.items():
        with pytest.raises(InputError, match=cause):
            failure(*given)
