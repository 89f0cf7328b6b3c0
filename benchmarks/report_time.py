"""Measure the CPU time of `evaluate` and `compare` with many classes or labels.

python benchmarks/report_time.py [COMMAND ...]
"""

import contextlib
import resource
import subprocess
import sys
import time
import warnings
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from printing import heading, row
from scipy.special import expit

import calibayes as cb

CASES = [
    ("evaluate", 2000, 1000, "labels", "csv"),
    ("evaluate", 5000, 1000, "labels", "npz"),
    ("evaluate", 5000, 1000, "classes", "csv"),
    ("evaluate", 2000, 30_000, "classes", "npz"),
    ("compare", 2000, 1000, "classes", "csv"),
    ("compare", 5000, 1000, "classes", "npz"),
    ("compare", 2000, 1000, "labels", "npz"),
]


def synthetic(rows, columns, kind):
    """Return overconfident logits, and labels that follow the calibrated ones."""
    rng = np.random.default_rng(0)
    logits = 2 * rng.standard_normal((rows, columns), np.float32)
    if kind == "labels":
        return 1.3 * (logits - 4), 1 * (rng.random(logits.shape) < expit(logits - 4))
    tops = rng.integers(columns, size=rows)
    logits[np.arange(rows), tops] += rng.normal(np.log(columns) + 3, 2, rows)
    return 1.3 * logits, np.array([(x + rng.gumbel(size=columns)).argmax() for x in logits])


def write(path, logits, labels):
    if path.endswith("npz"):
        return np.savez(path, logits=logits, labels=labels)
    names = ["label"] if labels.ndim == 1 else [f"label_{x}" for x in range(labels.shape[1])]
    parts = pd.DataFrame(logits).add_prefix("logit_"), pd.DataFrame(labels, columns=names)
    return pd.concat(parts, axis=1).to_csv(path, index=False)


def in_python(command, logits, labels):
    function, start = getattr(cb, command), time.process_time()
    function(logits, labels, scores="logits")
    return time.process_time() - start


def as_command(*words):
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    line = [sys.executable, "-c", "from calibayes.cli import main; main()", *words]
    subprocess.run(line, check=True, capture_output=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


warnings.simplefilter("ignore")  # Some classes never occur as a label.
heading("Call", "Rows", "Columns", "Python, CPU-seconds", "Command, CPU-seconds", "File")
with TemporaryDirectory() as folder, contextlib.chdir(folder):
    for command, rows, columns, kind, suffix in CASES:
        if command in (sys.argv[1:] or [command]):
            write(path := f"scores.{suffix}", *(data := synthetic(rows, columns, kind)))
            seconds = (f"{x:.1f}" for x in (in_python(command, *data), as_command(command, path)))
            row(f"`{command}`", f"{rows:,}", f"{columns:,} {kind}", *seconds, suffix)
