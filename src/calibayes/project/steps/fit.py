from collections.abc import Sequence
from pathlib import Path

from calibayes.errors import DivergedError
from calibayes.execution.progress import log
from calibayes.execution.runner import Compute
from calibayes.project.compute import runner_and_cache
from calibayes.storage.atomic import write_bytes
from calibayes.study.candidate import Candidate
from calibayes.study.fitting import REFITTED, fit_candidates, refit
from calibayes.study.procedures import candidates_for, read_splits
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
    """Fit and save every candidate. Some may diverge, but not all."""
    splits, dataset = read_splits(logits, seed), into.parent.name
    kept = candidates_for(candidates, dataset, has_train=splits.train is not None)
    if skipped := len(candidates_for(candidates, dataset, has_train=True)) - len(kept):
        log.info(f"There is no train split, so {skipped} calibrator(s) are left out")

    where = runner_and_cache("fit", compute, device)
    fits = fit_candidates(kept, splits, *where)
    if all(record.failure for record, _ in fits):
        raise DivergedError(f"No calibrator could be fitted. {fits[0][0].failure}")
    for candidate, (record, file) in zip(kept, fits, strict=True):
        if not record.failure:
            write_bytes(into / candidate.file_name, file.read_bytes())
    results = Results(records=[Record(), *(record for record, _ in fits)])
    # The likely winner's last fit is made here, where torch is imported already.
    favourite = favourite_of(results.succeeded)
    if favourite.candidate and (whole := refit(favourite, splits, *where)):
        write_bytes(into / REFITTED / favourite.candidate.file_name, whole.read_bytes())
    results.save(into)
    log.info(f"Fitted {len(results.succeeded) - 1:,} calibrator(s)")
