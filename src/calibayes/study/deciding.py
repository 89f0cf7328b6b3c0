"""The selected calibrator's decisions."""

from functools import partial
from pathlib import Path

from calibayes.calibrators.methods import identity_model, refit
from calibayes.decisions.fitting import add_policies, fit_with_policies
from calibayes.decisions.settings import DecisionSettings
from calibayes.loading import load_model
from calibayes.study.procedures import Splits
from calibayes.study.records import Results


def selected_file(results: Results, folder: Path) -> Path:
    """If the raw scores won, it exists only to carry decisions."""
    candidate = results.selected.candidate
    return folder / (candidate.file_name if candidate else "uncalibrated.safetensors")


def add_decisions(
    results: Results, folder: Path, splits: Splits, settings: DecisionSettings
) -> None:
    """Into its file. Thresholds need rows that it has not seen, so it may be refitted."""
    record, rows, seed = results.selected, splits.validation, splits.seed
    file = selected_file(results, folder)
    calibrator = load_model(file) if record.candidate else identity_model(rows)
    if not (
        settings.has_thresholds and record.candidate and record.candidate.fit_on == "validation"
    ):
        add_policies(calibrator, rows, settings, seed).save(file)
        return
    calibrator, held = fit_with_policies(partial(refit, calibrator), rows, settings, seed)
    calibrator.save(file)
    assert results.choice  # it has just been made
    record.fit_rows = results.choice.refit_rows = len(rows) - len(held)
    results.choice.threshold_rows = len(held)
