"""The work of the command `calibayes evaluate`."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path

from calibayes.cli.flags import Labelled
from calibayes.cli.inputs import check_output, label_files, open_scores
from calibayes.data.tasks import CLASSES, MULTI_LABEL, Task
from calibayes.errors import InputError, explaining
from calibayes.execution.printing import print_sentences, print_table
from calibayes.execution.progress import log
from calibayes.metrics.effect import Effect
from calibayes.model.unseen import UnseenCategories
from calibayes.report import answers, forecasts
from calibayes.report import evaluation_tables as tables
from calibayes.report.decisions import decisions_table
from calibayes.report.evaluation import EvaluationReport, describe_rows, evaluate_rows
from calibayes.report.gates import parse_gate
from calibayes.report.verdict import describe_failures, verdict

_FAILED_GATE = 1  # The exit status if a condition of --fail-if holds.
_MAX_TABLE_ROWS = 20  # The terminal shows only this many of the worst labels or segments.
_MAX_LEARNED = 10


def evaluate(
    path: Path,
    *,
    model: Path | None,
    by: Sequence[str],
    features: Sequence[str],
    event: str | None,
    fail_if: Sequence[str],
    bins: int,
    as_json: bool,
    html: Path | None,
    is_several: bool,
    flags: Labelled,
) -> None:
    """Print the evaluation of a score file. Exit with status 1 if a --fail-if condition holds."""
    [labels] = label_files(flags, 1)
    check_output(html, path, labels, model)
    with explaining("--fail-if", InputError):
        gates = list(map(parse_gate, fail_if))
    task: Task | None = MULTI_LABEL if is_several else None
    fitted, like, name = None, None, None
    if model:
        from calibayes.loading import load_model  # This imports scikit-learn, which is slow.
        from calibayes.study.feature_models import method_name

        fitted = load_model(model)
        if task not in (None, fitted.task):
            fitted.require_classes("--multi-label")
            raise InputError(f"--multi-label: {model} was fitted on one class per row.")
        like, task = fitted.reference(str(model)), fitted.task
        name = f"{model.name} ({method_name(fitted)})"
    with open_scores(path, flags, like, labels, by, task=task, features=features) as file:
        if model:
            file.require_raw_scores()
        data = file.read() if model else file.read_any()
        if fitted:
            file.table.notes += UnseenCategories(fitted).add(data.features).describe()

    if event is not None and data.task.is_forecast:
        raise InputError(f"--event names a class, and {path} holds forecasts of a number.")
    is_named = file.width == 1 or flags.classes  # The second class is then the event.
    if event is None and is_named and data.task == CLASSES and len(data.classes) == 2:
        event = str(data.classes[1])
    effect = evaluate_rows(data, fitted, event, bins)
    effect.classes = file.top_classes or effect.classes
    with explaining("--fail-if", InputError):
        failures = list(filter(None, (gate.failure(effect) for gate in gates)))
    report = EvaluationReport(effect, about := describe_rows(effect, name), path.name, failures)
    if html:
        report.to_html(html)
        log.info(f"Wrote the report to {html}.")
    if as_json:
        print(json.dumps(report.to_dict(), indent=2))
    else:
        _print_report(effect, about, failures)
    if failures:
        log.error(describe_failures(failures))
        sys.exit(_FAILED_GATE)


def _print_report(effect: Effect, about: str, failures: Sequence[str]) -> None:
    headline, *rest = verdict(effect, failures)
    print_sentences([headline], "bold")
    if effect.automation:
        for table in (answers.automation_table(effect), answers.curve_table(effect)):
            print()
            print_table(table)
        print()
    print_sentences([*rest, "", about])
    if risk := tables.risk_table(effect):
        print_table(risk)
        print()
    print_table(tables.measures_table(effect))
    if risk:
        print_sentences([tables.BRIER_NOTE])
    if effect.final.answers:
        print_sentences([tables.answers_note(effect)])
    if effect.final.forecast:
        print_sentences([forecasts.explain_metrics(effect)])
    if thresholds := tables.thresholds_table(effect):
        print()
        print_table(thresholds)
    if effect.decisions:
        print()
        print_table(decisions_table(effect.decisions))
    for parts in filter(None, (effect.labels, effect.segments)):
        print()
        print_table(tables.segments_table(parts[:_MAX_TABLE_ROWS]))
        if (more := len(parts) - _MAX_TABLE_ROWS) > 0:
            print(f"This table shows the worst. Use --json or --html to see the other {more:,}.")
    if effect.learned:
        print()
        print_table(tables.learned_table(effect.learned[:_MAX_LEARNED]))
        if (more := len(effect.learned) - _MAX_LEARNED) > 0:
            print(f"These adjustments matter most. Use --json to see the other {more:,}.")
    elif effect.learned is not None:
        print_sentences(["", tables.NOTHING_LEARNED])
