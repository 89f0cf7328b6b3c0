"""Repeat the regression table of the deep ensembles paper, with the default settings.

python benchmarks/regression.py FOLDER

FOLDER contains a file <name>.npz for each data set, with the arrays X, y, train_idx and test_idx.
As in the paper, the NLL is that of a Gaussian with the mean and the variance of the ensemble's
mixture distribution. The coverage and the CRPS are those of a second ensemble, which leaves a fifth
of the training rows to a ForecastCalibrator.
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


def calibrated_by_split(data):
    """Yield the coverage of 95% intervals and the CRPS, each before and after calibration."""
    X, y = data["X"], data["y"]
    for train, test in zip(data["train_idx"], data["test_idx"], strict=True):
        held, kept = np.split(np.random.default_rng(0).permutation(train), [len(train) // 5])
        ensemble = cb.DeepEnsembleRegressor().fit(X[kept], y[kept])
        calibrator = cb.ForecastCalibrator().fit(ensemble.predict_forecast(X[held]), y[held])
        found = cb.evaluate(ensemble.predict_forecast(X[test]), y[test], model=calibrator).to_dict()
        sides = found["before"]["metrics"], found["metrics"]
        yield [side[name]["value"] for name in ("coverage_95", "crps") for side in sides]


if __name__ == "__main__":
    more = "95% coverage", "After calibration", "CRPS", "After calibration"
    heading("Data set", "Splits", "Paper's NLL", "NLL", "Paper's RMSE", "RMSE", *more)
    for name, (paper_nll, paper_rmse) in PAPER.items():
        data = np.load(Path(sys.argv[1], f"{name}.npz"))
        nll, rmse = np.transpose(list(by_split(data)))
        means = np.mean(list(calibrated_by_split(data)), axis=0)
        cells = [f"{paper_nll:.2f}", f"{nll.mean():.2f} ± {sem(nll):.2f}", f"{paper_rmse:.2f}"]
        cells += [f"{rmse.mean():.2f}", *(f"{x:.1%}" for x in means[:2])]
        row(name, len(nll), *cells, *(f"{x:#.4g}" for x in means[2:]))
