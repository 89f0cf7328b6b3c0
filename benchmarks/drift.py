"""Measure the monitor on real drifting streams and on rare events, relative to no monitoring.

python benchmarks/drift.py DATA [shared | tuning | held_out | rare | priors ...]

DATA must contain streams/ and binary/. The first rows of a stream are the reference data. Each
later window of rows is predicted and then checked, together with the labels of the previous window.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import public_streams
from printing import heading, row
from public_streams import Stream
from scipy.special import expit, logit

import calibayes as cb

warnings.simplefilter("ignore")  # Short reference data may lack the labels of some class.

DATA = Path(sys.argv[1])


def replay(probs, labels, reference, window, with_labels=True):
    """Yield the initial calibrator, and then each window's served probabilities and check."""
    first = cb.AnchoredBNN(scores="probabilities").fit(probs[:reference], labels[:reference])
    yield first
    state, late = cb.shift.start(first, probs[:reference], labels[:reference]), None
    for start in range(reference, len(labels), window):
        rows = slice(start, start + window)
        served = state.champion.predict_proba(probs[rows])
        state, check = cb.shift.step(state, probs[rows], late)
        late = cb.shift.Labelled(probs[rows], labels[rows], check.number) if with_labels else None
        yield served, check


def against_doing_nothing(title, streams):
    columns = (
        "Classes",
        "Reference rows, window rows",
        "Windows",
        "Relative NLL, late labels",
        "Relative NLL, no labels",
        "Harmful checks",
    )
    heading(title, *columns)
    for name, probs, labels, reference, window in streams:
        ratios, later = [], labels[reference:]
        for with_labels in (False, True):
            first, *steps = replay(probs, labels, reference, window, with_labels)
            served, checks = zip(*steps, strict=True)
            alone = cb.metrics.nll(first.predict_proba(probs[reference:]), later)
            ratios.insert(0, f"{cb.metrics.nll(np.concatenate(served), later) / alone:.3f}")
        harmful = sum(each.status == "harmful" for each in checks)
        row(name, len(first.classes_), f"{reference:,}, {window:,}", len(checks), *ratios, harmful)


def shared():
    sizes = [("weather", 2000, window) for window in (90, 180, 365)]
    sizes += [("electricity", 3000, 336), ("employment", 5000, 1000), ("hospitals", 5000, 1000)]
    files = [(name, np.load(DATA / f"streams/{name}.npz"), size) for name, *size in sizes]
    streams = (Stream(name, each["probs"], each["labels"], *size) for name, each, size in files)
    against_doing_nothing("Published scores", streams)


def tuning():
    against_doing_nothing("Used in tuning", public_streams.for_tuning())


def held_out():
    against_doing_nothing("Not used in tuning", public_streams.held_out())


def rare(reference=5000, window=2000, each=10):
    """Count the detected changes in resampled streams with 1% events, which change at window 3."""
    changes = ("none", "no skill", "events tripled", "scores tripled")
    heading("1% events: harmful within 10 windows", *changes)
    for name in ("adult_xgboost", "adult_mlp", "donors_forest", "mammography_boosting"):
        with np.load(DATA / f"binary/{name}.npz") as file:
            scores, truth = logit(file["probs"].astype(float).clip(1e-9, 1 - 1e-9)), file["labels"]
        caught = dict.fromkeys(changes, 0)
        for seed, change in ((seed, change) for seed in range(each) for change in changes):
            random, onset = np.random.default_rng(seed), reference + 2 * window
            odds = np.where(np.arange(onset + 10 * window) >= onset, 3, 1) ** (change == changes[2])
            labels = (random.random(len(odds)) < odds / (odds + 99)).astype(int)
            drawn = [random.choice(scores[truth == label], len(labels)) for label in (0, 1)]
            log_odds = np.choose(labels, drawn)
            if change == "no skill":
                log_odds[onset:] = random.permutation(log_odds[onset:])
            if change == "scores tripled":  # Triple the odds after calibration.
                log_odds[onset:] += np.log(3) / _slope(log_odds[:reference], labels[:reference])
            steps = replay(expit(log_odds), labels, reference, window)
            next(steps)
            caught[change] += any(check.status == "harmful" for _, check in steps)
        row(name, *(f"{count} of {each}" for count in caught.values()))


def priors(window=1000):
    """Run `adapt_priors` on every window of each stream, with no labels."""
    heading("adapt_priors", "Windows", "Applied", "Highest NLL relative to no correction")
    for name in ("weather", "electricity", "employment", "hospitals"):
        with np.load(DATA / f"streams/{name}.npz") as file:
            probs, labels = file["probs"], file["labels"]
        fitted = cb.AnchoredBNN(scores="probabilities").fit(probs[:3000], labels[:3000])
        applied, ratios = 0, []
        for start in range(3000, len(labels) - window + 1, window):
            rows = probs[start : start + window], labels[start : start + window]
            adapted = fitted.adapt_priors(rows[0])
            applied += adapted.adaptation_.applied
            ratios.append(adapted.score(*rows) / fitted.score(*rows))
        row(name, len(ratios), applied, f"{max(ratios):.3f}")


def _slope(log_odds, labels):
    return cb.evaluate(log_odds, labels, scores="logits").to_dict()["risk"]["slope"]["value"]


for part in (shared, tuning, held_out, rare, priors):
    if part.__name__ in (sys.argv[2:] or [part.__name__]):
        part()
