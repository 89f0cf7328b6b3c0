"""Registering calibrators, alone or with their networks, in MLflow's model registry."""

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
import pandas as pd
from mlflow import pyfunc
from mlflow.exceptions import MlflowException
from mlflow.models import ModelSignature, infer_signature
from mlflow.types import Schema, TensorSpec

import calibayes
from calibayes.calibrators.methods import METHODS
from calibayes.data.confidence import Confidence
from calibayes.io.requests import Reading
from calibayes.loading import load_model
from calibayes.model.model import Model
from calibayes.project.tracking.answering import as_answer, is_answered_in_a_table
from calibayes.project.tracking.publish import Outputs
from calibayes.project.tracking.store import connect, mlflow_errors
from calibayes.project.workspace import model_name
from calibayes.storage.splits import AWARE_FILE
from calibayes.study.feature_models import without_features
from calibayes.study.scoring import selected_calibrator

_REQUIREMENTS = (
    *("charset-normalizer", "filelock", "fsspec", "lazy-loader", "numpy", "pandas", "pyarrow"),
    *("pydantic", "safetensors", "scikit-learn", "scipy", "threadpoolctl"),
)
_IMAGE_REQUIREMENTS = ("pillow", "torch", "torchvision")


class Servable(NamedTuple):
    """Everything that a registered model needs in order to answer requests."""

    calibrator: Model
    reading: Mapping[str, Any]  # How to read named columns: a `Reading` as JSON.
    network: Mapping[Path, Path] = {}  # The network's files, keyed by their paths in the artifact.
    shape: tuple[int, ...] = ()  # The shape of an image, if the pipeline trained the network.


def register(run: str, outputs: Outputs) -> list[str]:
    """Register a run's selected and shift-aware calibrators, unless they are registered already.

    Return their URIs. The aliases are moved to these versions, except under `dvc exp run`.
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
        if "shift-aware" in aliases and "shift-aware" not in calibrators:
            client.delete_registered_model_alias(name, "shift-aware")
    return uris


def new_version(dataset: str, run: str, place: str, model: Servable, tags: dict[str, str]) -> str:
    """Store a model at `place` among a run's artifacts, register it and return its version."""
    client, name = connect().client, model_name(dataset)
    with TemporaryDirectory() as folder:
        client.log_artifacts(run, str(_save_model(model, Path(folder))), place)
    try:
        client.create_registered_model(name, description=f"Calibrates {dataset}.")
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    tags = {"scores": model.calibrator.input.declared, **tags}
    # A runs:/ address, unlike a path, remains valid after the project has moved.
    return str(client.create_model_version(name, f"runs:/{run}/{place}", run, tags).version)


def _save_model(model: Servable, folder: Path) -> Path:
    """Save an MLflow model under `folder`, with a copy of calibayes. Return the model's path."""
    calibrator, reading, network, shape = model
    calibrator.save(file := folder / "calibrator.safetensors")
    artifacts = {"calibrator": str(file)}
    for name, source in network.items():
        artifacts["network"] = str(folder / "network")
        (target := folder / "network" / name).parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            shutil.copytree(source, target, dirs_exist_ok=True)
        else:
            shutil.copy(source, target)
    classes = calibrator.classes.tolist()
    needs_torch = METHODS[without_features(calibrator).method].traits.selects_samples
    needed = [*_REQUIREMENTS, *(_IMAGE_REQUIREMENTS if shape else ["torch"] if needs_torch else [])]
    # The signature has no input schema, with which MLflow would drop columns and refuse integers.
    outputs = Schema([TensorSpec(np.dtype(np.float64), (-1, len(classes)))])
    if is_answered_in_a_table(calibrator):
        example = as_answer(calibrator, np.zeros((1, len(classes))), np.zeros(1, np.int64))
        with warnings.catch_warnings():
            # MLflow warns that integers cannot be missing, but a predicted class never is.
            warnings.filterwarnings("ignore", ".*integer column")
            outputs = infer_signature(example).inputs
    like, request = calibrator.reference("the model"), None
    metadata: dict[str, Any] = {"classes": classes, "scores": calibrator.input.declared}
    if isinstance(like.task, Confidence):
        metadata["scale"] = like.task.scale
    if like.task.is_forecast:
        metadata["classes"] = Reading.model_validate(reading).forecast_columns(like)
    if like.features or like.task.is_forecast:
        # The example is made up, because a real row would publish the user's data.
        request = pd.DataFrame(Reading.model_validate(reading).example(like))
    if like.features:
        metadata["features"] = {k: "number" if v else "text" for k, v in like.features.items()}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*input example")  # Scores alone need no example.
        pyfunc.save_model(
            folder / "model",
            python_model=str(Path(__file__).with_name("served.py")),
            artifacts=artifacts,
            model_config={"shape": list(shape), "reading": dict(reading)},
            code_paths=[str(Path(calibayes.__file__).parent)],
            pip_requirements=[f"{each}=={version(each).partition('+')[0]}" for each in needed],
            signature=ModelSignature(outputs=outputs),
            input_example=request,
            metadata=metadata,
        )
    return folder / "model"
