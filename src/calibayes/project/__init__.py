"""The pipeline around the library: params, stages, DVC, MLflow and Prefect.

This package is private. `calibayes init` copies the scripts that call it into a user's project, and
`calibayes upgrade` renews those scripts.
"""

import os
import sys
from pathlib import Path

# DVC, MLflow and Prefect read these variables when they are imported, so they are set first.
for _name, _value in {
    "DO_NOT_TRACK": "true",
    "DVC_NO_ANALYTICS": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_UV_AUTO_DETECT": "false",  # MLflow would upload uv.lock, whose URLs may hold secrets.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "OPENBLAS_THREAD_TIMEOUT": "20",  # An idle OpenBLAS thread spins for 2^20 cycles, not 2^28.
}.items():
    os.environ.setdefault(_name, _value)

# A project's `flows` package imports this package first. Flows that another release wrote are
# stopped here, before they fail on importing a name that this release does not have.
if _flows := getattr(sys.modules.get("flows"), "__file__", None):
    from calibayes.project.scaffold import exit_if_outdated

    exit_if_outdated(Path(_flows).parents[1])
