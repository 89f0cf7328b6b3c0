"""Score the train, validation and test splits."""

from pathlib import Path

from calibayes.project.params import Params
from calibayes.project.steps.logits import logits


def main(params: Params, dataset: str) -> None:
    outputs = Path("outputs", dataset)
    logits(
        data=outputs / "data",
        network=outputs / "network",
        into=outputs / "logits",
        device=params.device,
    )
