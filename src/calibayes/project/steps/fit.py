"""The `fit` stage, which fits every calibrator that the `fit` block of params.yaml describes."""

from collections.abc import Sequence
from pathlib import Path

from calibayes.errors import DivergedError, InputError, explaining
from calibayes.execution.progress import log
from calibayes.execution.runner import Compute
from calibayes.project.compute import runner_and_cache
from calibayes.storage.atomic import write_bytes
from calibayes.study.candidate import Candidate
from calibayes.study.fitting import REFITTED, fit_candidates, refit
from calibayes.study.grid import candidates_for, feature_candidate
from calibayes.study.procedures import read_splits
from calibayes.study.records import Record, Results
from calibayes.study.selection import favourite_of


def fit(
    candidates: Sequence[Candidate],
    *,
    seed: int,
    logits: Path,
    into: Path,
    device: str = "auto",
    compute: Compute | None = None,
) -> None:
    """Fit and save every configured calibrator. Raise DivergedError only if all fits diverge.

    If rows of classes have features, the default choice is also fitted with its correction by them.
    """
    splits, dataset = read_splits(logits, seed), into.parent.name
    kept = candidates_for(candidates, dataset, splits.train is not None, splits.validation)
    if skipped := len(candidates_for(candidates, dataset, has_train=True)) - len(kept):
        log.info(f"Skipping {skipped} calibrator(s) that need a train split or one class per row")

    where = runner_and_cache("fit", compute, device)
    fits = fit_candidates(kept, splits, *where)
    if all(record.failure for record, _ in fits):
        raise DivergedError(f"No calibrator could be fitted. {fits[0][0].failure}")
    raw = [Record()] if splits.validation.states_probabilities else []
    favourite = favourite_of([*raw, *(record for record, _ in fits if not record.failure)])
    if splits.validation.features and not splits.validation.task.is_forecast:
        aware = feature_candidate(favourite.candidate, splits.validation)
        with explaining("features", InputError):
            fits += fit_candidates([aware], splits, *where)
    for record, file in fits:
        if not record.failure:
            write_bytes(into / record.file_name, file.read_bytes())
    records = [*raw, *(record for record, _ in fits)]
    results = Results(records=records, has_answers=splits.validation.declared == "confidence")
    # The likely winner is refitted on all validation rows now, while the libraries are loaded.
    if whole := refit(favourite, splits, *where):
        write_bytes(into / REFITTED / favourite.file_name, whole.read_bytes())
    results.save(into)
    log.info(f"Fitted {len(results.succeeded) - len(raw):,} calibrator(s)")
