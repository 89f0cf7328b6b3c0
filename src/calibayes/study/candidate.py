"""A calibrator that a study tries, and the names of the rows that every study has."""

from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from calibayes.settings import Settings

if TYPE_CHECKING:
    from calibayes.calibrators.base import Traits

FitOn: TypeAlias = Literal["train", "validation"]

UNCALIBRATED = "uncalibrated"
SELECTED = "selected"

MOST_DATASETS = 1000


class Candidate(Settings):
    """One point of a grid."""

    name: str  # the grid's name, and the settings that vary within it
    grid: str
    method: str
    fit_on: FitOn
    settings: dict[str, Any]  # the constructor's arguments, with defaults filled in
    selects_k: bool  # it averages K draws, and params.yaml leaves its `samples` open
    fixes_k: bool = False  # it does so, and params.yaml gives them
    seed: int | None = None  # if not the top-level one
    datasets: list[str] | None = None  # if not all

    def seed_or(self, default: int) -> int:
        return default if self.seed is None else self.seed

    @property
    def traits(self) -> "Traits":
        from calibayes.calibrators.methods import METHODS

        return METHODS[self.method].traits

    @property
    def file_name(self) -> str:
        return f"{self.name.replace(' ', '_')}.safetensors"


def format_setting(value: object) -> str:
    """A setting in a form that suits names and tables: 450, 0.5, 32x32, none, true."""
    if isinstance(value, list):
        return "x".join(map(str, value)) or "none"
    if value is None:
        return "default"
    return str(value).lower().removesuffix(".0")
