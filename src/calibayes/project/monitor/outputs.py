"""Handing the calibrator and the classifier that a pipeline run produced over to the monitor."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from calibayes.errors import InputError
from calibayes.io.plan import Plan
from calibayes.loading import load_model
from calibayes.model.model import Model
from calibayes.monitor.session import Monitor
from calibayes.monitor.step.baseline import Baseline, segments_of
from calibayes.monitor.step.monitor import prepare_champion
from calibayes.storage.atomic import write_bytes
from calibayes.storage.hashing import content_hash
from calibayes.storage.splits import AWARE_FILE, DataSummary, read_split
from calibayes.storage.tree import to_tree
from calibayes.study.feature_models import method_name
from calibayes.study.scoring import selected_calibrator
from calibayes.vision.images import Images
from calibayes.vision.summaries import NetworkSummary


def require(outputs: Path) -> None:
    """Raise InputError unless the pipeline has selected a calibrator in this folder of outputs."""
    if not (outputs / "calibrators" / "results.json").exists():
        raise InputError(f"{outputs} has no calibrator to watch yet. Run `dvc repro` first.")


def describe_classifier(outputs: Path) -> dict[str, Any]:
    """Return the hash (`network`) and the input image `shape` of the pipeline's classifier.

    The hash covers the trained networks, or the score files if the pipeline trained no network.
    """
    network = NetworkSummary.load(outputs / "network")
    keys = [each.key for each in network.members] or DataSummary.load(outputs / "data").hash
    shape = Images(outputs / "data" / "test.npz").shape if network.members else ()
    return {"network": content_hash([keys, network.draws]), "shape": tuple(shape)}


def take(monitor: Monitor, outputs: Path, about: str) -> tuple[Model, Baseline, dict[str, Any]]:
    """Return the pipeline's selected calibrator, its reference performance and its description.

    The network is copied to the monitor's folder, because a later pipeline run may replace it.
    """
    calibrator, fields = selected_calibrator(outputs), describe_classifier(outputs)
    if (aware := outputs / "shift" / AWARE_FILE).exists():
        adapted = load_model(aware)
        # The two calibrators differ if the stage `shift` has not run since the last selection.
        old, new = (content_hash(to_tree(replace(x, adapter=None))) for x in (adapted, calibrator))
        calibrator = adapted if old == new else calibrator
    for file in (outputs / "network").iterdir() if fields["shape"] else ():
        write_bytes(monitor.paths.network(fields["network"]) / file.name, file.read_bytes())
    store_columns(monitor, outputs, fields["network"])
    fields["about"] = f"{method_name(calibrator)}, {about}"
    validation, test = (read_split(outputs / "logits" / f"{x}.npz") for x in ("validation", "test"))
    calibrator, baseline = prepare_champion(calibrator, validation)
    # Only the test file must have the columns of `by`.
    return calibrator, replace(baseline, segments=segments_of(calibrator, test)), fields


def store_columns(monitor: Monitor, outputs: Path, network: str) -> None:
    """Store the columns of the pipeline's validation file, which later batches must match."""
    if columns := DataSummary.load(outputs / "data").reading.get("columns"):
        monitor.store_columns(network, Plan(**columns))
