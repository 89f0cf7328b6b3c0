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
from calibayes.cli.flags import Labelled
from calibayes.cli.inputs import check_output, label_files, open_scores
from calibayes.errors import DivergedError, InputError
from calibayes.execution.terminal import say
from calibayes.predictions import Reference
from calibayes.report.ranking import describe_trial
from calibayes.report.tables import print_sentences
from calibayes.settings import schema_of, validate
from calibayes.study.comparison import try_on_held_out

_OWN_FLAGS = {"scores": "--scores", "classes": "--classes", "random_state": "--seed"}


def fit(
    path: Path,
    output: Path,
    method: str,
    settings: Sequence[str],
    shifted: Sequence[Path],
    seed: int,
    flags: Labelled,
) -> None:
    labels, *their_labels = label_files(flags, 1 + len(shifted))
    check_output(output, path, labels, *shifted, *their_labels)
    given = dict(map(_parse_setting, settings))
    checked = validate(schema_of(METHODS[method]), given, method)
    with open_scores(path, flags, labels=labels) as file:
        data = file.read()
    sets, like = [], Reference(str(path), data.classes, data.kind)
    for each, own_labels in zip(shifted, their_labels, strict=True):
        with open_scores(each, flags, like, own_labels) as other:
            sets.append(other.read())

    chosen = {key: getattr(checked, key) for key in given}
    calibrator = new_calibrator(method, data, seed, chosen)
    fit_rows(calibrator, data, InputLayout(data.classes, file.features))
    (attach(calibrator, fit_response(calibrator, data, sets)) if sets else calibrator).save(output)
    say(f"Fitted {method} on {len(data):,} rows of {data.kind}, and saved it as {output}.")
    if sets:
        say(f"It has learnt from {len(sets):,} shifted file(s). To use that, give `apply` --adapt.")
    try:
        print_sentences(describe_trial(try_on_held_out(method, chosen, data, seed)))
    except (InputError, DivergedError) as error:
        say(f"It could not be tried on held-out rows. {error}")
    say("For a verdict, use rows that it has not seen:")
    say(f"  calibayes evaluate OTHER_FILE --model {shlex.quote(str(output))}")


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
