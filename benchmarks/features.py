"""Measure FeatureAware beside AnchoredBNN alone and MCGrad's defaults.

OMP_NUM_THREADS=1 python benchmarks/features.py FOLDER [tables] [classes] [coverage] [growth]

FOLDER must contain tables/, choice/ and logits/. Times are CPU seconds. The priors were chosen
on splits within the first 8,000 rows of each table, and the test rows are those after them.
"""

import logging
import resource
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from printing import heading, row
from scipy.special import expit, softmax

import calibayes as cb

FOLDER = Path(sys.argv[1])
MODELS = ("linear", "forest", "boosting")
SIZES = (200, 1000, 8000)
NOISE_COLUMNS = 50


def geometric_mean(values):
    return np.exp(np.log(values).mean())


def timed(function, *arguments, **options):
    start = time.process_time()
    return function(*arguments, **options), time.process_time() - start


def ours(fit, test, score, names):
    """Return the test probabilities with and without features, and the time of both fits."""
    aware = cb.FeatureAware(scores="probabilities")
    _, seconds = timed(aware.fit, fit[score].to_numpy(), fit.label, features=fit[names])
    scores = test[score].to_numpy()
    alone = aware.calibrator_.predict_proba(scores)[:, 1]
    return aware.predict_proba(scores, features=test[names])[:, 1], alone, seconds


def by_type(frame, names):
    categorical = [name for name in names if frame[name].dtype == "category"]
    return categorical, [name for name in names if name not in categorical]


def mcgrad(fit, test, score, names):
    from mcgrad.methods import MCGrad

    categorical, numerical = by_type(fit, names)
    columns = {
        "categorical_feature_column_names": categorical,
        "numerical_feature_column_names": numerical,
    }
    model, seconds = timed(MCGrad().fit, fit, score, "label", **columns)
    return model.predict(test, score, **columns), seconds


def multicalibration_error(test, probs, names):
    """Return MCGrad's measure with its defaults, in standard deviations."""
    from mcgrad.metrics import MulticalibrationError

    frame = test.assign(calibrated=probs)
    categorical, numerical = by_type(test, names)
    frame = frame.astype(dict.fromkeys(categorical, str))  # The measure adds a category.
    error = MulticalibrationError(frame, "label", "calibrated", None, categorical, numerical)
    return error.mce_sigma


def compare(frame, score, size):
    """Return the figures of one table, model and number of rows."""
    names = [x for x in frame if x != "label" and not x.startswith(("score_", "noise_"))]
    noise = [x for x in frame if x.startswith("noise_")]
    fit, test = frame[:size], frame[max(SIZES) :].reset_index(drop=True)
    aware, alone, seconds = ours(fit, test, score, names)
    peer, peer_seconds = mcgrad(fit, test, score, names)
    found = {"ours": aware, "peer": peer, "noisy": ours(fit, test, score, names + noise)[0]}
    base = cb.metrics.nll(alone, test.label)
    figures = {name: cb.metrics.nll(probs, test.label) / base for name, probs in found.items()}
    if size == max(SIZES):
        for name, probs in (("our_error", aware), ("peer_error", peer)):
            figures[name] = multicalibration_error(test, probs, names)
    return figures | {"size": size, "seconds": seconds, "peer_seconds": peer_seconds}


def tables():
    heading(
        "Table, model",
        *(f"{size:,} rows: ours / with noise / MCGrad" for size in SIZES),
        "Multicalibration error: ours / MCGrad",
    )
    results = []
    for seed, path in enumerate(sorted(FOLDER.glob("tables/*.parquet"))):
        frame = pd.read_parquet(path)
        noise = np.random.default_rng(seed).normal(size=(len(frame), NOISE_COLUMNS))
        frame = frame.join(pd.DataFrame(noise).add_prefix("noise_"))
        for model in MODELS:
            results += (found := [compare(frame, f"score_{model}", size) for size in SIZES])
            cells = ("{ours:.3f} / {noisy:.3f} / {peer:.3f}".format(**each) for each in found)
            row(
                f"{path.stem}, {model}",
                *cells,
                "{our_error:.1f} / {peer_error:.1f}".format(**found[-1]),
            )
    results = pd.DataFrame(results)
    ratios = "Ours", "Worst", "With noise", "Worst", "MCGrad", "Worst", "Ours / MCGrad"
    heading("Rows", *ratios, "Seconds", "MCGrad's seconds", "Geometric mean of the ratios of times")
    for size, x in results.groupby("size"):
        ratios = [f(x[name]) for name in ("ours", "noisy", "peer") for f in (geometric_mean, max)]
        times = x.seconds.mean(), x.peer_seconds.mean(), geometric_mean(x.seconds / x.peer_seconds)
        ratios.append(geometric_mean(x.ours / x.peer))
        row(f"{size:,}", *(f"{each:.4f}" for each in ratios), *(f"{each:.2f}" for each in times))
    errors = results[["our_error", "peer_error"]].dropna()
    print("\nMean multicalibration errors:", errors.mean().round(2).to_dict())


