"""Measure how often scores are refused as a model's own training rows.

python benchmarks/training_rows.py DATA_FOLDER
"""

import sys
import warnings
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from printing import heading, row
from sklearn import datasets, ensemble
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import scale
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from calibayes.data.dependence import with_sampling
from calibayes.data.rows import Rows
from calibayes.data.tasks import CLASSES, MULTI_LABEL
from calibayes.data.training_rows import looks_like_training_rows

warnings.simplefilter("ignore")
SIZES, HELD_OUT = (100, 300, 1000, 3000, 10_000), 4000


class SmoothedNetwork(MLPClassifier):
    """A network that is trained with a label smoothing of 0.1."""

    def _backprop(self, x, y, *others):
        return super()._backprop(x, 0.9 * y + 0.1 / max(2, y.shape[1]), *others)


NETWORK = {"max_iter": 100, "learning_rate_init": 0.01, "random_state": 0}
#: Each model, and the largest number of rows that it is trained on.
MODELS = {
    "random forest": (ensemble.RandomForestClassifier(random_state=0), 10_000),
    "random forest, 50 trees": (ensemble.RandomForestClassifier(50, random_state=0), 3000),
    "random forest, 20 trees": (ensemble.RandomForestClassifier(20, random_state=0), 3000),
    "random forest, leaves of 5": (
        ensemble.RandomForestClassifier(30, min_samples_leaf=5, random_state=0),
        1000,
    ),
    "extra trees": (ensemble.ExtraTreesClassifier(50, random_state=0), 3000),
    "deep tree": (DecisionTreeClassifier(random_state=0), 10_000),
    "boosting": (ensemble.HistGradientBoostingClassifier(max_bins=63, random_state=0), 3000),
    "5 neighbours": (KNeighborsClassifier(), 1000),
    "5 neighbours by distance": (KNeighborsClassifier(weights="distance"), 3000),
    "network": (MLPClassifier(64, **NETWORK), 1000),
    "label-smoothed network": (SmoothedNetwork(64, **NETWORK), 1000),
    "SVM margins": (SVC(C=10), 1000),
    "logistic regression": (LogisticRegression(C=0.1), 1000),
}


def problems(folder):
    """Yield the name, the features and the labels of each classification problem."""
    x, y = datasets.load_digits(return_X_y=True)
    yield "digits", x, y
    yield "digits, odd", x, y % 2
    yield "digits, zero", x, 1 * (y == 0)
    yield "digits, 0 to 4", x[y < 5], y[y < 5]
    yield "digits, three labels", x, np.column_stack([y % 2, y > 4, y % 3 == 0])
    yield "breast cancer", *datasets.load_breast_cancer(return_X_y=True)
    for name in ("adult", "credit_default", "crash_deaths", "flights"):
        table = pd.read_parquet(folder / "tables" / f"{name}.parquet")
        x = table.drop(columns=["label", *table.filter(like="score_")])
        x = x.apply(lambda each: each.cat.codes if each.dtype == "category" else each)
        yield name, x.fillna(0).to_numpy(float), table["label"].to_numpy()
    for name, classes in (("wine", 3), ("kin8nm", 2), ("power", 4), ("energy", 2)):
        data = np.load(folder / "uci" / f"{name}.npz")
        y = data["y"].ravel()
        yield name, data["X"], np.searchsorted(np.quantile(y, np.arange(1, classes) / classes), y)
    yield "synthetic, noisy", *datasets.make_classification(7000, flip_y=0.25, random_state=0)
    yield (
        "synthetic, weak",
        *datasets.make_classification(
            7000, n_informative=10, class_sep=0.5, flip_y=0.1, random_state=0
        ),
    )
    # The best possible accuracies are 99.3%, 99.9% and 99.95%.
    for distance, share in ((0.55, 0.5), (0.7, 0.5), (0.7, 0.15)):
        random = np.random.default_rng(0)
        y = 1 * (random.random(5000) < share)
        x = random.normal(size=(5000, 20)) + distance * (2 * y[:, None] - 1)
        yield f"synthetic, distance {distance}, share {share}", x, y


