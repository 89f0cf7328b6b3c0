"""The monitor's step for forecasts: coverage, harmful calibration, and selective outcomes."""

import re

import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.stats import norm

import calibayes as cb
from calibayes.shift import Labelled, State, start, step


def window(seed, rows=400, errors=1.0, bias=1.0, unit=1.0, lowest=None):
    """Return forecasts that are too high by `bias`, and outcomes with errors of the given size."""
    random = np.random.default_rng([3, seed])
    mean, std = 2 * random.normal(size=rows), random.uniform(0.5, 1.5, rows)
    outcomes = (mean + errors * std * random.normal(size=rows)).clip(lowest)
    return cb.Forecast(mean=unit * (mean + bias), std=unit * std), unit * outcomes


def started(model=None, **arguments):
    reference = window(0, 2000, **arguments)
    return start((model or cb.ForecastCalibrator()).fit(*reference), *reference)


def run(state, count, **arguments):
    checks = []
    for seed in range(1, count + 1):
        forecast, outcomes = window(seed, **arguments)
        state, check = step(state, forecast, Labelled(forecast, outcomes))
        checks.append(check)
    return state, checks


@pytest.fixture(scope="module")
def state():
    return started()


def test_the_figures_equal_those_of_the_served_intervals_and_of_a_normal_crps(state):
    (forecast, outcomes), weights = window(1), np.random.default_rng(0).uniform(1, 3, 400)
    labelled = Labelled(forecast, outcomes, sample_weight=weights)
    found = step(state, forecast, labelled, sample_weight=weights)[1].evidence
    lower, upper = state.champion.predict_interval(forecast).T
    z = (outcomes - forecast.mean) / forecast.std
    raw = forecast.std * (z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - np.pi**-0.5)
    terms = (lower <= outcomes) & (outcomes <= upper), upper - lower, raw
    expected = np.average(terms, axis=1, weights=weights)
    assert [found[x] for x in ("coverage", "width", "raw_crps")] == pytest.approx(expected, 1e-3)
    assert found["crps"] < 0.8 * found["raw_crps"]
    assert not found.keys() & {"loss", "accuracy", "estimated_accuracy", "skill_alarm"}


@pytest.mark.parametrize("coverage", [None, 0.8])
def test_a_fall_of_the_coverage_raises_an_alarm_that_ends_and_changes_nothing(coverage, tmp_path):
    model = coverage and cb.PredictionSets(coverage, calibrator=cb.ForecastCalibrator())
    first, quiet = run(started(model), 3)
    assert {each.status for each in quiet} == {"stable"}
    assert quiet[0].evidence["coverage"] == pytest.approx(coverage or 0.95, abs=0.05)
    last, checks = run(first, 3, errors=1.5)
    assert (checks[-1].status, checks[-1].evidence["coverage_alarm"] > 1) == ("harmful", True)
    assert ("promised 80%" if coverage else "cover too few") in checks[-1].summary
    assert "fit a new calibrator" in (text := " ".join(checks[-1].reasons))
    assert not re.search("class|probabilit|loss", text)
    assert {each.action for each in checks} == {"nothing"}
    np.testing.assert_array_equal(
        *(x.champion.predict_interval(window(9)[0]) for x in (first, last))
    )
    last.save(tmp_path / "state")
    assert step(State.load(tmp_path / "state"))[1].status == "harmful"
    assert run(State.load(tmp_path / "state"), 8)[1][-1].status == "stable"


@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_calibration_that_does_harm_and_new_spreads_are_found_in_any_unit(unit):
    # The forecasts lose their bias and become sharper, so the old intervals still cover.
    check = run(started(unit=unit), 5, bias=0, errors=0.4, unit=unit)[1][-1]
    assert check.evidence["calibration_alarm"] > 1 > check.evidence["coverage_alarm"]
    assert "makes the forecasts worse" in check.summary
    forecast = window(1, unit=unit)[0]
    wider = cb.Forecast(mean=forecast.mean, std=1.5 * forecast.std)
    statuses = [step(started(unit=unit), each)[1].status for each in (forecast, wider)]
    assert statuses == ["stable", "shifted, harm unknown"]


@pytest.mark.parametrize(
    "form",
    [
        lambda x: x.mean,
        lambda x: cb.Forecast(members=x.mean[:, None] + x.std[:, None] * [-1, 0.5, 0, 1]),
        lambda x: cb.Forecast(quantiles=(x.mean[:, None] + [-2, 0, 2]).clip(0), levels=[5, 50, 95]),
    ],
    ids=["point", "members", "quantiles"],
)
def test_every_form_is_watched_with_outcomes_that_are_often_zero(form):
    reference = form(window(0, 1000)[0]), window(0, 1000, lowest=0)[1]
    state, statuses = start(cb.ForecastCalibrator().fit(*reference), *reference), []
    for seed, errors in enumerate([1, 1, 1, 3, 3], 1):
        forecast, outcomes = window(seed, errors=errors, lowest=0)
        state, check = step(state, form(forecast), Labelled(form(forecast), outcomes))
        statuses.append(check.status)
    assert (statuses[:3], statuses[-1]) == (["stable"] * 3, "harmful")


