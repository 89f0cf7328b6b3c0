"""The pipeline around the library: params, stages, DVC and MLflow.

Private, except for the names that `stages/` and `flows/` import. `calibayes init` copies those
scripts into users' projects, so what they call has to keep working.
"""

import os

# These tools read their switches on import, so this comes before any of them.
for _name, _value in {
    "DO_NOT_TRACK": "true",
    "DVC_NO_ANALYTICS": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_UV_AUTO_DETECT": "false",  # It uploads pyproject.toml and uv.lock, with their URLs.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "OPENBLAS_THREAD_TIMEOUT": "20",  # 2^20 cycles. Each idle thread would spin for 2^28.
}.items():
    os.environ.setdefault(_name, _value)