def rows_of(model, x, y):
    """Return a fitted model's scores with their labels."""
    kind = "logits" if isinstance(model, SVC) else "probabilities"
    scores = model.decision_function(x) if kind == "logits" else model.predict_proba(x)
    return Rows.checked(scores, y, kind=kind, task=MULTI_LABEL if y.ndim > 1 else CLASSES)


def trained(folder):
    """Yield the names of a model and of a problem, and the training rows and held-out rows."""
    for problem, x, y in problems(folder):
        order = np.random.default_rng(0).permutation(len(y))
        x, y = scale(x[order]), y[order]
        for size in (each for each in SIZES if each < 0.8 * len(y)):
            for name, (model, largest) in MODELS.items():
                takes_labels = y.ndim == 1 or name.startswith(("random", "extra", "5", "network"))
                if size <= largest and takes_labels:
                    fitted = clone(model).fit(x[:size], y[:size])
                    parts = slice(size), slice(size, size + HELD_OUT)
                    yield name, problem, *(rows_of(fitted, x[each], y[each]) for each in parts)


def is_refused(rows):
    return looks_like_training_rows(with_sampling(rows))


def subsets(rows, draws):
    """Yield all rows, and random subsets of 50 to 2,000 of them."""
    yield rows
    random = np.random.default_rng(0)
    for size in (each for each in (50, 100, 200, 500, 1000, 2000) if each < len(rows)):
        for _ in range(draws):
            yield rows.take(random.choice(len(rows), size, replace=False))


def rescaled(rows):
    """Yield the rows as they are, and with their logits on other scales."""
    yield rows
    for factor in (0.1, 0.37, 25):
        yield replace(rows, scores=factor * rows.logits, kind="logits")


def published(folder):
    """Yield the name and the rows of each set of held-out scores in the data folder."""
    for path in sorted(folder.glob("*/**/*.npz")):
        data, name = np.load(path), str(path.relative_to(folder))
        if "correct" in data:
            yield name, Rows.checked(data["confidence"], data["correct"], kind="probabilities")
        elif "labels" in data and {"logits", "probs"} & set(data) and path.stem != "train":
            kind, key = ("logits", "logits") if "logits" in data else ("probabilities", "probs")
            task = MULTI_LABEL if data["labels"].ndim > 1 else CLASSES
            yield name, Rows.checked(data[key], data["labels"], kind=kind, task=task)
    for path in sorted(folder.glob("tables/*.parquet")):
        table = pd.read_parquet(path)
        for column in table.filter(like="score_"):
            scores = table[column].to_numpy()
            yield (
                f"{path.stem}, {column}",
                Rows.checked(scores, table["label"], kind="probabilities"),
            )


def accuracy(rows):
    if rows.task.is_exclusive:
        return np.mean(rows.predicted == rows.labels)
    return np.mean((rows.logits > 0) == rows.labels)


def tally(flags):
    return f"{sum(flags)} of {len(flags):,}" if flags else "not run"


def report_models(fits):
    found = defaultdict(lambda: defaultdict(list))
    for name, _, training, held_out in fits:
        found[name][len(training)].append(is_refused(training))
        if is_excellent := accuracy(held_out) >= 0.97:
            samples = (each for rows in rescaled(held_out) for each in subsets(rows, 3))
        else:
            samples = [held_out]
        found[name]["excellent" if is_excellent else "others"] += map(is_refused, samples)
    sizes = (f"{each:,} training rows" for each in SIZES)
    heading("Refused", *sizes, "Held out, below 97%", "Held out, 97% or more")
    for name, flags in found.items():
        row(name, *(tally(flags[each]) for each in (*SIZES, "others", "excellent")))


def report_published(folder):
    flags = {
        name: [is_refused(each) for scaled in rescaled(rows) for each in subsets(scaled, 2)]
        for name, rows in published(folder)
    }
    network = np.load(folder / "logits" / "cifar10_resnet50" / "train.npz")
    training = Rows.checked(network["logits"], network["labels"], kind="logits")
    heading("Published scores", "Refused")
    row(f"{len(flags)} held-out sets", tally([x for each in flags.values() for x in each]))
    for name in (name for name, each in flags.items() if any(each)):
        row(name, tally(flags[name]))
    row("The training rows of cifar10_resnet50", tally([is_refused(training)]))


if __name__ == "__main__":
    report_models(trained(Path(sys.argv[1])))
    report_published(Path(sys.argv[1]))
