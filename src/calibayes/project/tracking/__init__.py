"""Logging to MLflow: a parent run for each pipeline run, with a child run for each model."""
