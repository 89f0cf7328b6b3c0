"""Measure the false reports and the power of the search for segments, and run it on real tables.

python benchmarks/segment_search.py DATA [TABLE ...] [--draws N]    # DATA holds tables/
"""

import argparse
import time
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from printing import heading, row
from scipy.signal import lfilter
from scipy.special import expit, ndtr, softmax

import calibayes as cb
from calibayes.data.dependence import with_sampling
from calibayes.data.features import checked_features
from calibayes.data.rows import Rows
from calibayes.data.tasks import CLASSES, MULTI_LABEL
from calibayes.metrics.effect import Effect
from calibayes.metrics.search.selection import Search

warnings.simplefilter("ignore")
random = np.random.default_rng(0)
ROWS = 8000


def independent(rows):
    return random.normal(size=rows)


def in_groups(rows):
    """Return normal noise whose correlation is 0.8 within each group of 20 rows."""
    return 0.8**0.5 * independent(rows // 20).repeat(20) + 0.2**0.5 * independent(rows)


def in_few_groups(rows):
    """Return normal noise whose correlation is 0.02 within each of 8 groups."""
    return 0.02**0.5 * independent(8).repeat(rows // 8) + 0.98**0.5 * independent(rows)


def drifting(rows):
    """Return normal noise whose correlation of 0.02 comes from one slow cycle."""
    cycle = np.cos(2 * np.pi * (np.arange(rows) / rows + random.random()))
    return 0.2 * cycle + 0.98**0.5 * independent(rows)


def in_time(rows):
    return lfilter([(1 - 0.9**2) ** 0.5], [1, -0.9], independent(rows + 100))[100:]


def draw(
    shift=lambda x, z: 0,
    noise=independent,
    rows=ROWS,
    level=-1.0,
    width=1,
    extra=None,
    task=CLASSES,
):
    """Return scores, labels, five features and any `extra` ones, as keywords of `evaluate`.

    The true log-odds are the scores' plus `shift(features, log_odds)`, in the first of `width`
    columns. The scores depend on two of the features. Labels and features share the kind of noise.
    """
    features = {
        "region": np.array(list("abcdefghij"))[(10 * ndtr(noise(rows))).astype(int)],
        "sex": np.where(noise(rows) > 0, "f", "m"),
        "age": (18 + 70 * ndtr(noise(rows))).round(),
        "income": np.where(random.random(rows) < 0.1, np.nan, np.exp(10 + noise(rows))),
        "debt": noise(rows),
    } | (extra(rows) if extra else {})
    log_odds = 1.2 * np.column_stack([noise(rows) for _ in range(width)]) + level
    log_odds[:, 0] += 0.8 * features["debt"] + (features["age"] - 53) / 40
    true = log_odds + np.eye(width)[0] * np.reshape(shift(features, log_odds[:, 0]), (-1, 1))
    if width > 1 and task == CLASSES:
        luck = ndtr(noise(rows))[:, None]
        probs, labels = softmax(log_odds, 1), (softmax(true, 1).cumsum(1)[:, :-1] < luck).sum(1)
    else:
        luck = ndtr(np.column_stack([noise(rows) for _ in range(width)]))
        probs, labels = expit(log_odds).squeeze(), 1 * (luck < expit(true)).squeeze()
    size = {in_groups: 20, in_few_groups: rows // 8}.get(noise)
    groups = np.arange(rows) // size if size else None
    return {"probs": probs, "labels": labels, "features": features, "groups": groups}


def survey_weights(given):
    return given | {"sample_weight": np.exp(independent(len(given["labels"])))}


def few_negatives(given):
    keep = (given["labels"] == 1) | (random.random(len(given["labels"])) < 0.1)
    features = {name: values[keep] for name, values in given["features"].items()}
    kept = {name: given[name][keep] for name in ("probs", "labels")}
    return kept | {"features": features, "sample_weight": 10 - 9 * kept["labels"]}


def reported(given):
    """Return the columns of each segment that `cb.evaluate` would report."""
    task = MULTI_LABEL if given["labels"].ndim == 2 else CLASSES
    rows = Rows.checked(given["probs"], given["labels"], kind="probabilities", task=task)
    rows = replace(rows, features=checked_features(given["features"], len(rows)))
    rows = with_sampling(rows, given.get("sample_weight"), given.get("groups"))
    if not Search(rows).worst_segments([rows]):  # This skips the rest of the evaluation.
        return []
    return [set(each.columns) for each in Effect.of(rows).segments]


def noise_columns(rows):
    return {f"noise{at}": independent(rows) for at in range(45)}


def shops(rows):
    return {"shop": random.integers(2000, size=rows).astype(str)}


def sites(rows):
    groups = np.arange(rows) // (rows // 8)
    return {"site": (groups % 2).astype(str), "size": independent(8)[groups]}


def samples(shift):
    """Return functions that each draw one kind of sample."""
    return {
        "8,000 independent rows": lambda: draw(shift),
        "1,000 independent rows": lambda: draw(shift, rows=1000),
        "2% events": lambda: draw(shift, level=-5),
        "50 columns": lambda: draw(shift, extra=noise_columns),
        "2,000 categories in 50,000 rows": lambda: draw(shift, rows=50_000, extra=shops),
        "Log-normal weights": lambda: survey_weights(draw(shift)),
        "A tenth of the negatives, weighted": lambda: few_negatives(draw(shift)),
        "400 groups of 20 similar rows": lambda: draw(shift, in_groups),
        "8 groups": lambda: draw(shift, in_few_groups),
        "8 groups, with features of the groups": lambda: draw(shift, in_few_groups, extra=sites),
        "A slow drift": lambda: draw(shift, drifting),
        "Serial correlation of 0.9": lambda: draw(shift, in_time),
        "Five classes": lambda: draw(shift, width=5),
        "Five labels": lambda: draw(shift, width=5, task=MULTI_LABEL),
    }


def rates(draws):
    """Count reports for calibrated scores, for a fault of all rows, and for one in a segment."""
    heading("Sample", "Calibrated", "All rows wrong alike", "One region found")
    shifts = (
        lambda x, z: 0,
        lambda x, z: 0.5 - 0.3 * z,
        lambda x, z: np.log(2) * (x["region"] == "a"),
    )
    for name in samples(None):
        count = draws // 2 if name.startswith(("50 ", "2,000")) else draws
        counts = count, count // 2, count // 4
        calibrated, shared, planted = (
            [reported(samples(shift)[name]()) for _ in range(times)]
            for shift, times in zip(shifts, counts, strict=True)
        )
        hits = (
            map(bool, calibrated),
            map(bool, shared),
            (any("region" in y for y in x) for x in planted),
        )
        row(name, *(f"{sum(x)} of {times}" for x, times in zip(hits, counts, strict=True)))


def shapes(draws):
    """Plant a fault in 8,000 independent rows, and compare the reported columns with its own."""
    faults = {
        "Odds x1.5 in one of ten regions": (lambda x, z: 0.405 * (x["region"] == "a"), ["region"]),
        "Odds x2 from the age of 75": (lambda x, z: 0.693 * (x["age"] >= 75), ["age"]),
        "Odds x2 where income is missing": (lambda x, z: 0.693 * np.isnan(x["income"]), ["income"]),
        "Log-odds twice too large in one region": (
            lambda x, z: -z / 2 * (x["region"] == "a"),
            ["region"],
        ),
        "Odds x3 for women from 70": (
            lambda x, z: 1.099 * ((x["sex"] == "f") & (x["age"] >= 70)),
            ["sex age"],
        ),
        "Odds x2 for women, and x2 from 70": (
            lambda x, z: 0.693 * (1 * (x["sex"] == "f") + (x["age"] >= 70)),
            ["sex", "age"],
        ),
    }
    heading("Fault", "Any segment", "Exactly its columns", "Mean segments")
    for name, (shift, columns) in faults.items():
        found = [reported(draw(shift)) for _ in range(draws // 4)]
        wanted = sorted(sorted(each.split()) for each in columns)
        hits = map(bool, found), (sorted(map(sorted, each)) == wanted for each in found)
        mean = np.mean(list(map(len, found)))
        row(name, *(f"{sum(each)} of {len(found)}" for each in hits), f"{mean:.1f}")


def tables(folder):
    """Search the rows after the first 8,000, with the features in place and shuffled."""
    heading("Table", "Model", "Segments", "Shuffled", "The worst", "Rows", "Observed / expected")
    for file in sorted(folder.glob("tables/*.parquet")):
        table = pd.read_parquet(file)[8000:]
        features = table.drop(columns=["label", *table.filter(like="score_")])
        for model in ("linear", "forest", "boosting"):
            rows = table[f"score_{model}"], table["label"]
            found, shuffled = (
                cb.evaluate(*rows, features=each).to_dict()["segments"]
                for each in (features, features.sample(frac=1, random_state=0))
            )
            worst = [""] * 3
            if found:
                ratio = "{value:.2f} [{low:.2f}, {high:.2f}]".format(**found[0]["risk"]["ratio"])
                worst = f"`{found[0]['name']}`", f"{found[0]['rows']:,}", ratio
            row(file.stem, model, len(found), len(shuffled), *worst)


def speed():
    """Measure the processor time of a search of 50 columns, one of which has a fault."""
    heading("Rows", "Seconds")
    for rows in (10_000, 100_000, 400_000):
        given = draw(lambda x, z: x["region"] == "a", rows=rows, extra=noise_columns)
        data = Rows.checked(given["probs"], given["labels"], kind="probabilities")
        data = replace(data, features=checked_features(given["features"], rows))
        start = time.process_time()
        Search(data).worst_segments([data])
        row(f"{rows:,}", f"{time.process_time() - start:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path)
    parser.add_argument("tables", nargs="*", default=["rates", "shapes", "tables", "speed"])
    parser.add_argument("--draws", type=int, default=100)
    asked = parser.parse_args()
    arguments = {"tables": [asked.data], "speed": []}
    for table in asked.tables:
        globals()[table](*arguments.get(table, [asked.draws]))
