"""Compare the test NLL of `MultiLabel` with per-label Platt scaling and uncalibrated scores.

python benchmarks/multilabel.py DATA
"""

import sys
import warnings
from pathlib import Path

import numpy as np
from printing import heading, row
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

import calibayes as cb

warnings.simplefilter("ignore")
DATA, SPLITS = Path(sys.argv[1]), 20


def load(name):
    """Return a data set's probabilities and labels, with each CIFAR-100 class as one label."""
    if (file := DATA / "multilabel" / f"{name}.npz").exists():
        return np.load(file)["probs"].astype(float), np.load(file)["labels"].astype(int)
    rows = np.load(DATA / "logits" / name / "test.npz")
    return softmax(rows["logits"].astype(float), axis=1), np.eye(100, dtype=int)[rows["labels"]]


def platt(probs, labels, new):
    """Apply Platt scaling with smoothed targets, which also fits a label without any events."""
    log_odds, new = (np.log(p.clip(1e-12) / (1 - p).clip(1e-12))[:, None] for p in (probs, new))
    events = labels.sum()
    targets = np.where(labels, (events + 1) / (events + 2), 1 / (len(labels) - events + 2))
    twice, both = np.tile(log_odds, (2, 1)), np.repeat([1, 0], len(labels))
    fitted = LogisticRegression(C=1e6).fit(twice, both, np.append(targets, 1 - targets))
    return fitted.predict_proba(new)[:, 1]


def nlls(probs, labels, size, seed):
    fit, test = np.split(np.random.default_rng(seed).permutation(len(labels)), [size])
    ours = cb.MultiLabel(scores="probabilities").fit(probs[fit], labels[fit])
    each = np.transpose(list(map(platt, probs[fit].T, labels[fit].T, probs[test].T)))
    found = ours.predict_proba(probs[test]), each, probs[test]
    return [-np.log(np.where(labels[test], p, 1 - p).clip(1e-15)).mean() for p in found]


heading(
    "Data set",
    "Labels",
    "Calibration rows",
    "Relative to Platt scaling",
    "Relative to uncalibrated",
)
for name in ("nih_chexnet", "ecg_code", "cifar100_resnet20", "cifar100_densenet121"):
    probs, labels = load(name)
    for size in (250, 2000 if len(labels) > 3000 else 500):
        ours, *others = np.mean([nlls(probs, labels, size, seed) for seed in range(SPLITS)], axis=0)
        row(name, labels.shape[1], f"{size:,}", *(f"{ours / each:.3f}" for each in others))
