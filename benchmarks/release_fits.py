"""Compare the fit time and the test NLL of AnchoredBNN with those of another checkout.

python benchmarks/release_fits.py FOLDER SRC [ROWS]

SRC is the src/ folder of the other checkout, such as an earlier release. The two checkouts fit in
turn, with one thread each, and a time is the least CPU time of three fits. ROWS limits the number
of fitted rows.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from printing import heading, row

SEEDS = (0, 1, 2)
LEFT_OUT = {"newsgroups20", "cifar10_longtail_densenet40"}  # These are not among the 12 data sets.
SETS = sorted({each.parent.name for each in Path(sys.argv[1]).glob("*/val.npz")} - LEFT_OUT)
WORKER = """
import json, sys, time, warnings, numpy as np, calibayes as cb
warnings.simplefilter("ignore")
for line in sys.stdin:
    folder, seed, limit = json.loads(line)
    fit, test = np.load(f"{folder}/val.npz"), np.load(f"{folder}/test.npz")
    key, kind = ("logits", "logits") if "logits" in fit else ("probs", "probabilities")
    rows = np.random.default_rng(seed).permutation(len(fit["labels"]))[:limit]
    scores, labels = (fit[name][rows if limit else slice(None)] for name in (key, "labels"))
    start = time.process_time()
    calibrator = cb.AnchoredBNN(scores=kind, random_state=seed).fit(scores, labels)
    seconds = time.process_time() - start
    print(json.dumps([seconds, -calibrator.score(test[key], test["labels"])]), flush=True)
"""


def start(source):
    threads = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
    return subprocess.Popen(
        [sys.executable, "-c", WORKER],
        env=os.environ | threads | {"PYTHONPATH": str(Path(source).resolve())},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def fit(worker, name, seed):
    """Return the CPU-seconds and the test NLL of one fit."""
    limit = int(sys.argv[3]) if sys.argv[3:] else None
    print(json.dumps([str(Path(sys.argv[1]) / name), seed, limit]), file=worker.stdin, flush=True)
    return json.loads(worker.stdout.readline())


with start(sys.argv[2]) as old, start(Path(__file__).parents[1] / "src") as new:
    for worker in (old, new):
        fit(worker, SETS[0], 0)  # Keep imports out of the timing.
    heading("Data set", "Seconds before", "Seconds", "Ratio", "NLL before", "NLL", "Ratio")
    ratios = []
    for name in SETS:
        found = np.array([[fit(worker, name, seed) for worker in (old, new)] for seed in SEEDS])
        seconds, nlls = found[:, :, 0].min(axis=0), found[:, :, 1].mean(axis=0)
        ratios.append([seconds[1] / seconds[0], nlls[1] / nlls[0]])
        times = *(f"{each:.3f}" for each in seconds), f"{ratios[-1][0]:.2f}"
        row(name, *times, *(f"{each:.4f}" for each in nlls), f"{ratios[-1][1]:.3f}")
    faster, better = np.exp(np.log(ratios).mean(axis=0))
    row("Geometric mean", "", "", f"{faster:.2f}", "", "", f"{better:.3f}")
