"""Keeping each pipeline run's per-row test losses in MLflow, and comparing two runs by them."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from zipfile import BadZipFile

from mlflow.entities import Run

from calibayes.errors import InputError, explaining, quote, suggest
from calibayes.metrics.row_losses import LOSSES_FILE, RowLosses
from calibayes.project.tracking import runs
from calibayes.project.tracking.store import connect, mlflow_errors, require_store
from calibayes.report.run_comparison import ComparedRun, RunComparison
from calibayes.storage.atomic import write_bytes, write_text
from calibayes.storage.id_order import IdOrder
from calibayes.study.pairing import IDENTITY_FILE, RowIdentity, Tested, paired

_FOLDER, _ABOUT = "test_rows", "about.json"
_MIN_PREFIX = 4


class Chosen(NamedTuple):
    """A pipeline run in MLflow, and those of its data sets that are to be compared."""

    run: Run
    datasets: list[str]

    @property
    def id(self) -> str:
        """The run's id in MLflow."""
        return str(self.run.info.run_id)

    @property
    def name(self) -> str:
        """The run's name in MLflow."""
        return str(self.run.info.run_name)


class Compared(NamedTuple):
    """The result of comparing two runs."""

    datasets: dict[str, RunComparison]
    params: dict[str, list[str | None]]  # both runs' values of each param in which they differ


def log_test_rows(run: str, dataset: str, outputs: Path, about: Mapping[str, str]) -> None:
    """Upload the losses of a data set's test rows, and what identifies those rows."""
    file, data = outputs / "evaluation" / LOSSES_FILE, outputs / "data"
    identity = RowIdentity.of(data / "test.npz", RowLosses.load(file), IdOrder.load(data))
    with TemporaryDirectory() as folder:
        write_bytes(Path(folder, LOSSES_FILE), file.read_bytes())
        identity.save(Path(folder, IDENTITY_FILE))
        write_text(Path(folder, _ABOUT), json.dumps(about, indent=2))
        connect().client.log_artifacts(run, folder, f"{dataset}/{_FOLDER}")


def has_test_rows(run: str, dataset: str) -> bool:
    """Return whether a run has all the files that `log_test_rows` uploads for a data set."""
    found = connect().client.list_artifacts(run, f"{dataset}/{_FOLDER}")
    return {LOSSES_FILE, IDENTITY_FILE, _ABOUT} <= {Path(each.path).name for each in found}


def compare_runs(names: Sequence[str]) -> Compared:
    """Compare two named runs, or one with the latest other run, or else the last two runs."""
    require_store()
    with mlflow_errors():
        first, second = _choose(names)
        pairs = [(name, name) for name in first.datasets if name in second.datasets]
        if len(first.datasets) == len(second.datasets) == 1:
            pairs = [(first.datasets[0], second.datasets[0])]
        if not pairs:
            raise InputError(
                f"The runs share no data set: {first.name} has {', '.join(first.datasets)}, and "
                f"{second.name} has {', '.join(second.datasets)}. Name one of each as RUN/DATASET."
            )
        datasets = {pair[1]: _compare((first, second), pair, len(pairs) > 1) for pair in pairs}
    one, other = first.run.data.params, second.run.data.params
    both = {key: [one.get(key), other.get(key)] for key in sorted({*one, *other})}
    return Compared(datasets, {key: each for key, each in both.items() if each[0] != each[1]})


def _choose(names: Sequence[str]) -> tuple[Chosen, Chosen]:
    """Find the runs with these names, and add the latest others until there are two."""
    finished = runs.find("FINISHED", {"kind": "pipeline"})
    known = finished + runs.find("FINISHED", {"kind": "retraining"}) if names else []
    chosen = [_named(name, known) for name in names]
    latest = [Chosen(x, _datasets(x)) for x in finished]
    latest = [x for x in latest if all(x.id != each.id for each in chosen)][: 2 - len(chosen)]
    if len(chosen := chosen + latest[::-1]) < 2:
        raise InputError(
            f"A comparison needs two finished pipeline runs, but MLflow has {len(finished)}. "
            "Change a param or the scores, and run `dvc repro` again."
        )
    return chosen[0], chosen[1]


def _named(given: str, known: Sequence[Run]) -> Chosen:
    """Return the run that has this name or whose id starts so, with any data set after a slash."""

    def matching(name: str) -> list[Run]:
        by_id = (x for x in known if len(name) >= _MIN_PREFIX and x.info.run_id.startswith(name))
        return [each for each in known if each.info.run_name == name] or list(by_id)

    name, dataset = given, ""
    if not matching(given) and "/" in given:
        name, _, dataset = given.rpartition("/")
    if not (found := matching(name)):
        hint = suggest(name, (each.info.run_name for each in known)) if known else ""
        raise InputError(f"No finished pipeline run has the name or the id {quote(name)}. {hint}")
    if len(found) > 1:
        ids = ", ".join(each.info.run_id for each in found[:10])
        raise InputError(f"{len(found):,} runs match {quote(name)}. Give one of their ids: {ids}.")
    datasets = _datasets(found[0])
    if dataset and dataset not in datasets:
        hint = suggest(dataset, datasets)
        raise InputError(f"The run {quote(name)} has no data set {quote(dataset)}. {hint}")
    return Chosen(found[0], [dataset] if dataset else datasets)


def _datasets(run: Run) -> list[str]:
    return str(run.data.tags.get("dataset", "")).split(", ")


def _compare(both: Sequence[Chosen], datasets: Sequence[str], has_others: bool) -> RunComparison:
    names = [each.name for each in both]
    if datasets[0] != datasets[1]:
        names = [f"{name}/{dataset}" for name, dataset in zip(names, datasets, strict=True)]
    elif names[0] == names[1]:
        names = [f"{each.name} ({each.id[:8]})" for each in both]
    (first, one), (second, other) = map(_download, both, datasets)
    where = f" on {datasets[0]} (name another data set as RUN/DATASET)" if has_others else ""
    with explaining(f"{names[0]} and {names[1]} cannot be compared{where}", InputError):
        losses = paired(first, second)
    ours, theirs = (
        ComparedRun(name, chosen.id, own, about["verdict"], about["calibrator"])
        for name, chosen, own, about in zip(names, both, losses, (one, other), strict=True)
    )
    is_reseeded = one["setup"] == other["setup"] and one["seeds"] != other["seeds"]
    return RunComparison(ours, theirs, is_reseeded and datasets[0] == datasets[1])


def _download(chosen: Chosen, dataset: str) -> tuple[Tested, dict[str, str]]:
    """Return what `log_test_rows` uploaded for a run's data set."""
    client, place = connect().client, f"{dataset}/{_FOLDER}"
    if not has_test_rows(chosen.id, dataset):
        cause = (
            "an earlier release of calibayes logged it, before runs kept them"
            if "verdict" not in chosen.run.data.tags
            else f"its artifacts are missing from {chosen.run.info.artifact_uri}"
        )
        raise InputError(
            f"The run {chosen.name} has no per-row test losses, because {cause}. Restore that "
            "run's params and data, and run `dvc repro` again, which reuses any cached network."
        )
    with TemporaryDirectory() as temporary:
        folder = Path(client.download_artifacts(chosen.id, place, temporary))
        damage = OSError, EOFError, KeyError, ValueError, BadZipFile
        with explaining(f"The artifacts in {place} of the run {chosen.name} are damaged", *damage):
            identity = RowIdentity.load(folder / IDENTITY_FILE)
            tested = Tested(identity, RowLosses.load(folder / LOSSES_FILE))
            return tested, json.loads((folder / _ABOUT).read_bytes())
