"""Retraining a user's own model through the DVC stage that `monitor.retrain` names."""

import os
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from ruamel.yaml import YAML

from calibayes.data.arrays import Floats, Indices
from calibayes.data.confidence import Confidence
from calibayes.data.containers import short_list
from calibayes.data.rows import TASKS
from calibayes.errors import InputError, explaining, full_disk_as_transient
from calibayes.io.batches import BatchFile, read_batch
from calibayes.io.ids import match_ids, other_spellings
from calibayes.io.plan import Plan
from calibayes.io.requests import Reading
from calibayes.io.sampling_columns import SETTINGS
from calibayes.io.source import ScoreSource
from calibayes.io.tables import Limit, open_table
from calibayes.model.model import Model
from calibayes.monitor.labels import encode_labels
from calibayes.monitor.pruning import files_under
from calibayes.monitor.records import Entry, Request
from calibayes.monitor.session import Monitor
from calibayes.monitor.step.baseline import Baseline
from calibayes.monitor.step.findings import Report, Verdict
from calibayes.monitor.step.history import History
from calibayes.monitor.step.labelled import LabelledRows
from calibayes.monitor.step.state import MonitorState
from calibayes.project.monitor import outputs, training_rows
from calibayes.project.own_stages import open_pipeline, retrained_stages
from calibayes.project.params import Params
from calibayes.project.workspace import STATE, home
from calibayes.storage.atomic import replacing
from calibayes.storage.splits import read_split

LABELLED = STATE / "labelled.csv"  # The user's stage reads the rows to train on from this file.
LABELLED_TESTS = STATE / "judged"  # This folder gets copies of the test files, with their labels.

# Without its lock file and cache, DVC runs a stage even if none of its dependencies has changed.
_NOT_COPIED = (".git", ".dvc", "dvc.lock", "outputs", "monitor", "mlruns", "mlflow.db", STATE)


def fill_project(
    params: Params, monitor: Monitor, request: Request, fair: list[int], folder: Path
) -> None:
    """Copy the user's project into `folder` for retraining, with one data set and one method."""
    plan = monitor.reference_columns(monitor.champion.network) or Plan()
    if _source(params).labels and (apart := [x for x in plan.features if x not in plan.others]):
        raise InputError(
            f"The features {short_list(apart)} are in the file of labels, which a retraining "
            "replaces. Let your stage write the features beside the scores."
        )
    if plan.predicted and isinstance(TASKS[plan.task], Confidence):
        raise InputError(
            "The monitor knows only which of the old model's predictions were right, so it cannot "
            "judge a retrained model. Retrain it yourself, or give the scores of all classes."
        )
    cause, name = "The project cannot be copied for the retraining", monitor.paths.dataset
    with explaining(cause, OSError), full_disk_as_transient():
        _copy(home(), folder, {monitor.paths.inbox.resolve(), *(home() / x for x in _NOT_COPIED)})
    settings = (yaml := YAML()).load(folder / "params.yaml")  # This preserves the user's own keys.
    settings["datasets"] = {name: settings["datasets"][name]}
    settings["fit"] = {params.monitor.method: {}}
    settings.pop("monitor", None)
    yaml.dump(settings, folder / "params.yaml")
    training_rows.write_labelled(monitor, request, fair, folder / LABELLED)


