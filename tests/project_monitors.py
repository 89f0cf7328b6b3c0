"""Helpers for the tests that run a project's monitor, with a real ledger and a real MLflow."""

from pathlib import Path

import mlflow

from calibayes.project.monitor import checking
from calibayes.project.params import load_params
from projects import tracking

ROOT = Path("monitor/mine")


def check():
    return checking.check(load_params())


def counts(entry):
    return entry.check.evidence["new_rows"], entry.check.evidence["labelled_rows"]


def aliases(name="mine"):
    model = tracking(Path.cwd()).get_registered_model(f"calibayes-{name}")
    return {alias: int(version) for alias, version in model.aliases.items()}


def monitor_runs():
    client = tracking(Path.cwd())
    return client.search_runs([client.get_experiment_by_name("calibayes-monitor").experiment_id])


def served(name, inputs):
    client = tracking(Path.cwd())
    version = client.get_model_version_by_alias(f"calibayes-{name}", "champion")
    folder = client.download_artifacts(version.run_id, version.source.rpartition("/")[2])
    return mlflow.pyfunc.load_model(folder).predict(inputs)
