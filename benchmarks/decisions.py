"""Compare prediction sets, auto-accept and costs with uncalibrated scores and with MAPIE.

python benchmarks/decisions.py DATA [PART ...]    # sets, draws, costs, streams
"""

import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from printing import heading, row
from sklearn.base import BaseEstimator, ClassifierMixin

import calibayes as cb
from calibayes.calibrators.base import calibrator_of
from calibayes.calibrators.methods import fit_model, identity_model
from calibayes.data.rows import Rows
from calibayes.data.sampling import Sampling
from calibayes.decisions.fitting import (
    _with_thresholds,
    fit_with_policies,
    initial_policies,
    set_thresholds,
)
from calibayes.decisions.settings import DecisionSettings
from calibayes.io.reader import ScoreFile

warnings.simplefilter("ignore")
DATA, DRAWS = Path(sys.argv[1]), 200
LEFT_OUT = "newsgroups20", "cifar10_longtail_densenet40"
SETS = sorted(each.name for each in (DATA / "logits").iterdir() if each.name not in LEFT_OUT)


def load(name):
    return [ScoreFile(DATA / "logits" / name / f"{each}.npz").read() for each in ("val", "test")]


def geometric_mean(values):
    return np.exp(np.log(values).mean(axis=0))


class Scores(ClassifierMixin, BaseEstimator):
    """A classifier that returns its input as its predicted probabilities."""

    def fit(self, probs, labels):
        self.classes_ = np.arange(probs.shape[1])
        return self

    def predict_proba(self, probs):
        return probs

    def predict(self, probs):
        return probs.argmax(axis=1)


def of_mapie(score, rows, test, seed):
    from mapie.classification import SplitConformalClassifier

    if len(rows.classes) == 2 and score != "lac":  # MAPIE offers only LAC for two classes.
        score = "lac"
    model = Scores().fit(rows.probabilities, rows.labels)
    peer = SplitConformalClassifier(model, 0.95, score, random_state=seed)
    return peer.conformalize(rows.probabilities, rows.labels).predict_set(test.probabilities)[1][
        ..., 0
    ]


def sets():
    def ours(rows, test, seed, **settings):
        fitted = cb.PredictionSets(scores=rows.kind, random_state=seed, **settings)
        return fitted.fit(rows.scores, rows.labels).predict(test.scores)

    methods = {
        "calibayes": ours,
        "Uncalibrated": lambda rows, *rest: ours(
            rows, *rest, calibrator=calibrator_of(identity_model(rows))
        ),
        **{f"MAPIE {x.upper()}": lambda *a, x=x: of_mapie(x, *a) for x in ("lac", "aps", "raps")},
        "calibayes, per class": lambda *a: ours(*a, per_class=True),
    }
    heading("Mean set size / coverage %", *methods)
    table, losses = [], []
    for name in SETS:
        rows, test, found = *load(name), []
        for method in methods.values():
            start, each = time.perf_counter(), [method(rows, test, seed) for seed in range(3)]
            covered = np.mean([x[np.arange(len(test)), test.labels] for x in each])
            empty = np.mean(np.sum(each, axis=2) == 0)
            found.append(
                [np.sum(each, axis=2).mean(), covered, (time.perf_counter() - start) / 3, empty]
            )
        table.append(found)
        row(name, *(f"{size:.2f} / {100 * covered:.1f}" for size, covered, *_ in found))
        fits = cb.PredictionSets(scores=rows.kind), cb.AnchoredBNN(scores=rows.kind)
        probs = [each.fit(rows.scores, rows.labels).predict_proba(test.scores) for each in fits]
        losses.append(np.divide(*(cb.metrics.nll(each, test.labels) for each in probs)))
    table = np.array(table)
    row(
        "Set size relative to uncalibrated",
        *(f"{x:.3f}" for x in geometric_mean(table[:, :, 0] / table[:, 1:2, 0])),
    )
    row("Empty sets %", *(f"{100 * x:.1f}" for x in table[:, :, 3].mean(axis=0)))
    row("Median seconds", *(f"{x:.3f}" for x in np.median(table[:, :, 2], axis=0)))
    print(f"\nNLL relative to a full fit: {geometric_mean(losses):.3f}, worst {max(losses):.3f}")


def draws_of(name):
    """Return a data set's true coverage and error rates, averaged over calibration samples.

    The validation and test rows together are the population, so the true rates are known exactly.
    """
    rows, test = load(name)
    logits, labels = np.concat([rows.logits, test.logits]), np.append(rows.labels, test.labels)
    everyone = Rows(logits, "logits", labels, rows.classes, Sampling.independent(len(labels)))
    asked, found = DecisionSettings(coverage=0.95, max_error=0.02), []
    by_class = initial_policies(DecisionSettings(coverage=0.95, per_class=True), rows, 0)
    raw = identity_model(everyone)
    raw_probs = everyone.probabilities
    own = np.arange(len(labels)), labels

    def gate(model, probs):
        accepted = model.decide(probs, logits)["accepted"]
        errors = np.sum(accepted & (probs.argmax(axis=1) != labels))
        return errors > 0.02 * accepted.sum(), accepted.mean()

    for seed in range(DRAWS):
        drawn = everyone.take(np.random.default_rng(seed).integers(len(labels), size=len(rows)))
        model, held = fit_with_policies(
            partial(fit_model, "anchored", seed=seed), drawn, asked, seed
        )
        probs, per_class = model.predict(logits), model.with_policies(by_class)
        each = set_thresholds(per_class, held, seed).decide(probs, logits)["in_set"][own]
        figures = model.decide(probs, logits)["in_set"][own].mean(), *gate(model, probs)
        # The same test on the raw scores gets all the rows, both to plan and to test.
        unfitted = raw.with_policies(model.policies)
        on_raw = gate(_with_thresholds(unfitted, drawn, drawn, len(drawn)), raw_probs)
        found.append([*figures, *on_raw, *(np.bincount(labels, each) / np.bincount(labels))])
    means = np.mean(found, axis=0)
    return [means[0], means[5:].min(), *means[1:5]]


