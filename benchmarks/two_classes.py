"""Compare AnchoredBNN's two-class test NLL with a baseline and with the uncalibrated scores.

python benchmarks/two_classes.py FOLDER [FIRST_SEED]

FOLDER must contain binary/, streams/, choice/ and logits/. The baseline is the better of
probmetrics' affine and quadratic scaling, for each data set and size. The priors of AnchoredBNN
were chosen on splits with seeds below 200.
"""

import sys
from pathlib import Path

import numpy as np
from common import geometric_mean
from printing import heading, row
from probmetrics.calibrators import get_calibrator
from scipy.special import softmax

import calibayes as cb

FOLDER = Path(sys.argv[1])
FIRST_SEED = int(sys.argv[2]) if sys.argv[2:] else 200
SPLITS = 20
SIZES = (200, 500, 2000)
PEERS = ("affine-scaling", "quadratic-scaling")
MAX_TEST_ROWS = 10_000


def read(*paths):
    """Return the (n, 2) probabilities and the labels of the concatenated files."""
    files = [np.load(path) for path in paths]
    key = "probs" if "probs" in files[0] else "logits"
    scores, labels = (np.concat([file[name] for file in files]) for name in (key, "labels"))
    scores = scores.astype(float)
    if key == "logits":
        return softmax(scores, axis=1), labels
    return (scores if scores.ndim == 2 else np.column_stack([1 - scores, scores])), labels


def nlls(probs, labels, size, seed):
    """Return the test NLL of AnchoredBNN, the uncalibrated scores and each baseline.

    A small data set keeps at least half of its rows for testing.
    """
    rng = np.random.default_rng([seed, size])
    size = min(size, len(labels) // 2) if len(labels) <= max(SIZES) else size
    fit = []
    while len(set(labels[fit])) < 2:  # The baselines cannot be fitted on a single class.
        fit, test = np.split(rng.permutation(len(labels))[: size + MAX_TEST_ROWS], [size])
    methods = [cb.AnchoredBNN(scores="probabilities"), *map(get_calibrator, PEERS)]
    ours, *peers = (m.fit(probs[fit], labels[fit]).predict_proba(probs[test]) for m in methods)
    return [cb.metrics.nll(each, labels[test]) for each in (ours, probs[test], *peers)]


def ratios(data, size):
    seeds = range(FIRST_SEED, FIRST_SEED + SPLITS)
    ours, raw, *peers = np.mean([nlls(*data, size, seed) for seed in seeds], axis=0)
    return ours / min(peers), ours / raw


def show(name, values):
    row(name, *(f"{value:.3f}" for value in values))


paths = [*sorted(FOLDER.glob("binary/*.npz")), *sorted(FOLDER.glob("streams/*.npz"))]
sets = {path.stem: read(path) for path in [*paths, FOLDER / "choice/boolq_gpt4o.npz"]}
sets["pneumonia_resnet50"] = read(*sorted(FOLDER.glob("logits/pneumonia_resnet50/*.npz")))

heading(
    "Data set",
    *(
        f"Relative to {other}, {size:,} rows"
        for other in ("baseline", "uncalibrated")
        for size in SIZES
    ),
)
table = []
for name, data in sets.items():
    table.append(np.transpose([ratios(data, size) for size in SIZES]).ravel())
    show(name, table[-1])
show("Geometric mean", geometric_mean(table))
show("Median", np.median(table, axis=0))
show("Worst", np.max(table, axis=0))
