"""Measure the monitor on simulated streams of real logits, which streams.py generates.

python benchmarks/monitor.py FOLDER [quiet | priors | mix | sharp | wrong | totals ...]
"""

import sys
import warnings
from itertools import islice
from pathlib import Path

import numpy as np
from printing import heading, row
from scipy.stats import binomtest
from streams import (
    DELAY,
    REFERENCE,
    ROWS,
    WINDOWS,
    Stream,
    biased,
    doubled,
    label_shift,
    no_shift,
    noisy_labels,
)

import calibayes as cb
from calibayes.io.reader import ScoreFile

warnings.simplefilter("ignore")  # The tables count the refused corrections instead.

SETS = {
    10: [f"cifar10_{name}" for name in ("densenet121", "resnet20", "resnet50", "vgg19")],
    100: [f"cifar100_{name}" for name in ("densenet121", "densenet_bc", "repvgg", "resnet20")],
}
ONSET = 11


def streams(classes, each, shift, onset=ONSET):
    for place, name in enumerate(SETS[classes]):
        yield from (Stream(name, [place, seed], shift, onset) for seed in range(each))


def quiet():
    heading(
        "No shift: classes",
        "Streams",
        "With an alarm or challenger",
        "95% interval",
        "With a repair",
    )
    for classes, each in ((10, 40), (100, 10)):
        alarmed, repaired = [], 0
        for stream in streams(classes, each, no_shift):
            checks = [check for check, _ in stream.monitored()]
            alarmed.append(any(c.status != "stable" or c.challenger for c in checks))
            repaired += any(check.action != "nothing" for check in checks)
        low, high = binomtest(sum(alarmed), len(alarmed)).proportion_ci()
        row(classes, len(alarmed), sum(alarmed), f"{low:.1%} to {high:.1%}", repaired)


def with_true_priors(stream, rows):
    return stream.calibrator.adapt_priors(priors=np.bincount(rows.labels, rows.weights))


def priors():
    """Evaluate `adapt_priors` on one window, 25 times for each data set and kind of change."""
    columns = "Cost with no shift", "Worst cost", "Gain achieved", "Wrongly refused"
    heading("Data set", *columns, "Biased logits: not corrected")
    for classes in SETS:
        for name, stream in zip(SETS[classes], streams(classes, 1, no_shift), strict=True):
            fitted, found = stream.calibrator, {no_shift: [], label_shift: [], biased: []}
            for shift, results in found.items():
                for _ in range(25):
                    drawn, measured = map(shift(classes, stream.random), stream.before)
                    adapted = fitted.adapt_priors(drawn.draw(ROWS, stream.random)[0])
                    oracle = with_true_priors(stream, drawn)
                    before, *after = map(measured.nll, (fitted, adapted, oracle))
                    results.append([*(before - np.array(after)), adapted.adaptation_.applied])
            none, moved, bias = map(np.array, found.values())
            costs = (f"{each + 0:.4f}" for each in (-none[:, 0].mean(), -none[:, 0].min()))
            share = moved[:, 0].sum() / moved[:, 1].sum()
            row(name, *costs, f"{share:.0%}", *(f"{1 - x[:, 2].mean():.0%}" for x in (moved, bias)))

    folder = Path(sys.argv[1], "cifar10_longtail_densenet40")
    fit, test = (ScoreFile(folder / f"{each}.npz").read() for each in ("val", "test"))
    heading("Long tail: test NLL", "As fitted", "After `adapt_priors`", "With the true priors")
    for method in (cb.AnchoredBNN, cb.VectorScaling, cb.TemperatureScaling):
        fitted = method().fit(fit.logits, fit.labels)
        three = fitted, fitted.adapt_priors(test.logits), fitted.adapt_priors(priors=np.ones(10))
        row(method.__name__, *(f"{-each.score(test.logits, test.labels):.4f}" for each in three))


