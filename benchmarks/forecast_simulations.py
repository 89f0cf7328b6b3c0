"""Simulate how often a verdict on forecasts is wrong, and how often intervals cover.

python benchmarks/forecast_simulations.py [verdicts] [coverage]
"""

import sys

import numpy as np
from printing import heading, row
from scipy import stats

import calibayes as cb

LEVELS = np.array([0.01, 0.025, *np.arange(1, 20) / 20, 0.975, 0.99])


def normal(random, rows, noise=None, factor=1.0, bias=0.0, power=1):
    """Return normal forecasts of varying spread, and outcomes with the standardised `noise`."""
    mean, std = random.normal(0, 3, rows), random.lognormal(0, 0.5, rows)
    noise = random.normal(size=rows) if noise is None else noise
    return cb.Forecast(mean=mean + bias * std, std=factor * std**power), mean + std * noise


def quantiles(random, rows, family, levels=LEVELS):
    """Return the true quantiles of a family of distributions with one size for each row."""
    sizes = random.lognormal(1, 0.8, (rows, 1))
    outcomes = family(sizes).rvs(random_state=random)[:, 0]
    return cb.Forecast(quantiles=family(sizes).ppf(levels), levels=levels), outcomes


def members(random, rows, count, floor=-np.inf):
    draws = random.normal(0, 1, (rows, 1)) + random.normal(size=(rows, count + 1))
    return cb.Forecast(members=draws[:, 1:].clip(floor)), draws[:, 0].clip(floor)


def grouped(random, rows):
    groups = np.arange(rows) // 10
    noise = np.sqrt(0.5) * (random.normal(size=rows)[groups] + random.normal(size=rows))
    return *normal(random, rows, noise), {"groups": groups}


def serial(random, rows):
    kernel = 0.8 ** np.arange(60)
    noise = np.convolve(random.normal(size=rows + 59), kernel / np.linalg.norm(kernel), "valid")
    return normal(random, rows, noise)


def repeated(random, rows):
    forecast, outcomes = normal(random, rows // 5)
    copies = random.permutation(rows) % len(outcomes)
    return forecast[copies], outcomes[copies]


def unrelated(random, rows):
    forecast, outcomes = normal(random, rows)
    return cb.Forecast(mean=forecast.mean, std=random.permutation(forecast.std)), outcomes


def gamma(sizes):
    return stats.gamma(2, scale=sizes)


CALIBRATED = {
    "Normal": normal,
    "23 skewed quantiles": lambda r, n: quantiles(r, n, gamma),
    "3 skewed quantiles": lambda r, n: quantiles(r, n, gamma, [0.05, 0.5, 0.95]),
    "Quantiles of counts": lambda r, n: quantiles(r, n, stats.poisson),
    "5 members": lambda r, n: members(r, n, 5),
    "11 members, half of them 0": lambda r, n: members(r, n, 11, 0),
    "Groups of 10": grouped,
    "Serial dependence, not stated": serial,
    "Five copies of each row": repeated,
    "Weights": lambda r, n: (*normal(r, n), {"sample_weight": r.lognormal(0, 1, n)}),
    "10 segments": lambda r, n: (*normal(r, n), {"by": {"part": r.integers(10, size=n)}}),
}
FAULTY = {  # Each design has the name that the verdict should give its fault.
    "Spread 20% too small": (lambda r, n: normal(r, n, factor=0.8), "too narrow"),
    "Spread 25% too large": (lambda r, n: normal(r, n, factor=1.25), "too wide"),
    "Bias of 0.25 spreads": (lambda r, n: normal(r, n, bias=0.25), "biased high"),
    "Student's t(3) errors": (lambda r, n: normal(r, n, r.standard_t(3, n)), "tails too thin"),
    "Exponential errors": (
        lambda r, n: normal(r, n, r.exponential(size=n) - 1),
        "upper tail too short",
    ),
    "Shuffled spreads": (unrelated, "spread does not track the error"),
    "Variances as spreads": (lambda r, n: normal(r, n, power=2), "spread does not track the error"),
}


def reports(design, rows, draws):
    for seed in range(draws):
        forecast, outcomes, *more = design(np.random.default_rng([seed, rows]), rows)
        yield cb.evaluate(forecast, outcomes, **(more[0] if more else {})).to_dict()


def verdicts():
    sizes = 100, 500, 2000
    heading('Calibrated forecasts: "miscalibrated" %', *(f"{n:,} rows" for n in sizes))
    for name, design in CALIBRATED.items():
        rates = [
            np.mean([any(x["faults"] for x in [y, *y.get("segments", [])]) for y in each])
            for each in (reports(design, rows, 300) for rows in sizes)
        ]
        row(name, *(f"{100 * each:.1f}" for each in rates))
    heading("Faulty forecasts: caught / named %", *(f"{n:,} rows" for n in sizes))
    for name, (design, fault) in FAULTY.items():
        found = [[x["faults"] for x in reports(design, rows, 100)] for rows in sizes]
        row(name, *(f"{sum(map(bool, x))} / {sum(fault in y for y in x)}" for x in found))


def coverage():
    designs = {name: CALIBRATED[name] for name in list(CALIBRATED)[:5]}
    designs |= {name: design for name, (design, _) in FAULTY.items() if "25" not in name}
    heading("Coverage % of 95% intervals", "200 rows", "Conformal", "1,000 rows", "Conformal")
    for name, design in designs.items():
        rates = []
        for rows, draws in ((200, 60), (1000, 60)):
            own = []
            for seed in range(draws):
                forecast, y = design(np.random.default_rng([seed, rows]), rows + 4000)
                for method in (cb.ForecastCalibrator(), cb.PredictionSets(0.95)):
                    ends = method.fit(forecast[:rows], y[:rows]).predict_interval(forecast[rows:])
                    own.append(np.mean(y[rows:] == y[rows:].clip(*ends.T)))
            rates += list(np.reshape(own, (-1, 2)).mean(axis=0))
        row(name, *(f"{100 * each:.1f}" for each in rates))


for part in sys.argv[1:] or ["verdicts", "coverage"]:
    {"verdicts": verdicts, "coverage": coverage}[part]()