@pytest.mark.parametrize("kind", ["groups", "order"])
def test_misses_that_come_together_raise_no_alarm(state, kind):
    for seed in range(1, 16):
        forecast, random = window(seed)[0], np.random.default_rng(seed)
        groups, errors = 400 * seed + np.arange(400) // 40, random.normal(size=1000)
        runs = lfilter([np.sqrt(1 - 0.97**2)], [1, -0.97], errors)[-400:]
        errors = errors[groups % 400] * random.choice([-1, 1], 400) if kind == "groups" else runs
        given = {"groups": groups} if kind == "groups" else {}
        labelled = Labelled(forecast, forecast.mean - 1 + forecast.std * errors, **given)
        state, check = step(state, forecast, labelled, **given)
        assert check.status != "harmful"
    assert check.evidence["effective_rows"] < 200


@pytest.mark.parametrize("first", ["large errors", "small errors", "low outcomes"])
def test_selective_outcomes_wait_for_the_rest_of_their_batch(state, first):
    late = None
    for seed in range(1, 6):
        forecast, outcomes = window(seed, 1000)
        errors = np.abs(outcomes - forecast.mean + 1) / forecast.std
        key = {"large errors": -errors, "small errors": errors, "low outcomes": outcomes}[first]
        early, rest = map(np.sort, np.split(np.argsort(key), [850 if "small" in first else 200]))
        state, check = step(state, forecast, Labelled(forecast[early], outcomes[early]))
        assert (check.status, check.evidence["waiting_labels"]) == ("stable", len(early))
        late = Labelled(forecast[rest], outcomes[rest], check.number)
        state, check = step(state, None, late)
        assert (check.status, check.evidence["coverage"] > 0.92) == ("stable", True)


@pytest.mark.parametrize("is_random", [True, False])
def test_a_sample_of_the_outcomes_can_raise_an_alarm(state, is_random):
    statuses = []
    for seed, errors in enumerate([1, 1, 1, 1.6, 1.6, 1.6], 1):
        forecast, outcomes = window(seed, 1000, errors)
        by_error = np.argsort(-np.abs(outcomes - forecast.mean + 1))
        rows = np.arange(250) if is_random else np.sort(by_error[:250])
        state, check = step(state, forecast, Labelled(forecast[rows], outcomes[rows]))
        statuses.append(check.status)
    assert (statuses[:3], statuses[-1]) == (["stable"] * 3, "harmful")
    assert ("waiting_labels" in check.evidence) != is_random


def test_a_segment_whose_coverage_falls_is_named():
    reference, region = window(0, 3000), np.resize(list("abcdefghij"), 3000)
    state = start(cb.ForecastCalibrator().fit(*reference), *reference, by={"region": region})
    named = []
    for seed, errors in enumerate([1, 1, 2, 2, 2], 1):
        forecast, outcomes = window(seed, 3000, np.where(region == "c", errors, 1))
        state, check = step(state, forecast, Labelled(forecast, outcomes), by={"region": region})
        named.append(check.segments)
    assert (named[1], named[-1]) == ([], ["region = c"])
    assert "outside the central 95% interval" in " ".join(check.reasons)


@pytest.mark.parametrize("rows", [50, 400])
def test_a_fall_in_every_segment_raises_only_the_overall_alarm(rows):
    reference, region = window(0, 1500), np.resize(list("abc"), 1500)
    model = cb.PredictionSets(0.8, calibrator=cb.ForecastCalibrator()).fit(*reference)
    state, by = start(model, *reference, by={"region": region}), {"region": region[:rows]}

    def after(state, errors, seeds):
        checks = []
        for seed in seeds:
            state, check = step(state, None, Labelled(*window(seed, rows, errors), by=by))
            checks.append(check)
        return state, checks

    state, seeds = after(state, 1, range(1, 1 + 800 // rows))[0], range(50, 50 + 800 // rows)
    checks = after(state, 2.5, seeds)[1]
    assert checks[-1].status == "harmful"
    assert max(each.evidence["segment_alarm"] for each in checks) < 1
    check = after(state, np.where(by["region"] == "b", 2.5, 1), seeds)[1][-1]
    assert check.segments == ["region = b"]
    assert "--coverage 0.8 --within region" in " ".join(check.reasons)


def test_a_shift_is_benign_only_if_the_coverage_is_shown_to_be_within_its_limit(state):
    def last(errors=1.0, spread=1.0):
        now = state
        for seed in range(1, 5):
            forecast, outcomes = window(seed, errors=errors)
            moved = cb.Forecast(mean=forecast.mean + 2, std=spread * forecast.std)
            now, check = step(now, moved, Labelled(moved, outcomes + 2))
        return check

    right, wide, narrow = last(0.9), last(spread=20), last(1.1)
    assert right.status == wide.status == "shifted but benign"
    assert all("still cover over 9" in x.summary and "good" not in x.summary for x in (right, wide))
    assert ("CRPS" in right.summary, "CRPS has risen from 0.5" in wide.summary) == (False, True)
    assert narrow.status == "shifted, harm unknown"


def test_a_reference_with_a_low_coverage_is_reported(state):
    with pytest.warns(UserWarning, match=r"cover only 7\d.\d% of the reference.*below 7\d"):
        start(state.champion, *window(1, 2000, errors=1.6))


def test_held_back_outcomes_with_a_low_coverage_lead_the_summary(state):
    forecast, outcomes = window(1, 1000, errors=1.6)
    check = step(state, forecast, Labelled(forecast[:300], outcomes[:300]))[1]
    assert re.match(r"Possible harm: .* only 7\d.\d% of 300 held-back .* unknown", check.summary)
    assert "may never be used" in " ".join(check.reasons)
