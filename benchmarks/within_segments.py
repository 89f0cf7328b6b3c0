"""Compare thresholds within segments with one threshold for all rows, on the public tables.

python benchmarks/within_segments.py DATA
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from printing import heading, row

import calibayes as cb

warnings.simplefilter("ignore")
DATA, SEEDS = Path(sys.argv[1]), 5
COLUMNS = {
    "acs_employment": "MAR",
    "adult": "marital_status",
    "crash_deaths": "dvcat",
    "credit_default": "EDUCATION",
    "flights": "carrier",
    "law_school": "race",
}
MIN_ROWS = 200  # A segment with fewer test rows is too noisy to be called the worst.


def worst_rate(is_wrong, segments):
    by_segment = pd.Series(is_wrong).groupby(segments).agg(["mean", "size"])
    return by_segment["mean"][by_segment["size"] >= MIN_ROWS].max()


def measure(fit, test, column, max_error, seed, within):
    """Return the worst coverage, the set size, the worst error rate and the accepted share."""
    settings = {"scores": "probabilities", "random_state": seed, "within": within}
    old, new = ({"features": each[[column]]} if within else {} for each in (fit, test))
    sets, gate = (
        each.fit(fit.score_boosting, fit.label, **old)
        for each in (cb.PredictionSets(0.95, **settings), cb.AutoAccept(max_error, **settings))
    )
    scores, labels, segments = (test[x].to_numpy() for x in ("score_boosting", "label", column))
    in_set, accepted = sets.predict(scores, **new), gate.predict(scores, **new)
    is_wrong = gate.calibrator_.predict(scores) != labels
    return (
        100 - 100 * worst_rate(~in_set[np.arange(len(test)), labels.astype(int)], segments),
        in_set.sum(axis=1).mean(),
        100 * worst_rate(is_wrong[accepted], segments[accepted]),
        100 * accepted.mean(),
    )


def main():
    figures = "Worst coverage %", "Set size", "Worst errors %", "Accepted %"
    heading("Table, column (values)", "Rows", *figures[:2], "Promised errors %", *figures[2:])
    for count in (8000, 1000):
        for name, column in COLUMNS.items():
            table = pd.read_parquet(DATA / "tables" / f"{name}.parquet")
            first, test = table[:8000], table[8000:]
            max_error = round(np.mean((first.score_boosting > 0.5) != first.label) * 2 / 3, 2)
            one, each = (
                np.nanmean(
                    [
                        measure(first.sample(count, random_state=x), test, column, max_error, x, by)
                        for x in range(SEEDS)
                    ],
                    axis=0,
                )
                for by in (None, column)
            )
            cells = [
                f"{a:.{digits}f} / {b:.{digits}f}".replace("nan", "-")
                for a, b, digits in zip(one, each, (1, 2, 1, 0), strict=True)
            ]
            about = f"{name}, {column} ({table[column].nunique()})", f"{count:,}"
            row(*about, *cells[:2], f"{100 * max_error:.0f}", *cells[2:])


if __name__ == "__main__":
    main()
