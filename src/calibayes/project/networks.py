"""`load_ensemble`, under the import path that MLflow models of calibayes 0.1.0 and 0.2.0 use.

A model in MLflow's registry carries its own copy of calibayes, but a process that has already
imported calibayes runs the model's script against the installed release.
"""

from calibayes.vision.summaries import load_ensemble

__all__ = ["load_ensemble"]
