"""Measure error rates, coverage and power on simulated rows that depend on each other.

python benchmarks/simulated_samples.py [DRAWS]
"""

import sys
import warnings
from functools import partial

import numpy as np
from printing import heading, row
from scipy.signal import lfilter
from scipy.special import expit, ndtr, softmax

import calibayes as cb
from calibayes.data.dependence import with_sampling
from calibayes.data.rows import Rows
from calibayes.metrics.bootstrap import Options, resample
from calibayes.metrics.diagnosis import ERROR_RATE, Diagnosis
from calibayes.metrics.events import Events
from calibayes.metrics.risk import Risk
from calibayes.metrics.rows import Scored

warnings.simplefilter("ignore")
DRAWS = int(sys.argv[1]) if len(sys.argv) > 1 else 400
FIGURES = "accuracy", "nll", "brier", "rate", "ratio", "slope", "auc"
random = np.random.default_rng(0)


def people(count, size, shared, is_named=True):
    """Return normal noise whose correlation within a person is `shared`, and the people."""

    def noise(correlation):
        own, common = random.normal(size=count * size), random.normal(size=count).repeat(size)
        return correlation**0.5 * common + (1 - correlation) ** 0.5 * own

    named = {"groups": np.arange(count).repeat(size)} if is_named else {}
    return partial(noise, shared), partial(noise, 1), named


def series(count, of_scores, of_labels):
    """Return two first-order autoregressive noises, whose order the rows keep."""

    def noise(correlation):
        shocks = (1 - correlation**2) ** 0.5 * random.normal(size=count)
        return lfilter([1], [1, -correlation], shocks, zi=[correlation * random.normal()])[0]

    return partial(noise, of_scores), partial(noise, of_labels), {}


def draw(design, classes=2, shift=0):
    """Return probabilities and labels. The probabilities are calibrated if `shift` is 0."""
    scores, chance, _ = design
    if classes == 2:
        log_odds = 2.5 * scores() - 1
        return expit(log_odds), 1 * (ndtr(chance()) < expit(log_odds + shift))
    probs = softmax(3 * np.column_stack([scores() for _ in range(classes)]), axis=1)
    return probs, (probs.cumsum(axis=1)[:, :-1] < ndtr(chance())[:, None]).sum(axis=1)


def judged(probs, labels, named):
    """Return whether `cb.evaluate` would say "miscalibrated", and the rows that it would test."""
    rows = with_sampling(Rows.checked(probs, labels, kind="probabilities"), **named)
    scored = Scored.of(rows)
    return Diagnosis.of(rows, scored, ERROR_RATE).status == "miscalibrated", scored


def intervals(scored):
    found = resample([scored], Options(resamples=500, max_groups=1000))[0].intervals()
    found |= dict(Risk.of(Events.of(scored), 1)) if scored.is_binary else {}
    return {name: each for name, each in found.items() if name in FIGURES}


def measure(design, classes):
    """Return the rates of false verdicts and of broken promises, the coverage, and the power."""
    future = draw(people(300_000, 1, 1), classes)
    truth, named = intervals(judged(*future, {})[1]), design[2]
    risks, results, covered = future[0][:20_000], [], []
    gate = cb.AutoAccept(0.1, calibrator=cb.TemperatureScaling(scores="probabilities"))
    for _ in range(DRAWS):
        is_false, scored = judged(*(rows := draw(design, classes)), named)
        found = intervals(scored)
        covered.append([not x or x.low <= truth[name].value <= x.high for name, x in found.items()])
        results.append([is_false])
        if classes == 2:
            accepted = gate.fit(*rows, **named, held_out=True).predict(risks)
            errors = np.minimum(risks, 1 - risks)[accepted]
            is_found = judged(*draw(design, shift=0.5), named)[0]
            results[-1] += [errors.sum() > 0.1 * len(errors), accepted.mean(), is_found]
    coverage = np.mean(covered, axis=0)
    false, *others = (f"{each:.1%}" for each in np.mean(results, axis=0))
    worst = f"{coverage.min():.1%} ({list(found)[coverage.argmin()]})"
    return false, f"{coverage.mean():.1%}", worst, *(others or [""] * 3)


DESIGNS = {
    "400 independent rows": people(400, 1, 1, is_named=False),
    "400 people, 20 equal rows each": people(400, 20, 1),
    "400 people, 5 similar rows each": people(400, 5, 0.8),
    "400 people, 20 similar rows each": people(400, 20, 0.8),
    "The same, in order and without ids": people(400, 20, 0.8, is_named=False),
    "50 people, 20 similar rows each": people(50, 20, 0.8),
    "4,000 rows, labels' correlation 0.5": series(4000, 0, 0.5),
    "4,000 rows, labels' correlation 0.9": series(4000, 0, 0.9),
    "4,000 rows, scores' correlation 0.9": series(4000, 0.9, 0),
    "4,000 rows, both 0.9": series(4000, 0.9, 0.9),
    "4,000 rows, both 0.98": series(4000, 0.98, 0.98),
}

if __name__ == "__main__":
    names = "Promise broken", "Accepted", "Odds x 1.65 found"
    heading("Rows", "Miscalibrated", "Mean coverage", "Lowest coverage", *names)
    for name, design in DESIGNS.items():
        row(name, *measure(design, 2))
    for name in ("400 people, 20 similar rows each", "4,000 rows, both 0.9"):
        row(f"{name}, five classes", *measure(DESIGNS[name], 5))
