"""Measure the monitor and `ShiftAware` on language models' answers, against doing nothing.

python benchmarks/answer_streams.py DATA [shuffled | subjects | upgrades | shift_aware ...]

DATA must contain answers/. The first rows of a stream fit an auto-accept model, and are the
reference data. Each later window is served and then checked, with the previous window's labels.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from printing import heading, row

import calibayes as cb

warnings.simplefilter("ignore")  # Some models have no answers that could be accepted.

DATA = Path(sys.argv[1])
REFERENCE, WINDOW, WINDOWS, MAX_ERROR, SEEDS = 3000, 500, 16, 0.2, 3
SETS = (
    "fivetasks_gpt4turbo_token",
    "fivetasks_llama3_8b_token",
    "mmlupro_claude37_verbal",
    "mmlupro_gemma2_9b_verbal",
    "mmlupro_llama31_70b_token",
    "halueval_11models_verbal",
)
UPGRADES = (SETS[1], SETS[0]), (SETS[3], SETS[2])
COLUMNS = (
    "Streams with an alarm",
    "Relative NLL",
    "Highest",
    "Accepted %, alone",
    "Monitored",
    "Wrong % of those, alone",
    "Monitored",
)


def load(name):
    """Return a set's confidences, labels and features. The first feature is the subject."""
    with np.load(DATA / f"answers/{name}.npz") as file:
        names = [x for prefix in ("by_", "signal_") for x in file if x.startswith(prefix)]
        return pd.DataFrame({x: file[x] for x in ("confidence", "correct", *names)})


def shuffle(frame, seed):
    return frame.sample(frac=1, random_state=seed)


def replay(frame, has_features=False):
    """Return whether a stream had an alarm, and the losses and decisions with and without it."""

    def given(rows):
        return {"features": rows.iloc[:, 2:]} if has_features else {}

    def serve(model, rows):
        probs = model.predict_proba(rows.confidence, **given(rows))
        accepted = model.columns(rows.confidence, **given(rows))["accepted"]
        loss = len(rows) * cb.metrics.nll(probs, rows.correct)
        return loss, accepted.sum(), np.sum(accepted & (rows.correct == 0))

    old = frame[:REFERENCE]
    first = cb.AutoAccept(MAX_ERROR, scores="confidence")
    first.fit(old.confidence, old.correct, **given(old))
    state, late = cb.shift.start(first, old.confidence, old.correct, **given(old)), None
    sums, has_alarm = np.zeros((2, 3)), False
    for start in range(REFERENCE, len(frame), WINDOW):
        rows = frame[start : start + WINDOW]
        sums += [serve(first, rows), serve(state.champion, rows)]
        state, check = cb.shift.step(state, rows.confidence, late, **given(rows))
        late = cb.shift.Labelled(rows.confidence, rows.correct, check.number, **given(rows))
        has_alarm |= check.status not in ("stable", "too little data")
    return has_alarm, len(frame) - REFERENCE, sums


def report(name, results):
    alarms, counts, sums = map(np.array, zip(*results, strict=True))
    ratios, (_, accepted, wrong) = sums[:, 1, 0] / sums[:, 0, 0], sums.sum(axis=0).T
    row(
        name,
        f"{alarms.sum()} of {len(alarms)}",
        *(f"{each:.3f}" for each in (ratios.mean(), ratios.max())),
        *(f"{100 * each:.0f}" for each in accepted / counts.sum()),
        *(f"{100 * x / y:.1f}" if y else "" for x, y in zip(wrong, accepted, strict=True)),
    )


def shuffled():
    heading("Shuffled, no drift", *COLUMNS)
    for name in SETS:
        streams = [shuffle(load(name), x)[: REFERENCE + WINDOWS * WINDOW] for x in range(SEEDS)]
        report(name, [replay(each, x) for each in streams for x in (False, True)])


def subjects():
    heading("One subject after another", *COLUMNS)
    for name in SETS:
        frame, results = load(name), []
        for seed in range(SEEDS):
            parts = [shuffle(part, seed) for _, part in frame.groupby(frame.columns[2])]
            order = np.random.default_rng(seed).permutation(len(parts))
            results.append(replay(pd.concat([parts[at] for at in order])))
        report(name, results)


def upgrades():
    heading("Another model after four windows", *COLUMNS)
    for old, new in (each for pair in UPGRADES for each in (pair, pair[::-1])):
        sizes = {old: REFERENCE + 4 * WINDOW, new: (WINDOWS - 4) * WINDOW}
        streams = (
            pd.concat([shuffle(load(name), seed)[:size] for name, size in sizes.items()])
            for seed in range(SEEDS)
        )
        report(f"{old}, then {new}", list(map(replay, streams)))


def shift_aware():
    """Take a third of the subjects as clean. Adapt to each other one, with the rest as shifts."""
    columns = "Batches", "Corrected", "Relative NLL", "Highest", "Accuracy's error", "Unadapted"
    heading("ShiftAware", *columns, "Interval covers")
    for name in SETS:
        frame, found = shuffle(load(name), 0), []
        parts = [part.iloc[:1500, :2] for _, part in frame.groupby(frame.columns[2])]
        for seed in range(SEEDS):
            order, count = np.random.default_rng(seed).permutation(len(parts)), len(parts) // 3
            clean = shuffle(pd.concat([parts[at] for at in order[:count]]), seed)
            fitted = cb.AnchoredBNN(scores="confidence").fit(clean.confidence, clean.correct)
            for at in order[count:]:
                others = [tuple(parts[x].T.to_numpy()) for x in order[count:] if x != at]
                aware = cb.ShiftAware(fitted).fit(clean.confidence, clean.correct, others)
                adapted = aware.adapt((batch := parts[at]).confidence)
                value, low, high = adapted.adaptation_.accuracy
                rows, accuracy = (batch.confidence, batch.correct), batch.correct.mean()
                plain = fitted.predict_proba(batch.confidence)[:, 1].mean()
                ratio = adapted.score(*rows) / fitted.score(*rows)
                errors = abs(value - accuracy), abs(plain - accuracy)
                found.append([adapted.adaptation_.applied, ratio, *errors, low <= accuracy <= high])
        applied, ratios, *errors, covered = np.array(found).T
        row(
            name,
            len(found),
            f"{applied.sum():.0f}",
            *(f"{each:.3f}" for each in (ratios.mean(), ratios.max())),
            *(f"{100 * each.mean():.1f}" for each in errors),
            f"{covered.mean():.0%}",
        )


for part in (shuffled, subjects, upgrades, shift_aware):
    if part.__name__ in (sys.argv[2:] or [part.__name__]):
        part()