def add_test_labels(params: Params, monitor: Monitor, request: Request, folder: Path) -> None:
    """Write labelled copies of a retrained model's test files, once its training has ended.

    The copies hold only the rows that judge the new model, in the order of `withheld_rows`, with
    their weights and groups. Validation files that lack those columns get them too.
    """
    ids, rows = training_rows.withheld_rows(monitor, request, folder / LABELLED)
    source, champion = _source(params), monitor.read_calibrator(monitor.head.champion)
    like = champion.input.reference("the champion")
    reading = Reading.of(source, folder)
    settings = (yaml := YAML()).load(folder / "params.yaml")
    own, copies = settings["datasets"][monitor.paths.dataset], []
    origins = training_rows.store_of(monitor, request).origins.of(rows.numbers)
    weights, groups = training_rows.sampling_columns(monitor, origins)
    for member, file in enumerate(source.scores.under(folder)["test"]):
        with explaining("The new model cannot be judged on its test file", InputError):
            batch = BatchFile(file, reading.options, like, reading.columns)
            places = _places(ids, batch.ids())
            if not batch.scores:
                raise InputError("The file has no scores.")
        plan, name = batch.scores.plan, batch.label_column or source.read.label_column or "label"
        names, blank = np.array(plan.label_names or like.classes), {name, *plan.labels}
        if isinstance(like.task, Confidence):  # Words keep their meaning in a column like is_error.
            name, names = source.read.label_column or "correct", np.array(["incorrect", "correct"])
        labels = training_rows.label_columns(names, rows.labels, name)
        if rows.labels.ndim == 2 and plan.layout == "arrays":  # The scores are lists too.
            labels = {name: rows.labels.tolist()}
        table = open_table(file, Limit(), source.read.encoding)
        scores = table.read([x for x in table.names if x not in {name, *blank, *weights}]).take(
            places
        )
        scores = _with_columns(scores, weights | groups | ({} if source.labels else labels))
        copies.append(_write(scores, folder, f"test-{member}"))
    own["scores"]["test"] = copies
    if weights or groups:
        with suppress(InputError):  # The stage may validate on rows that the monitor never saw.
            own["scores"]["validation"] = _sampled_validation(params, monitor, request, folder)
    if source.labels:
        own["labels"]["test"] = _write(pa.table(labels), folder, "labels")
        own.pop("by", None)  # The segment columns may have been in the replaced file of labels.
    task = Plan(task=champion.task.name)
    for name, file in source.shifted.items():  # A set made from the test rows has no labels.
        with suppress(InputError):
            if None in encode_labels(read_batch(folder / file, source.read, like, task).labels):
                own["shifted"].pop(name, None)
    with replacing(folder / "params.yaml") as temporary:
        yaml.dump(settings, temporary)


def _sampled_validation(
    params: Params, monitor: Monitor, request: Request, folder: Path
) -> list[str]:
    """Write copies of the validation files with the rows' weights and groups, and list them."""
    ids, rows = training_rows.withheld_rows(monitor, request, folder / LABELLED, "validation")
    origins = training_rows.store_of(monitor, request).origins.of(rows.numbers)
    like = monitor.read_calibrator(monitor.head.champion).input.reference("the champion")
    source, copies = _source(params), []
    reading = Reading.of(source, folder)
    for member, file in enumerate(source.scores.under(folder)["validation"]):
        given = BatchFile(file, reading.options, like, reading.columns).ids()
        own = origins.take(match_ids(given, ids, "id", file))
        weights, groups = training_rows.sampling_columns(monitor, own)
        if (table := open_table(file, Limit(), source.read.encoding)).classes is not None:
            raise InputError("A copy would lose the names of the classes.")
        scores = _with_columns(table.read(table.names), weights | groups)
        copies.append(_write(scores, folder, f"validation-{member}"))
    return copies


def _with_columns(table: pa.Table, columns: training_rows.Columns) -> pa.Table:
    """Return a table with those of the columns appended that it lacks."""
    for name in [each for each in columns if each not in table.column_names]:
        table = table.append_column(name, pa.array(columns[name]))
    return table


def stages_to_run(params: Params, folder: Path) -> list[Any]:
    """Return the user's DVC stages from `monitor.retrain` to those that write the score files."""
    with open_pipeline(folder) as repo:
        return retrained_stages(repo, str(params.monitor.retrain), _source(params))


def keep_model_files(params: Params, project: Path, into: Path) -> None:
    """Copy the outputs of the user's stages, except the score files, unless `into` exists."""
    if into.exists():
        return
    scores, stages = _source(params).paths(project), stages_to_run(params, project)
    outs = [Path(each.fs_path) for stage in stages for each in stage.outs]
    shutil.rmtree(partial := into.with_suffix(".part"), ignore_errors=True)
    partial.mkdir(parents=True)
    for file in (x for out in outs if out.is_relative_to(project) for x in files_under(out)):
        if file.is_file() and not any(map(file.is_relative_to, scores)):
            (copy := partial / file.relative_to(project)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, copy)
    partial.rename(into)


