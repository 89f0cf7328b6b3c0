"""Logging a finished pipeline run to MLflow from its output files, exactly once.

The files are read after the stages have ended, so a run is logged even if DVC restored its stages
from the cache and never ran their code.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import pandas as pd

from calibayes.io.source import ScoreSource
from calibayes.project.params import Params
from calibayes.project.tracking import runs
from calibayes.project.tracking.comparing import has_test_rows, log_test_rows
from calibayes.project.tracking.network import network_run
from calibayes.project.tracking.seeds import seed_digests
from calibayes.project.tracking.store import connect, mlflow_errors
from calibayes.project.tracking.verdict import run_metrics, run_tags
from calibayes.project.workspace import OWN_PARAMS, RETRAINING_VARIABLE
from calibayes.redaction import redact_settings
from calibayes.report.results_table import measures_of, reliability_csv, settings_of
from calibayes.storage.hashing import content_hash
from calibayes.storage.id_order import IdOrder
from calibayes.storage.splits import AWARE_FILE, DataSummary
from calibayes.study.records import Record, Results
from calibayes.study.robustness import AWARE, SINGLE, Robustness, RobustnessResults
from calibayes.vision.summaries import NetworkSummary

_CONTENT, _REPORT = "calibayes.content", "calibayes.report"


@dataclass(frozen=True)
class Outputs:
    """The outputs that the stages wrote for one data set."""

    name: str
    folder: Path
    data: DataSummary
    network: NetworkSummary
    results: Results
    shift: RobustnessResults

    @classmethod
    def load(cls, name: str, folder: Path) -> Self:
        """Read a data set's outputs from its folder under outputs/."""
        return cls(
            name,
            folder,
            DataSummary.load(folder / "data"),
            NetworkSummary.load(folder / "network"),
            Results.load(folder / "evaluation"),
            RobustnessResults.load(folder / "shift"),
        )


class Published(NamedTuple):
    """The id and the name of a parent run in MLflow, and whether it was just created."""

    run: str
    name: str
    is_new: bool


def publish(params: Params, datasets: Sequence[Outputs], files: Sequence[Path] = ()) -> Published:
    """Log a pipeline run, unless MLflow has a finished run with the same settings and results.

    `files` are further artifacts, such as a comparison of all the data sets.
    """
    content = _run_hash(params, datasets)
    with mlflow_errors():
        runs.mark_dead_runs()
        if logged := runs.find("FINISHED", {_CONTENT: content}):
            _discard_waiting_runs()
            _log_report(logged[0].info.run_id, datasets, files)
            _log_verdict(logged[0].info.run_id, params, datasets)
            return Published(logged[0].info.run_id, logged[0].info.run_name, is_new=False)

        retraining = os.environ.get(RETRAINING_VARIABLE)
        name = retraining or os.environ.get("DVC_EXP_NAME")
        name = name or f"{'+'.join(params.datasets)[:40]}-{content[:7]}"
        # The child runs end with the parent, so none looks complete if this process is killed.
        with runs.working_on("track", then="FINISHED") as parent, ExitStack() as children:
            _log_parent(parent, params, datasets)
            _log_report(parent, datasets, files)
            _log_verdict(parent, params, datasets)
            for each in datasets:
                for child in _log_children(parent, each, params.seed):
                    children.enter_context(runs.ending(child))
            kind = "retraining" if retraining else "pipeline"
            runs.write(parent, tags={_CONTENT: content, "kind": kind, "mlflow.runName": name})
    return Published(parent, name, is_new=True)


def _run_hash(params: Params, datasets: Sequence[Outputs]) -> str:
    """Hash a run's settings, data and results, independently of where and when it ran."""
    made = {
        each.name: [
            each.data.hash,
            each.data.reading,
            [member.settings for member in each.network.members],
            each.results.model_dump(mode="json"),
            each.shift.model_dump(mode="json"),
            list(each.folder.glob(f"shift/{AWARE_FILE}")),
            *filter(None, [IdOrder.load(each.folder / "data")]),
        ]
        for each in datasets
    }
    is_retraining = RETRAINING_VARIABLE in os.environ
    return content_hash(
        [params.seed, params.select_k.model_dump(), _own_params(), is_retraining, made]
    )


def _own_params() -> dict[str, Any]:
    """Return the params of the user's stages that write the score files."""
    return dict(json.loads(OWN_PARAMS.read_bytes())) if OWN_PARAMS.exists() else {}


def _discard_waiting_runs() -> None:
    """Delete this folder's unfinished MLflow runs, whose results a finished run already has."""
    for parent in runs.open_parents("SCHEDULED"):
        children = [child.info.run_id for child in runs.find(tags={runs.PARENT: parent})]
        for run in (*children, parent):
            connect().client.delete_run(run)


def _log_parent(parent: str, params: Params, datasets: Sequence[Outputs]) -> None:
    """Log the params, the tags of the data and the results tables to the parent run."""
    tags = {
        **runs.provenance(),
        "dataset": ", ".join(each.name for each in datasets),
        "data_hash": ", ".join(each.data.hash for each in datasets),
        "selected": ", ".join(each.results.selected.name for each in datasets),
    }
    given = redact_settings(params.given)
    runs.write(parent, _flat_params(_own_params()) | _flat_params(params.given), tags=tags)

    client = connect().client
    client.log_dict(parent, given, "params.yaml")  # The file's comments could hold secrets.
    for each in datasets:
        # MLflow's UI compares tables of this format across runs. Only results.csv is unrounded.
        table = pd.read_csv(each.folder / "report" / "results.csv")
        client.log_table(parent, table, f"{each.name}/results.json")


