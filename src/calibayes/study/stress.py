"""Measuring calibrators and ensembles on shifted data and on unfamiliar images."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import entr
from sklearn.metrics import roc_auc_score

from calibayes.adapt.fitting import AnyResponse, response_fitter
from calibayes.adapt.response import Finding
from calibayes.calibrators.base import Calibrator
from calibayes.data.arrays import Floats
from calibayes.data.rows import Rows
from calibayes.data.sampling import Sampling
from calibayes.ensembles.pooling import pooled
from calibayes.execution.progress import Progress
from calibayes.metrics.bins import Forecasts, top_class
from calibayes.metrics.rows import Scored
from calibayes.metrics.selective import curve_of
from calibayes.model.model import Model
from calibayes.storage.splits import CLEAN, read_arrays
from calibayes.study import robustness
from calibayes.study.records import Curves, Measures, Results, measures
from calibayes.study.robustness import Robustness, RobustnessResults, Unfamiliar
from calibayes.study.scoring import calibrated, stored_calibrator

_ENTROPY_BINS = 20
_THRESHOLDS = np.arange(20) / 20


class ShiftedSets(NamedTuple):
    """Distribution-shifted test sets for measuring calibrators, and images of unknown classes."""

    #: The members' (M, n, C) logits and the labelled rows, by kind of shift and by severity. The
    #: clean test rows come first.
    shifts: dict[str, dict[int, tuple[Floats, Rows]]]
    unfamiliar: Floats | None = None  # the members' logits for images of no known class
    are_files: bool = False  # whether the sets are the user's files, and not corrupted images

    @classmethod
    def of_images(cls, test: Rows, corrupted: Path) -> "ShiftedSets":
        """Read the scores of corrupted test images from the folder of the `corrupt` stage."""
        if not (clean := read_arrays(corrupted / f"{CLEAN}.npz")):
            return cls({})
        rows = test.take(clean["rows"])
        shifts = {CLEAN: {0: (clean["members"], rows)}}
        for name in clean["corruptions"].tolist():
            levels = read_arrays(corrupted / f"{name}.npz").items()
            shifts[name] = {int(severity): (logits, rows) for severity, logits in levels}
        return cls(shifts, read_arrays(corrupted / "unfamiliar.npz").get("members"))

    @classmethod
    def of_files(cls, test: Rows, files: Sequence[tuple[str, Rows]]) -> "ShiftedSets":
        """Use the rows of each of the user's shifted files as one kind of shift, at severity 1."""
        shifts = {name: {1: (rows.logits[None], rows)} for name, rows in files}
        return cls({CLEAN: {0: (test.logits[None], test)}} | shifts, are_files=True)


class LeftOut:
    """`ShiftAware` fits that each leave out one kind of shift, so that it can be tested fairly."""

    def __init__(self, model: Model, clean: Rows, shifted: Sequence[tuple[str, Rows]]) -> None:
        self._model, self.kinds = model, [kind for kind, _ in shifted]
        self._fit = response_fitter(model, clean, [x for _, x in shifted])
        self._responses: dict[str | None, AnyResponse] = {}

    def fitted_on_all(self) -> Model:
        """Return the model with a shift correction that was fitted on every kind of shift."""
        return replace(self._model, adapter=self._without(None))

    def adapt(self, kind: str, rows: Rows) -> tuple[Model, Finding]:
        """Adapt the model to a batch, with a correction not fitted on the batch's kind of shift."""
        logits = self._model.input.prepared(rows).logits
        return self._without(kind if kind in self.kinds else None).adapt(self._model, logits)

    def _without(self, kind: str | None) -> AnyResponse:
        if kind not in self._responses:
            self._responses[kind] = self._fit(at for at, x in enumerate(self.kinds) if x != kind)
        return self._responses[kind]


def measure_robustness(
    sets: ShiftedSets, calibrators: Path, device: str, aware: LeftOut | None
) -> RobustnessResults:
    """Measure a study's calibrators, one ensemble member and `ShiftAware` on each shifted set."""
    if not sets.shifts:
        return RobustnessResults()
    size, rows, _ = sets.shifts[CLEAN][0][0].shape
    found = RobustnessResults(rows=rows, are_files=sets.are_files)
    found.unfamiliar_rows = 0 if sets.unfamiliar is None else sets.unfamiliar.shape[1]
    records = [each for each in Results.load(calibrators).shown if not each.failure]
    models = [(record.name, size, record) for record in records]
    if size > 1:
        models.insert(0, (robustness.SINGLE, 1, records[0]))
    progress = Progress("Calibrator", len(models))
    for name, networks, record in models:
        predict = partial(_predict, stored_calibrator(record, calibrators, device))
        found.subjects[name] = _measure(sets, networks, predict)
        progress.update(len(found.subjects))
    # Leaving out the only kind of shift would leave nothing to fit.
    if aware and len(set(aware.kinds)) > 1:
        found.subjects[robustness.AWARE] = _measure(sets, size, partial(_predict_aware, aware))
    return found


