"""Prefect flows."""

import os

import calibayes.project  # noqa: F401  (turns telemetry off before Prefect is imported)

os.environ.setdefault("PREFECT_SERVER_EPHEMERAL_ENABLED", "true")
# On two cores the temporary server can take longer to start than Prefect's own limit of 20 s.
os.environ.setdefault("PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS", "180")
