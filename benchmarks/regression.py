"""Repeat the regression table of the deep ensembles paper, with the default settings.

python benchmarks/regression.py FOLDER

FOLDER contains a file <name>.npz for each data set, with the arrays X, y, train_idx and test_idx.
As in the paper, the NLL is that of a Gaussian with the mean and the variance of the ensemble's
mixture distribution.
"""

import sys
from pathlib import Path

import numpy as np
from printing import heading, row
from scipy.stats import norm, sem

import calibayes as cb

PAPER = {  # The NLL and the RMSE that the paper reports.
    "concrete": (3.06, 6.03),
    "energy": (1.38, 2.09),
    "kin8nm": (-1.20, 0.09),
    "naval": (-5.63, 0.00),
    "power": (2.79, 4.11),
    "protein": (2.83, 4.71),
    "wine": (0.94, 0.64),
    "yacht": (1.18, 1.58),
}


def by_split(data):
    X, y = data["X"], data["y"]
    for train, test in zip(data["train_idx"], data["test_idx"], strict=True):
        ensemble = cb.DeepEnsembleRegressor().fit(X[train], y[train])
        mean, std = ensemble.predict(X[test], return_std=True)
        yield -norm.logpdf(y[test], mean, std).mean(), np.sqrt(np.mean((y[test] - mean) ** 2))


heading("Data set", "Splits", "Paper's NLL", "NLL", "Paper's RMSE", "RMSE")
for name, (paper_nll, paper_rmse) in PAPER.items():
    data = np.load(Path(sys.argv[1], f"{name}.npz"))
    nll, rmse = np.transpose(list(by_split(data)))
    ours = f"{nll.mean():.2f} ± {sem(nll):.2f}"
    row(name, len(nll), f"{paper_nll:.2f}", ours, f"{paper_rmse:.2f}", f"{rmse.mean():.2f}")
