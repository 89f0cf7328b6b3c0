"""Calibrators, alone or with their networks, in MLflow's model registry."""

import warnings
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import numpy as np
from mlflow import pyfunc
from mlflow.exceptions import MlflowException
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, Schema, TensorSpec

import calibayes
from calibayes.calibrators.base import Calibrator, traits_of
from calibayes.project.tracking.publish import Outputs
from calibayes.project.tracking.store import connect, mlflow_errors
from calibayes.study.scoring import selected_calibrator
from calibayes.vision.images import Shape

ALIAS = "selected"

_NEEDED = ("lazy-loader", "numpy", "pydantic", "safetensors", "scikit-learn", "scipy")
_FOR_IMAGES = ("filelock", "pillow", "torch", "torchvision")

_Network = tuple[Path, Shape]  # its folder, and the shape of its images


def model_name(dataset: str) -> str:
    return f"calibayes-{dataset}"


def register(run: str, outputs: Outputs) -> str:
    """Point the alias at this run's version, which is made if it is missing. Returns the URI."""
    client, name = connect().client, model_name(outputs.name)
    with mlflow_errors():
        if versions := client.search_model_versions(f"name = '{name}' AND run_id = '{run}'"):
            number = versions[0].version
        else:
            tags = {"calibrator": outputs.results.selected.name, "data_hash": outputs.data.hash}
            calibrator = selected_calibrator(outputs.folder)
            number = new_version(outputs.name, run, f"{outputs.name}/model", calibrator, tags)
        client.set_registered_model_alias(name, ALIAS, number)
    return f"models:/{name}@{ALIAS}"


def new_version(
    dataset: str,
    run: str,
    place: str,
    calibrator: Calibrator,
    tags: dict[str, str],
    network: _Network | None = None,
) -> str:
    """Store the model at `place` among the run's artifacts, and register it."""
    client, name = connect().client, model_name(dataset)
    with TemporaryDirectory() as folder:
        client.log_artifacts(run, str(_save_model(calibrator, network, Path(folder))), place)
    try:
        client.create_registered_model(name, description=f"Calibrates {dataset}.")
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    tags = {"scores": calibrator.scores, **tags}
    # A runs:/ address, unlike a path, still holds after the project has moved.
    return str(client.create_model_version(name, f"runs:/{run}/{place}", run, tags).version)


def _save_model(calibrator: Calibrator, network: _Network | None, folder: Path) -> Path:
    """The model carries the library's code, so that it needs no package by the name calibayes."""
    calibrator.save(file := folder / "calibrator.safetensors")
    classes, artifacts = calibrator.classes_.tolist(), {"calibrator": str(file)}
    needed = [*_NEEDED, "torch"] if traits_of(calibrator).selects_samples else [*_NEEDED]
    # Unnamed columns take lists, frames and any array. A tensor would refuse float32.
    signature: ModelSignature | Literal[False] = ModelSignature(
        Schema([ColSpec("double")] * len(classes)),
        Schema([TensorSpec(np.dtype(np.float64), (-1, len(classes)))]),
    )
    if network:  # it takes images and scores, which no one signature can say
        artifacts["network"], needed, signature = str(network[0]), [*_NEEDED, *_FOR_IMAGES], False
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*input example")  # it would publish users' rows
        pyfunc.save_model(
            folder / "model",
            python_model=str(
                Path(__file__).with_name("served_pair.py" if network else "served.py")
            ),
            artifacts=artifacts,
            model_config={"shape": list(network[1])} if network else None,
            code_paths=[str(Path(calibayes.__file__).parent)],
            pip_requirements=[f"{each}=={version(each).partition('+')[0]}" for each in needed],
            signature=signature,
            metadata={"classes": classes, "scores": calibrator.scores},
        )
    return folder / "model"