def judge(
    params: Params, monitor: Monitor, entry: Entry, request: Request, folder: Path
) -> MonitorState:
    """Promote or reject the model that was retrained in `folder`, and return the new state."""
    results, state = folder / "outputs" / monitor.paths.dataset, monitor.state()
    test = read_split(results / "logits" / "test.npz")
    if test.classes.tolist() != state.calibrator.classes.tolist():
        raise InputError("The new model has other classes than the champion, or another order.")
    _, rows = training_rows.withheld_rows(monitor, request, folder / LABELLED)
    if len(rows.labels) != len(test.labels):
        raise InputError("Some of the rows that judge the new model were pruned meanwhile.")
    store, history = training_rows.store_of(monitor, request), History.empty(is_labelled=True)
    if not (is_complete := store.features.are_complete(state.calibrator, rows.numbers)).any():
        raise InputError("The rows that judge the new model lack the champion's feature columns.")
    rows, test = rows.take(is_complete), test if is_complete.all() else test.take(is_complete)
    logits = store.features.combined(state.calibrator, rows.numbers, store.contents(rows.numbers))
    origins = store.origins.of(rows.numbers)
    if state.segments and not test.segments:  # The columns were in the replaced file of labels.
        values = store.features.values(state.segments.columns, rows.numbers)
        test = replace(test, segments={x: y for x, y in values.items() if None not in y.tolist()})
    served = state.repairs.serve(state.calibrator, logits, rows.labels, rows.arrived)
    _, served = history.with_labels(
        state.baseline.dependence, state.calibrator.task, served, origins
    )

    about = f"on a model retrained at check {request.until}"
    calibrator, baseline, fields = outputs.take(monitor, results, about)
    model = monitor.store_model(entry, calibrator, **fields)
    _keep_batch_columns(monitor, model.network)
    # The user's stage saw the validation labels, so only the test rows give an unbiased loss.
    baseline = replace(Baseline.of(calibrator, test), response=baseline.response)
    rival = calibrator.input.prepared(test).logits
    state, entry.judged, reasons = run_trial(state, calibrator, baseline, served, rival)
    for reason in reasons:
        entry.add_note(reason)
    if entry.judged == "promoted":
        keep_model_files(params, folder, monitor.paths.network(model.network))
        monitor.promote(entry, model.number, state)
        entry.add_note(f"From now on, scores must come from the model in {monitor.paths.own_model}")
    return state


def _keep_batch_columns(monitor: Monitor, network: str) -> None:
    """Expect the same weights, groups and times in a retrained model's batches as before.

    The retrained model's validation file has columns that the monitor added, and batches do not.
    """
    old, new = map(monitor.reference_columns, (monitor.champion.network, network))
    if new:
        kept = (old or Plan()).model_dump(include={*SETTINGS, "others"})
        monitor.store_columns(network, new.model_copy(update=kept))


def run_trial(
    state: MonitorState, calibrator: Model, baseline: Baseline, served: LabelledRows, rival: Floats
) -> tuple[MonitorState, Verdict, list[str]]:
    """Test a retrained model against the served one, and return the state, verdict and reasons.

    `rival` has the retrained model's logits for the `served` rows. No more rows will be scored by
    both models, so the trial has no patience, and ends with these rows.
    """
    tried, found = state.with_trial(calibrator, 0, 0, baseline), Report()
    assert tried.trial
    _, verdict = tried.trial.updated(tried, tried.outputs, served, rival, found)
    if verdict == "promoted":
        return tried.with_champion(calibrator, baseline), verdict, found.reasons
    return replace(state, attempts=tried.attempts), verdict, found.reasons


def _places(wanted: list[str], given: list[str]) -> Indices:
    """Return the position of each wanted id among the ids of a test file."""
    known = set(given)
    lacking = [x for x in wanted if x not in known and known.isdisjoint(other_spellings(x))]
    if lacking:
        raise InputError(
            f"The file lacks {len(lacking):,} of the {len(wanted):,} ids whose split is 'test' in "
            f"$CALIBAYES_LABELLED, such as {lacking[0]!r}. Score those rows, which have no label."
        )
    return match_ids(wanted, given, "id", "The file")


def _write(table: pa.Table, folder: Path, name: str) -> str:
    """Write a table under `LABELLED_TESTS`, and return its path within the project."""
    with replacing(folder / (path := LABELLED_TESTS / f"{name}.parquet")) as temporary:
        pq.write_table(table, temporary)
    return path.as_posix()


def _source(params: Params) -> ScoreSource:
    if not isinstance(source := params.datasets[params.monitor_paths.dataset], ScoreSource):
        raise InputError("monitor.retrain: this key is only for score files, not for images.")
    return source


def _copy(source: Path, target: Path, skipped: set[Path]) -> None:
    """Copy a folder recursively, but only link to virtual environments and outside folders."""
    target.mkdir(exist_ok=True)
    for each in set(source.iterdir()) - skipped:
        copy, real = target / each.name, each.resolve()
        is_inside = real.is_relative_to(home()) and not any(map(real.is_relative_to, skipped))
        if (each / "pyvenv.cfg").exists() or (each.is_dir() and not is_inside):
            copy.symlink_to(real)
        elif each.is_dir() and each.is_symlink():
            copy.symlink_to(os.path.relpath(real, source))
        elif each.is_dir():
            _copy(each, copy, skipped)
        elif each.is_file():
            shutil.copy(each, copy)
