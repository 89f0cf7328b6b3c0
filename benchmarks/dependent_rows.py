"""Measure the monitor on rows that are not independent.

python benchmarks/dependent_rows.py DATA [alarms | power | short ...]

DATA must contain streams/. `alarms` and `power` use the simulated streams of the tests.
"""

import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from printing import heading, row

import calibayes as cb

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from dependent_streams import down_sampled, has_alarm, monitored, people, series, survey

warnings.simplefilter("ignore")

WINDOWS = 12
KINDS = {
    "independent rows": people,
    "5 rows a person, unnamed": partial(people, each=5),
    "20 rows a person, unnamed": partial(people, each=20),
    "20 rows a person, equal scores, unnamed": partial(people, each=20, same_scores=True),
    "20 rows a person, named": partial(people, each=20, named=True),
    "20 rows a person, named, returning": partial(people, each=20, named=True, spread=5000),
    "tenfold duplicates, shuffled": partial(people, each=10, same_scores=True, spread=500),
    "AR(0.9) labels and scores": partial(series, of_labels=0.9, of_scores=0.9),
    "AR(0.99) labels": partial(series, of_labels=0.99),
    "AR(0.99) labels and scores": partial(series, of_labels=0.99, of_scores=0.99),
    "down-sampled negatives": down_sampled,
    "survey weights": survey,
}


def checks_of(stream, reference, window):
    steps = monitored(stream, reference, window, horizon=WINDOWS, alert_only=True)
    return (check for _, check in steps)


def alarms(streams=20):
    """Count the calibrated streams with any alarm. Half have short windows and half long ones."""
    heading("Calibrated scores", "Streams with an alarm")
    for name, kind in KINDS.items():
        count = 0
        for seed, window in enumerate([100, 500] * (streams // 2), start=100):
            stream = kind(2000 + WINDOWS * window, np.random.default_rng(seed))
            count += any(map(has_alarm, checks_of(stream, 2000, window)))
        row(name, f"{count} of {streams}")


def power(streams=20, reference=400, window=40):
    """Count the streams with equally many people in which a rise of the log-odds is found."""
    heading("Rows a person", "Streams found harmful")
    for each, named in (1, False), (5, True), (5, False), (20, True), (20, False):
        count = 0
        for seed in range(streams):
            rows = each * (reference + WINDOWS * window)
            stream = people(rows, np.random.default_rng(seed), each, same_scores=True, named=named)
            stream.log_odds[:] += np.random.default_rng(seed).normal(0, 1e-3, rows)  # No copies.
            stream.log_odds[each * (reference + 2 * window) :] += 1.3
            checks = checks_of(stream, each * reference, each * window)
            count += any(check.status == "harmful" for check in checks)
        row(f"{each}, {'named' if named else 'unnamed'}", f"{count} of {streams}")


def short(streams=20, windows=25):
    """Replay parts of real streams with random starting points, window sizes and label delays."""
    heading("Stream", "Parts", "Mean relative NLL", "Highest relative NLL")
    for name in ("electricity", "weather"):
        with np.load(Path(sys.argv[1], f"streams/{name}.npz")) as file:
            probs, labels = file["probs"], file["labels"]
        random, ratios = np.random.default_rng(1), []
        for _ in range(streams):
            window, delay = random.choice([30, 48, 100, 200, 500]), random.choice([1, 2, 3, 5])
            length = 1000 + windows * window
            rows = random.integers(len(labels) - length) + np.arange(length)
            ratios.append(relative_nll(probs[rows], labels[rows], 1000, window, delay))
        row(name, streams, f"{np.mean(ratios):.3f}", f"{max(ratios):.3f}")


def relative_nll(probs, labels, reference, window, delay):
    rows = probs[:reference], labels[:reference]
    first = cb.AnchoredBNN(scores="probabilities").fit(*rows)
    state, served, late = cb.shift.start(first, *rows), [], [None] * delay
    for start in range(reference, len(labels), window):
        rows = probs[start : start + window], labels[start : start + window]
        served.append(state.champion.predict_proba(rows[0]))
        state, check = cb.shift.step(state, rows[0], late.pop(0))
        late.append(cb.shift.Labelled(*rows, check.number))
    both = np.concatenate(served), first.predict_proba(probs[reference:])
    return np.divide(*(cb.metrics.nll(each, labels[reference:]) for each in both))


for part in (alarms, power, short):
    if part.__name__ in (sys.argv[2:] or [part.__name__]):
        part()
