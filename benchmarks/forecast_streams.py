"""Measure the monitor on forecasts: its false alarms, its delay, and whether to renew intervals.

python benchmarks/forecast_streams.py DATA [quiet | drops | real ...]

DATA must contain regression/. The first rows of a stream fit the model, and are the reference data.
Each later window is served and then checked, with the previous window's outcomes.
"""

import sys
import warnings
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from printing import heading, row
from scipy.signal import lfilter
from scipy.special import ndtri

import calibayes as cb

warnings.simplefilter("ignore")

DATA = Path(sys.argv[1])
REFERENCE, WINDOW, ROWS = 1000, 200, 6200
KINDS = ("independent", "grouped", "weighted", "repeated", "serial", "volatile", "zeros")
SETS = ("qm9_ensemble", "logp_10k", "perovskite_gpr", "catalysis_ensemble", "catalysis_dropout")
SETS += (SERIES := ("flu_flusion", "rain_innsbruck"))


class Stream(NamedTuple):
    forecast: Any
    outcomes: Any
    sampling: dict

    def take(self, rows):
        columns = {name: each[rows] for name, each in self.sampling.items()}
        return Stream(self.forecast[rows], self.outcomes[rows], columns)


def simulated(kind, seed, coverage=0.95):
    """Return a stream whose errors grow after the reference, so that 95% becomes `coverage`."""
    random, n, sampling = np.random.default_rng(seed), ROWS, {}
    mean, errors, std = (
        2 * random.normal(size=n),
        random.normal(size=n),
        random.lognormal(0, 0.4, n),
    )
    if kind == "grouped":
        sampling["groups"] = groups = np.arange(n) // 10
        errors = 0.6 * errors + 0.8 * random.normal(size=n)[groups]
    if kind == "weighted":
        sampling["sample_weight"] = random.lognormal(size=n)
    if kind in ("serial", "volatile"):
        errors = lfilter([np.sqrt(1 - 0.9**2)], [1, -0.9], errors)
    if kind == "volatile":  # Only the sizes of the errors are dependent.
        errors *= random.choice([-1, 1], n)
    errors[REFERENCE:] *= ndtri(0.975) / ndtri(0.5 + coverage / 2)
    outcomes = (mean + std * errors).clip(0 if kind == "zeros" else None)
    stream = Stream(cb.Forecast(mean=mean + 0.2, std=0.7 * std), outcomes, sampling)
    return stream.take(np.arange(n) // 5 if kind == "repeated" else slice(None))


def load(name, seed=None):
    """Return a published set of forecasts, shuffled if a seed is given."""
    with np.load(DATA / f"regression/{name}.npz") as file:
        columns = {x: file[x] for x in ("mean", "std", "quantiles", "levels") if x in file}
        stream = Stream(cb.Forecast(**columns), file["y"], {})
        if seed is None:
            return stream._replace(sampling={"times": file["date"]})
    return stream.take(np.random.default_rng(seed).permutation(len(stream.outcomes)))


def fitted(rows, is_guaranteed, calibrator=None):
    model = calibrator or cb.ForecastCalibrator()
    model = cb.PredictionSets(0.95, calibrator=model) if is_guaranteed else model
    return model.fit(rows.forecast, rows.outcomes, **rows.sampling)


def first_alarm(stream, is_guaranteed, reference=REFERENCE):
    """Return the number of outcomes that the monitor had seen at its first alarm, or infinity."""
    first, late = stream.take(slice(reference)), None
    model = fitted(first, is_guaranteed)
    state = cb.shift.start(model, first.forecast, first.outcomes, **first.sampling)
    for start in range(reference, len(stream.outcomes), WINDOW):
        rows = stream.take(slice(start, start + WINDOW))
        state, check = cb.shift.step(state, rows.forecast, late, **rows.sampling)
        late = cb.shift.Labelled(rows.forecast, rows.outcomes, check.number, **rows.sampling)
        if check.status == "harmful":
            return start - reference
    return np.inf


def quiet():
    heading("Rows", "Alarms, without --coverage", "With --coverage")
    for kind in (*KINDS, "shuffled"):
        streams = [
            load(SETS[x % 7], x).take(slice(ROWS)) if kind == "shuffled" else simulated(kind, x)
            for x in range(20)
        ]
        alarms = [first_alarm(x, at >= 10) < np.inf for at, x in enumerate(streams)]
        row(kind, *(f"{sum(each)} of 10" for each in (alarms[:10], alarms[10:])))


def drops():
    heading("Coverage", "Rows", "--coverage", "Caught", "Outcomes until the alarm, median (range)")
    cases = [*product(KINDS[:1], (False, True)), ("grouped", False), ("serial", False)]
    for coverage, (kind, is_guaranteed) in product((0.85, 0.9), cases):
        streams = (simulated(kind, 100 + seed, coverage) for seed in range(10))
        delays = np.array([first_alarm(x, is_guaranteed) for x in streams])
        delay = f"{np.median(delays):,.0f} ({delays.min():,.0f} to {delays.max():,.0f})"
        caught = f"{np.isfinite(delays).sum()} of 10"
        row(f"{coverage:.0%}", kind, "yes" if is_guaranteed else "no", caught, delay)


def real():
    heading("Stream", "Alarm after", "Coverage %, alone / renewed", "Relative interval score")
    for name, size in product(SERIES, (500, 1000, 2000)):
        compare(f"{name}, fitted on {size:,} rows", load(name), size)
    for name, windows in product(("qm9_ensemble", "logp_10k"), (5, 20)):
        forecast, outcomes, _ = stream = load(name, 50).take(slice(5000))
        drifted = slice(REFERENCE, REFERENCE + windows * WINDOW)
        outcomes[drifted] += 0.6 * (outcomes - forecast.mean)[drifted]
        compare(f"{name}, larger errors in {windows} of 20 windows", stream)


def compare(name, stream, reference=REFERENCE):
    """Renew the threshold from the first alarm on, as the monitor does for prediction sets."""
    model = fitted(stream.take(slice(reference)), True)
    intervals = np.stack([model.predict_interval(stream.forecast)] * 2)
    alarm, size = first_alarm(stream, True, reference), WINDOW
    while (start := reference + alarm - WINDOW) + size + WINDOW < len(stream.outcomes):
        renewed = fitted(stream.take(slice(start, start + size)), True, model.calibrator_)
        later = slice(start + size + WINDOW, None)
        intervals[1, later], size = renewed.predict_interval(stream.forecast[later]), 2 * size
    outcomes, (lower, upper) = stream.outcomes, np.moveaxis(intervals, -1, 0)
    misses = np.abs(outcomes - outcomes.clip(lower, upper))
    alone, renewed = (upper - lower + 2 / 0.05 * misses)[:, reference:].mean(axis=1)
    both = " / ".join(f"{100 * each:.1f}" for each in (misses == 0)[:, reference:].mean(axis=1))
    row(name, "none" if alarm == np.inf else f"{alarm:,}", both, f"{renewed / alone:.3f}")


for part in sys.argv[2:] or ("quiet", "drops", "real"):
    {"quiet": quiet, "drops": drops, "real": real}[part]()
