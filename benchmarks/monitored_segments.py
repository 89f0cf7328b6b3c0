"""Measure how often the monitor's test of segments finds a drifting segment, and its false alarms.

OMP_NUM_THREADS=1 python benchmarks/monitored_segments.py FOLDER [STREAMS [TABLE ...]]

FOLDER must contain tables/. The reference and the stream are both sampled from a whole table, and
the segments are the tenths of one of its columns. Only the test of segments runs, because the
monitor's other tests take far longer and do not affect it.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from printing import heading, row

import calibayes as cb
from calibayes.data.rows import Rows
from calibayes.monitor.step.labelled import LabelledRows
from calibayes.monitor.step.segments import Segments
from calibayes.monitor.step.settings import StepSettings

COLUMNS = {
    "acs_employment": "AGEP",
    "adult": "age",
    "crash_deaths": "ageOFocc",
    "credit_default": "AGE",
    "flights": "distance",
    "law_school": "lsat",
}
REFERENCE, WINDOW, PATIENCE, QUIET = 8000, 2000, 10, 10
SETTINGS = StepSettings()


class Table:
    """A table's calibrated scores and its segments, with real or simulated labels."""

    def __init__(self, path, has_real_labels):
        frame = pd.read_parquet(path)
        scores, self.labels = frame.score_boosting.to_numpy(), frame.label.to_numpy(np.int64)
        calibrator = cb.AnchoredBNN(scores="probabilities").fit(scores, self.labels)
        self.probs, self.has_real_labels = calibrator.predict_proba(scores), has_real_labels
        ranks = frame[COLUMNS[path.stem]].astype(float).rank(method="first", na_option="top")
        self.tenths = pd.qcut(ranks, 10, labels=False).to_numpy()
        self.event = int(self.labels.mean() < 0.5)  # The odds of the rarer class are doubled.

    def sample(self, size, random, drifted=None):
        factors = np.where(self.tenths == drifted, 2.0, 1.0)
        if self.has_real_labels:
            weights = np.where(self.labels == self.event, factors, 1)
            weights /= np.bincount(self.tenths, weights)[self.tenths]
            rows = random.choice(len(weights), size, p=weights / weights.sum())
            return self.probs[rows], self.labels[rows], self.tenths[rows]
        rows = random.integers(len(factors), size=size)
        odds = factors[rows] * self.probs[rows, self.event] / self.probs[rows, 1 - self.event]
        labels = np.where(random.random(size) < odds / (1 + odds), self.event, 1 - self.event)
        return self.probs[rows], labels, self.tenths[rows]

    def first_alarm(self, random, quiet, drifting, drifted=None):
        """Return the window and the segment of a stream's first alarm, or None."""
        probs, labels, tenths = self.sample(REFERENCE, random)
        reference = Rows.checked(probs, labels, kind="probabilities")
        test = Segments.of(replace(reference, segments={"tenth": tenths}), probs)
        for window in range(quiet + drifting):
            probs, labels, tenths = self.sample(WINDOW, random, None if window < quiet else drifted)
            rows = LabelledRows(probs, labels, 0 * labels, probs, probs, segments=tenths[:, None])
            test = test.updated(SETTINGS, rows.take(slice(0)), rows)
            if (levels := test.levels(SETTINGS)).max() >= 1:
                return window, levels.max(axis=1).argmax()
        return None


def found_share(table, streams, quiet):
    """Return the share of streams whose first alarm follows the drift and names its segment."""
    alarms = (
        table.first_alarm(np.random.default_rng([2, quiet, x]), quiet, PATIENCE, x % 10)
        for x in range(streams)
    )
    return np.mean([bool(x) and x[0] >= quiet and x[1] == at % 10 for at, x in enumerate(alarms)])


def main(folder, streams=100, *names):
    heading("Table", "Labels", "Found, at once", f"Found, after {QUIET} windows", "False alarms")
    for name in names or COLUMNS:
        for labels in ("real", "drawn"):
            table = Table(Path(folder, "tables", f"{name}.parquet"), labels == "real")
            shares = [found_share(table, int(streams), quiet) for quiet in (0, QUIET)]
            seeds = (np.random.default_rng([3, x]) for x in range(int(streams)))
            shares.append(np.mean([bool(table.first_alarm(x, SETTINGS.horizon, 0)) for x in seeds]))
            row(name, labels, *(f"{each:.0%}" for each in shares))


if __name__ == "__main__":
    main(*sys.argv[1:])