def _log_verdict(parent: str, params: Params, datasets: Sequence[Outputs]) -> None:
    """Log the verdict and the test rows' losses to the parent run, unless that run has them.

    A run that an earlier release logged thus gains them when its results are reproduced.
    """
    flat = _flat_params(_own_params()) | _flat_params(params.given)
    for each in datasets:
        if not has_test_rows(parent, each.name):
            source = params.datasets[each.name]
            files = source.scores.test if isinstance(source, ScoreSource) else ()
            about = seed_digests(flat, each.data.raw, files)
            about["verdict"] = run_tags({each.name: each.results})["verdict"]
            about["calibrator"] = each.results.selected.name
            log_test_rows(parent, each.name, each.folder, about)
    if "verdict" not in connect().client.get_run(parent).data.tags:
        results = {each.name: each.results for each in datasets}
        runs.write(parent, metrics=run_metrics(results), tags=run_tags(results))


def _log_report(parent: str, datasets: Sequence[Outputs], files: Sequence[Path]) -> None:
    """Upload the reports to the parent run, unless that run already has the same files."""
    client, folders = connect().client, {each.name: each.folder / "report" for each in datasets}
    written = [x for folder in folders.values() for x in sorted(folder.rglob("*")) if x.is_file()]
    if client.get_run(parent).data.tags.get(_REPORT) == (now := content_hash([*files, *written])):
        return
    for file in files:
        client.log_artifact(parent, str(file))
    for name, folder in folders.items():
        for file in (x for x in written if x.is_relative_to(folder) and x.name != ".keep"):
            client.log_artifact(
                parent, str(file), (name / file.parent.relative_to(folder)).as_posix()
            )
    runs.write(parent, tags={_REPORT: now})


def _log_children(parent: str, outputs: Outputs, seed: int) -> Iterator[str]:
    """Log a child run for each network and calibrator. Yield each id as soon as the run exists."""
    shared = {"dataset": outputs.name, "data_hash": outputs.data.hash}
    client, results = connect().client, outputs.results
    for member in outputs.network.members:
        run = network_run(parent, outputs.name, member)
        yield run
        runs.write(run, tags=shared)
        runs.write_curves(run, member.history, x="epoch")
        if outputs.network.size == 1:  # The uncalibrated scores are this one network's.
            runs.write(run, metrics=_comparable(results.records[0]))
            client.log_text(run, reliability_csv(results.records[0]), "reliability.csv")
        elif member is outputs.network.members[0] and not outputs.network.draws:
            _log_shift(run, outputs.shift.subjects.get(SINGLE))
    sizes = outputs.shift.by_members
    if (size := outputs.network.size or len(sizes.get("members", ()))) > 1:
        tags = {runs.PARENT: parent, "kind": "ensemble", **shared}
        run = runs.start(f"{outputs.name} ensemble", tags)
        yield run
        recipe = outputs.network.members[0].settings if outputs.network.members else {}
        params = {"dataset": outputs.name, "members": size, **recipe}
        runs.write(run, params, _comparable(results.records[0]))
        runs.write_curves(run, sizes, x="members", prefix="by_members_")

    if (file := outputs.folder / "shift" / AWARE_FILE).exists():
        run = runs.start(AWARE, {runs.PARENT: parent, "kind": "shift-aware", **shared})
        yield run
        runs.write(run, {"dataset": outputs.name, "around": results.selected.name})
        _log_shift(run, outputs.shift.subjects.get(AWARE))
        client.log_artifact(run, str(file))

    for record in results.records:
        selected = str(record is results.selected).lower()
        tags = {runs.PARENT: parent, "kind": "calibrator", "selected": selected, **shared}
        run = runs.start(record.name, tags)
        params = {"dataset": outputs.name, "seed": seed, **settings_of(record)}
        if record.failure:
            runs.write(run, params, tags={"error": record.failure})
            client.set_terminated(run, "FAILED")
            continue
        yield run
        runs.write(run, params, measures_of(record))
        _log_shift(run, outputs.shift.subjects.get(record.name))
        runs.write_curves(run, record.history, x="epoch", prefix="train_")
        runs.write_curves(run, record.selection, x="samples", prefix="by_k_")
        if record.reliability:
            client.log_text(run, reliability_csv(record), "reliability.csv")
        if record.candidate:
            file = outputs.folder / "calibrators" / record.file_name
            client.log_artifact(run, str(file))


def _log_shift(run: str, subject: Robustness | None) -> None:
    """Log a model's metrics on corrupted and out-of-distribution images, if they were measured."""
    if subject is None:
        return
    runs.write_curves(run, subject.by_severity(), x="severity", prefix="shift_")
    if subject.unfamiliar:
        numbers = subject.unfamiliar.model_dump(exclude={"histogram", "mixed"})
        runs.write(run, metrics={f"unfamiliar_{name}": each for name, each in numbers.items()})


def _comparable(record: Record) -> dict[str, float]:
    """Return the test and holdout metrics, which all child runs log under the same names."""
    measures = measures_of(record).items()
    return {name: value for name, value in measures if name.startswith(("test_", "holdout_"))}


def _flat_params(params: Mapping[str, Any]) -> dict[str, str]:
    """Return nested params as MLflow's params, without secrets."""
    flat = _flatten(redact_settings(params))
    return {re.sub(r"[^\w .:/-]", "_", key): str(each) for key, each in flat}


def _flatten(block: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each value of nested params with its dotted key, such as `train.epochs`."""
    for key, value in block.items():
        if isinstance(value, Mapping) and value:
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
