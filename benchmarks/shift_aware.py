"""Compare ShiftAware with its wrapped calibrator, on kinds of shift that it was not fitted on.

python benchmarks/shift_aware.py DATA [OUTPUTS ...] [--picture FILE]

DATA must contain shifted/, streams/ and logits/. Each OUTPUTS is the output folder of an image data
set in a project.
"""

import argparse
import warnings
from collections import defaultdict
from itertools import combinations
from pathlib import Path

import numpy as np
from printing import heading, row

import calibayes as cb
from calibayes.ensembles.pooling import pooled
from calibayes.io.reader import ScoreFile
from calibayes.report.figures import as_png
from calibayes.report.robustness import confidence_figure
from calibayes.storage.atomic import write_bytes
from calibayes.storage.splits import CLEAN, read_shifted, read_split
from calibayes.study.robustness import Robustness
from calibayes.study.stress import ShiftedSets

warnings.simplefilter("ignore")
parser = argparse.ArgumentParser()
parser.add_argument("data", type=Path)
parser.add_argument("outputs", type=Path, nargs="*")
parser.add_argument("--picture", type=Path)
given = parser.parse_args()
random = np.random.default_rng(0)


def mixed(logits, labels, rows=1000):
    weights = random.dirichlet(np.ones(logits.shape[1]))[labels]
    drawn = random.choice(len(labels), rows, p=weights / weights.sum())
    return logits[drawn], labels[drawn]


def of_classes(classes, given_classes, logits, labels):
    """Return one batch for each tuple of classes: the rows whose `given_classes` are among them."""
    chosen = (np.isin(given_classes, each) for each in classes)
    return [(logits[each], labels[each]) for each in chosen if each.sum() >= 50]


def skewed(calibrator, logits, labels):
    """Return batches that are restricted to some true or predicted classes, grouped by kind."""
    predicted, classes = calibrator.predict(logits), range(logits.shape[1])

    def some(size, count):
        return [random.choice(classes, size, replace=False) for _ in range(count)]

    return {
        "with two true classes": of_classes(combinations(classes, 2), labels, logits, labels),
        "with three or five true classes": of_classes(
            some(3, 5) + some(5, 5), labels, logits, labels
        ),
        "with one true class": of_classes(classes, labels, logits, labels),
        "with one predicted class": of_classes(classes, predicted, logits, labels),
        "with two or three predicted classes": of_classes(
            some(2, 5) + some(3, 5), predicted, logits, labels
        ),
    }


def measure(aware, threshold, shifted, logits, labels):
    """Return one batch's NLL and ECE, and the errors of the estimates of its accuracy."""
    plain, adapted = aware.calibrator_.predict_proba(logits), aware.adapt(logits)
    three = plain, shifted.predict_proba(logits), adapted.predict_proba(logits)
    accuracy, found = np.mean(plain.argmax(axis=1) == labels), adapted.adaptation_
    guesses = plain.max(axis=1).mean(), np.mean(plain.max(axis=1) > threshold), found.accuracy.value
    return {
        "nll": [cb.metrics.nll(each, labels) for each in three],
        "ece": [100 * cb.metrics.ece(each, labels) for each in three],
        "error": [100 * abs(each - accuracy) for each in guesses],
        "interval": [
            found.accuracy.low <= accuracy <= found.accuracy.high,
            found.accuracy.high - found.accuracy.low,
        ],
        "familiar": found.is_familiar,
        "curves": [{"accuracy": accuracy, "confidence": x.max(axis=1).mean()} for x in three[::2]],
    }


def summarise(name, batches):
    nll, ece, error = (
        np.mean([x[key] for x in batches], axis=0) for key in ("nll", "ece", "error")
    )
    familiar = [x["interval"] for x in batches if x["familiar"]]
    held, width = np.mean(familiar, axis=0) if familiar else (np.nan, np.nan)
    row(
        name,
        " / ".join(f"{x:.3f}" for x in nll),
        " / ".join(f"{x:.1f}" for x in ece),
        f"{nll[2] / nll[0]:.3f}, {ece[2] / ece[0]:.2f}",
        f"{max(x['nll'][2] / x['nll'][0] for x in batches):.3f}",
        " / ".join(f"{x:.1f}" for x in error),
        f"{held:.0%}, {100 * width:.0f}" if familiar else "",
        f"{len(batches) - len(familiar)} of {len(batches)}",
    )


def start(name):
    heading(
        name,
        "NLL",
        "ECE %",
        "NLL and ECE ratios",
        "Worst NLL ratio",
        "Accuracy error",
        "Coverage, width",
        "No estimate",
    )


def fit(calibrator, clean, sets):
    temperature = cb.TemperatureScaling(scores=calibrator.scores).fit(
        *map(np.concatenate, zip(*sets, strict=True))
    )
    # Garg et al. choose the threshold so that the share of clean rows above it is the accuracy.
    known = calibrator.predict_proba(clean[0])
    threshold = np.quantile(known.max(axis=1), np.mean(known.argmax(axis=1) != clean[1]))
    return cb.ShiftAware(calibrator).fit(*clean, sets), threshold, temperature


