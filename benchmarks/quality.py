"""Compare all calibrators with other libraries on 13 public data sets, with default settings.

python benchmarks/quality.py FOLDER

FOLDER contains one folder per data set, with val.npz for fitting and test.npz for evaluation.
"""

import numpy as np
from common import PEERS, SEEDS, SETS, geometric_mean, load, measures, ours, peer
from printing import heading, row

import calibayes as cb

CLASSICAL = (
    cb.TemperatureScaling,
    cb.VectorScaling,
    cb.MatrixScaling,
    cb.PlattScaling,
    cb.HistogramBinning,
    cb.IsotonicCalibration,
    cb.BBQ,
)
SMS = "probmetrics SMS"


def results_of(name):
    rows, test = load(name)
    seeded = [ours(cb.AnchoredBNN, rows, test.scores, random_state=seed) for seed in SEEDS]
    predictions = {
        "Uncalibrated": [test.probabilities],
        "`AnchoredBNN`": seeded,
        **{f"`AnchoredBNN`, seed {seed}": [seeded[seed]] for seed in SEEDS},
        **{f"`{each.__name__}`": [ours(each, rows, test.scores)] for each in CLASSICAL},
        **{each: [peer(each, rows, test.logits)] for each in PEERS},
    }
    return {method: measures(each, test.labels) for method, each in predictions.items()}


shown = ("Uncalibrated", "probmetrics ts-mix", SMS, "`AnchoredBNN`")
heading("Accuracy % / ECE % / NLL", *shown, "NLL relative to SMS")
results = []
for name in SETS:
    results.append(found := results_of(name))
    cells = ("{:.2f} / {:.2f} / {:.4f}".format(*found[method]) for method in shown)
    row(name, *cells, f"{found[shown[-1]][2] / found[SMS][2]:.3f}")

table = {method: np.array([found[method] for found in results]) for method in results[0]}
heading(
    "Method",
    "NLL",
    "ECE",
    "Worst NLL ratio",
    "Worst change of accuracy",
    "NLL, 13 data sets",
    "ECE, 13 data sets",
)
for method, values in table.items():
    ratios = (values / table[SMS])[:, [2, 1]]
    worst = f"{ratios[:, 0].max():.3f}", f"{(values - table['Uncalibrated'])[:, 0].min():+.2f}"
    means = [[f"{mean:.3f}" for mean in geometric_mean(each)] for each in (ratios[:-1], ratios)]
    row(method, *means[0], *worst, *means[1])
