"""Measure the robust loss's gain with wrong calibration labels, and its cost with clean ones.

python benchmarks/wrong_labels.py FOLDER

A wrong label is a random other class. The test labels are not changed.
"""

from dataclasses import replace

import numpy as np
from common import SEEDS, SETS, geometric_mean, load, measures, ours
from printing import heading, row

import calibayes as cb


def flipped(rows, share, seed):
    rng, classes = np.random.default_rng(seed), len(rows.classes)
    shift = rng.integers(1, classes, len(rows)) * (rng.random(len(rows)) < share)
    return replace(rows, labels=(rows.labels + shift) % classes)


def result(rows, test, share, robustness):
    predictions = [
        ours(cb.AnchoredBNN, noisy, test.scores, robustness=robustness, random_state=seed)
        for seed in SEEDS
        for noisy in [flipped(rows, share, seed)]
    ]
    return measures(predictions, test.labels)


sets = [load(name) for name in SETS[:-1]]
heading("Labels changed", "`robustness`", "Accuracy %", "ECE %", "NLL")
for share in (0, 0.2):
    for robustness in (0, 0.25, 0.5, 1):
        accuracy, ece, nll = geometric_mean([result(*each, share, robustness) for each in sets])
        row(f"{share:.0%}", robustness, f"{accuracy:.2f}", f"{ece:.2f}", f"{nll:.4f}")
