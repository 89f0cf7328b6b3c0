from collections.abc import Sequence
from pathlib import Path

from calibayes._errors import DivergedError
from calibayes._progress import log
from calibayes.project.score_files import read_splits
from calibayes.study.fitting import fit_candidates
from calibayes.study.grid import Candidate
from calibayes.study.procedures import possible
from calibayes.study.records import Record, Results


def fit(
    candidates: Sequence[Candidate], *, seed: int, logits: Path, into: Path, device: str = "auto"
) -> None:
    """Fit and save every candidate. Some may diverge, but not all."""
    splits = read_splits(logits, seed)
    kept = possible(candidates, has_train=splits.train is not None)
    if skipped := len(candidates) - len(kept):
        log.info(f"There is no train split, so {skipped} calibrator(s) are left out")

    records = {}
    for record, calibrator in fit_candidates(kept, splits, device):
        records[record.name] = record
        if record.candidate and not record.failure:
            calibrator.save(into / record.candidate.file_name)
    if all(record.failure for record in records.values()):
        raise DivergedError(f"No calibrator could be fitted. {records[kept[0].name].failure}")
    Results(records=[Record(), *(records[each.name] for each in kept)]).save(into)
