"""The project's Prefect flows."""

# This import turns Prefect's telemetry off, and stops scripts that need `calibayes upgrade`.
import calibayes.project  # noqa: F401
