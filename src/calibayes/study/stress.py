"""Measuring calibrators and ensembles on corrupted and on unfamiliar inputs."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import entr, softmax
from sklearn.metrics import roc_auc_score

from calibayes import metrics
from calibayes.calibrators.base import Calibrator
from calibayes.data.arrays import Floats, Indices
from calibayes.data.rows import Rows
from calibayes.ensembles.pooling import pooled
from calibayes.execution.progress import Progress
from calibayes.metrics.bins import Forecasts, top_class
from calibayes.metrics.selective import curve_of
from calibayes.storage.splits import CLEAN, read_arrays
from calibayes.study.left_out import LeftOut
from calibayes.study.records import Curves, Measures, Results
from calibayes.study.robustness import (
    AWARE,
    ESTIMATE,
    SINGLE,
    Robustness,
    RobustnessResults,
    Unfamiliar,
)
from calibayes.study.scoring import measures, predict_quickly, stored_calibrator

_ENTROPY_BINS = 20
_THRESHOLDS = np.arange(20) / 20


class Ordeal(NamedTuple):
    """Scores to measure on. Each has (M, n, C) members' logits, and (n,) labels."""

    shifts: dict[str, dict[int, tuple[Floats, Indices]]]  # by kind and severity, CLEAN first
    unfamiliar: Floats | None = None
    are_files: bool = False


def ordeal_of_images(test: Rows, corrupted: Path) -> Ordeal:
    """From the files that the stage `corrupt` wrote."""
    if not (clean := read_arrays(corrupted / f"{CLEAN}.npz")):
        return Ordeal({})
    labels = test.labels[clean["rows"]]
    shifts = {CLEAN: {0: (clean["members"], labels)}}
    for name in clean["corruptions"].tolist():
        levels = read_arrays(corrupted / f"{name}.npz").items()
        shifts[name] = {int(severity): (logits, labels) for severity, logits in levels}
    return Ordeal(shifts, read_arrays(corrupted / "unfamiliar.npz").get("members"))


def ordeal_of_files(test: Rows, files: Sequence[tuple[str, Rows]]) -> Ordeal:
    shifts = {name: {1: (data.logits[None], data.labels)} for name, data in files}
    return Ordeal({CLEAN: {0: (test.logits[None], test.labels)}} | shifts, are_files=True)


def measure_robustness(
    ordeal: Ordeal, calibrators: Path, device: str, aware: LeftOut | None
) -> RobustnessResults:
    if not ordeal.shifts:
        return RobustnessResults()
    size, rows, _ = ordeal.shifts[CLEAN][0][0].shape
    found = RobustnessResults(rows=rows, are_files=ordeal.are_files)
    found.unfamiliar_rows = 0 if ordeal.unfamiliar is None else ordeal.unfamiliar.shape[1]
    records = [each for each in Results.load(calibrators).shown if not each.failure]
    models = [(record.name, size, record) for record in records]
    if size > 1:
        models.insert(0, (SINGLE, 1, records[0]))
    progress = Progress("Calibrator", len(models))
    for name, networks, record in models:
        predict = partial(_predict, stored_calibrator(record, calibrators, device))
        found.subjects[name] = _measure(ordeal, networks, predict)
        progress.update(len(found.subjects))
    if aware and len(set(aware.kinds)) > 1:  # or there is nothing to fit on, once one is left out
        found.subjects[AWARE] = _measure(ordeal, size, partial(_predict_aware, aware))
    return found


def _measure(
    ordeal: Ordeal, networks: int, predict: Callable[[str, Floats], tuple[Floats, Measures]]
) -> Robustness:
    def answer(kind: str, members: Floats) -> tuple[Floats, Measures]:
        logits = members[:networks].astype(np.float64)
        return predict(kind, pooled(logits, "logits") if networks > 1 else logits[0])

    found = Robustness(networks=networks, corrupted={kind: {} for kind in ordeal.shifts})
    for kind, levels in ordeal.shifts.items():
        for severity, (members, labels) in levels.items():
            probs, more = answer(kind, members)
            more["confidence"] = float(probs.max(axis=1).mean())
            found.corrupted[kind][severity] = measures(probs, labels) | more
            if kind == CLEAN and ordeal.unfamiliar is not None:
                known = Rows.checked(probs, labels, kind="probabilities")
                found.unfamiliar = measure_unfamiliar(known, answer(CLEAN, ordeal.unfamiliar)[0])
    return found


def measure_unfamiliar(known: Rows, unknown: Floats) -> Unfamiliar:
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


def _predict(calibrator: Calibrator | None, _: str, logits: Floats) -> tuple[Floats, Measures]:
    if calibrator is None:
        return softmax(logits, axis=1), {}
    if calibrator.scores == "logits":
        return predict_quickly(calibrator, logits), {}
    return calibrator.model_.predict(logits), {}


def _predict_aware(aware: LeftOut, kind: str, logits: Floats) -> tuple[Floats, Measures]:
    adapted, found = aware.adapt(kind, logits)
    estimate = dict(zip(ESTIMATE, found.accuracy, strict=True))
    return adapted.predict(logits), estimate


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
