"""Compare `CalibratedClassifier` with `CalibratedClassifierCV` on scikit-learn's data sets.

python benchmarks/classifier.py
"""

import warnings

import numpy as np
from printing import heading, row
from sklearn import datasets
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.model_selection import RepeatedStratifiedKFold
from sklearn.naive_bayes import GaussianNB

import calibayes as cb

warnings.simplefilter("ignore")
MODELS = {
    "forest": RandomForestClassifier(50, random_state=0),
    "boosting": HistGradientBoostingClassifier(max_iter=50, random_state=0),
    "naive Bayes": GaussianNB(),
}
PEERS = ("sigmoid", "isotonic", "temperature")


def nlls(model, x, y):
    """Return each method's cross-validated NLL, with probabilities of 0 counted as 1e-15."""
    found = []
    for train, test in RepeatedStratifiedKFold(n_splits=3, n_repeats=2, random_state=0).split(x, y):
        peers = (CalibratedClassifierCV(model, method=method) for method in PEERS)
        fits = (
            each.fit(x[train], y[train]) for each in (model, *peers, cb.CalibratedClassifier(model))
        )
        picked = [each.predict_proba(x[test])[np.arange(len(test)), y[test]] for each in fits]
        found.append(-np.log(np.maximum(picked, 1e-15)).mean(axis=1))
    return np.mean(found, axis=0)


heading(
    "Test NLL", "Uncalibrated", *PEERS, "calibayes", "calibayes relative to the best of the three"
)
table = []
for name in ("iris", "wine", "breast_cancer", "digits"):
    for kind, model in MODELS.items():
        table.append(found := nlls(model, *getattr(datasets, f"load_{name}")(return_X_y=True)))
        row(
            f"{name}, {kind}",
            *(f"{each:.3f}" for each in found),
            f"{found[-1] / found[1:-1].min():.2f}",
        )
table = np.log(table)
best = np.exp(np.mean(table[:, -1] - table[:, 1:-1].min(axis=1)))
row("Geometric mean", *(f"{each:.3f}" for each in np.exp(table.mean(axis=0))), f"{best:.2f}")
