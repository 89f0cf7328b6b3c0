"""`calibayes fit`."""

import json
import shlex
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from calibayes.adapt.response import with_response
from calibayes.calibrators.methods import METHODS, fit_model
from calibayes.cli.flags import Deciding, Labelled
from calibayes.cli.inputs import check_output, keys_as_flags, label_files, open_scores
from calibayes.data.rows import Rows
from calibayes.data.tasks import MULTI_LABEL
from calibayes.decisions.checking import check_decisions
from calibayes.decisions.fitting import fit_with_policies
from calibayes.decisions.settings import DecisionSettings
from calibayes.errors import DivergedError, InputError
from calibayes.execution.printing import print_sentences
from calibayes.execution.terminal import say
from calibayes.io.costs import read_costs
from calibayes.model.input import Input
from calibayes.report.decisions import describe_thresholds
from calibayes.report.ranking import describe_trial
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
    """Fit a model on a file, save it, and report how it does on held-out rows."""
    labels, *their_labels = label_files(flags, 1 + len(shifted))
    check_output(output, path, labels, deciding.costs, *shifted, *their_labels)
    given = dict(map(_parse_setting, settings))
    checked, asked = validate(schema_of(METHODS[method]), given, method), _decisions(deciding)
    with open_scores(path, flags, labels=labels, task=MULTI_LABEL if is_several else None) as file:
        data = file.read()
    sets, like = [], replace(Input.of(data), width=file.width, plan=file.plan.as_json())
    for each, own_labels in zip(shifted, their_labels, strict=True):
        with open_scores(each, flags, like.reference(str(path)), own_labels) as other:
            sets.append(other.read())
    if deciding.costs:
        costs = read_costs(deciding.costs, data.task.outcomes(data.classes), flags.encoding)
        asked = asked.model_copy(update={"costs": costs})

    chosen = {key: getattr(checked, key) for key in given}
    fit_rows = partial(fit_model, method, seed=seed, settings=chosen, like=like)
    model, held = fit_with_policies(fit_rows, data, asked, seed)
    (with_response(model, data, sets) if sets else model).save(output)
    count = data.sampling.rows - held.sampling.rows
    say(f"Fitted {method} on {count:,} rows of {data.kind}, and saved it as {output}.")
    print_sentences(data.sampling.describe())
    if sets:
        say(f"The model has learned from {len(sets):,} shifted file(s), for `apply --adapt`.")
    if not data.task.is_exclusive:
        _describe_labels(data)
    if len(held):
        trial = trial_of(held, model.calibrate(held).scores, data)
        figures = check_decisions(model, held)
        if figures and figures.sets:
            print_sentences(figures.sets.describe_undercovered(), "bold")
        print_sentences([*describe_trial(trial), *describe_thresholds(figures)])
    else:
        try:
            print_sentences(describe_trial(try_on_held_out(method, chosen, data, seed)))
        except (InputError, DivergedError) as error:
            say(f"The method could not be tried on held-out rows. {error}")
    say("For a verdict, use rows that the model was not fitted on:")
    say(f"  calibayes evaluate OTHER_FILE --model {shlex.quote(str(output))}")


def _describe_labels(data: Rows) -> None:
    """Print how many labels of multi-label rows have no positive row, or no known value at all."""
    is_known = ~np.isnan(data.labels).all(axis=0)
    unseen = np.count_nonzero(is_known & ~(data.labels == 1).any(axis=0))
    if unseen:
        say(f"{unseen:,} label(s) are not present in any row, so their calibration is uncertain.")
    if unknown := np.count_nonzero(~is_known):
        say(f"{unknown:,} label(s) are unknown in every row, so their calibration is uncertain.")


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
