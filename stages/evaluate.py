"""The `evaluate` stage."""

from pathlib import Path

from calibayes.project.params import Params
from calibayes.project.steps.evaluate import evaluate


def main(params: Params, dataset: str) -> None:
    """Measure every calibrator on the test split."""
    outputs = Path("outputs", dataset)
    evaluate(
        params.evaluate,
        test=outputs / "logits" / "test.npz",
        calibrators=outputs / "calibrators",
        into=outputs / "evaluation",
        metrics=outputs / "metrics",
        device=params.device,
        compute=params.compute,
    )
