from pathlib import Path

from calibayes.calibrators.methods import load
from calibayes.execution.progress import log
from calibayes.execution.runner import Compute
from calibayes.project.compute import runner_and_cache
from calibayes.study.procedures import read_splits
from calibayes.study.records import Results
from calibayes.study.scoring import Selection, validate_records


def select_k(
    settings: Selection,
    *,
    seed: int,
    logits: Path,
    fitted: Path,
    into: Path,
    device: str = "auto",
    compute: Compute | None = None,
) -> None:
    """Save each calibrator again with its K*, and compare all on the holdout."""
    splits = read_splits(logits, seed)
    results = Results.load(fitted)
    results.holdout_rows = len(splits.holdout)
    where = runner_and_cache("select_k", compute, device)
    validate_records(results.succeeded, fitted, splits, settings, *where)
    for record in results.succeeded:
        if record.candidate:
            calibrator = load(fitted / record.candidate.file_name)
            calibrator.set_params(**{"samples": record.k} if record.k else {})
            calibrator.save(into / record.candidate.file_name)
    results.save(into)
    log.info(f"Lowest holdout NLL: {results.selected.name}")