def draws():
    heading(
        "In %",
        "Coverage",
        "Lowest class coverage, per-class sets",
        "Violations",
        "Accepted",
        "Uncalibrated: violations",
        "Uncalibrated: accepted",
    )
    with ProcessPoolExecutor() as pool:
        table = list(pool.map(draws_of, SETS))
    for name, found in zip([*SETS, "Mean"], [*table, np.mean(table, axis=0)], strict=True):
        row(name, *(f"{100 * each:.1f}" for each in found))


def costs():
    table, sizes = np.array([[0, 10], [1, 0]]), (200, 2000)  # A miss costs 10, a false alarm 1.
    heading(
        "Data set",
        "Uncalibrated cost per row",
        *(f"Relative cost, {size:,} rows" for size in sizes),
    )
    for file in sorted((DATA / "binary").glob("*.npz")):
        probs, labels, found = np.load(file)["probs"], np.load(file)["labels"].astype(int), []
        for seed in range(20):
            order = np.random.default_rng(seed).permutation(len(labels))
            test, fits = order[max(sizes) :], []
            for fit in (order[:size] for size in sizes):
                model = cb.AnchoredBNN(scores="probabilities").fit(probs[fit], labels[fit])
                fits.append(model.predict_proba(probs[test]))
            found.append(
                [table[cb.decide(x, table), labels[test]].mean() for x in (probs[test], *fits)]
            )
        raw, *ours = np.mean(found, axis=0)
        row(file.stem, f"{raw:.4f}", *(f"{each / raw:.3f}" for each in ours))


def streams():
    """Compare fixed and monitored thresholds, on windows of 500 with labels two windows late."""
    losses = {}
    heading(
        "Stream",
        *(
            f"{figure}, {how}"
            for figure in ("Coverage %", "Set size", "Errors %", "Accepted %")
            for how in ("fixed", "monitored")
        ),
    )
    for file in sorted((DATA / "streams").glob("*.npz")):
        probs, labels = np.load(file)["probs"], np.load(file)["labels"].astype(int)
        found, first = [], (probs[:2000], labels[:2000])
        models = [
            each.set_params(scores="probabilities").fit(*first)
            for each in (cb.PredictionSets(0.95), cb.AutoAccept(0.1))
        ]
        for model in (*models, calibrator_of(models[0].model_.with_policies([]))):
            state, served = cb.shift.start(model, *first), []
            windows = [slice(start, start + 500) for start in range(2000, len(labels), 500)]
            for number, rows in enumerate(windows, start=1):
                served.append(
                    [outcome(x, probs[rows], labels[rows]) for x in (model, state.champion)]
                )
                late = windows[number - 3]
                known = (
                    cb.shift.Labelled(probs[late], labels[late], number - 2) if number > 2 else None
                )
                state = cb.shift.step(state, probs[rows], known)[0]
            found.append(np.sum(served, axis=0).T / (len(labels) - 2000))
        (of_sets, covered, size), (of_gate, wrong, accepted), (plain, *_) = found
        losses[file.stem] = *plain, of_sets[1], of_gate[1]
        shares = *(100 * covered), *(100 * wrong / np.maximum(accepted, 1e-9)), *(100 * accepted)
        cells = [f"{each:.1f}" for each in shares]
        row(file.stem, *cells[:2], *(f"{each:.2f}" for each in size), *cells[2:])
    heading(
        "NLL of the served probabilities",
        "Fixed",
        *(f"Monitored, {each}" for each in ("no thresholds", "with sets", "with auto-accept")),
    )
    for name, found in losses.items():
        row(name, *(f"{each:.3f}" for each in found))


def outcome(model, probs, labels):
    """Return the summed NLL and two counts for the model's decision rule.

    For prediction sets, the counts are the covered rows and the total size of the sets. For
    auto-accept, they are the wrongly accepted rows and all accepted rows.
    """
    loss, found = (
        len(labels) * cb.metrics.nll(model.predict_proba(probs), labels),
        model.predict(probs),
    )
    if isinstance(model, cb.PredictionSets):
        return loss, found[np.arange(len(labels)), labels].sum(), found.sum()
    if isinstance(model, cb.AutoAccept):
        return loss, np.sum(found & (model.calibrator_.predict(probs) != labels)), found.sum()
    return loss, 0, 0


if __name__ == "__main__":
    for part in (sets, draws, costs, streams):
        if part.__name__ in (sys.argv[2:] or [part.__name__]):
            part()
