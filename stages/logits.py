"""The `logits` stage."""

from pathlib import Path

from calibayes.project.params import Params
from calibayes.project.steps.logits import logits


def main(params: Params, dataset: str) -> None:
    """Compute the network's scores for the training, validation and test splits."""
    outputs = Path("outputs", dataset)
    logits(
        data=outputs / "data",
        network=outputs / "network",
        into=outputs / "logits",
        device=params.device,
    )
