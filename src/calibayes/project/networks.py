"""Models in users' MLflow registries import this module, so it has to stay."""

from calibayes.vision.summaries import load_ensemble

__all__ = ["load_ensemble"]
