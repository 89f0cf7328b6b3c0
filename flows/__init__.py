"""Prefect flows."""

import calibayes.project  # noqa: F401  (turns telemetry off before Prefect is imported)
