"""Fitting a grid. What is on the shelf is not fitted again."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from functools import partial
from pathlib import Path

import numpy as np

from calibayes._progress import log
from calibayes.calibrators.base import Calibrator
from calibayes.calibrators.bayesian import BayesianCalibrator
from calibayes.calibrators.many import fit_many, groups_of
from calibayes.calibrators.methods import for_rows
from calibayes.predictions import Predictions
from calibayes.study.grid import Candidate, FitOn
from calibayes.study.procedures import Splits
from calibayes.study.records import Curves, Record
from calibayes.study.runner import Runner, Task
from calibayes.study.shelf import Shelf, keep_at, kept_at

_CURVE_POINTS = 100
_SUFFIX = ".safetensors"


def fit_candidates(
    candidates: Sequence[Candidate], splits: Splits, runner: Runner, shelf: Shelf
) -> list[tuple[Record, Path]]:
    """Each one's record, and its file on the shelf. One that diverged has a failure and no file."""
    rows = {fit_on: splits.for_fitting(fit_on) for fit_on in {each.fit_on for each in candidates}}
    digests = {fit_on: data.digest() for fit_on, data in rows.items()}
    places = [
        shelf.place(each.method, each.settings, each.seed_or(splits.seed), digests[each.fit_on])
        for each in candidates
    ]
    missing = {
        place: each for place, each in zip(places, candidates, strict=True) if not _is_kept(place)
    }
    done = sum(place not in missing for place in places)
    log.info(f"The study holds {len(places):,} fit(s), of which {done:,} are done")

    tasks = list(_tasks(missing, rows, splits.seed, runner))
    for group, fitted in runner.run(f"Fitting {len(missing):,} calibrator(s)", _fit, rows, tasks):
        for place, calibrator in zip(group, fitted, strict=True):
            if report := getattr(calibrator, "report_", None):
                log.info(f"{missing[place].name}: {report}")
            if not calibrator.failure_:
                calibrator.save(place.with_suffix(_SUFFIX))
            keep_at(place, {"failure": calibrator.failure_, "history": _history(calibrator)})

    return [
        (
            Record(candidate=each, fit_rows=len(rows[each.fit_on]), **kept_at(place) or {}),
            place.with_suffix(_SUFFIX),
        )
        for each, place in zip(candidates, places, strict=True)
    ]


def _is_kept(place: Path) -> bool:
    entry = kept_at(place)
    return entry is not None and bool(entry["failure"] or place.with_suffix(_SUFFIX).exists())


def _tasks(
    missing: Mapping[Path, Candidate], rows: Mapping[FitOn, Predictions], seed: int, runner: Runner
) -> Iterator[Task[list[Path]]]:
    """The groups do not depend on the workers, whose number would then show in the rounding."""
    for fit_on, data in sorted(rows.items()):
        own = {place: each for place, each in missing.items() if each.fit_on == fit_on}
        places, size = list(own), (len(data), len(data.classes))
        unfitted = [
            for_rows(each.method, data, each.seed_or(seed), each.settings, runner.device)
            for each in own.values()
        ]
        for group in groups_of(unfitted, *size, runner.compute.memory_mb):
            members = [unfitted[index] for index in group]
            cost = members[0]._cost(*size)
            yield Task(
                about=[places[index] for index in group],
                argument=partial(_copied, fit_on, members),
                seconds=cost.shared_seconds + len(group) * cost.seconds,
                uses_torch=isinstance(members[0], BayesianCalibrator),
            )


def _copied(fit_on: FitOn, members: Sequence[Calibrator]) -> tuple[FitOn, list[Calibrator]]:
    """So that a task does not keep its fitted weights alive."""
    return fit_on, list(map(copy, members))


def _fit(
    rows: Mapping[FitOn, Predictions], group: tuple[FitOn, list[Calibrator]]
) -> list[Calibrator]:
    data = rows[group[0]]
    return fit_many(group[1], data.scores, data.label_names, memory_mb=1e12)  # it is one group


def _history(calibrator: Calibrator) -> Curves:
    """The training curves, thinned. The calibrator's own file keeps every epoch."""
    history = getattr(calibrator, "history_", None)
    if history is None:
        return {}
    kept = np.unique(np.linspace(0, len(history["nll"]) - 1, _CURVE_POINTS).astype(int))
    return {"epoch": (kept + 1).tolist(), **{k: v[kept].tolist() for k, v in history.items()}}
