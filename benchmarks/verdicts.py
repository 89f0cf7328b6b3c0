"""Print the verdicts on real scores, and measure their error rates on simulated labels.

python benchmarks/verdicts.py DATA     # the folder that holds binary/, streams/ and choice/
"""

import sys
from collections import Counter
from pathlib import Path

import numpy as np
from printing import heading, row

import calibayes as cb
from calibayes.data.arrays import softmax
from calibayes.data.rows import Rows
from calibayes.metrics.diagnosis import ERROR_RATE, SEGMENTS_ERROR_RATE, Diagnosis
from calibayes.metrics.rows import Scored
from calibayes.metrics.segments import checked_segments, rows_by_segment

DATA, DRAWS = Path(sys.argv[1]), 400
random = np.random.default_rng(0)
FILES = [
    file for part in ("binary", "streams", "choice") for file in sorted(DATA.glob(f"{part}/*.npz"))
]
SETS = {file.stem: dict(np.load(file)) for file in FILES}


def status(probs, labels, error_rate=ERROR_RATE):
    """Return the status that `cb.evaluate` would give, without computing its intervals."""
    data = Rows.checked(probs, labels, kind="probabilities")
    return Diagnosis.of(data, Scored.of(data), error_rate).status


def draw_labels(probs):
    if probs.ndim == 1:
        return random.random(len(probs)) < probs
    return (probs.cumsum(1) / probs.sum(1, keepdims=True) < random.random((len(probs), 1))).sum(1)


def at_rate(probs, rate, rows):
    """Return a sample of the probabilities, with their odds rescaled to a mean of `rate`."""
    probs = random.choice(probs, rows).astype(float).clip(1e-9, 1 - 1e-9)
    for _ in range(30):
        odds = probs / (1 - probs) * rate / probs.mean()
        probs = odds / (1 + odds)
    return probs


def shares(statuses):
    counts = Counter(statuses)
    names = ("miscalibrated", "uninformative", "hard to judge", "calibrated")
    return [f"{counts[name] / counts.total():.1%}" for name in names]


def interval(figure):
    return "{value:.2f} [{low:.2f}, {high:.2f}]".format(**figure) if figure else ""


def real_verdicts():
    heading("Data set", "Rows", "Observed / expected events", "Slope", "AUC", "The model is")
    for name, arrays in SETS.items():
        found = cb.evaluate(arrays["probs"], arrays["labels"])
        risk, headline = found.to_dict().get("risk", {}), repr(found).splitlines()[0]
        figures = [interval(risk.get(key)) for key in ("ratio", "slope", "auc")]
        row(
            name,
            f"{len(arrays['labels']):,}",
            *figures,
            headline.removeprefix("The model is ")[:-1],
        )


def known_truths():
    heading("Simulated labels", "Miscalibrated", "Uninformative", "Hard to judge", "Calibrated")
    risks = [each["probs"] for each in SETS.values() if each["probs"].ndim == 1]
    ten = np.load(DATA / "logits/cifar10_resnet20/test.npz")["logits"].astype(float)
    rare, common = (
        [at_rate(each, *how) for each in risks] for how in ((0.01, 11_500), (0.3, 2000))
    )
    too_low = [at_rate(each, 0.015, 11_500) / 1.5 for each in risks]
    as_they_are = [each["probs"][:5000] for each in SETS.values()]
    cases = {
        "Calibrated: 1% events, 11,500 rows": (rare, draw_labels),
        "Calibrated: 1% events, 1,000 rows": ([each[:1000] for each in rare], draw_labels),
        "Calibrated: 30% events, 2,000 rows": (common, draw_labels),
        "Calibrated: 10 classes, 5,000 rows": ([softmax(ten), softmax(ten / 2)], draw_labels),
        "Calibrated: every data set, up to 5,000 rows": (as_they_are, draw_labels),
        "50% more events than the 115 expected": (too_low, lambda p: draw_labels(1.5 * p)),
        "No skill: 1% events, 11,500 rows": (rare, lambda p: random.permutation(draw_labels(p))),
        "No skill: every data set": (as_they_are, lambda p: random.permutation(draw_labels(p))),
    }
    for name, (sets, labels_for) in cases.items():
        each = (sets[number % len(sets)] for number in range(DRAWS))
        row(name, *shares(status(probs, labels_for(probs)) for probs in each))


def segments():
    heading(
        "Data set", "Segments", "Any segment miscalibrated", "Any segment or all rows miscalibrated"
    )
    for name, arrays in SETS.items():
        probs = arrays["probs"][:10_000]
        by = {key: arrays[key][:10_000] for key in arrays if key.startswith("by_")}
        if not (parts := [rows for *_, rows in rows_by_segment(checked_segments(by, len(probs)))]):
            continue
        alarms = []
        for labels in (draw_labels(probs) for _ in range(DRAWS)):
            found = [status(probs[x], labels[x], SEGMENTS_ERROR_RATE / len(parts)) for x in parts]
            alarms.append(["miscalibrated" in x for x in (found, [*found, status(probs, labels)])])
        row(name, len(parts), *(f"{share:.1%}" for share in np.mean(alarms, axis=0)))


real_verdicts()
known_truths()
segments()
