"""Compare the test NLL of the calibrator that the pipeline selects with that of AnchoredBNN.

python benchmarks/selection.py FOLDER
"""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from common import SETS, geometric_mean, load, ours
from printing import heading, row

import calibayes as cb
from calibayes.execution.runner import Compute
from calibayes.project.params import load_params
from calibayes.project.steps.fit import fit
from calibayes.project.steps.select_k import select_k
from calibayes.storage.splits import write_splits
from calibayes.study.records import Results
from calibayes.study.scoring import Selection, selected_calibrator

PARAMS = load_params(Path(__file__).parents[1] / "params.yaml")
SIZES, RULES = (100, 500, None), ("recommended", "lowest")
sys.argv[1] = str(Path(sys.argv[1]).resolve())


def selected(rows, test):
    """Yield the selected method and its NLL relative to AnchoredBNN, for each selection rule."""
    anchored = ours(cb.AnchoredBNN, rows, test.scores, random_state=0)
    with TemporaryDirectory() as folder:
        os.chdir(folder)
        paths = {"seed": 0, "logits": Path("logits"), "compute": Compute(workers=1)}
        write_splits(Path("logits"), {"validation": rows})
        fit(PARAMS.fit, into=Path("fitted"), **paths)
        for rule in RULES:
            settings = Selection(winner=rule)
            select_k(settings, fitted=Path("fitted"), into=Path("calibrators"), **paths)
            probs = selected_calibrator(Path()).predict(test.logits)
            ratio = cb.metrics.nll(probs, test.labels) / cb.metrics.nll(anchored, test.labels)
            yield Results.load(Path("calibrators")).selected.method, ratio


heading("Data set", *(f"{size or 'All'} rows: {rule}" for size in SIZES for rule in RULES))
table = []
for name in SETS[:-1]:
    rows, test = load(name)
    order = np.random.default_rng(0).permutation(len(rows))
    found = [each for size in SIZES for each in selected(rows.take(order[:size]), test)]
    table.append([ratio for _, ratio in found])
    row(name, *(f"{ratio:.3f} {method}" for method, ratio in found))
row("Geometric mean", *(f"{each:.3f}" for each in geometric_mean(table)))
row("Worst", *(f"{each:.3f}" for each in np.max(table, axis=0)))
