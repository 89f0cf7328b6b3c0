"""`calibayes evaluate`."""

import json
import sys
from collections.abc import Callable, Sequence
from functools import partial
from operator import methodcaller
from pathlib import Path
from typing import Any, NamedTuple

from calibayes.cli.flags import Labelled
from calibayes.cli.inputs import check_output, label_files, open_any, refuse_with_several_labels
from calibayes.data.rows import Reference, Rows
from calibayes.data.tasks import MULTI_LABEL
from calibayes.errors import InputError, explaining
from calibayes.execution.progress import log
from calibayes.io.reader import ScoreFile
from calibayes.report.evaluation import EvaluationReport, describe_rows, measure, measure_labels
from calibayes.report.findings import Report, print_report
from calibayes.report.gates import Gate, failure_of_labels, parse_gate
from calibayes.report.labels import LabelsReport

_FAILED_GATE = 1


class _Model(NamedTuple):
    """What --model names. Without it, nothing is known."""

    fitted: Any = None
    reference: Reference | None = None
    name: str | None = None
    has_several_labels: bool | None = None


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
    fitted, like, name, several = _open_model(model) if model else _Model()
    if is_several and several is False:
        raise InputError(f"--multi-label: {model} was fitted on one label a row.")
    with open_any(path, flags, is_several or several, like, labels, by) as file:
        if model and isinstance(file, ScoreFile):
            file.require_raw_scores()
        data = file.read_any() if isinstance(file, ScoreFile) and not model else file.read()

    report: Report
    judge: Callable[[Gate], str | None]
    if isinstance(data, Rows) and data.task == MULTI_LABEL:
        refuse_with_several_labels({"--by": by, "--event": event})
        of_labels = measure_labels(data, fitted, bins)
        report = LabelsReport(of_labels, name, path.name)
        judge = partial(failure_of_labels, effect=of_labels)
    else:
        assert isinstance(file, ScoreFile)
        is_named = file.features == 1 or flags.classes  # then the second class is the event
        if event is None and is_named and isinstance(data, Rows) and len(data.classes) == 2:
            event = str(data.classes[1])
        effect = measure(data, fitted, file.segments, event, bins)
        report = EvaluationReport(effect, describe_rows(effect, name), path.name)
        judge = methodcaller("failure", effect)
    with explaining("--fail-if", InputError):
        failures = list(filter(None, map(judge, gates)))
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


def _open_model(path: Path) -> _Model:
    from calibayes.calibrators.base import Calibrator, traits_of  # scikit-learn is slow to import
    from calibayes.calibrators.inputs import reference_of
    from calibayes.loading import load_for_scores

    fitted = load_for_scores(path)
    if isinstance(fitted, Calibrator):
        name = f"{path.name} ({traits_of(fitted).method})"
        return _Model(fitted, reference_of(fitted, str(path)), name, False)
    reference = Reference(str(path), fitted.classes_, fitted.scores)
    return _Model(fitted, reference, f"{path.name} (multi-label)", True)