def class_cases():
    """Yield a name, and the logits, labels and segments of rows with more than two classes."""
    data = np.load(FOLDER / "choice/mmlu_llama13b.npz")
    logits, labels, subjects = np.log(data["probs"]), data["labels"], data["by_subject"]
    yield "MMLU by subject", logits, labels, subjects
    names, counts = np.unique(subjects, return_counts=True)
    for bias in (0.5, 2):
        shift = np.outer(subjects == names[counts.argmax()], [bias, 0, 0, 0])
        yield f"MMLU, the first logit of one subject + {bias}", logits + shift, labels, subjects
    data = np.load(FOLDER / "logits/cifar10_resnet50/val.npz")
    sites = np.random.default_rng(0).choice(list("abcd"), len(data["labels"]))
    for bias in (0, 4):
        logits = data["logits"] + bias * np.outer(sites == "a", np.eye(10)[3])
        yield (
            f"CIFAR-10, the logit of cats in a random quarter + {bias}",
            logits,
            data["labels"],
            sites,
        )


def classes(splits=5):
    heading("Rows", "AnchoredBNN's NLL", "Our NLL", "Lowest ratio", "Highest ratio")
    for name, scores, labels, subjects in class_cases():
        losses, probs = [], softmax(scores, axis=1)
        for seed in range(splits):
            fit, test = np.array_split(np.random.default_rng(seed).permutation(len(labels)), 2)
            aware = cb.FeatureAware(scores="probabilities")
            aware.fit(probs[fit], labels[fit], features={"subject": subjects[fit]})
            score = aware.score(probs[test], labels[test], features={"subject": subjects[test]})
            losses.append([-aware.calibrator_.score(probs[test], labels[test]), -score])
        ratios = [after / before for before, after in losses]
        row(name, *(f"{each:.3f}" for each in (*np.mean(losses, axis=0), min(ratios), max(ratios))))


def coverage(samples=60, count=4000):
    """Count the reported intervals that hold the true mean effect in their segment."""
    heading("True effect", "Reported effects per fit", "Coverage")
    for name in ("None", "Of 10 categories", "A curve"):
        covered = []
        for seed in range(samples):
            random = np.random.default_rng(seed)
            scores, kind, x = random.normal(size=count), *random.integers(10, size=(2, count))
            true = {
                "None": np.zeros(count),
                "Of 10 categories": random.normal(0, 0.4, 10)[kind],
                "A curve": 0.6 * np.sin(x / 2 + random.uniform(0, 7)),
            }[name]
            probs = expit(scores + true)
            features = pd.DataFrame({"kind": kind.astype(str), "x": x})
            aware = cb.FeatureAware(cb.PlattScaling())
            aware.fit(scores, random.random(count) < probs, features=features)
            true -= np.average(true, weights=probs * (1 - probs))
            for effect in aware.effects_:
                inside = pd.DataFrame({"kind": kind, "x": x}).eval(
                    effect.segment.replace(" = ", " == ")
                )
                is_null = effect.is_slope or " and " in effect.segment
                covered.append(
                    effect.low <= (1 if is_null else np.exp(true[inside].mean())) <= effect.high
                )
        row(name, f"{len(covered) / samples:.2f}", f"{np.mean(covered):.0%}" if covered else "")


def growth():
    """Time ever larger fits. The memory is meaningful only if this part runs alone."""
    heading("Rows, with 50 features", "Seconds", "Peak memory of the process, MB")
    for count in (10_000, 100_000, 1_000_000):
        random = np.random.default_rng(0)
        scores, features = random.normal(size=count), {}
        for at in range(25):
            features[f"x{at}"] = random.normal(size=count)
            features[f"c{at}"] = pd.Categorical(random.integers(2 + 4 * at, size=count))
        effect = np.sin(features["x0"]) + features["x1"] * (features["c0"].codes - 0.5)
        labels = random.random(count) < expit(scores + effect + (features["c9"].codes < 5))
        _, seconds = timed(cb.FeatureAware().fit, scores, labels, features=features)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
        row(f"{count:,}", f"{seconds:.1f}", f"{peak:,.0f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    parts = {each.__name__: each for each in (tables, classes, coverage, growth)}
    for part in sys.argv[2:] or parts:
        parts[part]()
