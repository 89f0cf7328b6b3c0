"""`calibayes fit`."""

import json
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from calibayes.adapt.fitting import with_response
from calibayes.calibrators.methods import METHODS, fit_model
from calibayes.cli.flags import Deciding, Labelled
from calibayes.cli.inputs import check_output, keys_as_flags, label_files, open_scores, split_list
from calibayes.data.containers import short_list
from calibayes.data.rows import Rows
from calibayes.data.tasks import MULTI_LABEL
from calibayes.decisions.checking import check_decisions
from calibayes.decisions.fitting import fit_with_policies
from calibayes.decisions.settings import DecisionSettings
from calibayes.errors import DivergedError, InputError
from calibayes.execution.printing import print_sentences
from calibayes.execution.terminal import say
from calibayes.io.costs import read_costs
from calibayes.io.feature_columns import selects
from calibayes.model.feature_effects import ranked_effects
from calibayes.model.features import FeatureTables
from calibayes.model.forecasts import Support
from calibayes.model.input import Input
from calibayes.model.model import Model
from calibayes.report.decisions import describe_thresholds
from calibayes.report.ranking import describe_trial
from calibayes.settings import schema_of, validate
from calibayes.study.comparison import trial_of, try_on_held_out
from calibayes.study.feature_models import with_useful_features, without_features

_MAX_EFFECTS = 10
_OWN_FLAGS = {"scores": "--scores", "classes": "--classes", "random_state": "--seed"}


def fit(
    path: Path,
    output: Path,
    features: Sequence[str],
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
    task = MULTI_LABEL if is_several else None
    with open_scores(
        path, flags, labels=labels, task=task, features=features, within=asked.within
    ) as file:
        data = file.read()
        if asked.max_error is not None:
            file.require_clear_task(data)
    if data.task.is_forecast and (features or shifted):
        raise InputError(
            f"--{'features' if features else 'shifted'} needs the scores of classes, and {path} "
            "holds forecasts. For a guaranteed coverage in each segment, use --within."
        )
    if within := asked.within:  # The rows name the column as the file spells it.
        name = next((each for each in data.features if selects(within, each)), within)
        asked = asked.model_copy(update={"within": name})
    is_feature = any(selects(each, asked.within or "") for each in split_list(features))
    columns = [name for name in data.features if name != asked.within or is_feature]
    sets, like = [], replace(Input.of(data), width=file.width, plan=file.plan.as_json())
    reference = data.reference(str(path))._replace(plan=like.plan)
    for each, own_labels in zip(shifted, their_labels, strict=True):
        with open_scores(each, flags, reference, own_labels) as other:
            sets.append(other.read())
    if deciding.costs:
        costs = read_costs(deciding.costs, data.task.outcomes(data.classes), flags.encoding)
        asked = asked.model_copy(update={"costs": costs})

    chosen = {key: getattr(checked, key) for key in given}

    def fit_rows(rows: Rows) -> Model:
        own = replace(rows, features={name: rows.features[name] for name in columns})
        return with_useful_features(fit_model(method, rows, seed, chosen, like), own)

    model, held = fit_with_policies(fit_rows, data, asked, seed)
    (with_response(model, data, sets) if sets else model).save(output)
    count = data.sampling.rows - held.sampling.rows
    nouns = {"confidence": "answers", "forecast": "forecasts"}
    what = nouns.get(data.declared, f"rows of {data.kind}")
    say(f"Fitted {method} on {count:,} {what}, and saved it as {output}.")
    print_sentences(data.sampling.describe())
    if isinstance(support := model.steps[-1], Support):
        print_sentences(support.describe())
    if sets:
        say(f"The model has learned from {len(sets):,} shifted file(s), for `apply --adapt`.")
    if data.task == MULTI_LABEL:
        _describe_labels(data)
    if columns:
        _describe_features(model, columns)
    if len(held):
        models = [without_features(model), model] if columns else [model]
        trial = trial_of(held, [each.calibrate(held).scores for each in models], data)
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


def _describe_features(model: Model, columns: Sequence[str]) -> None:
    """Print which features a model uses, and the largest effects that it has learned."""
    if not isinstance(tables := model.input.front, FeatureTables):
        say("No feature shows an effect, so the probabilities depend on the scores alone.")
        return
    used, effects = model.input.feature_columns, ranked_effects(tables)
    lines = [f"New rows need the column(s) {short_list(used)}."]
    if unused := [name for name in columns if name not in used]:
        lines.append(f"The model found no use for {short_list(unused)}.")
    lines.append(
        "Beyond what the scores say, it learned these effects, with their 95% intervals:"
        if effects
        else "No single segment differs significantly from what the scores say."
    )
    print_sentences(lines)
    for effect in effects[:_MAX_EFFECTS]:
        say(f"  {effect}")
    if (more := len(effects) - _MAX_EFFECTS) > 0:
        say(f"  The other {more:,} are in calibayes.load(MODEL).effects_.")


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
