"""Measure whether a complete monitor check becomes slower as the monitor's history grows.

OMP_NUM_THREADS=1 python benchmarks/check_time.py [--drift] [--checks 50 250 500 1000]

Each timed check reads the inbox, runs the tests, and updates the ledger, the timeline and MLflow.
With --drift, the scale of the logits keeps changing, so most checks also store and register a new
champion.
"""

import argparse
import io
import os
import subprocess
import sys
import time
from contextlib import chdir, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from printing import heading, row
from sklearn.linear_model import LogisticRegression

from calibayes.project.monitor.checking import check
from calibayes.project.params import load_params
from calibayes.project.scaffold import create_project

parser = argparse.ArgumentParser()
parser.add_argument("--drift", action="store_true")
parser.add_argument("--checks", type=int, nargs="+", default=[50, 250, 500, 1000])
arguments = parser.parse_args()

CHECKS, ROWS, CLASSES, TIMED = arguments.checks, 1000, 10, 40
PARAMS = """
seed: 0
datasets: {mine: {scores: {validation: validation.parquet, test: test.parquet}}}
train: {}
fit: {temperature: {}}
select_k: {}
evaluate: {}
"""


def write_batch(path, number):
    random = np.random.default_rng(number)
    honest = random.normal(scale=2, size=(ROWS, CLASSES))
    labels = (honest + random.gumbel(size=honest.shape)).argmax(axis=1)
    scale = 2 ** (1 + np.sin(max(number - 1, 0) / 3)) if arguments.drift else 2
    frame = pd.DataFrame(scale * honest).add_prefix("logit_")
    frame.assign(id=number * ROWS + np.arange(ROWS), label=labels).to_parquet(path)
    os.utime(path, (0, 0))  # The monitor skips files that were modified a moment ago.


def timed_pair(params, number):
    """Return the seconds of one check and of a baseline that measures the machine's speed."""
    write_batch(path := params.monitor_paths.inbox / "batch.parquet", number)
    start = time.perf_counter()
    frame = pd.read_parquet(path)
    LogisticRegression().fit(frame.filter(like="logit_"), frame.label)
    between = time.perf_counter()
    with redirect_stdout(io.StringIO()):
        entry = check(params)
    assert entry.check.evidence["labelled_rows"] == ROWS
    return time.perf_counter() - between, between - start


with TemporaryDirectory() as folder, chdir(folder):
    create_project(Path(folder), "default")
    Path("params.yaml").write_text(PARAMS)
    for number, split in enumerate(("validation", "test")):
        write_batch(f"{split}.parquet", number)
    subprocess.run([sys.executable, "-m", "dvc", "repro"], check=True, capture_output=True)
    params = load_params()
    params.monitor_paths.inbox.mkdir(parents=True)
    seconds = np.array([timed_pair(params, number + 2) for number in range(CHECKS[-1])])
    models = list(params.monitor_paths.calibrator(1).parent.iterdir())
    registered = list(Path("mlruns").glob("**/model-*/MLmodel"))
    megabytes = sum(each.stat().st_size for each in models) / 1e6

heading("Checks so far", "Rows", "Seconds per check", "Relative to baseline")
for count in CHECKS:
    ours, peer = seconds[count - TIMED : count].T
    row(count, f"{count * ROWS:,}", f"{np.median(ours):.2f}", f"{np.median(ours / peer):.1f}")
print(f"\n{len(models)} model files take {megabytes:.1f} MB. MLflow has {len(registered)} models.")
