"""Simulated streams of real logits, with 52 windows of 1,000 rows each.

Half of each window's rows are labelled two windows later. The reference data and the windows are
sampled with replacement from a random 60% of a data set's rows. The served calibrator is evaluated
on the other 40%, which the monitor never sees.
"""

import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

import calibayes as cb
from calibayes.io.reader import ScoreFile

WINDOWS, ROWS, LABELLED, DELAY, REFERENCE = 52, 1000, 500, 2, 5000


class Window(NamedTuple):
    logits: np.ndarray
    labels: np.ndarray
    weights: np.ndarray

    def draw(self, count, random):
        rows = random.choice(len(self.labels), count, p=self.weights / self.weights.sum())
        return self.logits[rows], self.labels[rows]

    def nll(self, calibrator):
        probs = calibrator.predict_proba(self.logits)
        return cb.metrics.nll(probs, self.labels, sample_weight=self.weights)


def split(name, random):
    """Split a data set into the rows that the stream samples and the rows for evaluation."""
    files = [ScoreFile(Path(sys.argv[1], name, f"{each}.npz")).read() for each in ("val", "test")]
    logits = np.concatenate([each.logits for each in files])
    labels = np.concatenate([each.labels for each in files])
    parts = np.split(random.permutation(len(labels)), [len(labels) * 3 // 5])
    return [Window(logits[rows], labels[rows], np.ones(len(rows))) for rows in parts]


def no_shift(classes, random):
    return lambda rows: rows


def label_shift(classes, random):
    mix = random.dirichlet(np.ones(classes))
    return lambda rows: rows._replace(weights=(mix / np.bincount(rows.labels))[rows.labels])


def doubled(classes, random):
    return lambda rows: rows._replace(logits=2 * rows.logits)


def biased(classes, random):
    bias = random.normal(size=classes)
    return lambda rows: rows._replace(logits=rows.logits + bias)


def noisy_labels(classes, random):
    def change(rows):
        """Simulate 20% random labels with four weighted, randomly labelled copies of each row."""
        others = random.integers(classes, size=4 * len(rows.labels))
        weights = np.repeat([0.8, 0.05, 0.05, 0.05, 0.05], len(rows.labels))
        return Window(np.tile(rows.logits, (5, 1)), np.append(rows.labels, others), weights)

    return change


class Stream:
    """A simulated stream whose distribution changes at the window `onset`, counting from 1."""

    def __init__(self, name, seed, shift, onset):
        random = self.random = np.random.default_rng(seed)
        self.before, self.onset = split(name, random), onset
        self.after = list(map(shift(self.before[0].logits.shape[1], random), self.before))
        self.reference = self.before[0].draw(REFERENCE, random)
        self.calibrator = cb.AnchoredBNN().fit(*self.reference)
        self.windows = {t: self.rows(t)[0].draw(ROWS, random) for t in range(1, WINDOWS + 1)}

    def rows(self, window):
        return self.after if window >= self.onset else self.before

    def labelled_at(self, window):
        return [each[:LABELLED] for each in self.windows[window - DELAY]]

    def monitored(self, with_labels=True):
        """Yield each window's check, and the champion that was served for that window."""
        state = cb.shift.start(self.calibrator, *self.reference, false_alarms=0.05)
        champion = state.champion
        for window, (logits, _) in self.windows.items():
            labelled = None
            if with_labels and window > DELAY:
                labelled = cb.shift.Labelled(*self.labelled_at(window), arrived=window - DELAY)
            state, check = cb.shift.step(state, logits, labelled)
            yield check, champion
            if check.challenger == "promoted" or check.action != "nothing":
                champion = state.champion

    def nlls(self, served):
        """Return each window's NLL under the calibrator that was served for that window."""
        known = {}
        for window, calibrator in enumerate(served, start=1):
            if (key := (id(calibrator), window >= self.onset)) not in known:
                known[key] = self.rows(window)[1].nll(calibrator)
        return np.array([known[id(c), t >= self.onset] for t, c in enumerate(served, start=1)])
