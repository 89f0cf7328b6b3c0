"""The script that MLflow stores with a registered model and runs to load it, instead of a pickle.

A process that has already imported calibayes runs this script against its own release, so the
script imports just one name, which later releases must keep.
"""

from mlflow.models import set_model

from calibayes.project.tracking.answering import Served

set_model(Served())
