"""The `evaluate` stage, which measures every calibrator on the test split."""

import json
from pathlib import Path

from calibayes.data.class_names import usual_event
from calibayes.decisions.automation import measure_automation
from calibayes.decisions.checking import check_decisions
from calibayes.execution.progress import log
from calibayes.execution.runner import Compute
from calibayes.loading import load_model
from calibayes.metrics.effect import Effect
from calibayes.metrics.row_losses import LOSSES_FILE, RowLosses
from calibayes.project.compute import runner_and_cache
from calibayes.report.evaluation_json import effect_as_json
from calibayes.report.learned import add_learned
from calibayes.storage.atomic import write_text
from calibayes.storage.splits import read_split
from calibayes.study.records import Results
from calibayes.study.scoring import Evaluation, calibrated, evaluate_records, stored_calibrator


def evaluate(
    settings: Evaluation,
    *,
    test: Path,
    calibrators: Path,
    into: Path,
    metrics: Path,
    device: str = "auto",
    compute: Compute | None = None,
) -> None:
    """Measure every calibrator on the test split, and write the selected one's verdict and losses.

    The test split plays no part in any choice, because the earlier stages have made them all.
    """
    data = read_split(test)
    results = Results.load(calibrators)
    results.test_rows, results.large_k = data.sampling.rows, settings.large_k
    where = runner_and_cache("evaluate", compute, device)
    evaluate_records(results.succeeded, calibrators, data, settings, *where)
    selected = stored_calibrator(results.selected, calibrators, "cpu")
    after = calibrated(selected, data) if selected else None
    event = usual_event(data.classes, data.labels)
    results.effect = Effect.of(data, after, event=event)
    results.effect.is_left_raw = selected is None
    RowLosses.of(data, after).save(into / LOSSES_FILE)
    results.effect.automation = measure_automation(data, after)
    for level in results.effect.automation[-1].levels if results.has_answers else ():
        results.selected.test[f"answered_at_{100 * level.max_error:g}"] = level.observed
    if selected:
        add_learned(results.effect, selected.model_, event)
    file = calibrators / results.selected.file_name
    if file.exists() and (decisions := check_decisions(load_model(file), data)):
        results.effect.decisions = decisions
        results.selected.test |= decisions.as_measures()
    write_text(into / "verdict.json", json.dumps(effect_as_json(results.effect), indent=2) + "\n")
    results.save(into)
    log.info(f"Scored {len(results.succeeded):,} model(s) on {results.test_rows:,} test rows")
    # The files are named after grids, so DVC can compare runs whose best settings differ.
    for name, record in results.leaders().items():
        write_text(metrics / f"{name}.json", json.dumps(record.test, indent=2) + "\n")
