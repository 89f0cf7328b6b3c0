"""Calibrators, alone or with their networks, in MLflow's model registry."""

import os
import shutil
import warnings
from collections.abc import Mapping
from functools import partial
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from mlflow import pyfunc
from mlflow.exceptions import MlflowException
from mlflow.models import ModelSignature, infer_signature
from mlflow.types import Schema, TensorSpec

import calibayes
from calibayes.calibrators.methods import METHODS
from calibayes.loading import load_model
from calibayes.model.model import Model
from calibayes.project.tracking.answering import as_answer
from calibayes.project.tracking.publish import Outputs
from calibayes.project.tracking.store import connect, mlflow_errors
from calibayes.project.workspace import model_name
from calibayes.storage.splits import AWARE_FILE
from calibayes.study.scoring import selected_calibrator

_NEEDED = (
    *("charset-normalizer", "filelock", "fsspec", "lazy-loader", "numpy", "pandas", "pyarrow"),
    *("pydantic", "safetensors", "scikit-learn", "scipy", "threadpoolctl"),
)
_FOR_IMAGES = ("pillow", "torch", "torchvision")


class Servable(NamedTuple):
    calibrator: Model
    reading: Mapping[str, Any]  # a `Reading`
    network: Mapping[Path, Path] = {}  # its files and folders, by their paths in the artifact
    shape: tuple[int, ...] = ()  # of the images, if it is ours


def register(run: str, outputs: Outputs) -> list[str]:
    """Make this run's versions if they are missing, and return their URIs.

    An experiment moves no alias.
    """
    client, name = connect().client, model_name(outputs.name)
    calibrators = {"selected": partial(selected_calibrator, outputs.folder)}
    if (file := outputs.folder / "shift" / AWARE_FILE).exists():
        calibrators["shift-aware"] = partial(load_model, file)
    tags = {"calibrator": outputs.results.selected.name, "data_hash": outputs.data.hash}
    uris, is_experiment = [], "DVC_EXP_BASELINE_REV" in os.environ
    with mlflow_errors():
        versions = client.search_model_versions(f"name = '{name}' AND run_id = '{run}'")
        known = {each.tags.get("role", "selected"): each.version for each in versions}
        for role, calibrator in calibrators.items():
            place = f"{outputs.name}/{'model' if role == 'selected' else role}"
            if (number := known.get(role)) is None:
                model = Servable(calibrator(), outputs.data.reading)
                number = new_version(outputs.name, run, place, model, tags | {"role": role})
            if is_experiment:
                uris.append(f"models:/{name}/{number}")
            else:
                client.set_registered_model_alias(name, role, number)
                uris.append(f"models:/{name}@{role}")
        aliases = () if is_experiment else client.get_registered_model(name).aliases
        if "shift-aware" in aliases and "shift-aware" not in calibrators:  # an earlier model's
            client.delete_registered_model_alias(name, "shift-aware")
    return uris


def new_version(dataset: str, run: str, place: str, model: Servable, tags: dict[str, str]) -> str:
    """Store the model at `place` among the run's artifacts, and register it."""
    client, name = connect().client, model_name(dataset)
    with TemporaryDirectory() as folder:
        client.log_artifacts(run, str(_save_model(model, Path(folder))), place)
    try:
        client.create_registered_model(name, description=f"Calibrates {dataset}.")
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    tags = {"scores": model.calibrator.input.kind, **tags}
    # A runs:/ address, unlike a path, still holds after the project has moved.
    return str(client.create_model_version(name, f"runs:/{run}/{place}", run, tags).version)


def _save_model(model: Servable, folder: Path) -> Path:
    """The model carries the library's code, so that it needs no package by the name calibayes."""
    calibrator, reading, network, shape = model
    calibrator.save(file := folder / "calibrator.safetensors")
    artifacts = {"calibrator": str(file)} | (
        {"network": str(folder / "network")} if network else {}
    )
    for name, source in network.items():
        (target := folder / "network" / name).parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            shutil.copytree(source, target, dirs_exist_ok=True)
        else:
            shutil.copy(source, target)
    classes, needs_torch = (
        calibrator.classes.tolist(),
        METHODS[calibrator.method].traits.selects_samples,
    )
    needed = [*_NEEDED, *(_FOR_IMAGES if shape else ["torch"] if needs_torch else [])]
    # With a schema of the inputs, MLflow would drop names and columns, and refuse integers.
    outputs = Schema([TensorSpec(np.dtype(np.float64), (-1, len(classes)))])
    if calibrator.policies:
        example = as_answer(calibrator, np.zeros((1, len(classes))))
        outputs = infer_signature(example).inputs
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*input example")  # it would publish users' rows
        pyfunc.save_model(
            folder / "model",
            python_model=str(Path(__file__).with_name("served_pair.py" if shape else "served.py")),
            artifacts=artifacts,
            model_config={"shape": list(shape), "reading": dict(reading)},
            code_paths=[str(Path(calibayes.__file__).parent)],
            pip_requirements=[f"{each}=={version(each).partition('+')[0]}" for each in needed],
            signature=ModelSignature(outputs=outputs),
            metadata={"classes": classes, "scores": calibrator.input.kind},
        )
    return folder / "model"
