import json
from pathlib import Path

from calibayes.decisions.checking import check_decisions
from calibayes.execution.progress import log
from calibayes.execution.runner import Compute
from calibayes.project.compute import runner_and_cache
from calibayes.report.evaluation_json import effect_as_json
from calibayes.storage.atomic import write_text
from calibayes.storage.splits import read_segments, read_split
from calibayes.study.records import Results
from calibayes.study.scoring import Evaluation, effect_of, evaluate_records, load_selected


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
    """Score everything on the test split. Every choice has been made by now."""
    data = read_split(test)
    results = Results.load(calibrators)
    results.test_rows, results.large_k = len(data), settings.large_k
    where = runner_and_cache("evaluate", compute, device)
    evaluate_records(results.succeeded, calibrators, data, settings, *where)
    selected = load_selected(results, calibrators)
    changing = selected if results.selected.candidate else None
    results.effect = effect_of(changing, data, read_segments(test))
    if selected and (decisions := check_decisions(selected, data)):
        results.effect.decisions = decisions
        results.selected.test |= decisions.as_measures()
    write_text(into / "verdict.json", json.dumps(effect_as_json(results.effect), indent=2) + "\n")
    results.save(into)
    log.info(f"Scored {len(results.succeeded):,} model(s) on {len(data):,} test rows")
    # A file per grid, so that the names outlast a new beta.
    for name, record in results.leaders().items():
        write_text(metrics / f"{name}.json", json.dumps(record.test, indent=2) + "\n")
