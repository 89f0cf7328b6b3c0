"""Print the results and log them to MLflow."""

from pathlib import Path

from calibayes.project.params import Params
from calibayes.project.steps.track import track


def main(params: Params) -> None:
    track(params, outputs=Path("outputs"))
