"""Measure the error of the monitor's label-free estimates on real two-class streams.

python benchmarks/estimates.py DATA

The first 2,000 rows of a stream fit the calibrator and serve as the reference data. For each later
window of 1,000 rows, the estimate of a metric is compared with the value that the window's labels
give. One baseline always predicts the metric's value on the reference data, and another predicts
its value on the latest labelled window.
"""

import sys
from pathlib import Path

import numpy as np
from printing import heading, row
from sklearn.metrics import accuracy_score, precision_score, recall_score, roc_auc_score

import calibayes as cb

REFERENCE, WINDOW = 2000, 1000
MEASURES = {"auc": "AUC", "precision": "precision", "recall": "recall", "accuracy": "accuracy"}


def measure(model, scores, labels):
    """Return the true values of the measures, with NaN where one is undefined."""
    probs, predicted = model.predict_proba(scores)[:, 1], model.predict(scores)
    return [
        roc_auc_score(labels, probs) if 0 < labels.mean() < 1 else np.nan,
        precision_score(labels, predicted, zero_division=np.nan),
        recall_score(labels, predicted, zero_division=np.nan),
        accuracy_score(labels, predicted),
    ]


def errors(scores, labels, has_labels):
    """Return the mean absolute error of each estimator (rows) for each metric (columns)."""
    reference = scores[:REFERENCE], labels[:REFERENCE]
    calibrator = cb.AnchoredBNN(scores="probabilities").fit(*reference)
    state, late = cb.shift.start(calibrator, *reference), None
    truths, estimates = [measure(calibrator, *reference)], []
    for start in range(REFERENCE, len(labels) - WINDOW + 1, WINDOW):
        window = scores[start : start + WINDOW], labels[start : start + WINDOW]
        truths.append(measure(state.champion, *window))
        state, check = cb.shift.step(state, window[0], late)
        late = cb.shift.Labelled(*window, check.number) if has_labels else None
        estimates.append([check.evidence.get(f"estimated_{name}", np.nan) for name in MEASURES])
    guesses = [estimates, truths[0], truths[:-1]][: 3 if has_labels else 2]
    found = np.abs([np.subtract(each, truths[1:]) for each in guesses])
    # Use only the windows for which every estimator has a value, so that errors are comparable.
    return np.nanmean(np.where(np.isnan(found).any(axis=0), np.nan, found), axis=1)


if __name__ == "__main__":
    heading(
        "Mean absolute error, in percentage points",
        "Late labels: estimate",
        "Late labels: reference value",
        "Late labels: previous window",
        "No labels: estimate",
        "No labels: reference value",
    )
    for file in sorted((Path(sys.argv[1]) / "streams").glob("*.npz")):
        stream = np.load(file)["probs"], np.load(file)["labels"].astype(int)
        table = np.vstack([errors(*stream, has_labels) for has_labels in (True, False)])
        for name, found in zip(MEASURES.values(), table.T, strict=True):
            row(f"{file.stem}, {name}", *(f"{100 * each:.1f}" for each in found))
