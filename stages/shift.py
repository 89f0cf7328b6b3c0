"""The `shift` stage."""

from pathlib import Path

from calibayes.project.params import Params
from calibayes.project.steps.shift import shift


def main(params: Params, dataset: str) -> None:
    """Fit `ShiftAware`, and measure the calibrators on shifted data and the ensemble by size."""
    outputs = Path("outputs", dataset)
    shift(
        logits=outputs / "logits",
        corrupted=outputs / "corrupted",
        calibrators=outputs / "calibrators",
        into=outputs / "shift",
        device=params.device,
    )