def left_out(name, clean, sets, test, tested):
    """Evaluate ShiftAware on each kind of corruption, after fitting it on the other kinds.

    `sets` holds (kind, logits, labels) tuples for fitting. `tested` maps each kind to its test rows
    at five severities.
    """
    start(name)
    calibrator, found, others = cb.AnchoredBNN().fit(*clean), {}, defaultdict(list)
    for kind, levels in tested.items():
        fitted = fit(calibrator, clean, [rows for other, *rows in sets if other != kind])
        found[kind] = dict(enumerate((measure(*fitted, *each) for each in levels), start=1))
        for each in levels:
            batches = {"with new class frequencies": [mixed(*each, rows=500)]} | skewed(
                calibrator, *each
            )
            for how, rows in batches.items():
                others[how] += [measure(*fitted, *batch) for batch in rows]
    summarise("Unseen corruption", [x for levels in found.values() for x in levels.values()])
    for how, batches in others.items():
        summarise(how, batches)
    fitted = fit(calibrator, clean, [rows for _, *rows in sets])
    parts = np.array_split(random.permutation(len(test[1])), max(1, len(test[1]) // 1000))
    summarise("Clean", [measure(*fitted, test[0][each], test[1][each]) for each in parts])
    summarise("with new class frequencies", [measure(*fitted, *mixed(*test)) for _ in range(30)])
    for how, rows in skewed(calibrator, *test).items():
        summarise(how, [measure(*fitted, *batch) for batch in rows])
    return {CLEAN: {0: measure(*fitted, *test)}} | found


def small_cnn():
    file = dict(np.load(given.data / "shifted/cifar10_cnn.npz"))

    def kinds(split):
        names, logits, labels = (
            file[f"{split}_{x}"] for x in ("corruptions", "shifted_logits", "shifted_labels")
        )
        return {name: list(zip(logits[k], labels[k], strict=True)) for k, name in enumerate(names)}

    clean, test = ((file[f"{x}_logits"], file[f"{x}_labels"]) for x in ("val", "test"))
    sets = [(kind, *each) for kind, levels in kinds("val").items() for each in levels]
    found = left_out("CIFAR-10, a small CNN", clean, sets, test, kinds("test"))
    if given.picture:
        alone, adapted = (
            Robustness(
                networks=1,
                corrupted={k: {s: x["curves"][i] for s, x in v.items()} for k, v in found.items()},
            )
            for i in (0, 1)
        )
        write_bytes(given.picture, as_png(confidence_figure(adapted, alone)))


def project(outputs):
    clean, test = (read_split(outputs / f"logits/{x}.npz") for x in ("validation", "test"))
    sets = [(kind, x.logits, x.labels) for kind, x in read_shifted(outputs / "corrupted")]
    tested = {
        kind: [
            (pooled(members.astype(float), "logits"), y.labels) for members, y in levels.values()
        ]
        for kind, levels in ShiftedSets.of_images(test, outputs / "corrupted").shifts.items()
        if kind != CLEAN
    }
    left_out(outputs.name, (clean.logits, clean.labels), sets, (test.logits, test.labels), tested)


def hospitals():
    start("Hospitals")
    file = np.load(given.data / "streams/hospitals.npz")
    home, *others = zip(np.split(file["probs"], 3), np.split(file["labels"], 3), strict=True)
    calibrator = cb.AnchoredBNN(scores="probabilities").fit(*home)
    for name, (seen, new) in (
        ("Fitted on the first, tested on the second", others),
        ("Fitted on the second, tested on the first", others[::-1]),
    ):
        fitted, parts = fit(calibrator, home, [seen]), np.split(random.permutation(15_000), 15)
        summarise(name, [measure(*fitted, new[0][each], new[1][each]) for each in parts])


def false_alarms():
    """Count the clean batches that ShiftAware reports as shifted.

    That decision does not depend on the shifted training rows, so synthetic ones are used.
    """
    heading("Clean batches of 1,000", "Flagged as shifted", "Flagged, new class frequencies")
    totals = np.zeros(3, int)
    for folder in sorted((given.data / "logits").glob("[!n]*")):
        if "longtail" in folder.name:
            continue
        clean, test = (ScoreFile(folder / f"{x}.npz").read() for x in ("val", "test"))
        rows = clean.logits, clean.labels
        aware = cb.ShiftAware().fit(*rows, [(rows[0] / 2 + np.eye(len(clean.classes))[0], rows[1])])
        plain = (test.logits[random.permutation(len(test))[:1000]] for _ in range(10))
        remixed = (mixed(test.logits, test.labels, min(1000, len(test) // 3))[0] for _ in range(10))
        counts = [
            sum("looks like clean" not in aware.adapt(x).adaptation_.reason for x in each)
            for each in (plain, remixed)
        ]
        totals += [*counts, 10]
        if any(counts):
            row(folder.name, *(f"{each} of 10" for each in counts))
    row("All", *(f"{each} of {totals[2]}" for each in totals[:2]))


small_cnn()
for each in given.outputs:
    project(each)
hospitals()
false_alarms()