def _measure(
    sets: ShiftedSets, networks: int, predict: Callable[[str, Rows], tuple[Rows, Measures]]
) -> Robustness:
    """Measure one calibrator on shifted data, using the first `networks` members of an ensemble."""

    def answer(kind: str, members: Floats, like: Rows) -> tuple[Rows, Measures]:
        logits = pooled(members[:networks].astype(np.float64), "logits")
        return predict(kind, replace(like, scores=logits, kind="logits"))

    found = Robustness(networks=networks, corrupted={kind: {} for kind in sets.shifts})
    for kind, levels in sets.shifts.items():
        for severity, (members, labelled) in levels.items():
            rows, estimate = answer(kind, members, labelled)
            top = (scored := Scored.of(rows)).forecasts
            confidence = {"confidence": top.sampling.mean(top.confidence)}
            found.corrupted[kind][severity] = measures(scored) | estimate | confidence
            if kind == CLEAN and sets.unfamiliar is not None:
                # Unfamiliar images have no labels, and predicting reads only the rows' scores.
                unknown = answer(CLEAN, sets.unfamiliar, labelled)[0].scores
                found.unfamiliar = measure_unfamiliar(rows, unknown)
    return found


def _predict(calibrator: Calibrator | None, _: str, rows: Rows) -> tuple[Rows, Measures]:
    return calibrated(calibrator, rows), {}


def _predict_aware(aware: LeftOut, kind: str, rows: Rows) -> tuple[Rows, Measures]:
    adapted, found = aware.adapt(kind, rows)
    return adapted.calibrate(rows), dict(zip(robustness.ESTIMATE, found.accuracy, strict=True))


def measure_unfamiliar(known: Rows, unknown: Floats) -> Unfamiliar:
    """Compare a model's uncertainty on labelled rows with that on m rows of unknown classes."""
    entropies = [entr(probs).sum(axis=1) for probs in (known.scores, unknown)]
    edges = np.linspace(0, np.log(unknown.shape[1]), _ENTROPY_BINS + 1)
    shares = [np.histogram(x.clip(0, edges[-1]), edges)[0] / len(x) for x in entropies]
    sizes = [len(known), len(unknown)]
    mix = Forecasts(
        np.concatenate([known.scores.max(axis=1), unknown.max(axis=1)]),
        np.concatenate([top_class(known).correct, np.zeros(len(unknown))]),
        Sampling(np.repeat(np.reciprocal(sizes, dtype=float), sizes), are_counts=False),
    )
    curve = curve_of(mix, _THRESHOLDS)
    return Unfamiliar(
        auroc=roc_auc_score(np.repeat([0, 1], sizes), np.concatenate(entropies)),
        known_entropy=entropies[0].mean(),
        unknown_entropy=entropies[1].mean(),
        histogram={"entropy": edges[1:].tolist(), "known": shares[0], "unknown": shares[1]},
        mixed={name: each[curve.coverage > 0] for name, each in curve._asdict().items()},
    )


def against_members(members: Floats, test: Rows) -> Curves:
    """Return the test metrics of ensembles of 1 to M members, given their (M, n, C) scores.

    The result for each size is the mean over M ensembles, which start at each member in turn and
    wrap around. The curve therefore does not depend on which member happens to come first.
    """
    probs = [replace(test, scores=each.astype(np.float64)).probabilities for each in members]
    count, table = len(probs), []
    for start in range(count):
        total = np.zeros_like(probs[0])
        for size in range(1, count + 1):
            total += probs[(start + size - 1) % count]
            table.append({"members": size, **_errors(test.with_probabilities(total / size))})
    means = pd.DataFrame(table).groupby("members").mean().reset_index()
    return {name: means[name].tolist() for name in means}


def _errors(rows: Rows) -> Measures:
    """Return the error rate, the NLL, the Brier score and, above five classes, the top-5 error."""
    found, top5 = measures(Scored.of(rows)), {}
    if rows.task.is_exclusive and len(rows.classes) > 5:
        probs, labels = rows.scores, rows.labels[:, None]
        own = np.take_along_axis(probs, labels, axis=1)
        wins_tie = (probs == own) & (np.arange(probs.shape[1]) < labels)  # The first class wins.
        top5 = {"top5_error": rows.sampling.mean(((probs > own) | wins_tie).sum(axis=1) >= 5)}
    return {"error": 1 - found["accuracy"], **top5, "nll": found["nll"], "brier": found["brier"]}
