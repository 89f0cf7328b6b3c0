"""The monitor in a project: images, retraining through DVC, and reports to MLflow and Prefect.

`checking.ProjectHost` passes all of these to the driver in `calibayes.monitor`.
"""
