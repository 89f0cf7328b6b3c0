"""Measuring calibrators and ensembles on corrupted and on unfamiliar inputs."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import entr, softmax
from sklearn.metrics import roc_auc_score

from calibayes import metrics
from calibayes.calibrators.base import Calibrator
from calibayes.ensembles.pooling import pooled
from calibayes.execution.progress import Progress
from calibayes.metrics.bins import Forecasts, top_class
from calibayes.metrics.selective import curve_of
from calibayes.predictions import Floats, Indices, Predictions
from calibayes.storage.splits import CLEAN, read_arrays
from calibayes.study.records import Curves, Results
from calibayes.study.robustness import SINGLE, Robustness, RobustnessResults, Unfamiliar
from calibayes.study.scoring import measures, predict_quickly, stored_calibrator

_ENTROPY_BINS = 20
_THRESHOLDS = np.arange(20) / 20


def measure_robustness(
    test: Predictions, corrupted: Path, calibrators: Path, device: str
) -> RobustnessResults:
    """Each calibrator's figures on the files that the stage `corrupt` wrote."""
    if not (clean := read_arrays(corrupted / f"{CLEAN}.npz")):
        return RobustnessResults()
    test, size = test.take(clean["rows"]), len(clean["members"])
    unfamiliar = read_arrays(corrupted / "unfamiliar.npz").get("members")
    found = RobustnessResults(rows=len(test))
    records = [each for each in Results.load(calibrators).shown if not each.failure]
    models = [(record.name, size, record) for record in records]
    if size > 1:
        models.insert(0, (SINGLE, 1, records[0]))
    progress = Progress("Calibrator", len(models))
    for name, networks, record in models:
        predict = partial(_predict, stored_calibrator(record, calibrators, device), networks)
        known = test.with_probabilities(predict(clean["members"]))
        figures = {CLEAN: {0: measures(known.scores, test.labels)}}
        for each in clean["corruptions"].tolist():
            levels = read_arrays(corrupted / f"{each}.npz").items()
            figures[each] = {int(k): measures(predict(logits), test.labels) for k, logits in levels}
        found.subjects[name] = Robustness(networks=networks, corrupted=figures)
        if unfamiliar is not None:
            found.unfamiliar_rows = unfamiliar.shape[1]
            found.subjects[name].unfamiliar = measure_unfamiliar(known, predict(unfamiliar))
        progress.update(len(found.subjects))
    return found


def measure_unfamiliar(known: Predictions, unknown: Floats) -> Unfamiliar:
    """From labelled probabilities, and (m, C) others."""
    entropies = [entr(probs).sum(axis=1) for probs in (known.scores, unknown)]
    edges = np.linspace(0, np.log(unknown.shape[1]), _ENTROPY_BINS + 1)
    shares = [np.histogram(x.clip(0, edges[-1]), edges)[0] / len(x) for x in entropies]
    sizes = [len(known), len(unknown)]
    mix = Forecasts(
        np.concatenate([known.scores.max(axis=1), unknown.max(axis=1)]),
        np.concatenate([top_class(known).correct, np.zeros(len(unknown))]),
        np.repeat(np.reciprocal(sizes, dtype=float), sizes),
    )
    curve = curve_of(mix, _THRESHOLDS)
    return Unfamiliar(
        auroc=roc_auc_score(np.repeat([0, 1], sizes), np.concatenate(entropies)),
        known_entropy=entropies[0].mean(),
        unknown_entropy=entropies[1].mean(),
        histogram={"entropy": edges[1:].tolist(), "known": shares[0], "unknown": shares[1]},
        mixed={name: each[curve.coverage > 0] for name, each in curve._asdict().items()},
    )


def _predict(calibrator: Calibrator | None, networks: int, members: Floats) -> Floats:
    logits = pooled(members[:networks].astype(np.float64), "logits")
    return softmax(logits, axis=1) if calibrator is None else predict_quickly(calibrator, logits)


def against_members(probs: Floats, labels: Indices) -> Curves:
    """The measures of 1 to M of the (M, n, C) members, pooled.

    Each size is the mean over M ensembles, which start at each member in turn and wrap around. So
    the curve does not hang on the luck of the first.
    """
    count, rows = len(probs), []
    for start in range(count):
        total = np.zeros_like(probs[0])
        for size in range(1, count + 1):
            total += probs[(start + size - 1) % count]
            rows.append({"members": size, **_of_an_ensemble(total / size, labels)})
    means = pd.DataFrame(rows).groupby("members").mean().reset_index()
    return {name: means[name].tolist() for name in means}


def _of_an_ensemble(probs: Floats, labels: Indices) -> Mapping[str, float]:
    own = np.take_along_axis(probs, labels[:, None], axis=1)
    is_earlier = np.arange(probs.shape[1]) < labels[:, None]  # a tie goes to the first class
    rank = ((probs > own) | ((probs == own) & is_earlier)).sum(axis=1)
    scores = {"nll": metrics.nll(probs, labels), "brier": metrics.brier(probs, labels)}
    top5 = {"top5_error": np.mean(rank >= 5)} if probs.shape[1] > 5 else {}
    return {"error": np.mean(rank >= 1), **top5, **scores}
