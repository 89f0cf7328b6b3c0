"""The `corrupt` stage."""

from pathlib import Path

from calibayes.project.params import Params
from calibayes.project.steps.corrupt import corrupt


def main(params: Params, dataset: str) -> None:
    """Compute the network's scores for corrupted images and for images of unknown classes."""
    outputs = Path("outputs", dataset)
    corrupt(
        params.shift,
        seed=params.seed,
        data=outputs / "data",
        network=outputs / "network",
        into=outputs / "corrupted",
        device=params.device,
    )