def mix():
    heading("Label shift: classes", "Streams", "Gain achieved", "Worst stream")
    for classes in SETS:
        gains = []
        for stream in streams(classes, 4, label_shift):
            served = stream.nlls([each for _, each in stream.monitored(with_labels=False)])
            drawn, measured = stream.after
            never, oracle = map(measured.nll, (stream.calibrator, with_true_priors(stream, drawn)))
            gains.append([never - served[ONSET - 1 :].mean(), never - oracle])
        ours, best = np.transpose(gains)
        row(classes, len(gains), f"{ours.sum() / best.sum():.0%}", f"{(ours / best).min():.0%}")


def sharp():
    """Evaluate the champion after 8 windows with doubled logits have received their labels."""
    heading(
        "Logits doubled",
        "Excess NLL",
        "Removed, change from the start",
        "Removed, change after 40 stable windows",
        "Retrainings",
    )
    for name in (*SETS[10], *SETS[100]):
        excess, recovered, retrainings = np.zeros((2, 3)), np.zeros((2, 3)), 0
        for place, onset in enumerate((1, 41)):
            for seed in range(3):
                stream = Stream(name, [place, seed], doubled, onset)
                checks, served = zip(*islice(stream.monitored(), onset + DELAY + 8), strict=True)
                retrainings += any(each.action == "retrain" for each in checks)
                before, after = (x[1].nll(stream.calibrator) for x in (stream.before, stream.after))
                excess[place, seed] = after - before
                recovered[place, seed] = after - stream.after[1].nll(served[-1])
        shares = (f"{each:.0%}" for each in recovered.sum(axis=1) / excess.sum(axis=1))
        row(name, f"{excess.mean():.3f}", *shares, retrainings)


def wrong():
    heading("Wrong labels: classes", "Streams", "With a label-free alarm", "Harmful at the end")
    for classes, each in ((10, 6), (100, 3)):
        counts = []
        for stream in streams(classes, each, noisy_labels):
            checks = [check for check, _ in stream.monitored()]
            alarmed = any(check.evidence["outputs_alarm"] >= 1 for check in checks)
            counts.append([alarmed, checks[-1].status == "harmful"])
        row(classes, len(counts), *np.sum(counts, axis=0))


def always_refitted(stream):
    """Return each window's calibrator if it is always refitted on the latest 5,000 labels."""
    rows, served = stream.reference, [stream.calibrator] * (DELAY + 1)
    for window in range(DELAY + 1, WINDOWS):
        pairs = zip(rows, stream.labelled_at(window), strict=True)
        rows = [np.concatenate(pair)[-REFERENCE:] for pair in pairs]
        served.append(cb.AnchoredBNN().fit(*rows))
    return served


def totals():
    """Compare the monitor with never refitting, always refitting, and an oracle.

    The oracle gets 5,000 labelled rows from the new distribution as soon as the change happens.
    """
    columns = "Never", f"Always ({WINDOWS - DELAY - 1} refits)", "Monitor", "Oracle"
    for name in ("cifar10_resnet50", "cifar100_densenet121"):
        heading(f"{name}: summed NLL", *columns, "Monitor's refits", "Refits promoted")
        for shift in (no_shift, label_shift, doubled, biased, noisy_labels):
            stream = Stream(name, 0, shift, ONSET)
            checks, monitored = zip(*stream.monitored(), strict=True)
            never = oracle = [stream.calibrator] * WINDOWS
            if shift is not no_shift:
                knowing = cb.AnchoredBNN().fit(*stream.after[0].draw(REFERENCE, stream.random))
                oracle = never[: ONSET - 1] + [knowing] * (WINDOWS - ONSET + 1)
            policies = never, always_refitted(stream), monitored, oracle
            row(
                shift.__name__.replace("_", " "),
                *(f"{stream.nlls(served).sum():.2f}" for served in policies),
                sum(check.action == "refit" for check in checks),
                sum(check.challenger == "promoted" for check in checks),
            )


for part in (quiet, priors, mix, sharp, wrong, totals):
    if part.__name__ in (sys.argv[2:] or [part.__name__]):
        part()
