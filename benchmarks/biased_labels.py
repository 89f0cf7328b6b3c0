"""Measure the monitor under biased labelling, relative to an unmonitored calibrator.

python benchmarks/biased_labels.py DATA [quiet | drift] [--streams N]

DATA must contain tables/ and binary/. The reference data and the windows are sampled with
replacement from a data set's rows, and the served calibrator is evaluated on all of those rows.
Drift is simulated by adding a constant to the log-odds of the scores.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from printing import heading, row
from scipy.special import logit

import calibayes as cb

warnings.simplefilter("ignore")
parser = argparse.ArgumentParser()
parser.add_argument("data", type=Path)
parser.add_argument("parts", nargs="*", default=["quiet", "drift"])
parser.add_argument("--streams", type=int, default=1)
given = parser.parse_args()

REFERENCE, WINDOW, WINDOWS, ONSET, NEVER = 3000, 1000, 24, 4, 1000


def sets():
    for path in sorted(given.data.glob("tables/*.parquet")):
        table = pd.read_parquet(path)
        for model in ("linear", "boosting"):
            yield (
                f"{path.stem}, {model}",
                table[f"score_{model}"].to_numpy(),
                table.label.to_numpy(),
            )
    for path in sorted(given.data.glob("binary/*.npz")):
        with np.load(path) as file:
            yield path.stem, file["probs"], file["labels"]


def events_first(share, later):
    """Return a function that gives each row's label delay, in windows.

    The events and a `share` of the other rows are labelled after one window. The remaining rows are
    labelled `later` windows after that.
    """
    return lambda _, labels, random: 1 + later * (random.random(len(labels)) > labels + share)


def top_tenth(scores, labels, random):
    return np.where(scores >= np.quantile(scores, 0.9), 1, NEVER)


def random_fifth(scores, labels, random):
    return np.where(random.random(len(labels)) < 0.2, 1, NEVER)


def replay(probs, labels, delays_of, shift, seed):
    """Return the summed NLL without and with the monitor, and whether any check was harmful."""
    random = np.random.default_rng(seed)
    kept = random.permutation(len(labels))[:12_000]
    scores, labels = logit(probs[kept].astype(float).clip(1e-6, 1 - 1e-6)), labels[kept].astype(int)
    reference = random.choice(len(labels), REFERENCE)
    first = cb.AnchoredBNN().fit(scores[reference], labels[reference])
    state = cb.shift.start(first, scores[reference], labels[reference])
    losses, is_harmful, history = np.zeros(2), False, np.empty((0, 4))
    for number in range(1, WINDOWS + 1):
        now = scores + shift * (number > ONSET)
        losses -= [each.score(now, labels) for each in (first, state.champion)]
        new = random.choice(len(labels), WINDOW)
        due = number + delays_of(now[new], labels[new], random)
        history = np.vstack([history, np.c_[now[new], labels[new], np.full(WINDOW, number), due]])
        late = history[history[:, 3] == number]
        labelled = cb.shift.Labelled(late[:, 0], *late[:, 1:3].T.astype(int))
        state, check = cb.shift.step(state, now[new], labelled)
        is_harmful |= check.status == "harmful"
    return *losses, is_harmful


def table(title, cases):
    """Print the served NLL relative to no monitoring, and the number of harmful streams."""
    heading(title, *cases)
    for name, probs, labels in sets():
        cells = []
        for place, case in enumerate(cases.values()):
            found = [replay(probs, labels, *case, [place, seed]) for seed in range(given.streams)]
            nothing, served, harmful = np.sum(found, axis=0)
            cells.append(f"{served / nothing:.3f}, {harmful:.0f}")
        row(name, *cells)


if "quiet" in given.parts:
    cases = {
        f"{share:.0%}, {when}": (events_first(share, later), 0)
        for when, later in (("later", 4), ("never", NEVER))
        for share in (0.05, 0.1, 0.4)
    }
    table("No drift", cases | {"Highest 10% of scores": (top_tenth, 0)})
if "drift" in given.parts:
    ways = {"Random 20%": random_fifth, "Events first": events_first(0.1, 4)}
    table("Drift", {f"{k}, {by:+}": (way, by) for k, way in ways.items() for by in (1.5, -1.5)})
