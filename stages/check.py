"""The `check` stage, which runs before every other stage of calibayes."""

from pathlib import Path

from calibayes.project.params import Params
from calibayes.project.steps.check import check


def main(params: Params) -> None:
    """Validate params.yaml and the data, and hash the inputs that DVC cannot watch."""
    check(params, into=Path("outputs/.fingerprints"))
