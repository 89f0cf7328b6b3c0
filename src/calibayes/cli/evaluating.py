"""`calibayes evaluate`."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path

from calibayes.cli.flags import Labelled
from calibayes.cli.inputs import check_output, label_files, open_scores
from calibayes.errors import InputError, explaining
from calibayes.execution.progress import log
from calibayes.metrics.rows import AnyPredictions
from calibayes.predictions import Predictions
from calibayes.report.evaluation import EvaluationReport, describe_rows, measure, print_evaluation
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
    flags: Labelled,
) -> None:
    [labels] = label_files(flags, 1)
    check_output(html, path, labels, model)
    with explaining("--fail-if", InputError):
        gates = list(map(parse_gate, fail_if))
    calibrator, like, name = None, None, None
    if model:
        from calibayes.calibrators import base, inputs, methods  # scikit-learn is slow to import

        calibrator = methods.load(model)
        like = inputs.reference_of(calibrator, str(model))
        name = f"{model.name} ({base.traits_of(calibrator).method})"
    with open_scores(path, flags, like, labels, by) as file:
        data: AnyPredictions = file.read() if model else file.read_any()

    is_named = file.features == 1 or flags.classes  # then the second class is the event
    if event is None and is_named and isinstance(data, Predictions) and len(data.classes) == 2:
        event = str(data.classes[1])
    effect = measure(data, calibrator, file.segments, event, bins)
    with explaining("--fail-if", InputError):
        failures = [failure for gate in gates if (failure := gate.failure(effect))]
    report = EvaluationReport(effect, about := describe_rows(effect, name), path.name)
    if html:
        report.to_html(html)
        log.info(f"The report is {html}")
    if as_json:
        print(json.dumps(report.to_dict(), indent=2))
    else:
        print_evaluation(effect, about)
    if failures:
        log.error(f"Failed: {'; '.join(failures)}.")
        sys.exit(_FAILED_GATE)
