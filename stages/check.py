"""Validate params.yaml and the data, and fingerprint what DVC cannot see."""

from pathlib import Path

from calibayes.project.params import Params
from calibayes.project.steps.check import check


def main(params: Params) -> None:
    check(params, into=Path("outputs/.fingerprints"))
