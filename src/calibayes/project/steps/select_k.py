"""The `select_k` stage, which compares the fitted calibrators and selects one."""

from functools import partial
from pathlib import Path

from calibayes.calibrators import methods
from calibayes.data.rows import Rows
from calibayes.decisions.fitting import add_policies, fit_with_policies
from calibayes.decisions.settings import DecisionSettings
from calibayes.errors import InputError, explaining
from calibayes.execution.progress import log
from calibayes.execution.runner import Compute
from calibayes.loading import load_model
from calibayes.model.model import Model
from calibayes.project.compute import runner_and_cache
from calibayes.study.feature_models import with_useful_features, without_features
from calibayes.study.fitting import REFITTED, refit
from calibayes.study.procedures import Splits, read_splits
from calibayes.study.records import Choice, Record, Results
from calibayes.study.scoring import Selection
from calibayes.study.validation import validate_records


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
    """Compare the calibrators on held-out rows, select one, and save all of them into a folder.

    Each decoupled network is saved with its chosen number of weight samples, K*. Under the default
    rule, the selected calibrator is refitted on the whole validation split.
    """
    splits, results = read_splits(logits, seed), Results.load(fitted)
    results.holdout_rows = splits.holdout.sampling.rows
    where = runner_and_cache("select_k", compute, device)
    results.choice = choice = validate_records(results.succeeded, fitted, splits, settings, *where)
    selected = results.selected
    for record in (each for each in results.succeeded if each.candidate):
        name, whole = record.file_name, None
        if record is selected and choice.favourite:
            ready = fitted / REFITTED / name
            if whole := ready if ready.exists() else refit(record, splits, *where):
                record.fit_rows = choice.refit_rows = splits.validation.sampling.rows
        model = load_model(whole or fitted / name)
        model.with_settings({"samples": record.k} if record.k else {}).save(into / name)
    if not decisions.is_empty:
        with explaining("decisions", InputError):
            _add_decisions(selected, choice, into / selected.file_name, splits, decisions)
    results.save(into)
    log.info(f"Selected: {choice.winner}")


def _add_decisions(
    record: Record, choice: Choice, file: Path, splits: Splits, settings: DecisionSettings
) -> None:
    """Add prediction sets, auto-accept and cost rules to the selected calibrator's file.

    Thresholds need rows that the calibrator has not seen, so it may be refitted on fewer rows.
    """
    rows, seed = splits.validation, splits.seed
    model = load_model(file) if record.candidate else methods.identity_model(rows)
    if settings.has_thresholds and record.candidate and record.candidate.fit_on == "validation":
        fit = partial(_refit, without_features(model), record.candidate.uses_features)
        model, held = fit_with_policies(fit, rows, settings, seed)
        record.fit_rows = choice.refit_rows = rows.sampling.rows - held.sampling.rows
        choice.threshold_rows = held.sampling.rows
    else:
        model = add_policies(model, rows, settings, seed)
    model.save(file)


def _refit(model: Model, uses_features: bool, rows: Rows) -> Model:
    model = methods.refit(model, rows)
    return with_useful_features(model, rows) if uses_features else model
