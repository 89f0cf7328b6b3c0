"""Measure how weights, duplicates, groups and time order are handled on real scores.

python benchmarks/samples.py DATA [TABLE ...]    # the folder that holds logits/, tables/ and others
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from printing import heading, row

import calibayes as cb
from calibayes.data.sampling import Z
from calibayes.io.reader import ScoreFile

warnings.simplefilter("ignore")
DATA, MODELS = Path(sys.argv[1]), ("linear", "forest", "boosting")
random = np.random.default_rng(0)


def figures(*rows, **sampling):
    found = cb.evaluate(*rows, **sampling).to_dict()
    return found["metrics"] | found["risk"]


def loss(fitted_on, judged_on, kind="probabilities", **sampling):
    return -cb.AnchoredBNN(scores=kind).fit(*fitted_on, **sampling).score(*judged_on)


def geometric_mean(values):
    return np.exp(np.log(values).mean(axis=0))


def questions():
    """Compare the intervals' standard errors with the spread between disjoint sets of questions."""
    data = np.load(DATA / "answers/halueval_11models_verbal.npz")
    probs, right, question = data["confidence"], data["correct"], data["question"]
    numbers = np.unique(question, return_inverse=True)[1]
    names, found = ("accuracy", "nll", "brier", "ratio", "slope", "auc"), []
    for _ in range(10):
        parts = (random.permutation(numbers.max() + 1) % 10)[numbers]
        for own in (parts == each for each in range(10)):
            ways = question[own], np.arange(own.sum())
            both = [figures(probs[own], right[own], groups=each) for each in ways]
            found.append([[list(each[name].values()) for name in names] for each in both])
    values, low, high = np.moveaxis(np.reshape(found, (10, 10, 2, len(names), 3)), -1, 0)
    spread = np.sqrt(values[:, :, 0].var(axis=1, ddof=1).mean(axis=0))
    heading("Standard error / spread", *names)
    both = (high - low).mean(axis=(0, 1)) / 2 / Z
    for name, errors in zip(("By question", "Independent rows"), both, strict=True):
        row(name, *(f"{each:.2f}" for each in errors / spread))


def weights():
    """Compare fits on 500 weighted or duplicated rows with the fit on the plain rows."""
    heading("NLL / plain fit's", "Survey weights", "Worst draw", "Ten copies", "1 to 19 copies")
    ratios = []
    for folder in sorted((DATA / "logits").iterdir()):
        if folder.name in ("newsgroups20", "cifar10_longtail_densenet40"):
            continue
        rows, test = (ScoreFile(folder / f"{split}.npz").read() for split in ("val", "test"))
        draws = []
        for _ in range(10):
            few = random.permutation(len(rows))[:500]
            uneven = random.permutation(few.repeat(random.integers(1, 20, len(few))))
            survey = {"sample_weight": random.integers(500, 1501, len(few))}
            plain, *others = (
                loss(
                    (rows.scores[own], rows.labels[own]), (test.scores, test.labels), rows.kind, **x
                )
                for own, x in ((few, {}), (few, survey), (few.repeat(10), {}), (uneven, {}))
            )
            draws.append(np.divide(others, plain))
        survey, copies, uneven = geometric_mean(draws)
        ratios.append([survey, max(each[0] for each in draws), copies, uneven])
        row(folder.name, *(f"{each:.3f}" for each in ratios[-1]))
    row("Geometric mean", *(f"{each:.3f}" for each in geometric_mean(ratios)))


def negatives():
    """Keep a tenth of the negatives, and count the intervals that cover the full value."""
    heading("Table", "Ratio covered", "Slope covered", "Ratio covered without weights")
    for file in sorted(DATA.glob("tables/*.parquet")):
        table, covered = pd.read_parquet(file), []
        for model in MODELS:
            probs, labels = table[f"score_{model}"].to_numpy(), table["label"].to_numpy()
            full = figures(probs, labels)
            for _ in range(10):
                kept = (labels == 1) | (random.random(len(labels)) < 0.1)
                rows = probs[kept], labels[kept]
                found = figures(*rows, sample_weight=np.where(rows[1], 1, 10))
                cases = (found, "ratio"), (found, "slope"), (figures(*rows), "ratio")
                covered.append([x[k]["low"] <= full[k]["value"] <= x[k]["high"] for x, k in cases])
        row(file.stem, *(f"{each} of {len(covered)}" for each in np.sum(covered, axis=0)))


def streams():
    """Fit on 2,000 rows and judge on the next 2,000, with and without regard to their order."""
    names = (
        "NLL / ignoring order",
        "Worst",
        "Broken",
        "ignoring order",
        "Accepted",
        "ignoring order",
    )
    heading("Stream", "Windows", *names)
    for file in sorted(DATA.glob("streams/*.npz")):
        data, ratios, gates = dict(np.load(file)), [], []
        for start in range(0, len(data["labels"]) - 3999, 2000):
            first, second = (
                (data["probs"][at : at + 2000], data["labels"][at : at + 2000])
                for at in (start, start + 2000)
            )
            ways = {}, {"groups": np.arange(2000)}
            ratios.append(np.divide(*(loss(first, second, **each) for each in ways)))
            gates.append([])
            for each in ways:
                gate = cb.AutoAccept(0.1, scores="probabilities").fit(*first, **each)
                wrong = (gate.calibrator_.predict(second[0]) != second[1])[gate.predict(second[0])]
                gates[-1].append([wrong.sum() > 0.1 * len(wrong), len(wrong) / 2000])
        broken, accepted = np.sum(gates, axis=0).T
        losses = f"{geometric_mean(ratios):.3f}", f"{max(ratios):.3f}"
        shares = (f"{each / len(gates):.1%}" for each in accepted)
        row(file.stem, len(gates), *losses, *broken.astype(int), *shares)


def sorted_files():
    """Fit on rows that are sorted by subject, and judge on other rows of the same subjects."""
    heading("NLL / ignoring order", "500 rows", "2,000 rows", "Accepted", "ignoring order")
    for file in sorted(DATA.glob("answers/*.npz")):
        data, ratios = dict(np.load(file)), []
        probs, right = data["confidence"], data["correct"]
        for count in (500, 2000):
            ratios.append([])
            for _ in range(5):
                own = random.permutation(len(right)) < count
                first, second = (probs[own], right[own]), (probs[~own], right[~own])
                ways = {}, {"groups": np.arange(count)}
                ratios[-1].append(np.divide(*(loss(first, second, **each) for each in ways)))
        gates = (cb.AutoAccept(0.3, scores="probabilities").fit(*first, **each) for each in ways)
        shares = (f"{each.predict(second[0]).mean():.1%}" for each in gates)
        row(file.stem, *(f"{geometric_mean(each):.3f}" for each in ratios), *shares)


TABLES = {each.__name__: each for each in (questions, weights, negatives, streams, sorted_files)}
for name in sys.argv[2:] or TABLES:
    random = np.random.default_rng(0)
    TABLES[name]()
