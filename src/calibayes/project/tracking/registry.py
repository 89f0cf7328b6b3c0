"""The selected calibrator in MLflow's model registry."""

import warnings
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from mlflow import pyfunc
from mlflow.exceptions import MlflowException
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, Schema, TensorSpec

import calibayes
from calibayes.calibrators import TemperatureScaling, load
from calibayes.calibrators.base import Calibrator, Layout
from calibayes.files.splits import read_split
from calibayes.project.tracking.publish import Outputs
from calibayes.project.tracking.store import connect, mlflow_errors

ALIAS = "selected"

_NEEDED = ("numpy", "pydantic", "safetensors", "scikit-learn", "scipy")


def register(run: str, outputs: Outputs) -> str:
    """Point the alias at this run's version, which is made if it is missing. Returns the URI."""
    client, name = connect().client, f"calibayes-{outputs.name}"
    with mlflow_errors():
        versions = client.search_model_versions(f"name = '{name}' AND run_id = '{run}'")
        number = versions[0].version if versions else _new_version(name, run, outputs)
        client.set_registered_model_alias(name, ALIAS, number)
    return f"models:/{name}@{ALIAS}"


def _new_version(name: str, run: str, outputs: Outputs) -> str:
    client, selected, place = connect().client, outputs.results.selected, f"{outputs.name}/model"
    calibrator = _selected(outputs)
    with TemporaryDirectory() as folder:
        client.log_artifacts(run, str(_save_model(calibrator, Path(folder))), place)
    try:
        client.create_registered_model(name, description=f"Calibrates {outputs.name}.")
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    tags = {
        "calibrator": selected.name,
        "scores": calibrator.scores,
        "data_hash": outputs.data.hash,
    }
    # A runs:/ address, unlike a path, still holds after the project has moved.
    return str(client.create_model_version(name, f"runs:/{run}/{place}", run, tags).version)


def _selected(outputs: Outputs) -> Calibrator:
    if candidate := outputs.results.selected.candidate:
        return load(outputs.folder / "calibrators" / candidate.file_name)
    data = read_split(outputs.folder / "logits" / "validation.npz")
    unchanged = TemperatureScaling(scores=data.kind, classes=data.classes.tolist())
    unchanged._adopt({"temperature": np.array(1.0)}, Layout(data.classes, len(data.classes), None))
    return unchanged


def _save_model(calibrator: Calibrator, folder: Path) -> Path:
    """The model carries the library's code, so that it needs no package by the name calibayes."""
    calibrator.save(file := folder / "calibrator.safetensors")
    classes = calibrator.classes_.tolist()
    needed = (*_NEEDED, *["torch"] * (calibrator._method == "decoupled"))
    # Unnamed columns take lists, frames and any array. A tensor would refuse float32.
    signature = ModelSignature(
        Schema([ColSpec("double")] * len(classes)),
        Schema([TensorSpec(np.dtype(np.float64), (-1, len(classes)))]),
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*input example")  # it would publish users' rows
        pyfunc.save_model(
            folder / "model",
            python_model=str(Path(__file__).with_name("served.py")),
            artifacts={"calibrator": str(file)},
            code_paths=[str(Path(calibayes.__file__).parent)],
            pip_requirements=[f"{each}=={version(each).partition('+')[0]}" for each in needed],
            signature=signature,
            metadata={"classes": classes, "scores": calibrator.scores},
        )
    return folder / "model"
