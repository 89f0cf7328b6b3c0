"""Compare ForecastCalibrator with uncertainty-toolbox and crepes, on published forecasts.

python benchmarks/forecasts.py FOLDER

FOLDER contains a file <name>.npz for each set, with the outcomes `y` and either `mean` and `std` or
`quantiles` and `levels`. The test rows are a fixed half of each set. For the sets in time order,
they lie in the later half.
"""

import sys
from pathlib import Path

import numpy as np
from crepes import ConformalPredictiveSystem, ConformalRegressor
from printing import heading, row
from scipy.stats import gmean, norm
from uncertainty_toolbox import optimize_recalibration_ratio

import calibayes as cb

SETS = "qm9_ensemble", "logp_10k", "perovskite_gpr", "catalysis_ensemble"
LEVELS, SIZES, DRAWS = np.arange(1, 100) / 100, (200, 1000), 10


def crps(quantiles, levels, y):
    """Return twice the mean quantile loss, which is the CRPS as far as the levels can show it."""
    errors = y[:, None] - quantiles
    return 2 * np.maximum(levels * errors, (levels - 1) * errors).mean()


def interval_figures(intervals, y):
    """Return the interval score and the coverage of 95% intervals."""
    misses = np.abs(y - y.clip(*intervals.T))
    return np.mean(np.diff(intervals)[:, 0] + 40 * misses), np.mean(misses == 0)


def measure(data, fitted, test):
    """Return the CRPS of four methods, then the figures of three kinds of intervals."""
    y, levels = data["y"], data.get("levels", LEVELS)
    if "mean" in data:
        mean, std = data["mean"], data["std"]
        forecast = cb.Forecast(mean=mean, std=std)
        raw = mean[:, None] + std[:, None] * norm.ppf(levels)
    else:  # The peers need a mean and a spread, so they get the normal that fits the quantiles.
        forecast = cb.Forecast(quantiles=(raw := data["quantiles"].astype(float)), levels=levels)
        std, mean = np.polyfit(norm.ppf(levels), raw.T, 1)
        std = std.clip(0.01 * np.median(std))
    times = data["date"][fitted] if "date" in data else None
    ours = cb.ForecastCalibrator().fit(forecast[fitted], y[fitted], times=times)
    conformal = cb.PredictionSets(0.95).fit(forecast[fitted], y[fitted], times=times)

    residuals, centre, spread = (y - mean)[fitted], mean[test, None], std[test, None]
    ratio = optimize_recalibration_ratio(mean[fitted], std[fitted], y[fitted])
    system = ConformalPredictiveSystem().fit(residuals, sigmas=std[fitted])
    percents = {f"{side}_percentiles": list(100 * levels) for side in ("lower", "higher")}
    standard = system.predict_percentiles(np.zeros(1), sigmas=np.ones(1), **percents)
    quantiles = [
        ours.predict_quantiles(forecast[test], levels),
        raw[test],
        centre + spread * ratio * norm.ppf(levels),
        centre + spread * standard.reshape(2, -1).mean(axis=0),
    ]
    normalised = ConformalRegressor().fit(residuals, sigmas=std[fitted])
    intervals = [
        ours.predict_interval(forecast[test]),
        conformal.predict(forecast[test]),
        normalised.predict_int(mean[test], sigmas=std[test], confidence=0.95),
    ]
    figures = np.transpose([interval_figures(each, y[test]) for each in intervals])
    return np.append([crps(each, levels, y[test]) for each in quantiles], figures)


def splits(data, size):
    """Yield the fitted and the test rows of each draw."""
    half = len(data["y"]) // 2
    if "date" in data:  # Each draw fits on consecutive rows, and tests on all later ones.
        for end in np.linspace(half, 1.8 * half, DRAWS).astype(int):
            yield np.arange(end - size, end), np.arange(end, len(data["y"]))
    else:
        pool, test = np.split(np.random.default_rng(2024).permutation(len(data["y"])), [half])
        for seed in range(DRAWS):
            yield np.random.default_rng(seed).choice(pool, size, replace=False), test


def cells(name, size):
    """Return a set's ratios and coverages, from the means over the draws."""
    data = dict(np.load(Path(sys.argv[1], f"{name}.npz")))
    draws = np.array([measure(data, *each) for each in splits(data, size)])
    ours, raw, scaled, system, *scores = (means := draws.mean(axis=0))[:7]
    worst, peers = np.max(draws[:, 0] / draws[:, 1]), [ours / scaled, ours / system]
    return [ours / raw, worst, *peers, max(peers), *np.divide(scores[:2], scores[2]), *means[7:]]


def show(name, values):
    row(name, *(f"{x:.3f}" for x in values[:7]), *(f"{100 * x:.1f}" for x in values[7:]))


for size in SIZES:
    ratios = "CRPS / raw", "Worst draw", "/ scaled", "/ crepes", "/ better peer"
    scores = "Interval score / crepes", "Conformal score / crepes"
    heading(f"{size:,} rows", *ratios, *scores, "Coverage %", "Conformal %", "crepes %")
    found = []
    for name in SETS:
        found.append(cells(name, size))
        show(name, found[-1])
    show("**Geometric mean**", gmean(found))
    for name in ("catalysis_dropout", "flu_flusion", "rain_innsbruck"):
        show(name, cells(name, size))
