"""The `track` stage, which runs last."""

from pathlib import Path

from calibayes.project.params import Params
from calibayes.project.steps.track import track


def main(params: Params) -> None:
    """Print the results, log them to MLflow and register the selected calibrators."""
    track(params, outputs=Path("outputs"))
