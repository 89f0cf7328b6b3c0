from pathlib import Path

from calibayes._progress import Progress, log
from calibayes.calibrators import load
from calibayes.project.score_files import read_splits
from calibayes.study.records import Results
from calibayes.study.scoring import Selection, behind_the_best, validate_record


def select_k(settings: Selection, *, seed: int, logits: Path, fitted: Path, into: Path) -> None:
    """Save each calibrator again with its K*, and compare all on the holdout."""
    splits = read_splits(logits, seed)
    results = Results.load(fitted)
    results.holdout_rows = len(splits.holdout)
    progress = Progress("Calibrator", len(results.succeeded))
    losses = []
    for done, record in enumerate(results.succeeded, start=1):
        if record.candidate is None:
            losses.append(validate_record(record, None, splits, settings))
        else:
            calibrator = load(fitted / record.candidate.file_name)
            losses.append(validate_record(record, calibrator, splits, settings))
            calibrator.save(into / record.candidate.file_name)
        progress.update(done)
    for record, behind in zip(results.succeeded, behind_the_best(losses, seed), strict=True):
        record.behind = behind
    results.save(into)
    log.info(f"Lowest holdout NLL: {results.selected.name}")
