"""Fitting a study's calibrators in parallel. A fit that is already cached is not repeated."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from calibayes.calibrators.base import Calibrator, fit_group
from calibayes.calibrators.many import fit_cost, groups_of
from calibayes.calibrators.methods import new_calibrator
from calibayes.data.rows import Rows
from calibayes.errors import warn
from calibayes.execution.progress import log
from calibayes.execution.runner import Runner, Task
from calibayes.loading import load_model
from calibayes.model.input import Input
from calibayes.storage.cache import Cache, CacheEntry
from calibayes.storage.hashing import content_hash
from calibayes.study.candidate import Candidate, FitOn
from calibayes.study.feature_models import with_useful_features
from calibayes.study.procedures import Splits
from calibayes.study.records import Curves, Record

REFITTED = "all_rows"  # the subfolder for a calibrator that was fitted on all validation rows

_CURVE_POINTS = 100


def fit_candidates(
    candidates: Sequence[Candidate], splits: Splits, runner: Runner, cache: Cache
) -> list[tuple[Record, Path]]:
    """Fit each calibrator of a study, and return its result record and its cached model's path.

    If a fit diverged, its record has a `failure`, and its model file does not exist.
    """
    runner = for_training(runner)
    rows = {fit_on: splits.for_fitting(fit_on) for fit_on in {each.fit_on for each in candidates}}
    hashes = {fit_on: content_hash(data.content()) for fit_on, data in rows.items()}
    entries = [
        cache.entry(each.method, each.settings, each.seed_or(splits.seed), hashes[each.fit_on])
        for each in candidates
    ]
    pairs = list(zip(entries, candidates, strict=True))
    missing = {entry: each for entry, each in pairs if cache.needs_work(entry)}
    done = sum(entry not in missing for entry in entries)
    if done:
        log.info(f"The study holds {len(entries):,} fit(s), of which {done:,} are done")

    tasks = list(_tasks(missing, rows, splits.seed, runner))
    for group, fitted in runner.run(f"Fitting {len(missing):,} calibrator(s)", _fit, rows, tasks):
        for entry, calibrator in zip(group, fitted, strict=True):
            if not calibrator.failure_:
                calibrator.save(entry.model)
            entry.write({"failure": calibrator.failure_, "history": _history(calibrator)})
    fits = []
    for entry, each in pairs:
        data, file = rows[each.fit_on], entry.model
        record = Record(candidate=each, fit_rows=data.sampling.rows, **entry.read())
        if each.uses_features and not record.failure:
            corrected = cache.entry("features", file, hashes[each.fit_on])
            if cache.needs_work(corrected):
                with_useful_features(load_model(file), data).save(corrected.model)
                corrected.write({"failure": None})
            file = corrected.model
        fits.append((record, file))
    return fits


def for_training(runner: Runner) -> Runner:
    """Return the runner for fitting calibrators, for which the device "auto" means the CPU.

    A decoupled network's training step is some 70 small operations, and fits take turns on a GPU,
    whereas the CPU's cores run several at once.
    """
    return replace(runner, device="cpu") if runner.device == "auto" else runner


def refit(record: Record, splits: Splits, runner: Runner, cache: Cache) -> Path | None:
    """Refit a study's calibrator on the whole validation split, and return the model's file.

    The result is None if the candidate is fitted on the train split, or if the fit diverged.
    """
    if not record.candidate or record.candidate.fit_on != "validation":
        return None
    whole = replace(splits, holds_out=False)
    [(fitted, file)] = fit_candidates([record.candidate], whole, runner, cache)
    return None if fitted.failure else file


def _tasks(
    missing: Mapping[CacheEntry, Candidate],
    rows: Mapping[FitOn, Rows],
    seed: int,
    runner: Runner,
) -> Iterator[Task[list[CacheEntry]]]:
    """Yield one parallel job for each group of calibrators that can be trained together.

    The groups do not depend on the number of workers, because grouping affects rounding.
    """
    for fit_on, data in sorted(rows.items()):
        own = {entry: each for entry, each in missing.items() if each.fit_on == fit_on}
        entries, size = list(own), (len(data), len(data.classes))
        unfitted = [
            new_calibrator(each.method, data, each.seed_or(seed), each.settings, runner.device)
            for each in own.values()
        ]
        for group in groups_of(unfitted, *size, runner.compute.memory_mb):
            members = [unfitted[index] for index in group]
            cost = fit_cost(members[0], *size)
            yield Task(
                about=[entries[index] for index in group],
                argument=partial(_copy_group, fit_on, members),
                seconds=cost.shared_seconds + len(group) * cost.seconds,
                uses_torch=members[0].traits.fits_with_torch,
            )


def _copy_group(fit_on: FitOn, members: Sequence[Calibrator]) -> tuple[FitOn, list[Calibrator]]:
    """Copy a group of unfitted calibrators, so that the originals never hold fitted weights."""
    return fit_on, list(map(copy, members))


def _fit(rows: Mapping[FitOn, Rows], group: tuple[FitOn, list[Calibrator]]) -> list[Calibrator]:
    fit_on, calibrators = group
    for failure in fit_group(calibrators, rows[fit_on], Input.of(rows[fit_on])):
        warn(str(failure), RuntimeWarning)
    return calibrators


def _history(calibrator: Calibrator) -> Curves:
    """Return a calibrator's training curves, thinned to at most 100 epochs for the results file."""
    history = getattr(calibrator, "history_", None)
    if history is None:
        return {}
    kept = np.unique(np.linspace(0, len(history["nll"]) - 1, _CURVE_POINTS).astype(int))
    return {"epoch": (kept + 1).tolist(), **{k: v[kept].tolist() for k, v in history.items()}}
