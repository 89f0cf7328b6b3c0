import json
from pathlib import Path

from calibayes._progress import Progress, log
from calibayes.calibrators import load
from calibayes.files.atomic import write_text
from calibayes.files.splits import read_split
from calibayes.study.records import Results
from calibayes.study.scoring import Evaluation, effect_of, evaluate_record


def evaluate(
    settings: Evaluation, *, test: Path, calibrators: Path, into: Path, metrics: Path
) -> None:
    """Score everything on the test split. Every choice has been made by now."""
    data = read_split(test)
    results = Results.load(calibrators)
    results.test_rows, results.large_k = len(data), settings.large_k
    log.info(f"Scoring {len(results.succeeded)} models on {len(data):,} test rows")
    selected = results.selected
    progress = Progress("Model", len(results.succeeded))
    for done, record in enumerate(results.succeeded, start=1):
        calibrator = load(calibrators / record.candidate.file_name) if record.candidate else None
        evaluate_record(record, calibrator, data, settings)
        if record is selected:
            results.effect = effect_of(calibrator, data)
        progress.update(done)
    results.save(into)
    # A file per grid: `dvc metrics show` prints a row for each, and the names outlast a new beta.
    for name, record in results.leaders().items():
        write_text(metrics / f"{name}.json", json.dumps(record.test, indent=2) + "\n")
