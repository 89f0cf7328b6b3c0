from pathlib import Path

from calibayes.decisions.settings import DecisionSettings
from calibayes.errors import InputError, explaining
from calibayes.execution.progress import log
from calibayes.execution.runner import Compute
from calibayes.loading import load_model
from calibayes.project.compute import runner_and_cache
from calibayes.study.deciding import add_decisions
from calibayes.study.fitting import REFITTED, refit
from calibayes.study.procedures import read_splits
from calibayes.study.records import Results
from calibayes.study.scoring import Selection, validate_records


def select_k(
    settings: Selection,
    *,
    decisions: DecisionSettings = DecisionSettings(),
    seed: int,
    logits: Path,
    fitted: Path,
    into: Path,
    device: str = "auto",
    compute: Compute | None = None,
) -> None:
    """Compare all on the holdout, and save each with its K*: the winner as fitted on all rows."""
    splits = read_splits(logits, seed)
    results = Results.load(fitted)
    results.holdout_rows = len(splits.holdout)
    where = runner_and_cache("select_k", compute, device)
    results.choice = choice = validate_records(results.succeeded, fitted, splits, settings, *where)
    for record in results.succeeded:
        if not record.candidate:
            continue
        name, whole = record.candidate.file_name, None
        if record is results.selected and choice.favourite:
            ready = fitted / REFITTED / name
            if whole := ready if ready.exists() else refit(record, splits, *where):
                record.fit_rows = choice.refit_rows = len(splits.validation)
        model = load_model(whole or fitted / name)
        model.with_settings({"samples": record.k} if record.k else {}).save(into / name)
    if not decisions.is_empty:
        with explaining("decisions", InputError):
            add_decisions(results, into, splits, decisions)
    results.save(into)
    log.info(f"Selected: {choice.winner}")
