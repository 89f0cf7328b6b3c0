"""MLflow: a parent run per pipeline run, with a child per network and per calibrator."""
