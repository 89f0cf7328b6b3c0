"""The `download` stage."""

from pathlib import Path

from calibayes.project.params import Params
from calibayes.project.steps.download import download


def main(params: Params, dataset: str) -> None:
    """Fetch a data set, and split it into training, validation and test rows."""
    outputs = Path("outputs", dataset)
    download(params.datasets[dataset], seed=params.seed, into=outputs / "data")
