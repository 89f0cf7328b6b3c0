"""`calibayes evaluate`."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path

from calibayes.cli.flags import Labelled
from calibayes.cli.inputs import check_output, label_files, open_scores
from calibayes.data.rows import Rows
from calibayes.data.tasks import MULTI_LABEL, Task
from calibayes.errors import InputError, explaining
from calibayes.execution.progress import log
from calibayes.report.evaluation import EvaluationReport, describe_rows, measure
from calibayes.report.findings import print_report
from calibayes.report.gates import parse_gate

_FAILED_GATE = 1


def evaluate(
    path: Path,
    *,
    model: Path | None,
    by: Sequence[str],
    event: str | None,
    fail_if: Sequence[str],
    bins: int,
    as_json: bool,
    html: Path | None,
    is_several: bool,
    flags: Labelled,
) -> None:
    [labels] = label_files(flags, 1)
    check_output(html, path, labels, model)
    with explaining("--fail-if", InputError):
        gates = list(map(parse_gate, fail_if))
    task: Task | None = MULTI_LABEL if is_several else None
    fitted, like, name = None, None, None
    if model:
        from calibayes.loading import load_model  # This imports scikit-learn, which is slow.

        fitted = load_model(model)
        if task not in (None, fitted.task):
            raise InputError(f"--multi-label: {model} was fitted on one class per row.")
        like, task = fitted.input.reference(str(model)), fitted.task
        name = f"{model.name} ({fitted.method})"
    with open_scores(path, flags, like, labels, by, task=task) as file:
        if model:
            file.require_raw_scores()
        data = file.read() if model else file.read_any()

    is_named = file.features == 1 or flags.classes  # The second class is then the event.
    is_binary = isinstance(data, Rows) and data.task.is_exclusive and len(data.classes) == 2
    if event is None and is_named and is_binary:
        event = str(data.classes[1])
    effect = measure(data, fitted, file.segments, event, bins)
    report = EvaluationReport(effect, describe_rows(effect, name), path.name)
    with explaining("--fail-if", InputError):
        failures = list(filter(None, (gate.failure(effect) for gate in gates)))
    if html:
        report.to_html(html)
        log.info(f"The report is {html}")
    if as_json:
        print(json.dumps(report.to_dict(), indent=2))
    else:
        print_report(report)
    if failures:
        log.error(f"Failed: {'; '.join(failures)}.")
        sys.exit(_FAILED_GATE)
