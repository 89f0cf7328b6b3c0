"""`calibayes fit`."""

import json
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from calibayes.calibrators.aware.attaching import attach, fit_response
from calibayes.calibrators.fitting import fit_rows
from calibayes.calibrators.inputs import InputLayout
from calibayes.calibrators.methods import METHODS, new_calibrator
from calibayes.calibrators.predicting import calibrate
from calibayes.cli.flags import Deciding, Labelled
from calibayes.cli.inputs import (
    check_output,
    keys_as_flags,
    label_files,
    open_any,
    open_scores,
    refuse_with_several_labels,
)
from calibayes.cli.several_labels import fit_to_labels
from calibayes.data.rows import Reference, Rows
from calibayes.data.tasks import MULTI_LABEL
from calibayes.decisions.checking import check_decisions
from calibayes.decisions.fitting import fit_with_rules
from calibayes.decisions.settings import DecisionSettings
from calibayes.errors import DivergedError, InputError
from calibayes.execution.terminal import say
from calibayes.io.costs import read_costs
from calibayes.io.reader import ScoreFile
from calibayes.report.decisions import describe_thresholds
from calibayes.report.ranking import describe_trial
from calibayes.report.tables import print_sentences
from calibayes.settings import schema_of, validate
from calibayes.study.comparison import trial_of, try_on_held_out

_OWN_FLAGS = {"scores": "--scores", "classes": "--classes", "random_state": "--seed"}


def fit(
    path: Path,
    output: Path,
    method: str,
    settings: Sequence[str],
    shifted: Sequence[Path],
    seed: int,
    is_several: bool,
    deciding: Deciding,
    flags: Labelled,
) -> None:
    labels, *their_labels = label_files(flags, 1 + len(shifted))
    check_output(output, path, labels, deciding.costs, *shifted, *their_labels)
    given = dict(map(_parse_setting, settings))
    checked, asked = validate(schema_of(METHODS[method]), given, method), _decisions(deciding)
    with open_any(path, flags, is_several or None, labels=labels) as file:
        data = file.read()
    if isinstance(data, Rows) and data.task == MULTI_LABEL:
        others = {"--method": method != "anchored", "--set": settings, "--shifted": shifted}
        decisions = {"--coverage": asked.coverage, "--max-error": asked.max_error}
        refuse_with_several_labels(others | decisions | {"--costs": asked.costs})
        fit_to_labels(data, output, seed)
        _say_what_next(output)
        return
    assert isinstance(file, ScoreFile)
    sets, like = [], Reference(str(path), data.classes, data.kind)
    for each, own_labels in zip(shifted, their_labels, strict=True):
        with open_scores(each, flags, like, own_labels) as other:
            sets.append(other.read())
    if deciding.costs:
        costs = read_costs(deciding.costs, data.classes.tolist(), flags.encoding)
        asked = asked.model_copy(update={"costs": costs})

    chosen = {key: getattr(checked, key) for key in given}
    calibrator = new_calibrator(method, data, seed, chosen)
    layout = InputLayout(data.classes, file.features)
    if asked.is_empty:
        calibrator, held = fit_rows(calibrator, data, layout), data.take(slice(0))
    else:
        calibrator, held = fit_with_rules(calibrator, data, asked, seed, layout)
    saved = attach(calibrator, fit_response(calibrator, data, sets)) if sets else calibrator
    saved.save(output)
    count = len(data) - len(held)
    say(f"Fitted {method} on {count:,} rows of {data.kind}, and saved it as {output}.")
    if sets:
        say(f"It has learnt from {len(sets):,} shifted file(s). To use that, give `apply` --adapt.")
    if len(held):
        trial = trial_of(held, calibrate(calibrator, held).scores, data.labels)
        figures = check_decisions(calibrator, held)
        if figures and figures.sets:
            print_sentences(figures.sets.describe_undercovered(), "bold")
        print_sentences([*describe_trial(trial), *describe_thresholds(figures)])
    else:
        try:
            print_sentences(describe_trial(try_on_held_out(method, chosen, data, seed)))
        except (InputError, DivergedError) as error:
            say(f"It could not be tried on held-out rows. {error}")
    _say_what_next(output)


def _say_what_next(output: Path) -> None:
    say("For a verdict, use rows that it has not seen:")
    say(f"  calibayes evaluate OTHER_FILE --model {shlex.quote(str(output))}")


def _decisions(flags: Deciding) -> DecisionSettings:
    try:
        return validate(DecisionSettings, vars(flags), "").checked()
    except InputError as error:
        raise keys_as_flags(error) from None


def _parse_setting(text: str) -> tuple[str, Any]:
    key, equals, value = (part.strip() for part in text.partition("="))
    key = key.replace("-", "_")
    if not equals:
        raise InputError(f"--set takes KEY=VALUE, such as epochs=100, not {text!r}.")
    if key in _OWN_FLAGS:
        raise InputError(f"--set {key}: use {_OWN_FLAGS[key]}.")
    try:
        return key, json.loads(value)
    except ValueError:
        return key, value
