"""A `Forecast` is validated, and its distribution's formulas agree with independent ones."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import calibayes as cb
from calibayes.data.dependence import as_independent, with_sampling
from calibayes.data.quantiles import LEVELS, PROBITS, at_levels, at_probit, crps, probits_of
from calibayes.data.rows import Rows
from calibayes.errors import InputError
from forecasts import normal_forecasts, rainfall


def rows_of(forecast, outcomes):
    return Rows.checked(forecast, outcomes, kind="forecast")


def test_the_crps_of_a_normal_forecast_has_its_closed_form():
    forecast, outcomes = normal_forecasts(500, factor=0.3)
    z = (outcomes - forecast.mean) / forecast.std
    exact = z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - 1 / np.sqrt(np.pi)
    found = crps(rows_of(forecast, outcomes).probabilities, outcomes)
    assert found / forecast.std == pytest.approx(exact, abs=1e-4)


def test_the_crps_with_point_masses_is_twice_the_mean_quantile_loss():
    rows, levels = rows_of(*rainfall(50)), (np.arange(20_000) + 0.5) / 20_000
    errors = rows.labels[:, None] - at_levels(rows.probabilities, levels)
    exact = 2 * np.maximum(levels * errors, (levels - 1) * errors).mean(axis=1)
    assert crps(rows.probabilities, rows.labels) == pytest.approx(exact, abs=5e-4)


def test_the_crps_of_a_point_prediction_is_its_absolute_error():
    rows = rows_of([1.0, -100.0, 3.0], [4.0, -100.0, 2.0])
    assert crps(rows.probabilities, rows.labels).tolist() == [3, 0, 1]


def test_levels_and_quantiles_are_each_others_inverses():
    quantiles = np.tile(stats.gamma(2).ppf(LEVELS), (5, 1))
    wanted = np.array([-4.5, -1.0, 0.0, 0.3, 5.0])
    for found in probits_of(quantiles, at_probit(quantiles, wanted[:, None])):
        assert found == pytest.approx(wanted)


def test_an_outcome_on_a_point_mass_has_a_range_of_levels():
    below, up_to = probits_of(np.tile(PROBITS.clip(0), (2, 1)), np.array([0.0, -1.0]))
    assert (below.tolist(), up_to.tolist()) == ([-np.inf, -np.inf], [0, -np.inf])


def test_columns_are_matched_to_their_levels_and_crossing_quantiles_are_sorted():
    forecast = cb.Forecast(quantiles=[[9, 1, 5], [4, 2, 6]], levels=[95, 5, 50])
    rows = rows_of(forecast, [0, 0])
    assert at_levels(rows.probabilities, [0.05, 0.5, 0.95]).tolist() == [[1, 5, 9], [2, 4, 6]]


def test_series_and_frames_are_taken_and_rows_can_be_selected():
    frame = pd.DataFrame({"a": [1.0, 2, 3], "b": [3.0, 1, 5]}, index=[7, 5, 6])
    assert cb.Forecast(mean=frame.a, std=frame[["b"]])[1:].matrix.tolist() == [[2, 1], [3, 5]]
    assert cb.Forecast(members=frame)[frame.a.to_numpy() > 2].members.tolist() == [[3, 5]]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({}, "none of them"),
        ({"std": [1]}, "it got std"),
        ({"mean": [1], "members": [[1, 2]]}, "mean and members"),
        ({"mean": [1, 2], "std": [1]}, "2 values of mean but 1 of std"),
        ({"mean": [1, 2], "std": [1, -1]}, "spread cannot be negative"),
        ({"mean": [1, np.nan]}, "finite number"),
        ({"mean": np.ma.array([1.0, 2], mask=[0, 1])}, "finite number"),
        ({"mean": ["a"]}, "must be numbers"),
        ({"members": [1, 2]}, r"shape \(rows, columns\)"),
        ({"members": [[1]]}, "two members"),
        ({"quantiles": np.ones((2, 5)), "levels": [0.1, 0.9]}, "a column for each level"),
        ({"quantiles": [[1, 2]], "levels": [0, 1]}, "strictly between"),
        ({"quantiles": [[1, 2]], "levels": [0.5, np.nan]}, "strictly between"),
        ({"quantiles": [[1, 2]], "levels": [0.5, 0.5]}, "all differ"),
        ({"quantiles": [[2, 1]] * 30, "levels": [0.1, 0.9]}, "at 0.1 exceeds the one at 0.9"),
    ],
)
def test_an_impossible_forecast_is_refused_with_the_cause(given, cause):
    with pytest.raises(InputError, match=cause):
        cb.Forecast(**given)


@pytest.mark.parametrize("key", ["outcome", "mean", "std", "error"])
def test_a_sorted_file_is_not_taken_for_a_series(key):
    forecast, outcomes = normal_forecasts(2000, factor=0.5, power=2)
    keys = {"outcome": outcomes, "mean": forecast.mean, "std": forecast.std}
    order = np.argsort(keys.get(key, outcomes - forecast.mean))
    assert with_sampling(rows_of(forecast[order], outcomes[order])).sampling.is_plain


def test_a_shock_that_each_week_shares_lowers_the_weight_of_a_fit():
    def weekly(random, rows):
        return random.normal(size=rows) + np.repeat([0.5, -0.3, 0.4, 0.0, -0.6], rows // 5)

    rows = with_sampling(
        rows_of(*normal_forecasts(1000, noise=weekly)), times=np.arange(1000) // 200
    )
    assert as_independent(rows).weights.sum() < 100
