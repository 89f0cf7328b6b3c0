"""Simulated forecasts of a number, whose true distributions are known."""

import numpy as np
from scipy import stats

import calibayes as cb

LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])


def normal_forecasts(rows, seed=0, factor=1.0, bias=0.0, noise=None, power=1):
    """Return normal forecasts and their outcomes. By default, the forecasts are calibrated."""
    random = np.random.default_rng(seed)
    mean, std = random.normal(0, 3, rows), random.lognormal(0, 0.5, rows)
    errors = random.normal(size=rows) if noise is None else noise(random, rows)
    return cb.Forecast(mean=mean + bias * std, std=factor * std**power), mean + std * errors


def in_form(form, rows, seed=0, factor=1.0):
    """Return forecasts in one of the four forms, whose spread is wrong by the factor."""
    forecast, outcomes = normal_forecasts(rows, seed, factor)
    mean, std = forecast.mean[:, None], forecast.std[:, None]
    draws = np.random.default_rng([seed, 1]).normal(size=(rows, 8))
    forms = {
        "point": cb.Forecast(mean=forecast.mean),
        "normal": forecast,
        "quantiles": cb.Forecast(quantiles=mean + std * stats.norm.ppf(LEVELS), levels=LEVELS),
        "members": cb.Forecast(members=mean + std * draws),
    }
    return forms[form], outcomes


def rainfall(rows, seed=0, bias=0.0):
    """Return an ensemble and outcomes that are both exactly 0 about half of the time."""
    random = np.random.default_rng(seed)
    draws = random.normal(size=(rows, 1)) + random.normal(size=(rows, 12))
    return cb.Forecast(members=(draws[:, 1:] + bias).clip(0)), draws[:, 0].clip(0)


def coverage(intervals, outcomes):
    return np.mean(outcomes == outcomes.clip(*intervals.T))


FORMS = "point", "normal", "quantiles", "members"
