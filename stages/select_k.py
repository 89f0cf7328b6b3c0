"""The `select_k` stage."""

from pathlib import Path

from calibayes.project.params import Params
from calibayes.project.steps.select_k import select_k


def main(params: Params, dataset: str) -> None:
    """Choose each Bayesian network's number of samples (K*), and select the best calibrator."""
    outputs = Path("outputs", dataset)
    select_k(
        params.select_k,
        decisions=params.decisions,
        seed=params.seed,
        logits=outputs / "logits",
        fitted=outputs / "fitted",
        into=outputs / "calibrators",
        device=params.device,
        compute=params.compute,
    )
