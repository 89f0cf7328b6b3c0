"""`calibayes fit`."""

import json
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from calibayes._errors import InputError
from calibayes._settings import validate
from calibayes.calibrators.methods import METHODS, for_rows
from calibayes.cli.flags import Labelled
from calibayes.cli.inputs import check_output, label_files, opened

_OWN_FLAGS = {"scores": "--scores", "classes": "--classes", "random_state": "--seed"}


def fit(
    path: Path, output: Path, method: str, settings: Sequence[str], seed: int, flags: Labelled
) -> None:
    [labels] = label_files(flags, 1)
    check_output(output, path, labels)
    given = dict(map(_setting, settings))
    checked = validate(METHODS[method]._schema(), given, method)
    with opened(path, flags, labels=labels) as file:
        data = file.read()

    calibrator = for_rows(method, data, seed, {key: getattr(checked, key) for key in given})
    calibrator._fit_checked(data, file.features).save(output)
    print(f"Fitted {method} on {len(data):,} rows of {data.kind}, and saved it as {output}.")
    if report := getattr(calibrator, "report_", None):
        print(report)
    print("Check it on rows that it has not seen:")
    print(f"  calibayes evaluate OTHER_FILE --model {shlex.quote(str(output))}")


def _setting(text: str) -> tuple[str, Any]:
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
